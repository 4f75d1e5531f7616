"""Tensors made from sizes."""

from collections.abc import Sequence

import numpy as np

from pyburnonnx.algebra.homes import apply, device, fold, generate, on_host
from pyburnonnx.algebra.movement import along, concat, crop, expand, take
from pyburnonnx.algebra.pointwise import as_value, cast, clip, remainder, where
from pyburnonnx.ir import sizes
from pyburnonnx.ir.dtypes import F32, I64, DType
from pyburnonnx.ir.ops import Pad
from pyburnonnx.ir.scalars import Dim
from pyburnonnx.ir.values import Constant, Operand, Value

Pads = Sequence[tuple[Dim, Dim]]  # before and after, for each axis


def full(shape: Sequence[Dim], value: Operand, dtype: DType) -> Value:
    return expand(as_value(value, dtype), shape)


def arange(length: Dim, dtype: DType = I64, start: Dim = 0) -> Value:
    if isinstance(length, int) and isinstance(start, int):
        folded = fold(("arange", length, start), lambda: np.arange(length) + start, shape=[length], dtype=I64)
        if folded is not None:
            return cast(folded, dtype)
    numbers = generate("arange", start, start + length, shape=[length], dtype=I64)
    return cast(numbers, dtype)


def positions(x: Value, axis: int, dtype: DType = I64) -> Value:
    """Each element's position on one axis, shaped to broadcast with `x`."""
    return along(arange(x.shape[axis], dtype), x.axis(axis), x.rank)


def pad(x: Value, pads: Pads, value: Operand = 0, mode: str = "constant") -> Value:
    """`x` with its last axes padded. A negative amount crops."""
    gains = [(sizes.maximum(before, 0), sizes.maximum(after, 0)) for before, after in pads]
    fill = as_value(value, x.dtype)
    # A crop may reach into constant padding, while the other modes repeat only what the crop leaves.
    if mode == "constant":
        return _trimmed(_extended(x, gains, fill, mode), pads)
    return _extended(_trimmed(x, pads), gains, fill, mode)


def _trimmed(x: Value, pads: Pads) -> Value:
    for axis, (before, after) in enumerate(pads, x.rank - len(pads)):
        x = crop(x, axis, sizes.maximum(-before, 0), sizes.as_size(x.shape[axis] - sizes.maximum(-after, 0)))
    return x


def _extended(x: Value, pads: Pads, fill: Value, mode: str) -> Value:
    first = x.rank - len(pads)
    # Burn passes the value through f32.
    native = x.dtype is F32 and not isinstance(x, Constant)
    if mode == "constant" and native and isinstance(fill, Constant) and any(pair != (0, 0) for pair in pads):
        shape = [*x.shape[:first], *(dim + before + after for dim, (before, after) in zip(x.shape[first:], pads))]
        while pads[0] == (0, 0):
            pads = pads[1:]
        return apply(Pad(device(x), tuple(pads), np.float32(fill.array.item())), x, shape)
    for axis, (before, after) in enumerate(pads, first):
        if (before, after) == (0, 0):
            continue
        if mode == "constant":
            x = concat([expand(fill, x.shape_with(axis, before)), x, expand(fill, x.shape_with(axis, after))], axis)
        else:
            size = x.shape[axis]
            x = take(x, axis, fold_back(arange(size + before + after, start=-before), size, mode))
    return x


def fold_back(indices: Value, size: Dim, mode: str) -> Value:
    """Positions on or off an axis, brought onto it by repeating its edge, wrapping around or reflecting."""
    if mode == "edge":
        return clip(indices, 0, size - 1)
    if mode == "wrap":
        return remainder(indices, size)
    period = sizes.maximum(2 * size - 2, 1)
    phase = remainder(indices, period)
    return where(phase < size, phase, on_host(period) - phase)
