"""With the kernels, a step neither copies a cache to extend it, nor to repeat its heads."""

from collections.abc import Container, Hashable, Sequence
from dataclasses import replace
from typing import TypeAlias

from pyburnonnx.ir.dtypes import F32
from pyburnonnx.ir.graph import Argument, Block, Node, Variable
from pyburnonnx.ir.ops import Append, Attention, Concat, Helper, Permute, ReshapeTo, Squeeze
from pyburnonnx.ir.program import Program
from pyburnonnx.ir.values import Tensor
from pyburnonnx.passes.interface.growth import growths
from pyburnonnx.passes.simplify.dead_code import remove_dead_code

# What is left of a node's identity once modules are formed. A node that is taken for another still gives its result.
Likeness: TypeAlias = Hashable


def growing_nodes(program: Program) -> set[Likeness]:
    """Of the nodes that lead from a cache of the state to its next value."""
    results = (program.body.results[x.output] for x in program.state.values if x.output is not None)
    return {_likeness(growth.node) for result in results for growth in growths(result)}


def _likeness(node: Node) -> Likeness:
    return node.origin, node.op.name, node.op.axis if isinstance(node.op, Concat) else None


def grow_in_place(block: Block, growing: Container[Likeness]) -> None:
    for node in block.nodes:
        if isinstance(op := node.op, Concat) and op.parts[0].dtype is F32 and _likeness(node) in growing:
            node.op = Append(op.parts, op.axis)


def share_heads(block: Block) -> None:
    """Give attention its keys and values as they are before each head is repeated for a group of queries."""
    producers = {x: node for node in block.nodes for x in node.defined}
    nodes: list[Node] = []
    for node in block.nodes:
        if isinstance(op := node.op, Attention) and op.query.dtype is F32:
            key, value = (_unrepeated(x, op.query, producers) for x in (op.key, op.value))
            if key and value and key[1].shape[1] == value[1].shape[1]:
                nodes += [*key[0], *value[0]]
                node.op = replace(op, key=key[1], value=value[1])
        nodes.append(node)
    if any(isinstance(node.op, Attention) for node in nodes):
        block.nodes = nodes
        remove_dead_code(block)


def _unrepeated(x: Tensor, query: Tensor, producers: dict[Variable, Node]) -> tuple[list[Node], Tensor] | None:
    """If `x` is `[batch, heads, 1, length, size]` repeated and merged: nodes that leave that out, and their result."""
    steps: list[ReshapeTo | Permute] = []
    node = producers.get(x)
    while node and isinstance(node.op, ReshapeTo | Permute):
        steps.insert(0, node.op)
        node = producers.get(node.op.x)
    match node:
        case Node(Helper("expand" | "expanded" as function, [Tensor() as source, tuple(shape)]), [Tensor() as whole]):
            pass
        case _:
            return None
    if whole.rank != 5 or source.shape[2] != 1 or not isinstance(shape[1], int) or not isinstance(shape[2], int):
        return None
    if not shape[1] * shape[2] == x.shape[1] == query.shape[1] or not _keep_matrices(steps, shape):
        return None
    match producers.get(source):
        case Node(ReshapeTo(heads, unsqueezed)) if unsqueezed == (*shape[:2], 1, *shape[3:]):
            # With the other sizes known, the length is that of the heads too.
            if heads.rank == 4 and heads.shape[1::2] == shape[1::3] and heads.shape[0] == source.shape[0]:
                return [], heads
    # The other axes may still be broadcast.
    single, result = Tensor(F32, whole.shape_with(2, 1)), Tensor(F32, whole.shape_with(2))
    single.producer = Node(Helper(function, (source, (*shape[:2], 1, *shape[3:]))), [single], origin=node.origin)
    result.producer = Node(Squeeze(single, 2), [result], origin=node.origin)
    return [single.producer, result.producer], result


def _keep_matrices(steps: Sequence[ReshapeTo | Permute], shape: tuple[Argument, ...]) -> bool:
    """Whether they only regroup the leading axes of this shape, and swap the last two an even number of times."""
    is_swapped, sides = False, shape[3:]
    for step in steps:
        if isinstance(step, Permute):
            rank, is_swapped = len(step.order), not is_swapped
            if step.order != (*range(rank - 2), rank - 1, rank - 2):
                return False
        elif not is_swapped and len(step.shape) == 4 and step.shape[::3] == shape[::4] and len(steps) == 1:
            pass  # the heads are known to fit, so the length does too, whatever it is called
        elif step.shape[-2:] != (sides[::-1] if is_swapped else sides):
            return False
    return not is_swapped
