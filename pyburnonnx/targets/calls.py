"""The operations that are one call of a function."""

from functools import singledispatch

from pyburnonnx.ir import layers, ops
from pyburnonnx.ir.graph import Op
from pyburnonnx.targets.expression import Call, Filling, arrays


@singledispatch
def as_call(op: Op) -> Call:
    """By default, the function has the operation's name and takes its fields."""
    return Call(op.name, PARAMETERS[type(op)], op.arguments)


PARAMETERS: dict[type[Op], str] = {
    layers.BatchNorm: "{}, {}, {}, {}, {}, {}",
    layers.LayerNorm: "{}, {}, {:some}, {}",
    layers.Linear: "{}, {}, {:some}",
    layers.Prelu: "{}, {}",
    ops.IntegerLinear: "{}, {}, {}, {:some}, {}",
    ops.QuantizeDynamically: "{}",
    ops.QuantizedLinear: "{}, {}, {:some}, {}, {:some}, {}",
    ops.RmsNorm: "{}, {}, {}",
    ops.Softmax: "{}, {}",
    ops.Standardize: "{}, {}",
    ops.UpdateCache: "{}, {}, {}, {}, Tensor::cat",
}


@as_call.register
def _(op: layers.GroupNorm) -> Call:
    return Call("group_norm", "{}, {}, {}, {}, {}", op.arguments)


@as_call.register
def _(op: ops.PackedLinear) -> Call:
    function = "block_linear" if isinstance(op, ops.BlockLinear) else "packed_linear"
    return Call(function, "{}, {}, {}, {:some}, {:some}", op.arguments)


@as_call.register
def _(op: ops.Attention) -> Call:
    function = "attend" + ("_masked" if op.selects else "") + ("_or_zero" if op.guarded else "")
    return Call(function, "{}, {}, {}, {:some}, {}", (op.query, op.key, op.value, op.bias, op.scale))


@as_call.register
def _(op: layers.Conv) -> Call:
    args: tuple[Filling, ...] = op.x, op.weight, op.bias, [*op.strides], [*op.pads], [*op.dilations], op.groups
    return Call(f"conv{len(op.strides)}d", "{}, {}, {:some}, $ConvOptions::new_with_padding({}, {}, {}, {})", args)


@as_call.register
def _(op: layers.ConvTranspose) -> Call:
    parameters = "{}, {}, {:some}, $ConvTransposeOptions::new({}, {}, {}, {}, {})"
    return Call(f"conv_transpose{len(op.strides)}d", parameters, tuple(arrays(op.arguments)))


@as_call.register
def _(op: ops.Pool) -> Call:
    options = f"${op.function.capitalize()}PoolOptions::new({{1}}).with_stride({{2}})"
    if any(op.padding):
        options += ".with_padding({3})"
    if max(op.dilations) > 1:
        options += ".with_dilation({4})"
    if op.function == "avg" and any(op.padding):
        options += ".with_count_include_pad(true)"
    return Call(op.name, f"{{0}}, {options}", (op.x, *arrays([op.kernel, op.strides, op.padding, op.dilations])))
