"""Resize, one axis at a time."""

import functools
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from pyburnonnx.algebra.homes import (
    apply,
    device,
    elements,
    ints,
    item,
    known,
    on_host,
)
from pyburnonnx.algebra.pointwise import as_value, cast, clip, logical_and, round_even, where
from pyburnonnx.errors import Refusal
from pyburnonnx.frontend.opsets import LEGACY
from pyburnonnx.ir import sizes
from pyburnonnx.ir.dtypes import BOOL, F32, I64
from pyburnonnx.ir.ops import FillOutside, Interpolate, ResizeFiltered, ResizeNearest, Source
from pyburnonnx.ir.scalars import Dim, Native
from pyburnonnx.ir.values import Value
from pyburnonnx.ops import check
from pyburnonnx.ops.registry import one_of, operator

# The numbers that each mapping from an output position to the input's axis takes.
MAPPINGS = {
    "half_pixel": ["scale"],
    "half_pixel_symmetric": ["size", "length", "scale"],
    "pytorch_half_pixel": ["length", "scale"],
    "align_corners": ["size", "length"],
    "asymmetric": ["scale"],
    "tf_half_pixel_for_nn": ["scale"],
    "tf_crop_and_resize": ["length", "start", "end", "size"],
}
ROUNDINGS = ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]


@dataclass(frozen=True)
class Stretch:
    """What happens to one axis."""

    axis: int
    size: Dim
    length: Dim
    scale: Value
    exact: bool  # `length` is `size * scale`, without rounding
    region: tuple[Value, Value] = (as_value(0, F32), as_value(1, F32))

    def numbers(self) -> dict[str, Native]:
        """What a mapping may take, in f32."""
        floats = {"size": as_value(self.size, F32), "length": as_value(self.length, F32), "scale": self.scale}
        floats |= {"start": self.region[0], "end": self.region[1]}
        return {name: Native(item(value), F32) for name, value in floats.items()}

    def source(self, mapping: str) -> Source:
        numbers = self.numbers()
        return Source(
            mapping, tuple(numbers[name] for name in one_of("coordinate_transformation_mode", mapping, MAPPINGS))
        )


def _by_scales(x: Value, axes: list[int], scales: Value) -> list[Stretch]:
    check.count("scales", scales, len(axes))
    stretches = []
    for axis, element in zip(axes, elements(cast(scales, F32)).flat, strict=True):
        size, scale = x.shape[axis], on_host(element, F32)
        if isinstance(element, float) and not element > 0:
            raise Refusal("a scale is not positive, so the model is invalid")
        whole = isinstance(element, float) and element.is_integer()
        length = size * int(element) if whole else sizes.as_size(item(cast(scale * size, I64)))
        exact = whole or (isinstance(element, float) and isinstance(size, int) and size * element == length)
        stretches.append(Stretch(axis, size, length, scale, exact))
    return stretches


def _by_sizes(x: Value, axes: list[int], wanted: Value, policy: str) -> list[Stretch]:
    check.count("sizes", wanted, len(axes))
    pairs = [(x.shape[axis], sizes.as_size(length)) for axis, length in zip(axes, ints(wanted), strict=True)]
    check.at_least("sizes", 0, *(length for _, length in pairs))
    scales = [as_value(1, F32) if size == length else as_value(length, F32) / size for size, length in pairs]
    if one_of("keep_aspect_ratio_policy", policy, ["stretch", "not_larger", "not_smaller"]) == "stretch":
        return [Stretch(axis, *pair, scale, True) for axis, pair, scale in zip(axes, pairs, scales)]
    common = scales[0]
    for scale in scales[1:]:
        common = where(scale < common if policy == "not_larger" else scale > common, scale, common)
    lengths = [sizes.as_size(item(cast(common * size + 0.5, I64))) for size, _ in pairs]
    return [Stretch(axis, x.shape[axis], length, common, False) for axis, length in zip(axes, lengths)]


@operator("Resize", precise=True)
def resize(
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    lengths: Value | None = None,
    *,
    antialias: int = 0,
    axes: list[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    mapping, chosen = coordinate_transformation_mode, [x.axis(axis) for axis in axes or range(x.rank)]
    check.distinct_axes(x, chosen)
    if lengths is not None and lengths.size != 0:
        stretches = _by_sizes(x, chosen, lengths, keep_aspect_ratio_policy)
    elif scales is not None and scales.size != 0:
        stretches = _by_scales(x, chosen, scales)
    else:
        raise Refusal("it has neither scales nor sizes, so the model is invalid")
    crops = False
    if mapping == "tf_crop_and_resize" and roi is not None and roi.size != 0:
        check.count("roi", roi, 2 * len(chosen))
        crops, ends = True, [on_host(element, F32) for element in elements(cast(roi, F32))]
        stretches = [replace(s, region=(ends[k], ends[k + len(chosen)])) for k, s in enumerate(stretches)]
    if not crops and not all(s.exact for s in stretches):
        # onnxruntime copies the input if no size changes, whatever the scales.
        unchanged = functools.reduce(logical_and, [on_host(sizes.equal(s.size, s.length), BOOL) for s in stretches])
        stretches = [replace(s, scale=where(unchanged, 1, s.scale)) for s in stretches]
    stretches = [s for s in stretches if crops or s.size != s.length or item(s.scale) != 1]
    if not stretches:
        return x
    if (
        not (antialias or exclude_outside)
        and (native := _native(x, stretches, mode, mapping, nearest_mode)) is not None
    ):
        return native
    one_of("mode", mode, ["nearest", "linear", "cubic"])
    y = x if mode == "nearest" or x.dtype.is_float else cast(x, F32)
    for s in stretches:
        source, shape = s.source(mapping), y.shape_with(s.axis, s.length)
        if mode == "nearest":
            # onnxruntime's own rounding for the opsets before 11 goes with their one mapping.
            rounding = one_of(
                "nearest_mode", nearest_mode, [*ROUNDINGS, "simple"] if mapping == "asymmetric" else ROUNDINGS
            )
            y = apply(ResizeNearest(device(y), s.axis, s.length, source, rounding), y, shape)
        else:
            cubic = np.float32(cubic_coeff_a) if mode == "cubic" else None
            widening = s.numbers()["scale"] if antialias else None
            y = apply(
                ResizeFiltered(device(y), s.axis, s.length, source, cubic, widening, bool(exclude_outside)), y, shape
            )
    for s in stretches if crops else []:
        source = s.source(mapping)
        y = apply(FillOutside(device(y), s.axis, s.numbers()["size"], source, np.float32(extrapolation_value)), y)
    if y.dtype is x.dtype:
        return y
    # onnxruntime rounds integers that it has smoothed, and truncates those that it has interpolated.
    return cast(clip(round_even(y) if antialias or mode == "cubic" else y, *x.dtype.limits), x.dtype)


def _native(x: Value, stretches: list[Stretch], mode: str, mapping: str, rounding: str) -> Value | None:
    """Burn's `interpolate`, where it gives the same."""
    if x.rank != 4 or not x.dtype.is_float or any(s.axis < 2 for s in stretches):
        return None
    all_exact = all(s.exact for s in stretches)
    enlarges = all_exact and all((scale := known(s.scale)) is not None and float(scale).is_integer() for s in stretches)
    repeats = (mapping, rounding) == ("asymmetric", "floor") or (
        mapping.endswith("half_pixel") and rounding.startswith("round")
    )
    kind: Literal["nearest", "align_corners", "half_pixel"]
    if mode == "nearest" and enlarges and repeats:
        kind = "nearest"
    elif mode == "linear" and mapping == "align_corners":
        kind = "align_corners"
    elif (
        mode == "linear"
        and all_exact
        and (mapping == "half_pixel" or (enlarges and repeats and mapping != "asymmetric"))
    ):
        kind = "half_pixel"
    else:
        return None
    lengths = {s.axis: s.length for s in stretches}
    shape = [lengths.get(axis, size) for axis, size in enumerate(x.shape)]
    return apply(Interpolate(device(x), tuple(shape[2:]), kind), x, shape)


@operator("Upsample", domain=LEGACY, precise=True)
def upsample(x: Value, scales: Value | None = None, *, mode: str = "nearest") -> Value:
    """Before opset 11, positions start at the corner; onnxruntime rounds them up on an axis that shrinks."""
    enlarges = (factors := known(scales)) is not None and (factors >= 1).all()
    rounding, mode = "floor" if enlarges else "simple", mode.removeprefix("bi")
    return resize(x, None, scales, coordinate_transformation_mode="asymmetric", mode=mode, nearest_mode=rounding)
