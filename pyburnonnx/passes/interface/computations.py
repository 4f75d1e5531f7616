"""Copies the few cheap nodes that make values such as indices from inputs, so that those can be checked first."""

from collections.abc import Container

from pyburnonnx.ir import ops
from pyburnonnx.ir.control import Dims
from pyburnonnx.ir.graph import Block, Node, Variable
from pyburnonnx.ir.scalars import Calculate
from pyburnonnx.ir.values import NestedStrings, Stored, Tensor

MOST_NODES = 60
CHEAP = (Calculate, Dims, ops.Unary, ops.Binary, ops.Clamp, ops.Cast, ops.MaskFill, ops.Reduce, ops.Reshape)
CHEAP_MOVES = (ops.Permute, ops.Crop, ops.Concat, ops.Gather)
CHEAP_HELPERS = {"arange", "full", "ones", "zeros", "vector", "shaped", "unpack_shape", "read_scalar", "read_values"}
CHEAP_HELPERS |= {"cumsum", "expand", "expanded", "flip", "mask_where", "select"}


def computation_of(indices: Tensor, parameters: Container[Variable], with_strings: bool = False) -> Block | None:
    """None if the indices come from weights, from a branch or a loop, or from much work."""
    taken, nodes = dict[Variable, None](), set[Node]()
    pending: list[Variable] = [indices]
    while pending:
        x = pending.pop()
        if x in parameters:
            taken[x] = None
        elif isinstance(x, Stored) or x.producer is None or len(nodes) > MOST_NODES:
            return None
        elif x.producer not in nodes:
            nodes.add(x.producer)
            pending += x.producer.op.operands()
    if not all(_is_cheap(node) or (with_strings and isinstance(node.op, ops.OnStrings)) for node in nodes):
        return None
    ordered = sorted(nodes, key=lambda node: max(x.serial for x in node.defined))
    copies = [Node(node.op, list(node.outputs)) for node in ordered]
    return Block(sorted(taken, key=lambda x: x.serial), copies, [indices])


def read_inputs(block: Block) -> list[Variable]:
    """The parameters of which it uses more than the sizes."""
    used = {x for node in block.nodes if not isinstance(node.op, Dims) for x in node.op.operands()}
    return [
        x for x in block.parameters if isinstance(x, Tensor | NestedStrings) and (x in used or x is block.results[0])
    ]


def _is_cheap(node: Node) -> bool:
    if isinstance(node.op, ops.Helper):
        return node.op.function in CHEAP_HELPERS
    return isinstance(node.op, CHEAP + CHEAP_MOVES)
