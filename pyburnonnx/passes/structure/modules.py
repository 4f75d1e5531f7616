"""Finds what crosses the boundary when a run of nodes moves into a submodule."""

import copy
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pyburnonnx.ir.graph import Block, Node, Variable
from pyburnonnx.ir.layers import counts_as_layer
from pyburnonnx.ir.modules import Submodule
from pyburnonnx.ir.values import Stored
from pyburnonnx.settings import Settings


class Boundary(NamedTuple):
    inputs: list[Variable]
    weights: list[Stored]  # that are the run's own
    outputs: list[Variable]  # that later nodes use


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


class Modules:
    """The state of one module while its nodes move into submodules."""

    def __init__(self, body: Block, settings: Settings) -> None:
        self.settings = settings
        self.uses = Counter(body.uses())
        self._given = set(body.parameters)
        self._types: Counter[str] = Counter()
        weights = (x for node in body.walk() if counts_as_layer(node.op) for x in node.op.weights.values())
        # A module keeps its own copy of these, even if another module has them too.
        self._copied = {x for x in weights if isinstance(x, Stored) and (x.rank < 2 or not settings.simplify)}

    def within(self, body: Block) -> "Modules":
        """The same for the body of a submodule."""
        inner = copy.copy(self)
        inner.uses, inner._given = Counter(body.uses()), set(body.parameters)
        return inner

    def moved(self, nodes: Sequence[Node], *calls: Node) -> None:
        """Note that `calls` have replaced `nodes`."""
        self.uses.subtract(x for node in nodes for x in node.uses())
        self.uses.update(x for node in calls for x in node.uses())

    def boundary(self, nodes: Sequence[Node]) -> Boundary:
        used = Counter(x for node in nodes for x in outer_uses(node))
        made = dict.fromkeys(x for node in nodes for x in node.defined)

        def is_used_only_here(x: Variable) -> bool:
            return used[x] >= self.uses[x]

        stored = (x for x in used if isinstance(x, Stored) and x not in self._given)
        weights = [x for x in stored if x in self._copied or is_used_only_here(x)]
        inside = {*made, *weights, *(x for x in used if isinstance(x, Submodule) and is_used_only_here(x))}
        return Boundary([x for x in used if x not in inside], weights, [x for x in made if not is_used_only_here(x)])

    def type_name(self, wanted: str, numbered: bool = False) -> str:
        """A name that no other module of the model has."""
        self._types[wanted] += 1
        return wanted + str(self._types[wanted]) * (numbered or self._types[wanted] > 1)
