"""Operators that read an image at computed places, and the choice among boxes."""

import numpy as np

from pyburnonnx.algebra.creation import arange, full
from pyburnonnx.algebra.homes import call, ints, item, known
from pyburnonnx.algebra.movement import along, chunks, expand, flatten, pick, reshape, unsqueeze
from pyburnonnx.algebra.pointwise import absolute, as_value, cast, clip, floor, remainder, round_even, where
from pyburnonnx.algebra.reduction import total
from pyburnonnx.ir import sizes
from pyburnonnx.ir.dtypes import F32, I64
from pyburnonnx.ir.scalars import Dim, Native, product
from pyburnonnx.ir.values import Value
from pyburnonnx.ops import check
from pyburnonnx.ops.indexing import take_along
from pyburnonnx.ops.registry import one_of, operator

CUBIC = -0.75


@operator("GridSample", precise=True)
def grid_sample(
    x: Value, grid: Value, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Value:
    check.least_rank("input", x, 3)
    check.shape("grid", grid, x.shape[0], *[None] * (x.rank - 2), x.rank - 2)
    batch, channels, *sides = x.shape
    one_of("padding_mode", padding_mode, ["zeros", "border", "reflection"])
    points = product(grid.shape[1:-1])
    coordinates = chunks(reshape(grid, (batch, points, len(sides))), 2, len(sides))[::-1]
    offsets, weights = full((1, 1, 1), 0, I64), full((1, 1, 1), 1, grid.dtype)
    for size, coordinate in zip(sides, coordinates):
        indices, shares = _taps(coordinate, size, bool(align_corners), mode, padding_mode)
        offsets = flatten(unsqueeze(offsets * size, 3) + unsqueeze(indices, 2), 1, 2)
        weights = flatten(unsqueeze(weights, 3) * unsqueeze(shares, 2), 1, 2)
    taps = offsets.shape[2]
    lookup = expand(reshape(offsets, (batch, 1, points * taps)), (batch, channels, points * taps))
    samples = reshape(take_along(flatten(x, 1, 2), 2, lookup), (batch, channels, points, taps))
    samples, weights = cast(samples, grid.dtype), unsqueeze(weights, 1)
    may_read_padding = padding_mode == "zeros" and ((fixed := known(weights)) is None or not fixed.all())
    is_guarded = may_read_padding and known(samples) is None
    blended = total(call("weighted_samples", samples, weights) if is_guarded else samples * weights, [3])
    return cast(reshape(blended, (batch, channels, *grid.shape[1:-1])), x.dtype)


def _taps(coordinate: Value, size: Dim, aligned: bool, mode: str, padding: str) -> tuple[Value, Value]:
    """The pixels on one axis that each point reads, and their weights; both are `[batch, points, taps]`."""
    place = (coordinate + 1) / 2 * (size - 1) if aligned else ((coordinate + 1) * size - 1) / 2
    if one_of("mode", mode, ["linear", "nearest", "cubic"]) == "nearest":
        pixels, weights = round_even(place), full(place.shape, 1, place.dtype)
    else:
        pixels = floor(place) + (arange(2, place.dtype) if mode == "linear" else arange(4, place.dtype, start=-1))
        d = absolute(pixels - place)
        near, far = (d * (CUBIC + 2) - (CUBIC + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * CUBIC
        weights = 1 - d if mode == "linear" else where(d <= 1, near, far)
    if padding == "zeros":
        weights = where((pixels >= 0) & (pixels < size), weights, 0)
    elif padding == "reflection":
        period = as_value(sizes.maximum(2 * size - 2, 1) if aligned else 2 * size, place.dtype)
        phase = remainder(pixels, period)
        pixels = where(phase < size, phase, period - phase - (0 if aligned else 1))
    return cast(clip(pixels, 0, size - 1), I64), weights


@operator("AffineGrid", precise=True)
def affine_grid(theta: Value, size: Value, *, align_corners: int = 0) -> Value:
    check.count("size", size, 4, 5)
    sides = list(map(sizes.as_size, ints(size)[2:]))
    check.shape("theta", theta, None, len(sides), len(sides) + 1)
    grid = reshape(pick(theta, 2, len(sides)), (theta.shape[0], *[1] * len(sides), len(sides)))
    for axis, side in enumerate(sides):
        steps = arange(side, theta.dtype) * 2
        places = (steps / sizes.maximum(side - 1, 1) if align_corners else (steps + 1) / side) - 1
        column = reshape(pick(theta, 2, len(sides) - 1 - axis), (theta.shape[0], *[1] * len(sides), len(sides)))
        grid += along(places, axis + 1, grid.rank) * column
    return grid


@operator("RoiAlign", precise=True)
def roi_align(
    x: Value,
    regions: Value,
    images: Value,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    check.rank("input", x, 4)
    check.shape("rois", regions, None, 4)
    check.shape("batch_indices", images, regions.shape[0])
    check.at_least("output size", 1, output_height, output_width)
    centred = one_of(
        "coordinate_transformation_mode",
        coordinate_transformation_mode,
        {"half_pixel": True, "output_half_pixel": False},
    )
    bins, takes_max = [output_height, output_width], one_of("mode", mode, {"avg": False, "max": True})
    boxes = regions * spatial_scale - 0.5 * centred
    shape = (regions.shape[0], x.shape[1], *bins)
    return call(
        "roi_align",
        x,
        boxes,
        images,
        bins,
        max(sampling_ratio, 0),
        centred,
        takes_max,
        shape=shape,
    )


@operator("MaxRoiPool", precise=True)
def max_roi_pool(x: Value, regions: Value, *, pooled_shape: list[int], spatial_scale: float = 1.0) -> Value:
    check.rank("input", x, 4)
    check.shape("rois", regions, None, 5)
    check.count("pooled_shape", pooled_shape, 2)
    check.at_least("pooled_shape", 1, *pooled_shape)
    height, width = pooled_shape
    shape = (regions.shape[0], x.shape[1], height, width)
    return call("max_roi_pool", x, regions, [height, width], np.float32(spatial_scale), shape=shape)


@operator("NonMaxSuppression")
def non_max_suppression(
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    overlap: Value | None = None,
    least: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    check.shape("boxes", boxes, None, None, 4)
    check.shape("scores", scores, boxes.shape[0], None, boxes.shape[1])
    count = 0 if most is None else sizes.maximum(item(most), 0)
    limits = [
        Native(default if limit is None else item(limit), F32) for limit, default in ((overlap, 0.0), (least, -np.inf))
    ]
    return call(
        "non_max_suppression",
        boxes,
        scores,
        sizes.minimum(count, boxes.shape[1]),
        *limits,
        bool(center_point_box),
        shape=(None, 3),
        dtype=I64,
    )
