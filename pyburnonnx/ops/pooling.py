"""Pooling."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal, Unpack

from pyburnonnx.algebra.creation import arange, full, pad
from pyburnonnx.algebra.homes import apply, device, ints
from pyburnonnx.algebra.movement import flatten, permute, reshape, squeeze
from pyburnonnx.algebra.pointwise import absolute, as_value, sqrt
from pyburnonnx.algebra.reduction import arg_extreme, extreme_values, greatest, mean, total
from pyburnonnx.algebra.windows import Window
from pyburnonnx.errors import Refusal, quoted
from pyburnonnx.ir import sizes
from pyburnonnx.ir.ops import Pool
from pyburnonnx.ir.scalars import product
from pyburnonnx.ir.values import Value
from pyburnonnx.ops import check
from pyburnonnx.ops.arithmetic import power
from pyburnonnx.ops.convolution import Geometry
from pyburnonnx.ops.indexing import scatter_rows, take_along
from pyburnonnx.ops.outputs import Output
from pyburnonnx.ops.registry import operator

Ints = list[int] | None


def _windows(x: Value, geometry: Geometry, ceil_mode: int) -> tuple[Window, Window]:
    """The window as declared, and with the further padding that rounding its count up needs."""
    check.that("kernel_shape" in geometry, "attribute 'kernel_shape' is missing")
    for name in geometry.keys() - Geometry.__annotations__.keys():
        raise Refusal(f"attribute {quoted(name)} is not known; remove it, or supply a custom operator")
    auto_pad = geometry.get("auto_pad", "NOTSET")
    window = Window.of(
        geometry["kernel_shape"], geometry.get("strides"), geometry.get("dilations"), geometry.get("pads")
    )
    window = window.over(x, auto_pad)
    if not ceil_mode or auto_pad.startswith("SAME"):
        return window, _with_overhang(window, x)
    wider = []
    for size, (before, after), extent, stride in zip(x.shape[2:], window.pads, window.extents, window.strides):
        # A window that would start in the padding at the end is left out.
        steps = sizes.ceil_div(sizes.maximum(size + before + after - extent, 0), stride)
        steps = sizes.minimum(steps, sizes.floor_div(size + before - 1, stride))
        wider.append((before, after if stride == 1 else sizes.maximum(steps * stride + extent - size - before, 0)))
    return window, replace(window, pads=tuple(wider))


def _with_overhang(window: Window, x: Value) -> Window:
    """ONNX rounds the count of steps towards zero, so an axis that is short by less than a stride has one window."""
    pads = []
    for size, (before, after), extent, stride in zip(x.shape[2:], window.pads, window.extents, window.strides):
        lack = extent - size - before - after
        pads.append((before, after + lack if isinstance(lack, int) and 0 < lack < stride else after))
    return replace(window, pads=tuple(pads))


def _pool(kind: Literal["max", "avg"], x: Value, window: Window, fill: float) -> Value:
    """The "max" or the "avg" of each window, in which the padding holds `fill`."""
    native = window.rank <= 2 and x.dtype.is_float and (kind == "max" or set(window.dilations) == {1})
    if not (native and window.is_symmetric):
        x, window = pad(x, window.pads, fill), window.unpadded
    if not native:
        for k in range(window.rank):
            x = (greatest if kind == "max" else mean)(window.slide(x, k), [-1], keep=False)
        return x
    padding = tuple(before for before, _ in window.pads)
    pool = Pool(kind, device(x), window.kernel, window.strides, padding, window.dilations)
    return apply(pool, x, (*x.shape[:2], *window.counts(x)))


@operator("MaxPool")
def max_pool(x: Value, *, storage_order: int = 0, ceil_mode: int = 0, **geometry: Unpack[Geometry]) -> list[Output]:
    _, window = _windows(x, geometry, ceil_mode)
    lowest = extreme_values(x.dtype)[0]

    def indices() -> Value:
        sides = x.shape[:1:-1] if storage_order else x.shape[2:]
        order = range(x.rank - 1, 1, -1) if storage_order else range(2, x.rank)
        offsets = permute(reshape(arange(x.size), (*x.shape[:2], *sides)), [0, 1, *order])
        values, places = (
            flatten(window.patches(pad(y, window.pads, fill)), *range(1, x.rank + 1))
            for y, fill in ((x, lowest), (offsets, -1))
        )
        return squeeze(take_along(places, -1, arg_extreme("argmax", values, -1)), -1)

    return [_pool("max", x, window, lowest), indices]


@operator("AveragePool", precise=True)
def average_pool(x: Value, *, count_include_pad: int = 0, ceil_mode: int = 0, **geometry: Unpack[Geometry]) -> Value:
    declared, window = _windows(x, geometry, ceil_mode)
    counted = declared if count_include_pad else declared.unpadded
    if count_include_pad and declared != window and max(window.dilations) > 1:
        raise Refusal("ONNX and onnxruntime disagree on the count of a dilated window that ceil_mode lets overhang")
    means = _pool("avg", x, window, 0)
    if counted == window:
        return means
    ones = full((1, 1, *(size + sum(pair) for size, pair in zip(x.shape[2:], counted.pads))), 1, x.dtype)
    rest = tuple((a - c, b - d) for (a, b), (c, d) in zip(window.pads, counted.pads))
    return means / reshape(_pool("avg", ones, replace(window, pads=rest), 0), (1, 1, *means.shape[2:]))


def _norm(x: Value, p: float, add_up: Callable[[Value], Value]) -> Value:
    check.that(p > 0, "its p is not positive")
    sums = add_up(power(absolute(x), as_value(p, x.dtype)))
    return sqrt(sums) if p == 2 else power(sums, as_value(1 / p, x.dtype))


@operator("LpPool", precise=True)
def lp_pool(x: Value, *, p: int = 2, ceil_mode: int = 0, **geometry: Unpack[Geometry]) -> Value:
    _, window = _windows(x, geometry, ceil_mode)
    return _norm(x, p, lambda powers: _pool("avg", powers, window, 0) * product(window.kernel))


@operator("GlobalAveragePool", precise=True)
def global_average_pool(x: Value) -> Value:
    check.least_rank("input", x, 2)
    return reshape(mean(flatten(x, 1, 2), [2]), x.shape[:2] + (1,) * (x.rank - 2))


@operator("GlobalMaxPool")
def global_max_pool(x: Value) -> Value:
    return greatest(x, range(2, x.rank))


@operator("GlobalLpPool", precise=True)
def global_lp_pool(x: Value, *, p: int = 2) -> Value:
    return _norm(x, p, lambda powers: total(powers, range(2, x.rank)))


@operator("MaxUnpool")
def max_unpool(
    x: Value,
    indices: Value,
    output_shape: Value | None = None,
    *,
    kernel_shape: list[int],
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    window = Window.of(kernel_shape, strides, None, pads).over(x, "NOTSET")
    check.shape("indices", indices, *x.shape)
    check.count("output_shape", output_shape, x.rank)
    axes = zip(x.shape[2:], window.strides, window.kernel, window.pads)
    shape = [*x.shape[:2], *((size - 1) * stride + length - sum(pair) for size, stride, length, pair in axes)]
    shape = list(map(sizes.as_size, shape if output_shape is None else ints(output_shape)))
    return reshape(scatter_rows(full([product(shape)], 0, x.dtype), indices, x), shape)
