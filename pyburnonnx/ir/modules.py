"""Methods, and their calls."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from pyburnonnx.ir.graph import Block, Effect, Node, Op, Variable
from pyburnonnx.ir.scalars import Scalar
from pyburnonnx.ir.values import OpenShape, Vector


class Method(Variable):
    """One of a struct's functions."""

    def __init__(self, struct: str, name: str, body: Block) -> None:
        super().__init__(name)
        self.name, self.path, self.body = name, f"{struct}::{name}", body


@dataclass(frozen=True, eq=False)
class Call(Op):
    """The field that it goes to is in the layout's tables, so that one node can serve every instance."""

    method: Method
    inputs: tuple[Variable, ...]


def callee(node: Node) -> Method | None:
    return node.op.method if isinstance(node.op, Call | CallInTurn) else None


def every_node(block: Block, seen: set[Method] | None = None) -> Iterator[Node]:
    """The nodes of a function and of the methods that it calls."""
    seen = set() if seen is None else seen
    for node in block.walk():
        yield node
        if (method := callee(node)) and method not in seen:
            seen.add(method)
            yield from every_node(method.body, seen)


def every_block(root: Block) -> list[Block]:
    """A function's body, those of the methods that it calls, and all blocks inside them."""
    nodes = list(every_node(root))
    bodies = dict.fromkeys(method.body for method in map(callee, nodes) if method)
    return [root, *bodies, *(block for node in nodes for block in node.blocks)]


class Setting(Scalar):
    """A number in a field, where the instances of a struct differ in it."""


@dataclass(frozen=True, eq=False)
class CallInTurn(Op):
    """Calls a method of the elements `start..stop` of a list, or of one instance that many times.

    Each output is the last call's result if that is passed on, and otherwise a list of every call's.
    """

    method: Method
    start: int
    stop: int
    length: int | None  # of the list
    inputs: tuple[Variable, ...]
    sources: tuple[int | Literal["same", "each"], ...]  # of each input: a result of the call before, or a list's item


@dataclass(frozen=True, eq=False)
class IfPresent(Op):
    """Its node has a block for instances that have an optional field, and one for those that do not."""


@dataclass(frozen=True, eq=False)
class Unpack(Op):
    """Gives each item of a list."""

    items: Vector


@dataclass(frozen=True, eq=False)
class ItemDims(Op):
    """Gives the size of each axis of one item of a list."""

    items: Vector
    position: int


@dataclass(frozen=True, eq=False)
class CheckItems(Op):
    """`CheckShape` for each of the inputs in a list."""

    items: Vector
    shape: OpenShape
    input: str  # the model's names for them, with a star for the number

    @property
    def effect(self) -> Effect:
        return Effect.MAY_PANIC
