"""Every operation on Burn 0.22. The other targets override some of these spellings."""

import re
from functools import singledispatch

from pyburnonnx.ir import control, layers, ops, sizes
from pyburnonnx.ir.dtypes import BOOL
from pyburnonnx.ir.graph import Op
from pyburnonnx.ir.modules import CheckItems, ItemDims, Unpack
from pyburnonnx.ir.scalars import Calculate
from pyburnonnx.ir.values import Tensor
from pyburnonnx.targets import calls, helpers, lists, resize, scalars, strings
from pyburnonnx.targets.expression import Expression, Outputs, arrays, rust

OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
COMPARISONS = {"equal", "lower", "lower_equal", "greater", "greater_equal"}
ACTIVATIONS = {"relu", "sigmoid", "silu", "gelu", "gelu_tanh", "hard_swish"}  # functions; the others are methods


def tensor_of(outputs: Outputs) -> Tensor:
    (output,) = outputs
    assert isinstance(output, Tensor)
    return output


@singledispatch
def spell(op: Op, outputs: Outputs) -> Expression:
    return calls.as_call(op).within()


spell.register(ops.Helper, helpers.spell)
spell.register(ops.OnStrings, strings.spell)
spell.register(Calculate, scalars.spell)
spell.register(CheckItems, lists.check_items)
spell.register(ItemDims, lists.item_dims)
spell.register(Unpack, lists.unpack)
spell.register(ops.ResizeNearest, resize.nearest)
spell.register(ops.ResizeFiltered, resize.filtered)
spell.register(ops.FillOutside, resize.fill_outside)


@spell.register
def _(op: ops.Custom, outputs: Outputs) -> Expression:
    parameters = ", ".join(
        "&{:text}" if isinstance(x, tuple) else "{:text}" if isinstance(x, str) else "{}" for x in op.inputs
    )
    # A function without a path may be one of Burn's.
    root = op.path.partition("::")[0]
    return Expression(f"{op.path}({parameters})", tuple(arrays(op.inputs)), (root,), annotated=True)


@spell.register
def _(op: ops.Unary, outputs: Outputs) -> Expression:
    if op.function in ACTIVATIONS:
        return rust(f"${op.function}({{}})", op.x)
    return rust({"neg": "-{}", "not": "{}.bool_not()"}.get(op.function, f"{{}}.{op.function}()"), op.x)


@spell.register
def _(op: ops.Binary, outputs: Outputs) -> Expression:
    if op.function == "div" and op.left.dtype.is_int and op.right == 0:
        return rust("{}.zeros_like()", op.left)
    template = _between_tensors(op) if isinstance(op.right, Tensor) else _with_scalar(op.function)
    return rust(template, op.left, op.right)


def _between_tensors(op: ops.Binary) -> str:
    match op.function:
        case "max" | "min" if op.left.dtype.is_float:
            return f"${op.function}imum({{}}, {{}})"  # Burn's `max_pair` and `min_pair` lose a NaN on the right
        case "max" | "min":
            return f"{{}}.{op.function}_pair({{}})"
        case "div" if op.may_divide_by_zero:
            return "$divide({}, {})"
        case "remainder" if op.may_divide_by_zero:
            return "{}.remainder($nonzero_divisor({}))"
        case "hide":
            return "$hide({}, {})"
        case "and" | "or" | "xor":
            return f"{{}}.bool_{op.function}({{}})"
    return f"{{}} {OPERATORS[op.function]} {{}}" if op.function in OPERATORS else f"{{}}.{op.function}({{}})"


def _with_scalar(function: str) -> str:
    if function in OPERATORS:
        return f"{{}} {OPERATORS[function]} {{}}"
    method = {"max": "clamp_min", "min": "clamp_max"}.get(function)
    return f"{{}}.{method or function + ('_elem' if function in COMPARISONS else '_scalar')}({{}})"


@spell.register
def _(op: ops.Clamp, outputs: Outputs) -> Expression:
    return rust("{}.clamp({}, {})", op.x, op.low, op.high)


@spell.register
def _(op: ops.LeakyRelu, outputs: Outputs) -> Expression:
    return rust("$leaky_relu({}, {})", op.x, op.slope)


@spell.register
def _(op: ops.Cast, outputs: Outputs) -> Expression:
    source, target = op.x.dtype.on_device, tensor_of(outputs).dtype.on_device
    if source is target:
        return rust("{}", op.x)
    if target is BOOL:
        return rust("{}.bool()", op.x)
    family = "DType" if source.kind == target.kind else f"{target.kind}DType"
    return rust(f"{{}}.cast(${family}::{target.name})", op.x)


@spell.register
def _(op: ops.MaskFill, outputs: Outputs) -> Expression:
    return rust("{}.mask_fill({}, {})", op.x, op.mask, op.fill)


@spell.register
def _(op: ops.Reshape, outputs: Outputs) -> Expression:
    match op:
        case ops.ReshapeTo(x, shape, may_add_zero=True):
            # Burn reads a size of 0 as "keep the size at this place", in every function that reshapes.
            return rust("{}.reshaped({})", x, [*shape], traits=("Reshaped",))
        case ops.ReshapeTo(x, shape):
            return rust("{}.reshape({})", x, [*shape])
        case ops.Unsqueeze(x, None):
            return rust("{}.unsqueeze::<{rank}>()", x)
        case ops.Unsqueeze(x, axis):
            return rust(f"{{}}.unsqueeze_dim::<{{rank}}>({axis})", x)
        case ops.Squeeze(x, axis):
            return rust(f"{{}}.squeeze_dim::<{{rank}}>({axis})", x)
    return rust("{}", op.x)


@spell.register
def _(op: ops.Permute, outputs: Outputs) -> Expression:
    moved = [k for k, axis in enumerate(op.order) if axis != k]
    if len(moved) > 2:
        return rust("{}.permute({})", op.x, [*op.order])
    first, second = moved
    return rust("{}.transpose()" if first == op.x.rank - 2 else f"{{}}.swap_dims({first}, {second})", op.x)


@spell.register
def _(op: ops.Crop, outputs: Outputs) -> Expression:
    span = ("" if op.start == 0 else "{2}") + ".." + ("" if op.stop is None else "{3}")
    if op.step != 1:
        span = f"s![{span};{op.step}]"
    return rust(f"{{0}}.slice_dim({{1}}, {span})", op.x, op.axis, op.start, op.stop)


@spell.register
def _(op: ops.Concat, outputs: Outputs) -> Expression:
    return rust("Tensor::cat($vec!{}, {})", [*op.parts], op.axis)


@spell.register
def _(op: ops.Gather, outputs: Outputs) -> Expression:
    if op.zero_outside:
        return rust("$gather_or_zero({}, {}, {})", op.x, op.axis, op.indices)
    if (op.x.rank, op.axis, op.indices.rank) == (2, 0, 2) and op.x.dtype.is_float:
        return rust("$embed({}, {})", op.x, op.indices)
    return rust("$gather({}, {}, {})", op.x, op.axis, op.indices, annotated=True)


@spell.register
def _(op: ops.Pad, outputs: Outputs) -> Expression:
    return rust("{}.pad({}, $PadMode::Constant({:f32}))", op.x, [*op.pads], op.fill)


@spell.register
def _(op: ops.Reduce, outputs: Outputs) -> Expression:
    if op.if_empty is not None:
        return rust(f"$reduce_or({{}}, &{{}}, {{}}, Tensor::{op.function}_dim)", op.x, [*op.axes], op.if_empty)
    if len(op.axes) == 1:
        return rust(f"{{}}.{op.function}_dim({op.axes[0]})", op.x)
    return rust(f"{{}}.{op.function}_dims(&{{}})", op.x, [*op.axes])


@spell.register
def _(op: ops.MatMul, outputs: Outputs) -> Expression:
    # Burn reads out of bounds if it broadcasts against an empty batch.
    return rust("$broadcast_matmul({}, {})" if op.may_broadcast_to_empty else "{}.matmul({})", op.left, op.right)


def interpolation_options(op: ops.Interpolate) -> str:
    options = f"$InterpolateOptions::new($InterpolateMode::{'Nearest' if op.mode == 'nearest' else 'Bilinear'})"
    return f"{options}.with_align_corners(false)" if op.mode == "half_pixel" else options


@spell.register
def _(op: ops.Interpolate, outputs: Outputs) -> Expression:
    if not sizes.positive(*op.x.shape[:2], *op.size):
        return rust(f"$resized({{}}, {{}}, {interpolation_options(op)})", op.x, [*op.size])
    return rust(f"$interpolate({{}}, {interpolation_options(op)}.with_output_size({{}}))", op.x, [*op.size])


@spell.register
def _(op: control.Dims, outputs: Outputs) -> Expression:
    return rust("{:ref}.dims()", op.x, gives_array=True)


@spell.register
def _(op: control.Push, outputs: Outputs) -> Expression:
    return rust("{}.push({})", op.items, op.item)


@spell.register
def _(op: control.Require, outputs: Outputs) -> Expression:
    return Expression(f'assert!({{}}, "{op.message}")', (op.condition,))


@spell.register
def _(op: control.CheckShape, outputs: Outputs) -> Expression:
    name = re.sub(r"[^A-Za-z0-9_./:-]", "_", op.input)[:80]
    return rust(f'assert_eq!({{:ref}}.dims(), {{}}, "input `{name}` has the wrong shape")', op.x, [*op.shape])


def call_layer(op: Op, field: str) -> Expression:
    """A layer whose weights are in this field."""
    assert isinstance(op, layers.Layer)
    if isinstance(op, layers.GroupNorm) and not sizes.nonnegative(op.x.size - 3):
        # The module's own `forward` panics on two elements or fewer.
        return rust("$normalize_groups({0}, &{1}.gamma, &{1}.beta, {2}, {1}.epsilon)", op.x, field, op.groups)
    return rust("{}.forward({})", field, op.x)
