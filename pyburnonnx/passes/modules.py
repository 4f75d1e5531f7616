"""Moves runs of nodes into submodules."""

import copy
from collections import Counter
from collections.abc import Iterator, Sequence

from pyburnonnx.ir.graph import Block, Node, Submodule, Variable
from pyburnonnx.ir.values import Stored
from pyburnonnx.settings import Settings


def operands(node: Node) -> Iterator[Variable]:
    """What a node takes from outside itself."""
    if not node.blocks:
        return node.uses()
    inner = {x for block in node.blocks for x in defined_in(block)}
    return (x for x in node.uses() if x not in inner)


def defined_in(block: Block) -> Iterator[Variable | None]:
    yield from block.parameters
    for node in block.nodes:
        yield from node.outputs
        for inner in node.blocks:
            yield from defined_in(inner)


class Modules:
    def __init__(self, body: Block, settings: Settings) -> None:
        self.uses = Counter(body.uses())
        self._given = set(body.parameters)
        self._types: Counter[str] = Counter()
        # A module keeps its own copy of these, even if another module has them too.
        self._copied = {
            node.args[k]
            for node in body.walk()
            for k in (node.layer.weights.values() if node.layer else ())
            if isinstance(node.args[k], Stored) and (node.args[k].rank < 2 or not settings.simplify)
        }

    def within(self, body: Block) -> "Modules":
        """The same for the body of a submodule."""
        inner = copy.copy(self)
        inner.uses, inner._given = Counter(body.uses()), set(body.parameters)
        return inner

    def moved(self, nodes: Sequence[Node], *calls: Node) -> None:
        self.uses.subtract(x for node in nodes for x in node.uses())
        self.uses.update(x for node in calls for x in node.uses())

    def boundary(self, nodes: Sequence[Node]) -> tuple[list[Variable], list[Stored], list[Variable]]:
        """What a run of nodes takes from outside, the weights that are its own, and what it gives to later nodes."""
        used = Counter(x for node in nodes for x in operands(node))
        made = dict.fromkeys(x for node in nodes for x in node.outputs if x is not None)
        own = [
            x
            for x in used
            if x not in self._given and isinstance(x, Stored) and (x in self._copied or used[x] >= self.uses[x])
        ]
        inside = {*made, *own, *(x for x in used if isinstance(x, Submodule) and used[x] >= self.uses[x])}
        taken = [x for x in used if x not in inside]
        return taken, own, [x for x in made if self.uses[x] > used[x]]

    def type_name(self, wanted: str, numbered: bool = False) -> str:
        self._types[wanted] += 1
        return wanted + str(self._types[wanted]) * (numbered or self._types[wanted] > 1)


def call(submodule: Submodule, instance: int, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> Node:
    index = f"[{instance}]" * (len(submodule.instances) > 1)
    template = f"{{}}{index}.forward({', '.join(['{}'] * len(inputs))})"
    return adopting(Node("call", template, (submodule, *inputs), [*outputs]))


def adopting(node: Node) -> Node:
    """`node`, as the producer of outputs that it has taken over."""
    for x in node.outputs:
        if x is not None:
            x.producer = node
    return node
