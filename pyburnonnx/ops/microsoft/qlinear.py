"""The quantised operators of `com.microsoft`."""

from collections.abc import Callable
from functools import partial
from typing import Any

from pyburnonnx.algebra.movement import concat, move_axis, swap_axes
from pyburnonnx.algebra.pointwise import add, cast, mul, sigmoid, where
from pyburnonnx.ir.dtypes import F32
from pyburnonnx.ir.values import Value
from pyburnonnx.ops import activations, pooling
from pyburnonnx.ops.quantization import (
    dequantize,
    matmul_integer,
    qlinear_conv,
    quantize,
    quantize_dynamically,
    requantized,
)
from pyburnonnx.ops.registry import MICROSOFT, operator


def _like(x: Value, y: Value, scale: Value, zero: Value | None) -> Value:
    return quantize(y, scale, zero, output_dtype=x.dtype.value)


def _channels_last(
    function: Callable[..., Value], x: Value, *inputs: Any, channels_last: int = 0, **options: Any
) -> Value:
    return (
        move_axis(function(move_axis(x, -1, 1), *inputs, **options), 1, -1)
        if channels_last
        else function(x, *inputs, **options)
    )


def _softmax(x: Value, *, opset: int, axis: int = -1) -> Any:
    return (
        activations.softmax(x, axis=axis)
        if opset >= 13
        else activations.over_flattened_axes(x, op="Softmax", axis=axis)
    )


def _register_unary(name: str, function: Callable[..., Value]) -> None:
    @operator(f"QLinear{name}", domain=MICROSOFT)
    def apply(
        x: Value, scale: Value, zero: Value | None, y_scale: Value, y_zero: Value | None = None, **options: Any
    ) -> Value:
        return _like(x, function(dequantize(x, scale, zero), **options), y_scale, y_zero)


def _register_binary(name: str, function: Callable[[Value, Value], Value]) -> None:
    @operator(f"QLinear{name}", domain=MICROSOFT)
    def apply(
        a: Value,
        a_scale: Value,
        a_zero: Value | None,
        b: Value,
        b_scale: Value,
        b_zero: Value | None,
        scale: Value,
        zero: Value | None = None,
    ) -> Value:
        return _like(a, function(dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero)), scale, zero)


_register_unary("Sigmoid", sigmoid)
_register_unary("LeakyRelu", activations.leaky_relu)
_register_unary("Softmax", _softmax)
_register_unary("AveragePool", partial(_channels_last, pooling.average_pool))
_register_unary("GlobalAveragePool", partial(_channels_last, pooling.global_average_pool))
_register_binary("Add", add)
_register_binary("Mul", mul)


@operator("QLinearConv", domain=MICROSOFT)
def conv(*inputs: Value, **options: Any) -> Value:
    return _channels_last(qlinear_conv, *inputs, **options)


@operator("QLinearConcat", domain=MICROSOFT)
def qlinear_concat(scale: Value, zero: Value, *triples: Value, axis: int) -> Value:
    return quantize(concat([dequantize(*triples[k : k + 3]) for k in range(0, len(triples), 3)], axis), scale, zero)


@operator("QLinearWhere", domain=MICROSOFT)
def qlinear_where(condition: Value, *inputs: Value) -> Value:
    return quantize(where(condition, dequantize(*inputs[:3]), dequantize(*inputs[3:6])), *inputs[6:])


@operator("QGemm", domain=MICROSOFT)
def qgemm(
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    c: Value | None = None,
    y_scale: Value | None = None,
    y_zero: Value | None = None,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    sums = matmul_integer(swap_axes(a) if transA else a, swap_axes(b) if transB else b, a_zero, b_zero)
    sums, scale = sums if c is None else sums + c, a_scale * b_scale * alpha
    return cast(sums, F32) * scale if y_scale is None or y_zero is None else requantized(sums, scale, y_scale, y_zero)


@operator("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_to_float(
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    y = cast(cast(matmul_integer(a, b, a_zero, b_zero), F32) * cast(a_scale * b_scale, F32), a_scale.dtype)
    return y if bias is None else y + bias


@operator("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_matmul(a: Value, b: Value, b_scale: Value, b_zero: Value | None = None, bias: Value | None = None) -> Value:
    steps, scale, zero = quantize_dynamically(a)
    return matmul_to_float(steps, b, scale, b_scale, zero, b_zero, bias)
