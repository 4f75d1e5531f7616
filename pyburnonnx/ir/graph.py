"""Variables, operations, nodes and blocks. A node says what is computed; only `targets` knows how Rust spells it."""

import itertools
import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import ClassVar, Self, TypeAlias

import numpy as np

_serials = itertools.count()


class Variable:
    """Something that exists when the model runs."""

    def __init__(self, hint: str = "") -> None:
        self.serial = next(_serials)
        self.hint = hint  # a name for it, as the model spells it
        self.producer: Node | None = None
        self.labels: tuple[str, ...] = ()  # the values of the main graph that it holds

    @property
    def op(self) -> "Op | None":
        """The operation that computes it, for passes to match on."""
        return self.producer.op if self.producer else None


class Compound:
    """An argument that is written in terms of variables."""

    def parts(self) -> Iterable["Argument"]:
        raise NotImplementedError


Number: TypeAlias = int | float | np.float32
Argument: TypeAlias = Variable | Compound | Number | str | tuple["Argument", ...] | None


class Effect(Enum):
    """What an operation does besides giving its result. Only pure ones are merged, or computed once."""

    PURE = auto()
    RANDOM = auto()
    OPAQUE = auto()  # the user's own function
    MAY_PANIC = auto()
    REPORTS = auto()  # tells `verify` or `bench` about a value

    @property
    def must_run(self) -> bool:
        """Whether the operation stays although nothing uses it."""
        return self in (Effect.MAY_PANIC, Effect.REPORTS)


@dataclass(frozen=True, eq=False)
class Op:
    """An operation. Its fields are its operands and attributes, and the variables in them are all that it uses."""

    _class_name: ClassVar[str]

    def __init_subclass__(cls) -> None:
        cls._class_name = re.sub("(?<=[a-z])(?=[A-Z])", "_", cls.__name__).lower()

    @property
    def name(self) -> str:
        return self._class_name

    @property
    def effect(self) -> Effect:
        return Effect.PURE

    @property
    def arguments(self) -> tuple[Argument, ...]:
        return tuple(vars(self).values())

    @property
    def fingerprint(self) -> Hashable:
        """Equal for operations that compute the same."""
        return self._class_name, fingerprint(self.arguments)

    def operands(self) -> list[Variable]:
        return variables(vars(self).values())

    def replacing(self, function: Callable[[Variable], Variable]) -> Self:
        """The same operation on other variables. Those inside sizes stay."""
        return type(self)(*(replaced(function, argument) for argument in vars(self).values()))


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
    results: list[Argument] = field(default_factory=list)

    def walk(self) -> Iterator["Node"]:
        """Every node, those of inner blocks too."""
        for node in self.nodes:
            yield node
            for block in node.blocks:
                yield from block.walk()

    def uses(self) -> list[Variable]:
        """Each variable, as often as it is used."""
        return [x for node in self.nodes for x in node.uses()] + variables(self.results)


@dataclass(eq=False)
class Node:
    """An operation and the variables that it defines. An output that is not wanted is None."""

    op: Op
    outputs: list[Variable | None]
    blocks: tuple[Block, ...] = ()
    origin: Origin | None = None

    @property
    def defined(self) -> list[Variable]:
        return [x for x in self.outputs if x is not None]

    def uses(self) -> list[Variable]:
        """Its operands, and what its blocks use."""
        used = self.op.operands()
        for block in self.blocks:
            used += block.uses()
        return used


def variables(arguments: Iterable[Argument]) -> list[Variable]:
    """The variables in some arguments, in order."""
    found = []
    for argument in arguments:
        if isinstance(argument, Variable):
            found.append(argument)
        elif isinstance(argument, tuple):
            found += variables(argument)
        elif isinstance(argument, Compound):
            found += variables(argument.parts())
    return found


def replaced(function: Callable[[Variable], Variable], argument: Argument) -> Argument:
    """`argument` with `function` applied to each variable, also inside tuples."""
    if isinstance(argument, tuple):
        return tuple(replaced(function, part) for part in argument)
    return function(argument) if isinstance(argument, Variable) else argument


def fingerprint(argument: Argument) -> Hashable:
    """Equal for arguments that are written alike: 1 is not 1.0, and 0.0 is not -0.0."""
    if isinstance(argument, tuple):
        return tuple(map(fingerprint, argument))
    return repr(argument) if isinstance(argument, (int, float, np.generic)) else argument
