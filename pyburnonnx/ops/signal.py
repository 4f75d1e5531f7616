"""Fourier transforms of any length, as matrix products: Burn's own need a power of two."""

import math
from collections.abc import Callable
from functools import partial

from pyburnonnx.algebra.creation import arange
from pyburnonnx.algebra.homes import item, known, static
from pyburnonnx.algebra.movement import (
    crop,
    move_axis,
    narrow,
    pick,
    reshape,
    stack,
    swap_axes,
    unsqueeze,
    windows,
    with_axis_first,
)
from pyburnonnx.algebra.network import matmul
from pyburnonnx.algebra.pointwise import (
    absolute,
    as_value,
    cast,
    cos,
    equal,
    exp,
    floor,
    log1p,
    maximum,
    mul,
    remainder,
    sin,
    where,
)
from pyburnonnx.errors import Refusal
from pyburnonnx.ir import sizes
from pyburnonnx.ir.dtypes import F32, F64, DType
from pyburnonnx.ir.scalars import Dim
from pyburnonnx.ir.values import Constant, Value
from pyburnonnx.ops import check
from pyburnonnx.ops.registry import operator

LONGEST_DIRECT = 256  # a longer transform is split in two, if its length has factors
Complex = tuple[Value, Value | None]


def _turns(rows: Dim, columns: Dim, period: Dim, sign: int, dtype: DType) -> tuple[Value, Value]:
    """`exp(sign * 2πi * row * column / period)`. Whole turns are removed in integers, which keeps the angles exact."""
    phase = remainder(unsqueeze(arange(rows), 1) * unsqueeze(arange(columns), 0), period)
    if isinstance(phase, Constant):
        # Its zeros are only nearly 0, as in onnxruntime; models that divide the two parts for a phase rely on that.
        angle = cast(phase, F64) / period * (sign * 2 * math.pi)
        return cast(cos(angle), dtype), cast(sin(angle), dtype)

    def cosine(quarters: Value) -> Value:
        """As the sine of at most a right angle, which needs no f64 to be accurate near 0."""
        folded = absolute(remainder(quarters, 4 * period) - 2 * period) - period
        return sin(cast(folded, dtype) / period * (math.pi / 2))

    return cosine(phase * 4), cosine(phase * 4 - sign * period)


def _times(x: Complex, y: tuple[Value, Value], multiply: Callable[[Value, Value], Value]) -> tuple[Value, Value]:
    (a, b), (c, d) = x, y
    if b is None:
        return multiply(a, c), multiply(a, d)
    return multiply(a, c) - multiply(b, d), multiply(a, d) + multiply(b, c)


def _factor(period: Dim) -> int:
    """The length of the first of two shorter transforms; 1 if the transform is done directly."""
    if not isinstance(period, int) or period <= LONGEST_DIRECT:
        return 1
    return max(k for k in range(1, math.isqrt(period) + 1) if period % k == 0)


def _transform(x: Complex, period: Dim, count: Dim, sign: int) -> tuple[Value, Value]:
    """The first `count` terms of the transform over the last axis."""
    *batch, length = x[0].shape
    dtype, factor = x[0].dtype, _factor(period) if length == period else 1
    if factor == 1:
        return _times(x, _turns(length, count, period, sign, dtype), partial(matmul, as_layer=False))
    other = sizes.floor_div(period, factor)

    def by_column(part: Value) -> Value:
        return swap_axes(reshape(part, (*batch, factor, other)))

    columns = by_column(x[0]), None if x[1] is None else by_column(x[1])
    turned = _times(_transform(columns, factor, factor, sign), _turns(other, factor, period, sign, dtype), mul)
    parts = _transform((swap_axes(turned[0]), swap_axes(turned[1])), other, other, sign)
    real, imaginary = (crop(reshape(swap_axes(part), (*batch, period)), -1, 0, count) for part in parts)
    return real, imaginary


def _parts(x: Value, components: Dim) -> Complex:
    if components not in (1, 2):
        raise Refusal("its input's last size must be known at conversion to be 1 or 2")
    return pick(x, -1, 0), pick(x, -1, 1) if components == 2 else None


@operator("DFT", precise=True)
def dft(
    x: Value, dft_length: Value | None = None, axis: Value | None = None, *, inverse: int = 0, onesided: int = 0
) -> Value:
    def over(y: Value, axis: int) -> Value:
        size = y.shape[axis]
        length = 2 * (size - 1) if inverse and onesided else size
        if dft_length is not None:
            length = sizes.as_size(item(dft_length))
            check.at_least("dft_length", 1, length)
        half = sizes.floor_div(length, 2) + 1
        y = move_axis(crop(y, axis, 0, sizes.minimum(size, half if inverse and onesided else length)), axis, -2)
        if inverse and onesided:
            # Each term but the first and the middle one also stands for its mirror image.
            k = unsqueeze(arange(y.shape[-2]), 1)
            y *= where(equal(k, 0) | equal(k * 2, length), as_value(1, y.dtype), 2)
        parts = _transform(
            _parts(y, x.shape[-1]), length, half if onesided and not inverse else length, 1 if inverse else -1
        )
        result = move_axis(stack(parts[: 1 if inverse and onesided else 2], -1), -2, axis)
        return result / length if inverse else result

    check.least_rank("input", x, 2)
    chosen = -2 if axis is None else item(axis)
    if not isinstance(chosen, int):
        return with_axis_first(x, chosen, lambda y: over(y, 0))
    check.that(x.axis(chosen) < x.rank - 1, "its axis is the one that holds the real and imaginary parts")
    return over(x, x.axis(chosen))


@operator("STFT", precise=True)
def stft(
    signal: Value, step: Value, window: Value | None = None, frame_length: Value | None = None, *, onesided: int = 1
) -> Value:
    check.rank("signal", signal, 2, 3)
    signal = unsqueeze(signal, 2) if signal.rank == 2 else signal
    if window is not None:
        given = known(frame_length)
        check.shape("window", window, int(given.item()) if given is not None and given.size == 1 else None)
        length = window.size
    else:
        length = signal.shape[1] if frame_length is None else sizes.as_size(item(frame_length))
    stride = sizes.as_size(item(step))
    check.at_least("frame step or length", 1, stride, length)
    check.that(not check.exceeds(length, signal.shape[1]), "its frames are longer than its signal")
    frames = windows(signal, 1, length, stride)
    return dft(swap_axes(frames if window is None else frames * window), onesided=onesided)


@operator("MelWeightMatrix")
def mel_weights(
    bands: Value, dft_length: Value, rate: Value, low: Value, high: Value, *, output_datatype: int = F32.value
) -> Value:
    count, length = (sizes.as_size(item(x)) for x in (bands, dft_length))
    working = F64 if static(count, length) else F32
    start, stop = (log1p(cast(reshape(edge, ()), working) / 700) for edge in (low, high))
    hertz = (exp(arange(count + 2, working) * ((stop - start) / (count + 2)) + start) - 1) * 700
    edges = floor(hertz * (length + 1) / cast(reshape(rate, ()), working))
    left, centre, right = (narrow(edges, 0, k, count) for k in range(3))
    bins = unsqueeze(arange(sizes.floor_div(length, 2) + 1, working), 1)
    slopes = where(
        bins < centre, (bins - left) / maximum(centre - left, 1), (right - bins) / maximum(right - centre, 1)
    )
    return cast(where(equal(bins, centre), 1, maximum(slopes, 0)), DType.from_code(output_datatype))
