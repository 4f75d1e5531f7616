"""Operators that read or change shapes."""

import re

from pyburnonnx.algebra import creation, movement
from pyburnonnx.algebra.homes import call, ints, item, on_host
from pyburnonnx.algebra.pointwise import cast, equal
from pyburnonnx.algebra.ranks import KeptAxis, WithKeptAxes
from pyburnonnx.errors import Refusal, quoted
from pyburnonnx.ir import assumptions, sizes
from pyburnonnx.ir.builder import builder
from pyburnonnx.ir.control import Dims
from pyburnonnx.ir.dtypes import I64
from pyburnonnx.ir.graph import Node
from pyburnonnx.ir.scalars import Dim, Native, Scalar, Shape, Size, product
from pyburnonnx.ir.values import AnyValue, Stored, Tensor, Value
from pyburnonnx.ops import check
from pyburnonnx.ops.registry import Site, one_of, operator


@operator("Identity")
def identity(x: AnyValue) -> AnyValue:
    return x


CACHE = re.compile(r"(past|cache).*\d", re.IGNORECASE)


@operator("Shape")
def shape_of(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return on_host(list(_shape_of_cache(x)[start:end]))


def _shape_of_cache(x: Value) -> Shape:
    """The shape, with a new variable for the length of a layer's cache.

    A model sizes its mask by the first cache. If that layer knew them to be equal, its code would differ from the rest.
    """
    is_cache = isinstance(x, Tensor) and not x.producer and not isinstance(x, Stored) and CACHE.search(x.hint)
    if not (is_cache and isinstance(x, Tensor)):
        return x.shape
    lengths = [Scalar(hint=str(dim)) if axis and isinstance(dim, Size) else None for axis, dim in enumerate(x.shape)]
    if not any(lengths):
        return x.shape

    def measure() -> Shape:
        builder().append(Node(Dims(x), [*lengths]))
        return tuple(Size.of(length) if length else dim for length, dim in zip(lengths, x.shape))

    return builder().cached(("shape of cache", x), measure)


@operator("Size")
def size_of(x: Value) -> Value:
    return on_host(x.size)


@operator("Reshape")
def reshape(x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    wanted = ints(shape)
    check.that(allowzero or 0 not in wanted[x.rank :], "its shape has a 0 for an axis that its input lacks")
    dims = [x.shape[k] if dim == 0 and not allowzero else dim for k, dim in enumerate(wanted)]
    others = [dim for dim in dims if dim != -1]
    if len(dims) - len(others) > 1 or any(isinstance(dim, int) and dim < 0 for dim in others):
        raise Refusal("its shape has a negative size besides one -1, so the model is invalid")
    if not sizes.nonnegative(*others):
        # Only the run can tell which entries are -1 or 0.
        known = [dim if isinstance(dim, int) and dim >= 0 else None for dim in dims]
        target = [Native(dim, I64) for dim in dims]
        return call("reshape_inferring", x, target, not allowzero, shape=known)
    if not allowzero:
        # A size that turns out to be 0 stands for the input's, and beside a 0 no size can be inferred.
        for k, dim in enumerate(dims):
            assumptions.zero_only_with(dim, 1 if -1 in dims or k >= x.rank else x.shape[k])
    return movement.reshape(x, [sizes.floor_div(x.size, product(others)) if dim == -1 else dim for dim in dims])


@operator("Flatten")
def flatten(x: Value, *, axis: int = 1) -> Value:
    return movement.flatten(x, axis if axis == x.rank else x.axis(axis))


SQUEEZED_AWAY = "a Squeeze without axes met a varying size of 1; fix that size with --dim"


@operator("Squeeze")
def squeeze(x: Value, axes: Value | None = None, *, site: Site) -> Value | WithKeptAxes:
    if axes is not None and axes.size != 0:
        chosen = ints(axes)
        for axis in chosen:
            is_long = isinstance(axis, int) and check.differ(x.shape[x.axis(axis)], 1)
            check.that(not is_long, f"it removes axis {axis}, whose size is not 1")
        return movement.squeeze(x, *chosen)
    shape, kept = [dim for dim in x.shape if dim != 1], {}
    for axis, dim in enumerate(shape):
        if (not_one := item(~equal(on_host(dim), 1))) is not True:
            size = "a computed size" if "?" in str(dim) else f"size {quoted(str(dim))}"
            case = f"{size} is 1, because Squeeze then drops that axis from {quoted(site.outputs[0])}"
            kept[axis] = KeptAxis(not_one, case, SQUEEZED_AWAY, dim)
    return WithKeptAxes(movement.reshape(x, shape), kept) if kept else movement.reshape(x, shape)


@operator("Unsqueeze")
def unsqueeze(x: Value, axes: Value) -> Value:
    chosen = ints(axes)
    check.distinct_axes(x, chosen, extra=len(chosen))
    return movement.unsqueeze(x, *chosen)


@operator("Transpose")
def transpose(x: Value, *, perm: list[int] | None = None) -> Value:
    return movement.permute(x, perm or range(x.rank)[::-1])


@operator("Expand")
def expand(x: Value, shape: Value) -> Value:
    return movement.expand(x, sizes.broadcast_shapes(x.shape, list(map(sizes.as_size, ints(shape)))))


@operator("Tile")
def tile(x: Value, repeats: Value) -> Value:
    check.count("repeats", repeats, x.rank)
    for axis, count in enumerate(map(sizes.as_size, ints(repeats))):
        check.at_least("repeats", 0, count)
        x = movement.repeat(x, axis, count)
    return x


@operator("Concat")
def concat(*parts: Value, axis: int) -> Value:
    check.same_type(*parts)
    return movement.concat(parts, axis)


@operator("Split")
def split(x: Value, lengths: Value | None = None, *, axis: int = 0, num_outputs: int = 0, site: Site) -> list[Value]:
    size = x.shape[x.axis(axis)]
    if lengths is not None:
        parts = list(map(sizes.as_size, ints(lengths)))
        check.count("split", parts, len(site.outputs))
        check.that(not check.differ(size, sum(parts)), "its lengths do not add up to the size of the axis")
        return movement.split(x, axis, parts)
    count = num_outputs or len(site.outputs)
    check.at_least("num_outputs", 1, count)
    if site.opset < 18:
        check.divides("number of outputs", count, size)
    part: Dim = sizes.ceil_div(size, count)
    edges = [sizes.minimum(k * part, size) for k in range(count)]
    return [movement.crop(x, axis, start, stop) for start, stop in zip(edges, [*edges[1:], size])]


@operator("Pad")
def pad(
    x: Value, pads: Value, value: Value | None = None, axes: Value | None = None, *, mode: str = "constant"
) -> Value:
    amounts, chosen = ints(pads), list(range(x.rank)) if axes is None else ints(axes)
    check.count("pads", amounts, 2 * len(chosen))
    pairs: list[tuple[Dim, Dim]] = [(0, 0)] * x.rank
    for axis, before, after in zip(chosen, amounts, amounts[len(chosen) :]):
        for k, (old_before, old_after) in enumerate(pairs):
            here = sizes.equal(movement.position_of(x, axis), k)
            pairs[k] = sizes.select(here, before, old_before), sizes.select(here, after, old_after)
    fill = 0 if value is None or value.size == 0 else cast(movement.reshape(value, ()), x.dtype)
    if mode != "constant":
        is_empty = any(size == 0 and pair != (0, 0) for size, pair in zip(x.shape, pairs))
        check.that(not is_empty, "it pads an empty axis with that axis's own values")
    return creation.pad(x, pairs, fill, one_of("mode", mode, ["constant", "edge", "reflect", "wrap"]))


@operator("DepthToSpace")
def depth_to_space(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    check.rank("input", x, 4)
    check.at_least("blocksize", 1, blocksize)
    check.divides("squared blocksize", blocksize**2, x.shape[1])
    batch, channels, height, width = x.shape
    depth, b = sizes.floor_div(channels, blocksize**2), blocksize
    parts, order = one_of(
        "mode", mode, {"DCR": ((b, b, depth), (0, 3, 4, 1, 5, 2)), "CRD": ((depth, b, b), (0, 1, 4, 2, 5, 3))}
    )
    moved = movement.permute(movement.reshape(x, (batch, *parts, height, width)), order)
    return movement.reshape(moved, (batch, depth, height * b, width * b))


@operator("SpaceToDepth")
def space_to_depth(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    check.rank("input", x, 4)
    for side in x.shape[2:]:
        check.divides("blocksize", blocksize, side)
    batch, channels, *sides = x.shape
    height, width = (sizes.floor_div(side, blocksize) for side in sides)
    order = one_of("mode", mode, {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)})
    moved = movement.permute(movement.reshape(x, (batch, channels, height, blocksize, width, blocksize)), order)
    return movement.reshape(moved, (batch, channels * blocksize**2, height, width))
