"""The quantised operators of `com.microsoft`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from pyburnonnx.algebra import network
from pyburnonnx.algebra.creation import full
from pyburnonnx.algebra.homes import call, constant, device
from pyburnonnx.algebra.movement import concat, crop, flatten, move_axis, reshape, swap_axes, take, unsqueeze
from pyburnonnx.algebra.pointwise import add, cast, mul, sigmoid, where
from pyburnonnx.ir import sizes
from pyburnonnx.ir.dtypes import F32, I32, U8
from pyburnonnx.ir.values import Value
from pyburnonnx.ops import activations, pooling
from pyburnonnx.ops.quantization import (
    dequantize,
    matmul_integer,
    qlinear_conv,
    quantize,
    quantize_dynamically,
    requantized,
    spread,
)
from pyburnonnx.ops.registry import MICROSOFT, one_of, operator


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


def _unpacked(packed: Value, bits: int) -> Value:
    """The numbers in the bytes of the last axis, low bits first, as f32."""
    count = one_of("bits", bits, {2: 4, 4: 2, 8: 1})
    if count == 1:
        return cast(device(packed), F32)
    table = constant(np.arange(256)[:, None] >> np.arange(count) * bits & 2**bits - 1, F32)
    return reshape(take(table, 0, cast(device(packed), I32)), packed.shape_with(-1, packed.shape[-1] * count))


@operator("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(
    a: Value,
    b: Value,
    scales: Value,
    zeros: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Value:
    # `accuracy_level` is the least precision that is allowed, so f32 always meets it.
    one_of("weight_prepacked", weight_prepacked, [0])
    if b.size == 0:
        return full(a.shape_with(-1, N), 0, a.dtype) + (0 if bias is None else bias)
    blocks = -(-K // block_size)
    scales = cast(reshape(scales, (N, blocks)), F32)
    middle: Value = constant([[2 ** (bits - 1)]], F32)
    if zeros is not None:
        zeros = reshape(zeros, (N, sizes.floor_div(zeros.size, N)))
        middle = crop(_unpacked(zeros, bits), 1, 0, blocks) if zeros.dtype is U8 else cast(zeros, F32)
    b = reshape(b, (N, blocks, block_size * bits // 8))
    if bits == 4 and groups is None and a.dtype is F32:
        sizes.agree(a.shape[-1], K)
        template = "packed_linear({}, {}, {}, {:some}, {:some})"
        return call(template, a, b, scales, None if zeros is None else middle, bias, shape=a.shape_with(-1, N))
    steps = _unpacked(b, bits)
    if groups is None:
        weight = crop(flatten((steps - unsqueeze(middle, 2)) * unsqueeze(scales, 2), 1), 1, 0, K)
    else:
        middle, scales = (x if x.size == 1 else take(x, 1, crop(groups, 0, 0, K)) for x in (middle, scales))
        weight = (crop(flatten(steps, 1), 1, 0, K) - middle) * scales
    return network.linear(a, swap_axes(cast(weight, a.dtype)), bias)


@operator("GatherBlockQuantized", domain=MICROSOFT)
def gather_block_quantized(
    data: Value,
    indices: Value,
    scales: Value,
    zeros: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    gather_axis, axis, packed = data.axis(gather_axis), data.axis(quantize_axis), data.dtype is U8
    # Unless blocks lie along the gathered axis, only the chosen slices are dequantised.
    early = gather_axis != axis

    def chosen(x: Value) -> Value:
        x = take(device(x), gather_axis, flatten(indices)) if early else x
        return _unpacked(x, bits) if packed and x.dtype is U8 else cast(x, F32)

    steps, factors = chosen(data), chosen(scales)
    middle = constant(2 ** (bits - 1) * packed, F32) if zeros is None else crop(chosen(zeros), -1, 0, factors.shape[-1])
    size = block_size or steps.shape[axis]
    values = (steps - spread(middle, steps, axis, size)) * spread(factors, steps, axis, size)  # type: ignore[arg-type]
    values = values if early else take(values, axis, flatten(indices))
    return cast(reshape(values, values.shape_with(gather_axis, *indices.shape)), scales.dtype)
