"""Submodules, and their calls."""

from collections.abc import Iterator
from dataclasses import dataclass

from pyburnonnx.ir.graph import Block, Node, Op, Variable
from pyburnonnx.ir.values import Stored


class Submodule(Variable):
    """A struct with a `forward` of its own, and the field that holds one or several of it."""

    def __init__(self, type: str, body: Block, instances: list[dict[Stored, Stored]], hint: str) -> None:
        super().__init__(hint)
        self.type = type
        self.body = body
        self.instances = instances  # for each, the weights that it has in place of the body's
        self.scope: tuple[str, ...] = ()  # the path of the exporter's list of modules


@dataclass(frozen=True, eq=False)
class Call(Op):
    submodule: Submodule
    instance: int
    inputs: tuple[Variable, ...]
    via: tuple[Submodule, ...] = ()  # the fields that lead to the submodule's, from the outside in


@dataclass(frozen=True, eq=False)
class CallEach(Op):
    """Calls every instance in turn. The first inputs of each are the results of the one before."""

    submodule: Submodule
    inputs: tuple[Variable, ...]


def callee(node: Node) -> Submodule | None:
    return node.op.submodule if isinstance(node.op, Call | CallEach) else None


def every_node(block: Block, seen: set[Submodule] | None = None) -> Iterator[Node]:
    """The nodes of a module and of its submodules."""
    seen = set() if seen is None else seen
    for node in block.walk():
        yield node
        if (submodule := callee(node)) and submodule not in seen:
            seen.add(submodule)
            yield from every_node(submodule.body, seen)


def every_block(root: Block) -> list[Block]:
    """A module's body, its submodules' bodies, and all blocks inside them."""
    nodes = list(every_node(root))
    bodies = dict.fromkeys(submodule.body for submodule in map(callee, nodes) if submodule)
    return [root, *bodies, *(block for node in nodes for block in node.blocks)]
