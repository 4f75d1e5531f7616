"""Rules that move constant arithmetic into the weights of a layer."""

from dataclasses import dataclass, replace

import numpy as np

from pyburnonnx.algebra import network
from pyburnonnx.algebra.homes import apply, derived, device
from pyburnonnx.algebra.movement import reshape
from pyburnonnx.algebra.windows import Window, convolve, convolve_transposed
from pyburnonnx.ir.builder import builder
from pyburnonnx.ir.dtypes import F32, Array
from pyburnonnx.ir.graph import Argument, Block
from pyburnonnx.ir.layers import BatchNorm, Conv, ConvTranspose, LayerNorm, Linear
from pyburnonnx.ir.ops import Cast, IntegerLinear, PackedLinear, QuantizedLinear, QuantizeDynamically, Reshape, RmsNorm
from pyburnonnx.ir.values import Constant, Stored, Tensor, Value
from pyburnonnx.passes.matching import binary, constant_of, made_by, operand_pairs, unshaped
from pyburnonnx.passes.rewriting import Rewriter, Rules, rule

BIASES: Rules = {}  # applied also without simplification
RESHAPES: Rules = {}
RULES: Rules = {}
LARGEST_RESCALED = 2**24  # elements; larger weights stream from the source to the weights file untouched
LARGEST_SHIFT = 8  # of a layer's input; a larger one would cancel against the input only after rounding


def take_origin(x: Tensor) -> None:
    """New nodes count as coming from where `x` did, so that a layer keeps its name."""
    if x.producer and x.producer.origin:
        builder().origin = x.producer.origin


@dataclass(frozen=True)
class Weighted:
    """A layer whose weights are known."""

    op: Linear | Conv | ConvTranspose | LayerNorm | RmsNorm
    output: Tensor
    weight_operand: Tensor
    weight: Constant
    bias: Constant | None

    @staticmethod
    def of(y: Tensor) -> "Weighted | None":
        """The layer that gave `y`."""
        match op := y.op:
            case Linear(_, weight, bias) | Conv(_, weight, bias) | ConvTranspose(_, weight, bias):
                pass
            case LayerNorm(_, weight, bias):
                pass
            case RmsNorm(_, weight):
                bias = None
            case _:
                return None
        if y.dtype.is_half or weight.constant is None or (bias is not None and bias.constant is None):
            return None
        return Weighted(op, y, weight, weight.constant, None if bias is None else bias.constant)

    @property
    def channel_axis(self) -> int:
        return 1 if isinstance(self.op, Conv | ConvTranspose) else self.output.rank - 1

    def per_channel(self, operand: Argument) -> Constant | None:
        """An operand's value for each output channel, if it is constant and varies no further."""
        value, channels = constant_of(operand, self.output), self.output.shape[self.channel_axis]
        if value is None or not isinstance(channels, int) or not np.isfinite(value.array).all():
            return None
        if value.size != 1 and not value.size == value.shape[self.channel_axis] == channels:
            return None
        if value.size == channels and isinstance(vector := reshape(value, [channels]), Constant):
            return vector
        return Constant(np.full(channels, value.array.item(), value.array.dtype))

    def then(self, scale: Array | None, shift: Constant | None) -> Value | None:
        """The layer followed by `* scale + shift`, as one layer."""
        weight, bias = self.weight, self.bias
        if scale is not None:
            in_groups = isinstance(self.op, ConvTranspose) and len(scale) != weight.shape[1]
            if in_groups or weight.array.size > LARGEST_RESCALED:
                return None
            outputs_axis = {Conv: 0, ConvTranspose: 1}.get(type(self.op), weight.rank - 1)
            weight = _like(weight, weight.array * scale.reshape(-1, *[1] * (weight.rank - 1 - outputs_axis)))
            bias = None if bias is None else _like(bias, bias.array * scale)
        if shift is not None:
            if isinstance(self.op, RmsNorm):
                return None
            bias = shift if bias is None else _like(bias, bias.array + shift.array)
        return self.on(self.op.x, weight, bias)

    def on(self, x: Value, weight: Constant, bias: Constant | None) -> Value:
        """The same kind of layer, with these operands."""
        take_origin(self.output)
        match op := self.op:
            case Linear():
                return network.linear(x, weight, bias)
            case LayerNorm():
                return network.layer_norm(x, weight, bias, float(op.epsilon))
            case RmsNorm():
                return network.rms_norm(x, weight, float(op.epsilon))
            case Conv():
                return convolve(x, weight, bias, Window(weight.shape[2:], op.strides, op.dilations, op.pads), op.groups)
        window = Window(weight.shape[2:], op.strides, op.dilations, tuple(zip(op.padding, op.padding)))
        return convolve_transposed(x, weight, bias, window, op.extra, op.groups)


def _like(source: Constant, array: Array) -> Constant:
    return derived(array.astype(source.array.dtype, copy=False), source)


def bias_for(x: Tensor, operand: Argument) -> Value | None:
    """An operand as a vector, if it is a constant with a value for each position on the last axis of `x`."""
    bias = constant_of(operand, x)
    if bias is None or not bias.shape[-1:] == (bias.size,) == x.shape[-1:]:
        return None
    return reshape(bias, [bias.size])


@rule(BIASES, "add")
def linear_with_bias(graph: Rewriter, y: Tensor) -> Value | None:
    for x, operand in operand_pairs(y, "add"):
        match x.op:
            case Linear(source, Stored() as weight, None) if graph.can_absorb(x):
                if (bias := bias_for(x, operand)) is not None:
                    take_origin(x)
                    return network.linear(source, weight, bias)
    return None


@rule(RULES, "add", "sub", "mul", "div")
def arithmetic_after_layer(graph: Rewriter, y: Tensor) -> Value | None:
    function = y.op.name if y.op else ""
    for x, operand in operand_pairs(y, function):
        layer = Weighted.of(x) if graph.can_absorb(x) else None
        if layer is None or (value := layer.per_channel(operand)) is None:
            continue
        if function in ("add", "sub"):
            return layer.then(None, value if function == "add" else _like(value, -value.array))
        if function == "mul" and layer.bias is None and layer.weight.rank == 1 and (layer.weight.array == 1).all():
            return layer.on(layer.op.x, value, None)  # a bare normalisation takes its weight as it is
        if graph.uses[layer.weight_operand] == 1 and (function == "mul" or value.array.all()):
            return layer.then(value.array if function == "mul" else 1 / value.array, None)
    return None


@rule(RULES, "batch_norm")
def batch_norm_after_layer(graph: Rewriter, y: Tensor) -> Value | None:
    norm = y.op
    assert isinstance(norm, BatchNorm)
    layer = Weighted.of(norm.x) if graph.can_absorb(norm.x) else None
    known = [x.constant for x in norm.weights.values() if x.constant is not None]
    if layer is None or layer.channel_axis != 1 or len(known) < len(norm.weights):
        return None
    gamma, beta, mean, variance = (x.array.astype(np.float64) for x in known)
    with np.errstate(all="ignore"):
        scale = gamma / np.sqrt(variance + norm.epsilon)
    return layer.then(scale, _like(known[1], beta - mean * scale)) if np.isfinite(scale).all() else None


@rule(RULES, "linear", "conv")
def arithmetic_before_layer(graph: Rewriter, y: Tensor) -> Value | None:
    layer = Weighted.of(y)
    before = binary(layer.op.x, "mul", "add") if layer and graph.can_absorb(layer.op.x) else None
    if not (layer and before and isinstance(number := before.right, np.floating) and np.isfinite(number)):
        return None
    weight, bias = layer.weight, layer.bias
    if graph.uses[layer.weight_operand] > 1 or weight.array.size > LARGEST_RESCALED:
        return None
    if before.function == "mul":
        return layer.on(before.left, _like(weight, weight.array * number), bias)
    is_padded = isinstance(layer.op, Conv) and any(map(any, layer.op.pads))  # padding would not be shifted
    if is_padded or abs(number) > LARGEST_SHIFT:
        return None
    sums = weight.array.sum(0 if isinstance(layer.op, Linear) else tuple(range(1, weight.rank)), np.float64)
    return layer.on(before.left, weight, _like(weight, sums * number + (0 if bias is None else bias.array)))


@rule(RULES, "mul")
def quantized_linear(graph: Rewriter, y: Tensor) -> Value | None:
    """What onnxruntime's dynamic quantiser makes of a linear layer."""
    for floats, factor in operand_pairs(y, "mul"):
        match floats.op:
            case Cast(Tensor(op=IntegerLinear(Tensor(op=QuantizeDynamically(x)) as steps) as product) as sums):
                if not (floats.dtype is F32 and graph.can_absorb(floats) and graph.can_absorb(sums)):
                    continue
            case _:
                continue
        assert steps.producer
        _, x_scale, x_zero = steps.producer.outputs
        for first, second in operand_pairs(unshaped(factor), "mul") if product.x_zero is x_zero else []:
            scale = constant_of(second, floats)
            if unshaped(first) is x_scale and scale is not None and scale.shape[-1:] in ((), (scale.size,)):
                stored = Constant(scale.array.ravel()).stored  # a literal would make equal layers differ
                fused = QuantizedLinear(x, product.weight, product.zero, stored, None, product.exact_terms)
                return apply(fused, floats)
    return None


@rule(RULES, "add")
def quantized_linear_with_bias(graph: Rewriter, y: Tensor) -> Value | None:
    for x, operand in operand_pairs(y, "add"):
        if isinstance(layer := x.op, QuantizedLinear | PackedLinear) and layer.bias is None and graph.can_absorb(x):
            bias = bias_for(x, operand)
            if bias is not None:
                return apply(replace(layer, bias=device(bias)), x)
    return None


@rule(RESHAPES, "linear")
def linear_on_merged_rows(graph: Rewriter, y: Tensor) -> Value | None:
    """Exporters flatten a batch for Gemm, but a layer takes any rank."""
    match y.op:
        case Linear(Tensor(op=Reshape(x)) as rows, weight, bias) if rows.rank == 2 < x.rank:
            if x.shape[-1] == rows.shape[-1]:
                return reshape(network.linear(x, weight, bias), y.shape)
    return None


@rule(RESHAPES, "reshape")
def linear_before_splitting_rows(graph: Rewriter, y: Tensor) -> Value | None:
    match y.op:
        case Reshape(Tensor(op=Linear(Tensor(op=Reshape()) as rows, weight, bias)) as merged):
            if graph.can_absorb(merged) and rows.rank == 2 < y.rank:
                take_origin(merged)
                if y.shape[-1] == merged.shape[-1]:
                    return network.linear(reshape(rows, (*y.shape[:-1], rows.shape[-1])), weight, bias)
    return None


@rule(RESHAPES, "reshape")
def reshape_of_reshape(graph: Rewriter, y: Tensor) -> Value | None:
    match y.op:
        case Reshape(Tensor(op=Reshape(x))):
            return reshape(x, y.shape)
    return None


def tie_weights(body: Block) -> Rules:
    """A matrix that the model also uses in another arrangement is stored once."""
    stored = {x for node in body.walk() for x in node.op.operands() if isinstance(x, Stored)}

    def tied_weights(graph: Rewriter, y: Tensor) -> Value | None:
        layer = made_by(y, Linear)
        if not (layer and isinstance(layer.weight, Stored) and layer.weight.constant.view_of):
            return None
        source, rearrange = layer.weight.constant.view_of
        return network.linear(layer.x, rearrange(source.stored), layer.bias) if source.stored in stored else None

    return {"linear": [tied_weights]}
