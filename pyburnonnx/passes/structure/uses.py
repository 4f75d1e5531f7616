"""Finds what crosses the boundary when nodes move into a method."""

from collections.abc import Iterator

from pyburnonnx.ir.graph import Block, Node, Variable


def outer_uses(node: Node) -> list[Variable]:
    """What a node takes from outside itself."""
    if not node.blocks:
        return node.op.operands()
    inner = {x for block in node.blocks for x in _defined_in(block)}
    return [x for x in node.uses() if x not in inner]


def _defined_in(block: Block) -> Iterator[Variable]:
    yield from block.parameters
    for node in block.nodes:
        yield from node.defined
        for inner in node.blocks:
            yield from _defined_in(inner)
