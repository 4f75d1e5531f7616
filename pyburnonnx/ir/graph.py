"""Nodes and blocks. A node is one Rust expression, with holes for its arguments."""

import itertools
import string
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal

_serials = itertools.count()


class Variable:
    """Something that exists when the model runs."""

    def __init__(self, hint: str = "") -> None:
        self.serial = next(_serials)
        self.hint = hint  # a name for it, as the model spells it
        self.producer: Node | None = None
        self.labels: tuple[str, ...] = ()  # the values of the main graph that it holds


class Compound:
    """An argument that is written in terms of variables."""

    def parts(self) -> Iterable[Any]:
        raise NotImplementedError


@dataclass(frozen=True)
class Layer:
    """The `burn::nn` module that means the same as a node, if the node's weights are stored."""

    key: str  # fields are named key1, key2, ...
    type: str
    config: str  # a template for the module's config
    settings: tuple[Any, ...]  # the arguments of `config`
    weights: dict[str, int]  # the module's parameters, by their position among the node's arguments
    transposed: bool = False  # whether the file holds the transpose of its matrix
    call: str = "{layer}.forward({0})"  # the template for a node whose layer is a field


@dataclass(frozen=True)
class Origin:
    """The ONNX node that a node came from."""

    name: str = ""
    op: str = ""
    scope: tuple[str, ...] = ()  # the path of the exporter's module
    outputs: tuple[str, ...] = ()


@dataclass(eq=False)
class Block:
    """Nodes in order of execution: a function's body, a branch or a loop's body."""

    parameters: list[Variable] = field(default_factory=list)
    nodes: list["Node"] = field(default_factory=list)
    results: list[Any] = field(default_factory=list)

    def walk(self) -> Iterator["Node"]:
        """Every node, those of inner blocks too."""
        for node in self.nodes:
            yield node
            for block in node.blocks:
                yield from block.walk()

    def uses(self) -> Iterator[Variable]:
        for node in self.nodes:
            yield from node.uses()
        yield from variables(self.results)


@dataclass(eq=False)
class Node:
    """`let outputs = template.format(*args);`

    A hole may have a style: `{:some}` writes an `Option`, `{:ref}` borrows, and `{:i64}` writes sizes as `i64`.
    The emitter fills `{device}`, and from the first output `{Tensor}`, `{rank}`, `{dtype}` and `{options}`.
    """

    op: str
    template: str
    args: tuple[Any, ...]
    outputs: list[Variable | None]
    unpack: Literal["tuple", "array"] = "tuple"
    annotated: bool = False  # Rust cannot infer the output's type
    blocks: tuple[Block, ...] = ()
    layer: Layer | None = None
    origin: Origin | None = None

    @property
    def output(self) -> Any:
        return self.outputs[0]

    @property
    def submodule(self) -> "Submodule | None":
        """The one that it calls."""
        return self.args[0] if self.args and isinstance(self.args[0], Submodule) else None

    def operands(self) -> Iterator[Variable]:
        """Each variable in the expression, as often as it is written."""
        if not self.template:
            return variables(self.args)
        return variables([self.args[hole] for _, hole, _ in holes(self.template) if isinstance(hole, int)])

    def uses(self) -> Iterator[Variable]:
        yield from self.operands()
        for block in self.blocks:
            yield from block.uses()


class Submodule(Variable):
    """A struct with a `forward` of its own, and the field that holds one or several of it."""

    def __init__(self, type: str, body: Block, instances: list[dict[Any, Any]], hint: str) -> None:
        super().__init__(hint)
        self.type = type
        self.body = body
        self.instances = instances  # for each, the weights that it has in place of the body's
        self.scope: tuple[str, ...] = ()  # the path of the exporter's list of modules


def every_node(block: Block, seen: set[Submodule] | None = None) -> Iterator[Node]:
    """The nodes of a module and of its submodules."""
    seen = set() if seen is None else seen
    for node in block.walk():
        yield node
        if node.submodule and node.submodule not in seen:
            seen.add(node.submodule)
            yield from every_node(node.submodule.body, seen)


def every_block(root: Block) -> list[Block]:
    """A module's body, its submodules' bodies, and all blocks inside them."""
    nodes = list(every_node(root))
    bodies = dict.fromkeys(node.submodule.body for node in nodes if node.submodule)
    return [root, *bodies, *(block for node in nodes for block in node.blocks)]


@cache
def holes(template: str) -> tuple[tuple[str, int | str | None, str], ...]:
    """A template's pieces: literal text, then an argument's position or a name, and its style."""
    positions = itertools.count()
    return tuple(
        (text, next(positions) if name == "" else int(name) if name and name.isdigit() else name, style or "")
        for text, name, style, _ in string.Formatter().parse(template)
    )


def variables(arg: Any) -> Iterator[Variable]:
    """The variables in an argument, in the order in which it is written."""
    if isinstance(arg, Variable):
        yield arg
    elif isinstance(arg, list | tuple | Compound):
        for part in arg.parts() if isinstance(arg, Compound) else arg:
            yield from variables(part)


def mapped(function: Callable[[Any], Any], arg: Any) -> Any:
    """`arg` with `function` applied to everything inside its lists and tuples."""
    if isinstance(arg, list | tuple):
        return type(arg)(mapped(function, part) for part in arg)
    return function(arg)
