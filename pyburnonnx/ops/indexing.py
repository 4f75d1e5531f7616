"""Slices, gathers and scatters."""

import functools

import numpy as np

from pyburnonnx.algebra.creation import full, positions
from pyburnonnx.algebra.homes import call, fold, ints, known
from pyburnonnx.algebra.movement import along, chunks, crop, expand, flatten, flip, reshape, take
from pyburnonnx.algebra.pointwise import add, as_indices, cast, remainder, where
from pyburnonnx.errors import Refusal
from pyburnonnx.ir import assumptions, sizes
from pyburnonnx.ir.dtypes import BOOL, I32, I64
from pyburnonnx.ir.scalars import LONGEST_AXIS, Dim, Native, Shape, product
from pyburnonnx.ir.values import Value
from pyburnonnx.ops import check
from pyburnonnx.ops.registry import one_of, operator

TO_THE_END = 10**9  # tf2onnx writes this for an open end
UPDATES = {"none": "assign", "add": "add", "mul": "mul", "min": "min", "max": "max", "mean": "add"}


@operator("Slice")
def slice_(x: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None) -> Value:
    for name, given in {"ends": ends, "axes": axes, "steps": steps}.items():
        check.count(name, given, starts.size)
    first = ints(starts)
    chosen = range(len(first)) if axes is None else ints(axes)
    strides = [1] * len(first) if steps is None else ints(steps)
    check.distinct_axes(x, chosen)
    for axis, start, end, step in zip(chosen, first, ints(ends), strides, strict=True):
        if isinstance(axis, int) and isinstance(step, int):
            x = _slice_axis(x, x.axis(axis), start, end, step)
        else:
            shape = [dim if isinstance(axis, int) and k != x.axis(axis) else None for k, dim in enumerate(x.shape)]
            x = call("slice_axis", x, *(Native(n, I64) for n in (axis, start, end, step)), shape=shape)
    return x


def _slice_axis(x: Value, axis: int, start: Dim, end: Dim, step: int) -> Value:
    if step == 0:
        raise Refusal("its step is 0, so the model is invalid")
    size = x.shape[axis]
    if isinstance(end, int) and end >= TO_THE_END and not isinstance(size, int):
        end = LONGEST_AXIS
    if step < 0:
        high = sizes.clamp(sizes.wrapped(start, size), 0, size - 1) + 1
        low = sizes.minimum(sizes.clamp(sizes.wrapped(end, size), -1, size - 1) + 1, high)
        backwards = flip(crop(x, axis, low, high), axis)
        return crop(backwards, axis, 0, backwards.shape[axis], min(-step, LONGEST_AXIS))
    low, high = (sizes.clamp(sizes.wrapped(edge, size), 0, size) for edge in (start, end))
    counted_from_one_end = sizes.nonnegative(start) or sizes.nonnegative(-end - 1)
    ordered = high == size or (sizes.nonnegative(end - start) and counted_from_one_end)
    high = high if ordered else sizes.maximum(high, low)
    length = sizes.minimum(size, -start) if high == size and isinstance(start, int) and start < 0 else None
    return crop(x, axis, low, high, min(step, LONGEST_AXIS), length=length)


def from_start(indices: Value, size: Dim) -> Value:
    """Indices, of which the negative ones count from the end."""
    indices = as_indices(indices)
    assumptions.within(indices, -size, size - 1)
    if (array := known(indices)) is not None:
        outside = isinstance(size, int) and ((array < -size) | (array >= size)).any()
        check.that(not outside, f"an index is out of range for an axis of size {size}")
        if (array >= 0).all():
            return indices
    return where(indices < 0, indices + size, indices)


@operator("Gather")
def gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return take(x, axis, indices)


def take_along(x: Value, axis: int, indices: Value) -> Value:
    """`indices` are not negative, and have the sizes of `x` on the other axes."""
    axis = x.axis(axis)
    folded = fold(
        ("along", axis), lambda a, i: np.take_along_axis(a, i, axis), x, indices, shape=indices.shape, dtype=x.dtype
    )
    return call("gather_elements", x, axis, indices, shape=indices.shape) if folded is None else folded


def _check_element_indices(x: Value, indices: Value, axis: int) -> None:
    check.rank("indices", indices, x.rank)
    for k, (length, size) in enumerate(zip(indices.shape, x.shape)):
        check.that(k == axis or not check.exceeds(length, size), f"its indices are longer than its data on axis {k}")


@operator("GatherElements")
def gather_elements(x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = x.axis(axis)
    _check_element_indices(x, indices, axis)
    for k, length in enumerate(indices.shape):
        x = x if k == axis else crop(x, k, 0, length)
    return take_along(x, axis, from_start(indices, x.shape[axis]))


def _offsets(coordinates: list[Value], shape: Shape) -> Value:
    """Positions in a flattened tensor of this shape."""
    return functools.reduce(add, [c * product(shape[k + 1 :]) for k, c in enumerate(coordinates)])


def _rows(x: Value, indices: Value, batch_dims: int = 0) -> tuple[Value, Value]:
    """`x` with its indexed axes merged into one, and the position on that axis of each tuple of `indices`."""
    check.at_least("batch_dims", 0, batch_dims)
    check.least_rank("indices", indices, batch_dims + 1)
    depth = indices.shape[-1]
    if not isinstance(depth, int) or not 0 < depth <= x.rank - batch_dims:
        raise Refusal("the last size of its indices must be known at conversion, and from 1 to the data's rank")
    for own, wanted in zip(indices.shape[:batch_dims], x.shape):
        check.that(not check.exceeds(own, wanted), "its indices and its data differ in their batch sizes")
        assumptions.equal(own, wanted)
    indexed = x.shape[: batch_dims + depth]
    coordinates = [positions(indices, axis) for axis in range(batch_dims)]
    coordinates += map(from_start, chunks(indices, -1, depth), indexed[batch_dims:])
    rows = reshape(x, (product(indexed), *x.shape[len(indexed) :]))
    return rows, reshape(_offsets(coordinates, indexed), indices.shape[:-1])


@operator("GatherND")
def gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    rows, offsets = _rows(x, indices, batch_dims)
    return take(rows, 0, offsets)


def scatter_rows(x: Value, offsets: Value, updates: Value, reduction: str = "none") -> Value:
    """`x` with the slices at `offsets` on its first axis updated."""
    check.same_type(x, updates)
    if x.dtype is BOOL:
        return cast(scatter_rows(cast(x, I32), offsets, cast(updates, I32), reduction), BOOL)
    if offsets.size == 0:
        return x
    rows, offsets = flatten(x, 1), flatten(offsets)
    updates = reshape(updates, (offsets.size, rows.shape[1]))
    result = call("update_rows", rows, offsets, updates, one_of("reduction", reduction, UPDATES))
    if reduction == "mean":
        ones = [full((count, 1), 1, x.dtype) for count in (x.shape[0], offsets.size)]
        counts = scatter_rows(ones[0], offsets, ones[1], "add")
        result = (result if x.dtype.is_float else result - remainder(result, counts)) / counts
    return reshape(result, x.shape)


@operator("ScatterND")
def scatter_nd(x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    rows, offsets = _rows(x, indices)
    check.shape("updates", updates, *offsets.shape, *rows.shape[1:])
    return reshape(scatter_rows(rows, offsets, updates, reduction), x.shape)


@operator("ScatterElements")
def scatter_elements(x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none") -> Value:
    axis = x.axis(axis)
    _check_element_indices(x, indices, axis)
    check.shape("updates", updates, *indices.shape)
    coordinates = [from_start(indices, size) if k == axis else positions(indices, k) for k, size in enumerate(x.shape)]
    return reshape(scatter_rows(flatten(x), _offsets(coordinates, x.shape), updates, reduction), x.shape)


@operator("TensorScatter")
def tensor_scatter(
    cache: Value, update: Value, starts: Value | None = None, *, axis: int = -2, mode: str = "linear"
) -> Value:
    axis = cache.axis(axis)
    check.shape("update", update, *cache.shape[:axis], None, *cache.shape[axis + 1 :])
    check.that(not check.exceeds(update.shape[axis], cache.shape[axis]), "its update is longer than its cache")
    check.shape("write_indices", starts, cache.shape[0])
    places = positions(update, axis) + (0 if starts is None else along(starts, 0, cache.rank))
    if one_of("mode", mode, {"linear": False, "circular": True}):
        places = remainder(places, cache.shape[axis])
    return scatter_elements(cache, expand(places, update.shape), update, axis=axis)


@operator("NonZero")
def non_zero(x: Value) -> Value:
    if (array := known(x)) is not None and x.rank:
        count = int(np.count_nonzero(array))
        if (folded := fold("nonzero", np.nonzero, x, shape=(x.rank, count), dtype=I64)) is not None:
            return folded
    found = call("nonzero", cast(x, BOOL), shape=(max(x.rank, 1), None), dtype=I64)
    return found if x.rank else crop(found, 0, 0, 0)


@operator("Compress")
def compress(x: Value, condition: Value, *, axis: int | None = None) -> Value:
    x, axis = (flatten(x), 0) if axis is None else (x, x.axis(axis))
    # ONNX asks for a vector. Paddle2ONNX gives a mask of any rank, which onnxruntime flattens.
    within = crop(flatten(condition), 0, 0, sizes.minimum(condition.size, x.shape[axis]))
    return take(x, axis, flatten(non_zero(within)))


@operator("ReverseSequence")
def reverse_sequence(x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    check.distinct_axes(x, [batch_axis, time_axis])
    check.shape("sequence_lens", lengths, x.shape[batch_axis])
    assumptions.within(lengths, 0, x.shape[time_axis])
    time, lengths = positions(x, time_axis), along(lengths, x.axis(batch_axis), x.rank)
    return take_along(x, time_axis, expand(where(time < lengths, lengths - 1 - time, time), x.shape))
