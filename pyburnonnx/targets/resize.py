"""Resizing one axis. A closure leads from an output position `i` to the input's axis."""

from pyburnonnx.ir.ops import FillOutside, ResizeFiltered, ResizeNearest, Source
from pyburnonnx.targets.expression import Expression, Filling, Outputs, rust

# In f32, and in onnxruntime's order of operations. The holes 0 to 2 are taken by the helper's first parameters.
SOURCES = {
    "half_pixel": "(i + 0.5) / {3} - 0.5",
    "half_pixel_symmetric": "{3} / 2.0 * (1.0 - {4} / ({5} * {3})) + (i + 0.5) / {5} - 0.5",
    "pytorch_half_pixel": "if {3} > 1.0 {{ (i + 0.5) / {4} - 0.5 }} else {{ 0.0 }}",
    "align_corners": "i * ({3} - 1.0) / f32::max({4} - 1.0, 1.0)",
    "asymmetric": "i / {3}",
    "tf_half_pixel_for_nn": "(i + 0.5) / {3}",
    "tf_crop_and_resize": "$crop_source(i, {3}, {4}, {5}) * ({6} - 1.0)",
}
MOST_NUMBERS = 4


def _numbers(source: Source) -> list[Filling]:
    """For the holes 3 to 6."""
    return [*source.numbers, *[None] * (MOST_NUMBERS - len(source.numbers))]


def nearest(op: ResizeNearest, outputs: Outputs) -> Expression:
    place = SOURCES[op.source.mapping]
    down, up = f"$floor(({place}).into())", f"$ceil(({place}).into())"
    position = {
        "floor": down,
        "ceil": up,
        "round_prefer_floor": f"$ceil(f64::from({place}) - 0.5)",
        "round_prefer_ceil": f"$floor(f64::from({place}) + 0.5)",
        "simple": f"if {{3}} < 1.0 {{{{ {up} }}}} else {{{{ {down} }}}}",  # only with the asymmetric mapping
    }[op.rounding]
    return rust(f"$resize_nearest({{0}}, {{1}}, {{2}}, |i| {position})", op.x, op.axis, op.length, *_numbers(op.source))


def filtered(op: ResizeFiltered, outputs: Outputs) -> Expression:
    kernel = "$Kernel::Triangle" if op.cubic is None else "$Kernel::Cubic({7})"
    footprint = "1.0" if op.antialias_scale is None else "f32::min({8}, 1.0)"
    template = f"$resize_filtered({{0}}, {{1}}, {{2}}, |i| {SOURCES[op.source.mapping]}, {kernel}, {footprint}, {{9}})"
    options = op.cubic, op.antialias_scale, op.excludes_outside
    return rust(template, op.x, op.axis, op.length, *_numbers(op.source), *options)


def fill_outside(op: FillOutside, outputs: Outputs) -> Expression:
    template = f"$fill_outside({{0}}, {{1}}, {{2}}, |i| {SOURCES[op.source.mapping]}, {{7:f32}})"
    return rust(template, op.x, op.axis, op.size, *_numbers(op.source), op.fill)
