"""Finds what is left of a pattern that no rule took."""

from collections import defaultdict
from collections.abc import Iterator

from pyburnonnx.errors import quoted
from pyburnonnx.ir.graph import Block, Op
from pyburnonnx.ir.layers import BatchNorm, Conv, ConvTranspose, Linear
from pyburnonnx.ir.ops import Binary, MatMul, Reduce, Softmax, Unary
from pyburnonnx.ir.values import Tensor


def near_misses(body: Block) -> Iterator[str]:
    """Each cause once, with the first node that has it."""
    places = defaultdict[str, dict[str, None]](dict)
    for node in body.walk():
        if cause := _cause(node.op):
            places[cause] |= {quoted(node.origin.name or node.origin.outputs[0]): None} if node.origin else {}
    for cause, names in places.items():
        more = f" and {len(names) - 1} more" * (len(names) > 1)
        yield f"{cause}, at {next(iter(names))}{more}" if names else cause


def _cause(op: Op) -> str | None:
    match op:
        case Unary("erf", Tensor(op=Binary("mul" | "div"))):
            return "GELU: its constants are not exactly 0.5, 1 and the root of 2, or it is in half precision"
        case MatMul(Tensor(op=Softmax())):
            return "attention: its rank is not 4, its weights have another use, or its scores take a further step"
        case Unary("sqrt", Tensor(op=Binary("add", Tensor(op=Reduce("mean"))))):
            return "a normalisation: its axis is not the last, its variance is spelt otherwise, or it is 16-bit"
        case BatchNorm(Tensor(op=Conv() | ConvTranspose() | Linear())):
            return (
                "BatchNorm into its layer: the layer's result has another use, or its weights are not plain constants"
            )
    return None
