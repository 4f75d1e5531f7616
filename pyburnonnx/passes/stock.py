"""Respells the layers for which another of Burn's own calls is faster, by measurement on flex, or safer."""

from dataclasses import replace

from pyburnonnx.algebra.movement import made_by
from pyburnonnx.ir import sizes
from pyburnonnx.ir.dtypes import F32
from pyburnonnx.ir.graph import Block, Node
from pyburnonnx.ir.values import Tensor

MANY_CHANNELS = 256
FEW_ELEMENTS = 1024
ACTIVATIONS = {"gelu": "gelu_erf({})", "sigmoid": "logistic({})", "silu": "swish({})"}


def use_best_calls(body: Block) -> None:
    for node in filter(has_a_better_call, body.walk()):
        if node.layer is None:
            node.template = ACTIVATIONS[node.op]
        elif node.op == "linear":
            node.template = node.template.replace("linear(", "linear_on_rows(")
            node.layer = replace(node.layer, call="project(&{layer}, {0})")
        else:
            node.layer = replace(node.layer, call=f"convolve{node.output.rank - 2}d(&{{layer}}, {{0}})")


def has_a_better_call(node: Node) -> bool:
    if node.layer is None:
        return node.op in ACTIVATIONS and node.output.dtype is F32 and not _is_small(node.output)
    return (node.op == "linear" and _needs_a_matrix(node)) or (node.op == "conv" and _has_large_patches(node))


def _is_small(x: Tensor) -> bool:
    return isinstance(x.size, int) and x.size < FEW_ELEMENTS


def _needs_a_matrix(linear: Node) -> bool:
    """On a batch of matrices, Burn copies a transposed weight, and reads out of bounds if the batch is empty."""
    x, weight, _ = linear.args
    transposed = (linear.layer and linear.layer.transposed) or made_by(weight, "permute")
    return bool(x.rank > 2 and (transposed or not sizes.nonnegative(*(dim - 1 for dim in x.shape[:-2]))))


def _has_large_patches(conv: Node) -> bool:
    x, weight, _, strides, *_, dilations, groups = conv.args  # the dialect of 0.21 splits the pads in two
    plain = x.dtype is F32 and x.rank < 5 and groups == 1 and (x.rank == 3 or set(dilations) == {1})
    return bool(plain and weight.shape[1] >= MANY_CHANNELS and {*weight.shape[2:], *strides} != {1})
