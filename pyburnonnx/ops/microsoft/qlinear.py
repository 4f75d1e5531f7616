"""Operators on 8-bit activations."""

from collections.abc import Callable
from functools import partial
from typing import Unpack

from pyburnonnx.algebra.creation import pad
from pyburnonnx.algebra.movement import concat, move_axis, swap_axes
from pyburnonnx.algebra.pointwise import add, cast, floor, mul, reciprocal, sigmoid, where
from pyburnonnx.algebra.windows import Window
from pyburnonnx.ir import sizes
from pyburnonnx.ir.dtypes import F32
from pyburnonnx.ir.values import Value
from pyburnonnx.ops import activations, check, pooling
from pyburnonnx.ops.convolution import Geometry
from pyburnonnx.ops.microsoft.checks import check_ranks, check_together, may_equal
from pyburnonnx.ops.quantization import (
    dequantize,
    matmul_integer,
    qlinear_conv,
    quantize,
    quantize_dynamically,
    requantized,
)
from pyburnonnx.ops.registry import MICROSOFT, operator


def _check_scalars(*parameters: Value | None) -> None:
    check.that(
        all(x is None or may_equal(x.size, 1) for x in parameters), "a scale or a zero point is not a single value"
    )


def _real(x: Value, scale: Value, zero: Value | None) -> Value:
    _check_scalars(scale, zero)
    return dequantize(x, scale, zero)


def _quantized_like(x: Value, y: Value, scale: Value, zero: Value | None) -> Value:
    _check_scalars(scale, zero)
    return quantize(y, scale, zero, output_dtype=x.dtype.value)


def _on_images(function: Callable[[Value], Value], x: Value, channels_last: int) -> Value:
    """`function` takes and gives images with their channels first."""
    check.that(x.rank > 2, "its input has no spatial axis")
    return move_axis(function(move_axis(x, -1, 1)), 1, -1) if channels_last else function(x)


@operator("QLinearSigmoid", domain=MICROSOFT)
def qlinear_sigmoid(x: Value, scale: Value, zero: Value | None, y_scale: Value, y_zero: Value | None = None) -> Value:
    return _quantized_like(x, sigmoid(_real(x, scale, zero)), y_scale, y_zero)


@operator("QLinearLeakyRelu", domain=MICROSOFT)
def qlinear_leaky_relu(
    x: Value, scale: Value, zero: Value | None, y_scale: Value, y_zero: Value | None = None, *, alpha: float = 0.01
) -> Value:
    return _quantized_like(x, activations.leaky_relu(_real(x, scale, zero), alpha=alpha), y_scale, y_zero)


@operator("QLinearSoftmax", domain=MICROSOFT)
def qlinear_softmax(
    x: Value,
    scale: Value,
    zero: Value | None,
    y_scale: Value,
    y_zero: Value | None = None,
    *,
    opset: int,
    axis: int = -1,
) -> Value:
    softmax = activations.softmax if opset >= 13 else partial(activations.over_flattened_axes, op="Softmax")
    y = softmax(_real(x, scale, zero), axis=axis)
    # onnxruntime gives a probability of 1 a whole number of steps.
    return _quantized_like(x, y, reciprocal(floor(reciprocal(y_scale))), y_zero)


def _register_binary(name: str, function: Callable[[Value, Value], Value]) -> None:
    @operator(name, domain=MICROSOFT)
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
        return _quantized_like(a, function(_real(a, a_scale, a_zero), _real(b, b_scale, b_zero)), scale, zero)


_register_binary("QLinearAdd", add)
_register_binary("QLinearMul", mul)


@operator("QLinearConcat", domain=MICROSOFT)
def qlinear_concat(scale: Value, zero: Value, *triples: Value, axis: int) -> Value:
    is_complete = len(triples) > 0 and len(triples) % 3 == 0 and all(x is not None for x in triples)
    check.that(is_complete, "not every tensor that it joins has a scale and a zero point")
    parts = [_real(*triples[k : k + 3]) for k in range(0, len(triples), 3)]
    return _quantized_like(zero, concat(parts, axis), scale, zero)


@operator("QLinearWhere", domain=MICROSOFT)
def qlinear_where(
    condition: Value,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    scale: Value,
    zero: Value,
) -> Value:
    return _quantized_like(a, where(condition, _real(a, a_scale, a_zero), _real(b, b_scale, b_zero)), scale, zero)


@operator("QLinearGlobalAveragePool", domain=MICROSOFT)
def qlinear_global_average_pool(
    x: Value, scale: Value, zero: Value | None, y_scale: Value, y_zero: Value | None = None, *, channels_last: int = 0
) -> Value:
    y = _on_images(pooling.global_average_pool, _real(x, scale, zero), channels_last)
    return _quantized_like(x, y, y_scale, y_zero)


@operator("QLinearAveragePool", domain=MICROSOFT)
def qlinear_average_pool(
    x: Value,
    scale: Value,
    zero: Value | None,
    y_scale: Value,
    y_zero: Value | None = None,
    *,
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    **geometry: Unpack[Geometry],
) -> Value:
    check.that("dilations" not in geometry, "it has dilations")
    average = partial(pooling.average_pool, count_include_pad=count_include_pad, **geometry)
    auto_pad = geometry.get("auto_pad", "NOTSET")

    def pool(images: Value) -> Value:
        means = average(images, ceil_mode=ceil_mode)
        if not (ceil_mode and count_include_pad) or auto_pad.startswith("SAME"):
            return means
        # Unlike AveragePool, it also counts the part of a window that overhangs the padding.
        window = Window.of(geometry["kernel_shape"], geometry.get("strides"), None, geometry.get("pads"))
        window = window.over(images, auto_pad)
        axes = zip(images.shape[2:], means.shape[2:], window.strides, window.kernel, window.pads)
        overhangs = [
            (0, sizes.maximum((count - 1) * stride + length - size - sum(padding), 0))
            for size, count, stride, length, padding in axes
        ]
        return average(pad(images, overhangs)) if any(pair != (0, 0) for pair in overhangs) else means

    return _quantized_like(x, _on_images(pool, _real(x, scale, zero), channels_last), y_scale, y_zero)


@operator("NhwcMaxPool", domain=MICROSOFT)
def max_pool(x: Value, *, ceil_mode: int = 0, **geometry: Unpack[Geometry]) -> Value:
    def pool(images: Value) -> Value:
        greatest = pooling.max_pool(images, ceil_mode=ceil_mode, **geometry)[0]
        return greatest() if callable(greatest) else greatest

    return _on_images(pool, x, channels_last=True)


@operator("QLinearConv", domain=MICROSOFT)
def conv(
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    y_scale: Value,
    y_zero: Value,
    bias: Value | None = None,
    *,
    channels_last: int = 0,
    group: int = 1,
    **geometry: Unpack[Geometry],
) -> Value:
    _check_scalars(x_scale, x_zero, y_scale, y_zero)
    check_ranks(x.rank, weight=w)
    operands = x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, bias
    return _on_images(lambda images: qlinear_conv(images, *operands, group=group, **geometry), x, channels_last)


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
    check_ranks(2, A=a, B=b)
    check_together(y_scale=y_scale, y_zero_point=y_zero)
    _check_scalars(a_scale, a_zero, y_scale, y_zero)
    sums = matmul_integer(swap_axes(a) if transA else a, swap_axes(b) if transB else b, a_zero, b_zero)
    if c is not None:
        sums += c
    scale = a_scale * b_scale * alpha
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
    check.that(a.rank > 0 and b.rank > 0, "it multiplies a scalar as a matrix")
    y = cast(cast(matmul_integer(a, b, a_zero, b_zero), F32) * cast(a_scale * b_scale, F32), a_scale.dtype)
    return y if bias is None else y + bias


@operator("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_matmul(a: Value, b: Value, b_scale: Value, b_zero: Value | None = None, bias: Value | None = None) -> Value:
    steps, scale, zero = quantize_dynamically(a)
    return matmul_to_float(steps, b, scale, b_scale, zero, b_zero, bias)
