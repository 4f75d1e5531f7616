"""A Rust expression with holes, which the emitter fills."""

import itertools
import string
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from typing import TypeAlias

from pyburnonnx.ir.graph import Argument, Variable

# What a hole takes. A list is written as an array, a tuple as a tuple, and a string as it is.
Filling: TypeAlias = Argument | list["Filling"]
Outputs: TypeAlias = list[Variable | None]


@dataclass(frozen=True)
class Expression:
    """`template.format(*args)`

    A hole may have a style: `{:some}` writes an `Option`, `{:ref}` borrows, `{:text}` quotes, `{:i64}` writes sizes as
    `i64`, and `{:f32}` gives an infinity that type.
    `{Tensor}`, `{rank}`, `{dtype}` and `{options}` are the output's.
    """

    template: str
    args: tuple[Filling, ...] = ()
    needs: tuple[str, ...] = ()  # the helpers and imports that it names
    annotated: bool = False  # Rust cannot infer the output's type
    gives_array: bool = False  # its outputs come as an array, and not as a tuple

    def then(self, method: str) -> "Expression":
        """With a method called on its result."""
        return replace(self, template=self.template + method)


def rust(
    template: str, *args: Filling, traits: tuple[str, ...] = (), annotated: bool = False, gives_array: bool = False
) -> Expression:
    """In `template`, `$name` declares that it needs this helper or import. `traits` are those of its methods."""
    text, needs = declared(template)
    return Expression(text, args, needs + traits, annotated, gives_array)


@dataclass(frozen=True)
class Call:
    """A call of a function that Burn or a helper has, and that the kernels have under the same name."""

    function: str
    parameters: str
    args: tuple[Filling, ...]

    def within(self, module: str = "") -> Expression:
        path = f"${module}::{self.function}" if module else f"${self.function}"
        return rust(f"{path}({self.parameters})", *self.args)


def plain_holes(count: int) -> str:
    return ", ".join(["{}"] * count)


def arrays(arguments: Iterable[Argument]) -> list[Filling]:
    """The arguments, with each tuple as an array."""
    return [arrays(x) if isinstance(x, tuple) else x for x in arguments]


@cache
def declared(template: str) -> tuple[str, tuple[str, ...]]:
    """A template without its `$` signs, and the names that they mark."""
    return template.replace("$", ""), tuple(string.Template(template).get_identifiers())


@cache
def holes(template: str) -> tuple[tuple[str, int | str | None, str], ...]:
    """A template's pieces: literal text, then an argument's position or a name, and its style."""
    positions = itertools.count()
    return tuple(
        (text, next(positions) if name == "" else int(name) if name and name.isdigit() else name, style or "")
        for text, name, style, _ in string.Formatter().parse(template)
    )
