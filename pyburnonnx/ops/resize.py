"""Resize, one axis at a time."""

import functools
from dataclasses import dataclass, replace

import numpy as np

from pyburnonnx.algebra.homes import call, elements, ints, item, known, on_host
from pyburnonnx.algebra.pointwise import as_value, cast, clip, logical_and, round_even, where
from pyburnonnx.errors import Refusal
from pyburnonnx.frontend.opsets import LEGACY
from pyburnonnx.ir import sizes
from pyburnonnx.ir.dtypes import BOOL, F32, I64
from pyburnonnx.ir.scalars import Dim, Native
from pyburnonnx.ir.values import Value
from pyburnonnx.ops import check
from pyburnonnx.ops.registry import one_of, operator

# From an output position `i` to the input's axis, in f32 and in onnxruntime's order of operations.
SOURCES = {
    "half_pixel": "(i + 0.5) / {scale} - 0.5",
    "half_pixel_symmetric": "{size} / 2.0 * (1.0 - {length} / ({scale} * {size})) + (i + 0.5) / {scale} - 0.5",
    "pytorch_half_pixel": "if {length} > 1.0 {{{{ (i + 0.5) / {scale} - 0.5 }}}} else {{{{ 0.0 }}}}",
    "align_corners": "i * ({size} - 1.0) / f32::max({length} - 1.0, 1.0)",
    "asymmetric": "i / {scale}",
    "tf_half_pixel_for_nn": "(i + 0.5) / {scale}",
    "tf_crop_and_resize": "crop_source(i, {length}, {start}, {end}) * ({size} - 1.0)",
}
ROUNDINGS = {
    "floor": "floor(({}).into())",
    "ceil": "ceil(({}).into())",
    "round_prefer_floor": "ceil(f64::from({}) - 0.5)",
    "round_prefer_ceil": "floor(f64::from({}) + 0.5)",
    "simple": "if {5} < 1.0 {{ ceil(({}).into()) }} else {{ floor(({}).into()) }}",
}


@dataclass(frozen=True)
class Stretch:
    """What happens to one axis."""

    axis: int
    size: Dim
    length: Dim
    scale: Value
    exact: bool  # `length` is `size * scale`, without rounding
    region: tuple[Value, Value] = (as_value(0, F32), as_value(1, F32))

    def arguments(self, x: Value) -> list[Value | Dim | Native]:
        """For a template whose holes 0 to 2 are the tensor, the axis and the length."""
        floats = (as_value(self.size, F32), as_value(self.length, F32), self.scale, *self.region)
        return [x, self.axis, self.length, *(Native(item(value), F32) for value in floats)]


def _source(mapping: str) -> str:
    template = one_of("coordinate_transformation_mode", mapping, SOURCES)
    return str(template.format(size="{3}", length="{4}", scale="{5}", start="{6}", end="{7}"))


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
    if mode == "nearest":
        position = one_of("nearest_mode", nearest_mode, ROUNDINGS).replace("{}", _source(mapping))
        y, template, extra = x, f"resize_nearest({{0}}, {{1}}, {{2}}, |i| {position})", []
    else:
        kernel = one_of("mode", mode, {"nearest": "", "linear": "Kernel::Triangle", "cubic": "Kernel::Cubic({8})"})
        footprint = "f32::min({5}, 1.0)" if antialias else "1.0"
        template = f"resize_filtered({{0}}, {{1}}, {{2}}, |i| {_source(mapping)}, {kernel}, {footprint}, {{9}})"
        y, extra = x if x.dtype.is_float else cast(x, F32), [np.float32(cubic_coeff_a), bool(exclude_outside)]
    for s in stretches:
        y = call(template, *s.arguments(y), *extra, shape=y.shape_with(s.axis, s.length))
    for s in stretches if crops else []:
        template = f"fill_outside({{0}}, {{1}}, {{3}}, |i| {_source(mapping)}, {{8:f32}})"
        y = call(template, *s.arguments(y), np.float32(extrapolation_value))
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
    if mode == "nearest" and enlarges and repeats:
        options = "InterpolateMode::Nearest)"
    elif mode == "linear" and mapping == "align_corners":
        options = "InterpolateMode::Bilinear)"
    elif (
        mode == "linear"
        and all_exact
        and (mapping == "half_pixel" or (enlarges and repeats and mapping != "asymmetric"))
    ):
        options = "InterpolateMode::Bilinear).with_align_corners(false)"
    else:
        return None
    lengths = {s.axis: s.length for s in stretches}
    shape = [lengths.get(axis, size) for axis, size in enumerate(x.shape)]
    return call(
        f"interpolate({{}}, InterpolateOptions::new({options}.with_output_size({{}}))", x, shape[2:], shape=shape
    )


@operator("Upsample", domain=LEGACY, precise=True)
def upsample(x: Value, scales: Value | None = None, *, mode: str = "nearest") -> Value:
    """Before opset 11, positions start at the corner; onnxruntime rounds them up on an axis that shrinks."""
    enlarges = (factors := known(scales)) is not None and (factors >= 1).all()
    rounding, mode = "floor" if enlarges else "simple", mode.removeprefix("bi")
    return resize(x, None, scales, coordinate_transformation_mode="asymmetric", mode=mode, nearest_mode=rounding)
