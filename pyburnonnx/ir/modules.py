"""Submodules, and their calls."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from pyburnonnx.ir.graph import Block, Effect, Node, Op, Variable
from pyburnonnx.ir.scalars import Scalar
from pyburnonnx.ir.values import OpenShape, Stored, Vector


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
    return node.op.submodule if isinstance(node.op, Call | CallEach | CallInTurn) else None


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


# Layout 2. The field that a call goes to is in the layout's tables, so that one node can serve every instance.


class Method(Submodule):
    """One of a struct's functions. A `Call` of it names no instance."""

    def __init__(self, struct: str, name: str, body: Block) -> None:
        super().__init__(f"{struct}::{name}", body, [{}], name)
        self.name = name


class Setting(Scalar):
    """A number in a field, where the instances of a struct differ in it."""


@dataclass(frozen=True, eq=False)
class CallInTurn(Op):
    """Calls a method of the elements `start..stop` of a list, or of one instance that many times.

    Each output is the last call's result if that is passed on, and otherwise a list of every call's.
    """

    submodule: Method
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
