"""Quantised operators, as plain arithmetic: Burn's own quantisation has no zero points."""

import functools
from collections.abc import Callable
from typing import Unpack

import numpy as np

from pyburnonnx.algebra import network
from pyburnonnx.algebra.homes import (
    apply,
    constant,
    device,
    device_or_none,
    emit,
    known,
    static,
)
from pyburnonnx.algebra.movement import along, crop, flatten, repeat, reshape, unsqueeze
from pyburnonnx.algebra.pointwise import add, cast, clip, round_even
from pyburnonnx.errors import Refusal
from pyburnonnx.ir import sizes
from pyburnonnx.ir.builder import builder
from pyburnonnx.ir.dtypes import F32, I32, U8, DType
from pyburnonnx.ir.ops import IntegerLinear, QuantizeDynamically
from pyburnonnx.ir.scalars import Dim, product
from pyburnonnx.ir.values import Constant, Value
from pyburnonnx.ops import check
from pyburnonnx.ops.casts import convert
from pyburnonnx.ops.convolution import Geometry, check_channels, conv
from pyburnonnx.ops.registry import MICROSOFT, operator

LARGEST_FOLDED = 1024  # elements; larger weights stay quantised in the file
EXACT_IN_F32 = 2**24


def spread(parameter: Value, x: Value, axis: int, block_size: int = 0) -> Value:
    """A scale or zero point, shaped to broadcast with `x`."""
    if parameter.size == 1:
        return reshape(parameter, ())
    axis = x.axis(axis)
    if block_size:
        blocks = -(-size // block_size) if isinstance(size := x.shape[axis], int) else None
        check.at_least("block_size", 1, block_size)
        check.shape("scale or zero point", parameter, *x.shape[:axis], blocks, *x.shape[axis + 1 :])
        return crop(repeat(parameter, axis, block_size, each=True), axis, 0, x.shape[axis])
    check.shape("scale or zero point", parameter, x.shape[axis])
    return along(parameter, axis, x.rank)


def _is_zero(zero: Value) -> bool:
    return (array := known(zero)) is not None and not array.any()


def _stays_quantised(x: Value) -> bool:
    """For a weight that does not depend on the size, so that layers of all sizes have the same fields."""
    if not isinstance(x, Constant):
        return False
    if x.learned:
        return x.rank > 1
    return x.array.size > LARGEST_FOLDED


def _beside(x: Value, parameter: Value) -> Value:
    """A matrix's scale and zero point are stored with it, also if they are single numbers."""
    is_matrix = isinstance(x, Constant) and x.learned and x.rank > 1
    if is_matrix and isinstance(parameter, Constant) and parameter.size == 1:
        return Constant(parameter.array.reshape([1] * x.rank)).stored
    return parameter


def centred(x: Value, zero: Value | None, shaped: Callable[[Value], Value] = lambda zero: zero) -> Value:
    """`x - zero` in f32."""
    floats = cast(device(x) if _stays_quantised(x) else x, F32)
    if zero is None or _is_zero(zero):
        return floats
    return floats - _beside(x, cast(reshape(zero, ()), F32) if zero.size == 1 else shaped(cast(zero, F32)))


@operator("DequantizeLinear")
@operator("DequantizeLinear", domain=MICROSOFT)
def dequantize(
    x: Value, scale: Value, zero: Value | None = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Value:
    check.count("zero point", zero, scale.size, 1)
    shaped = functools.partial(spread, x=x, axis=axis, block_size=block_size)
    dtype = DType.from_code(output_dtype) if output_dtype else scale.dtype.on_device
    return cast(centred(x, zero, shaped) * _beside(x, shaped(cast(scale, F32))), dtype)


@operator("QuantizeLinear")
@operator("QuantizeLinear", domain=MICROSOFT)
def quantize(
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    check.count("zero point", zero, scale.size, 1)
    usual_dtype = U8 if zero is None else zero.dtype
    usual_precision = scale.dtype.on_device if scale.dtype.is_float else F32
    dtype = DType.from_code(output_dtype) if output_dtype else usual_dtype
    working = DType.from_code(precision) if precision else usual_precision
    steps = cast(cast(x, working) / spread(cast(scale, working), x, axis, block_size), F32)
    return _stored_as(dtype, steps, None if zero is None else spread(zero, x, axis, block_size), saturate)


def _stored_as(dtype: DType, steps: Value, zero: Value | None, saturate: int = 1) -> Value:
    offset = 0 if zero is None else cast(zero, steps.dtype)
    if dtype.is_float:
        return convert(steps + offset, to=dtype.value, saturate=saturate)
    return cast(clip(round_even(steps) + offset, *dtype.limits), dtype)


@operator("DynamicQuantizeLinear")
def quantize_dynamically(x: Value) -> list[Value]:
    return [*emit(QuantizeDynamically(device(x)), [(U8, x.shape), (F32, ()), (U8, ())])]


def _exact_run(depth: Dim, terms: Dim, weight: Value, axes: int | tuple[int, ...]) -> int:
    """How many of `depth` groups of `terms` products of 8-bit values f32 can sum exactly."""
    if not (isinstance(depth, int) and isinstance(terms, int)):
        raise Refusal("the length of its sums must be known at conversion; fix it with --dim")
    largest = 255 * 255 * terms * depth
    if (array := known(weight)) is not None:
        largest = 255 * int(np.abs(array).sum(axes).max(initial=0))
    return max(depth if largest < EXACT_IN_F32 else EXACT_IN_F32 // (255 * 255 * terms), 1)


def _exact_sum(product_of: Callable[[int, int], Value], depth: Dim, run: int) -> Value:
    """Floats are far faster than integers, so the sum is taken in runs that stay exact."""
    assert isinstance(depth, int)  # or `run` would not be known
    return functools.reduce(add, [cast(product_of(k, min(k + run, depth)), I32) for k in range(0, max(depth, 1), run)])


def _bounding(weight: Value, zero: Value | None, shaped: Callable[[Value], Value]) -> Value:
    """The centred weight as a constant, if it is one."""
    offset: Value = Constant(0)
    if zero is not None:
        offset = reshape(zero, ()) if zero.size == 1 else shaped(zero)
    if isinstance(weight, Constant) and isinstance(offset, Constant):
        return Constant(weight.array.astype(np.int16) - offset.array.astype(np.int16))
    return device(weight)


def _per_row(parameter: Value) -> Value:
    if parameter.size == 1:
        return reshape(parameter, ())
    return unsqueeze(parameter, 1) if parameter.rank == 1 else parameter


def _check_columns(name: str, parameter: Value | None, matrix: Value) -> None:
    """A scale or a zero point has one value, or one for each column."""
    if parameter is not None and parameter.size != 1:
        check.broadcasts(name, parameter, matrix.shape)


@operator("MatMulInteger")
def matmul_integer(a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None) -> Value:
    check.least_rank("first input", a, 1)
    check.least_rank("second input", b, 1)
    _check_columns("second zero point", b_zero, b)
    if isinstance(b, Constant) and b.rank == 2 and b.size and a.rank > 1 and (a_zero is None or a_zero.size == 1):
        return _integer_linear(a, b, a_zero, b_zero)
    left, right, inner = centred(a, a_zero, _per_row), centred(b, b_zero), max(b.rank - 2, 0)
    depth = sizes.agree(a.shape[-1], b.shape[inner])
    if not static(depth):
        return network.matmul(cast(left, I32), cast(right, I32))

    def product_of(start: Dim, stop: Dim) -> Value:
        if (start, stop) == (0, depth):
            return network.matmul(left, right)
        return network.matmul(crop(left, -1, start, stop), crop(right, inner, start, stop))

    return _exact_sum(product_of, depth, _exact_run(depth, 1, _bounding(b, b_zero, lambda zero: zero), inner))


def _integer_linear(a: Value, b: Constant, a_zero: Value | None, b_zero: Value | None) -> Value:
    run = _exact_run(sizes.agree(a.shape[-1], b.shape[0]), 1, _bounding(b, b_zero, lambda zero: zero), 0)
    a_offset = constant(0, a.dtype) if a_zero is None else reshape(a_zero, ())
    b_offset = None if b_zero is None or _is_zero(b_zero) else flatten(b_zero)
    op = IntegerLinear(device(a), device(a_offset), b.stored, device_or_none(b_offset), run)
    return apply(op, a, a.shape_with(-1, b.shape[1]), I32)


@operator("ConvInteger")
def conv_integer(
    x: Value,
    w: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    *,
    group: int = 1,
    **geometry: Unpack[Geometry],
) -> Value:
    return _convolve_integers(x, w, x_zero, w_zero, group, geometry, in_runs=True)


def _convolve_integers(
    x: Value, w: Value, x_zero: Value | None, w_zero: Value | None, group: int, geometry: Geometry, in_runs: bool
) -> Value:
    check_channels(x, w, None, group)
    check.count("x_zero_point", x_zero, 1)
    check.count("w_zero_point", w_zero, 1, w.shape[0])
    per_filter = functools.partial(along, axis=0, rank=w.rank)
    grouped, weight = reshape(centred(x, x_zero), x.shape_with(1, group, w.shape[1])), centred(w, w_zero, per_filter)

    def product_of(start: Dim, stop: Dim) -> Value:
        channels = reshape(crop(grouped, 2, start, stop), x.shape_with(1, group * (stop - start)))
        return conv(channels, crop(weight, 1, start, stop), group=group, **geometry)

    run = _exact_run(w.shape[1], product(w.shape[2:]), _bounding(w, w_zero, per_filter), tuple(range(1, w.rank)))
    return _exact_sum(product_of, w.shape[1], run) if in_runs else cast(product_of(0, w.shape[1]), I32)


def requantized(sums: Value, scale: Value, y_scale: Value, y_zero: Value) -> Value:
    """Integer sums in units of `scale`, quantised as the output is."""
    factor = cast(scale, F32) / cast(_per_row(y_scale), F32)
    return _stored_as(y_zero.dtype, cast(sums, F32) * factor, _per_row(y_zero))


@operator("QLinearMatMul")
def qlinear_matmul(
    a: Value, a_scale: Value, a_zero: Value, b: Value, b_scale: Value, b_zero: Value, y_scale: Value, y_zero: Value
) -> Value:
    _check_columns("second scale", b_scale, b)
    if a.dtype.is_float or b.dtype.is_float:
        sums = network.matmul(centred(a, a_zero, _per_row), centred(b, b_zero))
    else:
        sums = matmul_integer(a, b, a_zero, b_zero)
    b_scale = reshape(b_scale, ()) if b_scale.size == 1 else b_scale
    return requantized(sums, cast(_per_row(a_scale), F32) * cast(b_scale, F32), y_scale, y_zero)


@operator("QLinearConv")
def qlinear_conv(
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
    group: int = 1,
    **geometry: Unpack[Geometry],
) -> Value:
    # The kernels sum in integers.
    is_whole = builder().settings.kernels and _stays_quantised(w)
    sums = _convolve_integers(x, w, x_zero, w_zero, group, geometry, in_runs=not is_whole)
    check.shape("bias", bias, w.shape[0])
    for name, part in {"x_scale": x_scale, "y_scale": y_scale, "y_zero_point": y_zero}.items():
        check.count(name, part, 1)
    sums = sums if bias is None else sums + along(bias, 1, x.rank)
    return requantized(sums, reshape(x_scale, ()) * spread(w_scale, sums, 1), y_scale, y_zero)
