"""Operations that move elements without changing them."""

import itertools
from collections.abc import Callable, Hashable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from pyburnonnx.algebra.homes import (
    apply,
    call,
    device,
    device_full,
    device_shape,
    elements,
    fits_on_host,
    fold,
    ints,
    is_static,
    on_host,
    static,
)
from pyburnonnx.errors import Refusal
from pyburnonnx.ir import sizes
from pyburnonnx.ir.ops import Concat, Crop, Gather, Permute, Reshape, ReshapeTo, Squeeze, Unsqueeze
from pyburnonnx.ir.scalars import Dim, Shape, bounds, product
from pyburnonnx.ir.values import Constant, Tensor, Value


def _rearranged(key: Hashable, move: Callable[..., ArrayLike], *values: Value, shape: Sequence[Dim]) -> Value | None:
    """The result of a NumPy function, if the values are not on the device."""
    if (folded := fold(key, move, *values, shape=shape, dtype=values[0].dtype)) is not None:
        return folded
    if fits_on_host(*values, shape=shape):
        return on_host(move(*map(elements, values)), values[0].dtype)
    return None


def _view(result: Value, source: Value, redo: Callable[[Value], Value]) -> Value:
    if isinstance(result, Constant) and isinstance(source, Constant):
        result.view_of = source, redo
    return result


def reshape(x: Value, shape: Sequence[Dim]) -> Value:
    shape = tuple(shape)
    if shape == x.shape:
        return x
    if static(x.size, *shape) and x.size != product(shape):
        raise Refusal(f"{x.size} elements do not fill the shape {list(shape)}, so the model is invalid")
    if is_static(shape):
        target = tuple(shape)
        if (moved := _rearranged(("reshape", target), lambda a: a.reshape(target), x, shape=target)) is not None:
            return _view(moved, x, lambda source: reshape(source, target))
    if isinstance(x, Tensor) and isinstance(x.op, Reshape):
        return reshape(x.op.x, shape)
    return apply(_plainest_reshape(device(x), device_shape(shape)), x, shape)


def _plainest_reshape(x: Tensor, new: Shape) -> Reshape:
    """The operation that needs the fewest sizes."""
    old = device_shape(x.shape)
    if old == new:
        return Reshape(x)
    if any(bounds(dim)[0] <= 0 and old[k : k + 1] != (dim,) for k, dim in enumerate(new)):
        return ReshapeTo(x, new, may_add_zero=True)
    if new == (1,) * (len(new) - len(old)) + old:
        return Unsqueeze(x, None)
    if (axis := _added_axis(old, new)) is not None:
        return Unsqueeze(x, axis)
    if (axis := _added_axis(new, old)) is not None:
        return Squeeze(x, axis)
    return ReshapeTo(x, new)


def _added_axis(shorter: Shape, longer: Shape) -> int | None:
    return next((k for k, dim in enumerate(longer) if dim == 1 and longer[:k] + longer[k + 1 :] == shorter), None)


def with_rank(x: Value, rank: int) -> Value:
    """`x` with leading axes of size 1, as broadcasting adds them."""
    return reshape(x, (1,) * (rank - x.rank) + x.shape)


def along(x: Value, axis: int, rank: int) -> Value:
    """`x` shaped so that its first axis meets `axis` of a tensor of this rank."""
    return reshape(x, x.shape + (1,) * (rank - axis - x.rank))


def position_of(x: Value, axis: Dim, extra: int = 0) -> Dim:
    """`Value.axis`, also for an axis that only the run can tell."""
    return x.axis(axis, extra) if isinstance(axis, int) else sizes.as_size(sizes.wrapped(axis, x.rank + extra))


def unsqueeze(x: Value, *axes: Dim) -> Value:
    added = [position_of(x, axis, extra=len(axes)) for axis in axes]
    if x.size != 1 and not static(*added):
        return call("with_axes", x, added, shape=[None] * (x.rank + len(axes)))
    shape = list(x.shape)
    for axis in sorted(added) if is_static(added) else [0] * len(added):
        shape.insert(axis, 1)
    return reshape(x, shape)


def squeeze(x: Value, *axes: Dim) -> Value:
    dropped = list(dict.fromkeys(position_of(x, axis) for axis in axes))
    if not static(*dropped):
        rest = [None] * (x.rank - len(dropped))
        return call("without_axes", x, dropped, shape=rest) if rest else reshape(x, ())
    return reshape(x, [dim for axis, dim in enumerate(x.shape) if axis not in dropped])


def flatten(x: Value, *cuts: int) -> Value:
    """`x` with the axes between each two cuts merged; with no cut, a vector."""
    edges = [0, *cuts, x.rank]
    return reshape(x, [product(x.shape[start:stop]) for start, stop in itertools.pairwise(edges)])


def permute(x: Value, order: Sequence[int]) -> Value:
    order = list(map(x.axis, order))
    if sorted(order) != list(range(x.rank)):
        raise Refusal(f"{order} does not reorder {x.rank} axes, so the model is invalid")
    shape, moved = [x.shape[axis] for axis in order], [axis for k, axis in enumerate(order) if axis != k]
    if not moved:
        return x
    if (result := _rearranged(("permute", *order), lambda a: a.transpose(order), x, shape=shape)) is not None:
        return _view(result, x, lambda source: permute(source, order))
    if isinstance(x, Tensor) and isinstance(x.op, Permute):
        return permute(x.op.x, [x.op.order[axis] for axis in order])
    return apply(Permute(device(x), tuple(order)), x, shape)


def swap_axes(x: Value, a: int = -2, b: int = -1) -> Value:
    order = list(range(x.rank))
    order[a], order[b] = order[b], order[a]
    return permute(x, order)


def move_axis(x: Value, source: int, target: int) -> Value:
    order = [axis for axis in range(x.rank) if axis != x.axis(source)]
    order.insert(x.axis(target), x.axis(source))
    return permute(x, order)


def crop(x: Value, axis: int, start: Dim, stop: Dim, step: int = 1, *, length: Dim | None = None) -> Value:
    """Every `step`th element of `start..stop`, which lies within the axis. `length` is that of the range."""
    axis = x.axis(axis)
    whole = start == 0 and stop == x.shape[axis]
    if whole and step == 1:
        return x
    shape = x.shape_with(axis, sizes.ceil_div(stop - start if length is None else length, step))
    size = x.shape[axis]
    if isinstance(start, int) and isinstance(stop, int):
        if isinstance(size, int) and not 0 <= start <= stop <= size:
            raise Refusal(f"it takes {start}..{stop} of an axis of size {size}, so the model is invalid")
        where = (*[slice(None)] * axis, slice(start, stop, step))
        if (moved := _rearranged(("crop", axis, start, stop, step), lambda a: a[where], x, shape=shape)) is not None:
            return moved
    return apply(Crop(device(x), axis, start, None if stop == size else stop, step), x, shape)


def narrow(x: Value, axis: int, start: Dim, length: Dim) -> Value:
    return crop(x, axis, start, start + length)


def pick(x: Value, axis: int, index: Dim) -> Value:
    """The slice at one position, without that axis."""
    return squeeze(narrow(x, axis, index, 1), axis)


def split(x: Value, axis: int, lengths: Sequence[Dim]) -> list[Value]:
    start: Dim = 0
    parts = []
    for length in lengths:
        parts.append(narrow(x, axis, start, length))
        start += length
    return parts


def chunks(x: Value, axis: int, count: int) -> list[Value]:
    """`count` parts of equal length."""
    return split(x, axis, [sizes.floor_div(x.shape[axis], count)] * count)


def flip(x: Value, axis: int) -> Value:
    axis = x.axis(axis)
    moved = _rearranged(("flip", axis), lambda a: np.flip(a, axis), x, shape=x.shape)
    return call("flip", x, axis) if moved is None else moved


def concat(parts: Sequence[Value], axis: int) -> Value:
    # PyTorch exports an empty tensor of rank 1 as the start of a cache.
    parts = [part for part in parts if part.shape != (0,)] or parts[:1]
    axis = parts[0].axis(axis)
    if any(part.rank != parts[0].rank for part in parts):
        raise Refusal("it joins tensors of different ranks, so the model is invalid")
    parts = [part for part in parts if part.shape[axis] != 0] or parts[:1]
    shape = list(parts[0].shape)
    for part in parts[1:]:
        shape = [a if k == axis else sizes.agree(a, b) for k, (a, b) in enumerate(zip(shape, part.shape))]
    shape[axis] = sizes.total(part.shape[axis] for part in parts)
    if len(parts) == 1:
        return parts[0]
    moved = _rearranged(("concat", axis), lambda *arrays: np.concatenate(arrays, axis), *parts, shape=shape)
    if moved is not None:
        return moved
    return apply(Concat(tuple(map(device, parts)), axis), parts[0], shape)


def stack(parts: Sequence[Value], axis: int) -> Value:
    return concat([unsqueeze(part, axis) for part in parts], axis)


def expand(x: Value, shape: Sequence[Dim]) -> Value:
    """`x` repeated to fill `shape`, which it broadcasts to."""
    shape = tuple(shape)
    if any(isinstance(dim, int) and dim < 0 for dim in shape):
        raise Refusal("a size is negative, so the model is invalid")
    if (1,) * (len(shape) - x.rank) + x.shape == shape:
        return reshape(x, shape)
    if is_static(shape):
        target = tuple(shape)
        if (
            moved := _rearranged(("expand", target), lambda a: np.broadcast_to(a, target), x, shape=target)
        ) is not None:
            return moved
    if x.size == 1 and not isinstance(x, Tensor):
        return device_full(tuple(shape), x)
    function = "expand" if sizes.positive(*shape) else "expanded"  # Burn refuses a size of 0
    return call(function, with_rank(device(x), len(shape)), shape, shape=shape)


def repeat(x: Value, axis: int, count: Dim, each: bool = False) -> Value:
    """`count` copies of the whole axis, or with `each` of every element in turn."""
    if count == 1:
        return x
    axis, size = x.axis(axis), x.shape[axis]
    if size == 1:
        return expand(x, x.shape_with(axis, count))
    copies = expand(unsqueeze(x, axis + each), x.shape_with(axis, *((size, count) if each else (count, size))))
    return reshape(copies, x.shape_with(axis, size * count))


def with_axis_first(x: Value, axis: Dim, function: Callable[[Value], Value]) -> Value:
    """`function` of `x` with axis 0 and `axis` swapped, and swapped back; for an axis that only the run can tell."""
    axis = position_of(x, axis)
    result = function(call("swap_with_first", x, axis, shape=[None] * x.rank))
    return call("swap_with_first", result, axis, shape=[None] * x.rank)


def take(x: Value, axis: int, indices: Value) -> Value:
    """The slices at `indices`, which may count from the end."""
    axis = x.axis(axis)
    size, shape = x.shape[axis], x.shape_with(axis, *indices.shape)
    if isinstance(indices, Constant) and isinstance(size, int):
        positions = indices.array.astype(np.int64)
        if positions.size and not -size <= positions.min() <= positions.max() < size:
            raise Refusal(f"an index is out of range for an axis of size {size}, so the model is invalid")
        moved = _rearranged(("take", axis, indices), lambda a: a.take(positions, axis), x, shape=shape)
        if moved is not None:
            return moved
    if indices.size == 1 and not isinstance(indices, Tensor):
        return reshape(narrow(x, axis, sizes.wrapped(ints(indices)[0], size), 1), shape)
    if isinstance(indices, Constant) and indices.rank == 1 and (indices.array >= 0).all():
        return call("select", x, axis, indices, shape=shape)
    lookup = indices if indices.rank else reshape(device(indices), [1])
    return reshape(apply(Gather(device(x), axis, device(lookup)), x, x.shape_with(axis, *lookup.shape)), shape)


def windows(x: Value, axis: int, length: Dim, step: Dim) -> Value:
    """Each run of `length` elements on `axis`, on a new last axis."""
    axis = x.axis(axis)
    count = sizes.floor_div(x.shape[axis] - length + step, step)
    shape = (*x.shape_with(axis, count), length)
    return call("unfold", x, axis, length, step, shape=shape)
