"""Convolutions."""

from dataclasses import replace
from typing import TypedDict

from pyburnonnx.algebra.creation import arange, full, pad
from pyburnonnx.algebra.homes import call, ints
from pyburnonnx.algebra.movement import along, flatten, flip, move_axis, permute, reshape, swap_axes, unsqueeze
from pyburnonnx.algebra.windows import Window, convolve, convolve_transposed
from pyburnonnx.errors import Refusal
from pyburnonnx.ir import sizes
from pyburnonnx.ir.scalars import Shape, product
from pyburnonnx.ir.values import Value
from pyburnonnx.ops import check
from pyburnonnx.ops.indexing import scatter_rows
from pyburnonnx.ops.registry import operator

Ints = list[int] | None


class Geometry(TypedDict, total=False):
    """The attributes that place the windows of a convolution."""

    auto_pad: str
    dilations: list[int]
    kernel_shape: list[int]
    pads: list[int]
    strides: list[int]


def _kernel(x: Value, weight: Value, kernel_shape: Ints) -> Shape:
    check.least_rank("input", x, 3)
    check.rank("weight", weight, x.rank)
    if not kernel_shape:
        return weight.shape[2:]
    check.shape("weight", weight, None, None, *kernel_shape)
    return tuple(kernel_shape)


def check_channels(x: Value, weight: Value, bias: Value | None, group: int) -> None:
    """For a weight of shape `[outputs, inputs / group, ...]`."""
    check.least_rank("input", x, 3)
    check.rank("weight", weight, x.rank)
    check.divides("group", group, weight.shape[0])
    check.shape("input", x, None, weight.shape[1] * group, *x.shape[2:])
    check.shape("bias", bias, weight.shape[0])


@operator("Conv")
def conv(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    check.same_type(x, weight, bias)
    check_channels(x, weight, bias, group)
    window = Window.of(_kernel(x, weight, kernel_shape), strides, dilations, pads).over(x, auto_pad)
    return convolve(x, weight, bias, window, group)


@operator("ConvTranspose")
def conv_transpose(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    window = Window.of(_kernel(x, weight, kernel_shape), strides, dilations, pads)
    extra = tuple(output_padding or [0] * window.rank)
    check.same_type(x, weight, bias)
    check.shape("input", x, None, weight.shape[0], *x.shape[2:])
    check.divides("group", group, weight.shape[0])
    check.shape("bias", bias, weight.shape[1] * group)
    check.count("output_padding", extra, window.rank)
    check.at_least("output_padding", 0, *extra)
    check.count("output_shape", output_shape or None, window.rank, x.rank)
    window = _with_crops(window, x, extra, output_shape, auto_pad)
    if window.is_symmetric and window.rank <= 3 and all(more < stride for more, stride in zip(extra, window.strides)):
        return convolve_transposed(x, weight, bias, window, extra, group)
    spread = convolve_transposed if window.rank <= 3 else _transposed_by_spreading
    result = spread(x, weight, None, window.unpadded, (0,) * window.rank, group)
    result = pad(result, [(-before, more - after) for (before, after), more in zip(window.pads, extra)])
    return result if bias is None else result + along(bias, 1, x.rank)


def _with_crops(window: Window, x: Value, extra: tuple[int, ...], output_shape: Ints, auto_pad: str) -> Window:
    """The window whose pads are what a transposed convolution cuts off its whole result."""
    axes = zip(x.shape[2:], window.strides, window.extents, extra)
    whole = [(size - 1) * stride + extent + more for size, stride, extent, more in axes]
    if output_shape:
        totals = [size - wanted for size, wanted in zip(whole, output_shape[-window.rank :])]
        side = "SAME_UPPER" if auto_pad == "SAME_UPPER" else "SAME_LOWER"
        shared = window.sharing([sizes.maximum(total, 0) for total in totals], side)
        # A result that is too short grows at its end.
        return replace(window, pads=tuple((before, total - before) for (before, _), total in zip(shared.pads, totals)))
    if auto_pad.startswith("SAME"):
        totals = [size - before * stride for size, before, stride in zip(whole, x.shape[2:], window.strides)]
        return window.sharing([sizes.maximum(total, 0) for total in totals], auto_pad)
    return window.over(x, auto_pad)


def _transposed_by_spreading(x: Value, weight: Value, bias: None, window: Window, _: object, groups: int) -> Value:
    """A plain convolution, with the kernel mirrored, of the input with zeros between its elements."""
    for axis, stride in enumerate(window.strides, 2):
        spaced = pad(unsqueeze(x, axis + 1), [(0, stride - 1)] + [(0, 0)] * (x.rank - axis - 1))
        x, weight = reshape(spaced, x.shape_with(axis, x.shape[axis] * stride)), flip(weight, axis)
    inputs, outputs = sizes.floor_div(weight.shape[0], groups), weight.shape[1]
    swapped = swap_axes(reshape(weight, (groups, inputs, *weight.shape[1:])), 1, 2)
    pads = tuple((extent - 1, extent - stride) for extent, stride in zip(window.extents, window.strides))
    plain = replace(window, strides=(1,) * window.rank, pads=pads)
    return convolve(x, reshape(swapped, (groups * outputs, inputs, *window.kernel)), bias, plain, groups)


@operator("DeformConv")
def deform_conv(
    x: Value,
    weight: Value,
    offset: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    offset_group: int = 1,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    window = Window.of(_kernel(x, weight, kernel_shape), strides, dilations, pads).over(x, "NOTSET")
    if window.rank != 2:
        raise Refusal("Burn has deformable convolution only in two dimensions")
    check_channels(x, weight, bias, group)
    check.divides("offset_group", offset_group, x.shape[1])
    taps = offset_group * product(window.kernel)
    check.shape("offset", offset, x.shape[0], 2 * taps, *window.counts(x))
    check.shape("mask", mask, x.shape[0], taps, *window.counts(x))
    geometry = list(window.strides), list(window.dilations), group, offset_group
    shape = (x.shape[0], weight.shape[0], *window.counts(x))
    return call("deform_conv2d", pad(x, window.pads), offset, weight, mask, bias, *geometry, shape=shape)


@operator("Col2Im", precise=True)
def col2im(
    x: Value, image: Value, block: Value, *, dilations: Ints = None, pads: Ints = None, strides: Ints = None
) -> Value:
    window = Window.of(list(map(sizes.as_size, ints(block))), strides, dilations, pads)
    check.rank("input", x, 3)
    check.count("image_shape", image, window.rank)
    check.divides("block size", product(window.kernel), x.shape[1])
    sides = [sizes.as_size(size) + sum(pair) for size, pair in zip(ints(image), window.pads, strict=True)]
    batch, channels = x.shape[0], sizes.floor_div(x.shape[1], product(window.kernel))
    offsets = window.patches(reshape(arange(product(sides)), (1, 1, *sides)))
    check.shape("input", x, None, None, product(offsets.shape[2 : 2 + window.rank]))
    columns = permute(reshape(x, (batch * channels, product(window.kernel), x.shape[2])), (2, 1, 0))
    sums = scatter_rows(full((product(sides), batch * channels), 0, x.dtype), flatten(offsets), columns, "add")
    return pad(reshape(move_axis(sums, 0, 1), (batch, channels, *sides)), [(-a, -b) for a, b in window.pads])
