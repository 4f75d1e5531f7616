"""Rules that move constant arithmetic into the weights of a layer."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pyburnonnx.algebra import network
from pyburnonnx.algebra.homes import call, derived
from pyburnonnx.algebra.movement import made_by, reshape
from pyburnonnx.algebra.windows import Window, convolve
from pyburnonnx.ir.builder import builder
from pyburnonnx.ir.dtypes import F32, Array
from pyburnonnx.ir.graph import Block, Node, variables
from pyburnonnx.ir.values import Constant, Stored, Value
from pyburnonnx.ops.convolution import transposed
from pyburnonnx.passes.rewriting import Rewriter, Rules, both_orders, constant_of, rule

BIASES: Rules = {}  # applied also without simplification
RESHAPES: Rules = {}
RULES: Rules = {}
QUANTIZED_LINEAR = "quantized_linear({}, {}, {:some}, {}, {:some}, {})"
LAYERS = ("linear", "layer_norm", "rms_norm", "conv", "conv_transpose")
LARGEST_RESCALED = 2**24  # elements; larger weights stream from the source to the weights file untouched


@dataclass(frozen=True)
class Weighted:
    """A layer whose weights are known."""

    node: Node
    weight: Constant
    bias: Constant | None

    @staticmethod
    def of(node: Node | None) -> "Weighted | None":
        if node is None or node.output.dtype.is_half:
            return None
        weight, bias = node.args[1], None if node.op == "rms_norm" else node.args[2]
        if getattr(weight, "constant", None) is None or (bias is not None and bias.constant is None):
            return None
        return Weighted(node, weight.constant, None if bias is None else bias.constant)

    @property
    def channel_axis(self) -> int:
        return 1 if self.node.op.startswith("conv") else self.node.output.rank - 1

    def per_channel(self, operand: Any) -> Constant | None:
        """An operand's value for each output channel, if it is constant and varies no further."""
        output, value = self.node.output, constant_of(operand, self.node.output)
        channels = output.shape[self.channel_axis]
        if value is None or not isinstance(channels, int) or not np.isfinite(value.array).all():
            return None
        if value.size != 1 and not value.size == value.shape[self.channel_axis] == channels:
            return None
        if value.size == channels:
            return reshape(value, [channels])  # type: ignore[return-value]
        return Constant(np.full(channels, value.array.item(), value.array.dtype))

    def then(self, scale: Array | None, shift: Constant | None) -> Value | None:
        """The layer followed by `* scale + shift`, as one layer."""
        weight, bias = self.weight, self.bias
        if scale is not None:
            if weight.array.size > LARGEST_RESCALED or (
                self.node.op == "conv_transpose" and len(scale) != weight.shape[1]
            ):
                return None
            later_axes = {"conv": weight.rank - 1, "conv_transpose": weight.rank - 2}.get(self.node.op, 0)
            weight = _like(weight, weight.array * scale.reshape(-1, *[1] * later_axes))
            bias = None if bias is None else _like(bias, bias.array * scale)
        if shift is not None:
            if self.node.op == "rms_norm":
                return None
            bias = shift if bias is None else _like(bias, bias.array + shift.array)
        return self.on(self.node.args[0], weight, bias)

    def on(self, x: Value, weight: Constant, bias: Constant | None) -> Value:
        """The same kind of layer, with these operands."""
        options = self.node.args[3:]
        builder().origin = self.node.origin or builder().origin
        match self.node.op:
            case "linear":
                return network.linear(x, weight, bias)
            case "layer_norm":
                return network.layer_norm(x, weight, bias, options[0])
            case "rms_norm":
                return network.rms_norm(x, weight, self.node.args[2])
            case "conv":
                strides, pads, dilations, groups = options
                return convolve(
                    x, weight, bias, Window(weight.shape[2:], tuple(strides), tuple(dilations), tuple(pads)), groups
                )
        strides, padding, extra, dilations, groups = options
        window = Window(weight.shape[2:], tuple(strides), tuple(dilations), tuple(zip(padding, padding)))
        return transposed(x, weight, bias, window, tuple(extra), groups)


def _like(source: Constant, array: Array) -> Constant:
    return derived(array.astype(source.array.dtype, copy=False), source)


@rule(BIASES, "add")
def linear_with_bias(graph: Rewriter, node: Node) -> Value | None:
    for x, operand in both_orders(node):
        layer, bias = graph.sole(x, "linear"), constant_of(operand, node.output)
        if not (layer and layer.args[2] is None and network.is_weight(layer.args[1])):
            continue
        if bias is not None and bias.rank and bias.size == bias.shape[-1] == x.shape[-1]:
            builder().origin = layer.origin or builder().origin
            return network.linear(layer.args[0], layer.args[1], reshape(bias, [bias.size]))
    return None


@rule(RULES, "add", "sub", "mul", "div")
def arithmetic_after_layer(graph: Rewriter, node: Node) -> Value | None:
    for x, operand in both_orders(node):
        layer = Weighted.of(graph.sole(x, *LAYERS))
        if layer is None or (value := layer.per_channel(operand)) is None:
            continue
        if node.op in ("add", "sub"):
            return layer.then(None, value if node.op == "add" else _like(value, -value.array))
        if node.op == "mul" and layer.bias is None and layer.weight.rank == 1 and (layer.weight.array == 1).all():
            return layer.on(layer.node.args[0], value, None)  # a bare normalisation takes its weight as it is
        if graph.uses[layer.node.args[1]] == 1 and (node.op == "mul" or value.array.all()):
            return layer.then(value.array if node.op == "mul" else 1 / value.array, None)
    return None


@rule(RULES, "batch_norm")
def batch_norm_after_layer(graph: Rewriter, node: Node) -> Value | None:
    x, *parameters, epsilon = node.args
    layer = Weighted.of(graph.sole(x, *LAYERS))
    if layer is None or layer.channel_axis != 1 or any(part.constant is None for part in parameters):
        return None
    gamma, beta, mean, variance = (part.constant.array.astype(np.float64) for part in parameters)
    with np.errstate(all="ignore"):
        scale = gamma / np.sqrt(variance + epsilon)
    return layer.then(scale, _like(parameters[1].constant, beta - mean * scale)) if np.isfinite(scale).all() else None


@rule(RULES, "linear", "conv")
def arithmetic_before_layer(graph: Rewriter, node: Node) -> Value | None:
    layer, before = Weighted.of(node), graph.sole(node.args[0], "mul", "add")
    if not (layer and before and isinstance(number := before.args[1], np.floating) and np.isfinite(number)):
        return None
    weight, bias = layer.weight, layer.bias
    if graph.uses[node.args[1]] > 1 or weight.array.size > LARGEST_RESCALED:
        return None
    if before.op == "mul":
        return layer.on(before.args[0], _like(weight, weight.array * number), bias)
    # Padding would not be shifted, and a large shift would cancel against the input only after rounding.
    if abs(number) > 8 or (node.op == "conv" and any(map(any, node.args[4]))):
        return None
    sums = weight.array.sum(0 if node.op == "linear" else tuple(range(1, weight.rank)), np.float64)
    return layer.on(before.args[0], weight, _like(weight, sums * number + (0 if bias is None else bias.array)))


@rule(RULES, "mul")
def quantized_linear(graph: Rewriter, node: Node) -> Value | None:
    """What onnxruntime's dynamic quantiser makes of a linear layer."""
    for floats, factor in both_orders(node):
        cast = graph.sole(floats, "cast")
        sums = cast and graph.sole(cast.args[0], "integer_linear")
        quantizer = sums and made_by(sums.args[0], "quantize_dynamically")
        if not (sums and quantizer and floats.dtype is F32 and sums.args[1] is quantizer.outputs[2]):
            continue
        scales = made_by(_unshaped(factor), "mul")
        for x_scale, operand in both_orders(scales) if scales else []:
            scale = constant_of(operand, floats)
            if (
                _unshaped(x_scale) is quantizer.outputs[1]
                and scale is not None
                and scale.shape[-1:] in ((), (scale.size,))
            ):
                *_, weight, zero, run = sums.args
                stored = Constant(scale.array.ravel()).stored  # a literal would make equal layers differ
                return call(QUANTIZED_LINEAR, quantizer.args[0], weight, zero, stored, None, run, shape=floats.shape)
    return None


def _unshaped(x: Any) -> Any:
    return node.args[0] if (node := made_by(x, "reshape")) else x


@rule(RULES, "add")
def quantized_linear_with_bias(graph: Rewriter, node: Node) -> Value | None:
    for x, operand in both_orders(node):
        layer, bias = graph.sole(x, "quantized_linear", "packed_linear"), constant_of(operand, node.output)
        if layer and layer.args[4] is None and bias is not None and bias.shape[-1:] == (bias.size,) == x.shape[-1:]:
            return call(layer.template, *layer.args[:4], reshape(bias, [bias.size]), *layer.args[5:], shape=x.shape)
    return None


@rule(RESHAPES, "linear")
def linear_on_merged_rows(graph: Rewriter, node: Node) -> Value | None:
    """Exporters flatten a batch for Gemm, but a layer takes any rank."""
    merge = made_by(node.args[0], "reshape")
    if (
        merge is None
        or node.args[0].rank != 2
        or merge.args[0].rank < 3
        or merge.args[0].shape[-1] != node.args[0].shape[-1]
    ):
        return None
    return reshape(network.linear(merge.args[0], *node.args[1:]), node.output.shape)


@rule(RESHAPES, "reshape")
def linear_before_splitting_rows(graph: Rewriter, node: Node) -> Value | None:
    layer, shape = graph.sole(node.args[0], "linear"), node.output.shape
    if not (layer and made_by(x := layer.args[0], "reshape") and x.rank == 2 < len(shape)):
        return None
    builder().origin = layer.origin or builder().origin
    unmerged = shape[-1] == layer.output.shape[-1]
    return network.linear(reshape(x, (*shape[:-1], x.shape[-1])), *layer.args[1:]) if unmerged else None


@rule(RESHAPES, "reshape")
def reshape_of_reshape(graph: Rewriter, node: Node) -> Value | None:
    inner = made_by(node.args[0], "reshape")
    return reshape(inner.args[0], node.output.shape) if inner else None


def tie_weights(body: Block) -> Rules:
    """A matrix that the model also uses in another arrangement is stored once."""
    stored = {x for node in body.walk() for x in variables(node.args) if isinstance(x, Stored)}

    def tied_weights(graph: Rewriter, node: Node) -> Value | None:
        x, weight, bias = node.args
        if not isinstance(weight, Stored) or weight.constant.view_of is None:
            return None
        source, rearrange = weight.constant.view_of
        return network.linear(x, rearrange(source.stored), bias) if source.stored in stored else None

    return {"linear": [tied_weights]}
