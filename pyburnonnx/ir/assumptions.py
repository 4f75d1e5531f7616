"""What an operator needs of sizes and indices that only the run can tell. It adds no node; `try_forward` checks it."""

from dataclasses import dataclass
from typing import TypeAlias

from pyburnonnx.ir.builder import builder
from pyburnonnx.ir.limits import Role
from pyburnonnx.ir.scalars import Dim
from pyburnonnx.ir.values import Tensor, Value

Pairs: TypeAlias = tuple[tuple[Dim, Dim], ...]


@dataclass(frozen=True)
class OneOf:
    """One of the pairs in `equal` is so, or the first of a pair in `ordered` is at most the second."""

    equal: Pairs
    ordered: Pairs = ()


@dataclass(frozen=True)
class AtMost:
    lesser: Dim
    greater: Dim


@dataclass(frozen=True)
class ZeroOnlyWith:
    """`size` is 0 only if `other` is."""

    size: Dim
    other: Dim


@dataclass(frozen=True)
class Within:
    """Every element is from `least` to `greatest`."""

    indices: Value
    least: Dim
    greatest: Dim


@dataclass(frozen=True)
class TokensFirst:
    """Each row's tokens are taken to come before its padding. `lengths` may be counted from a mask."""

    lengths: Value
    past: Dim  # the length of the cache, or 0 if it does not hold every token
    new: Dim  # the tokens of this step


@dataclass(frozen=True)
class Serves:
    """Every element can be taken as this: a divisor is not 0, and a string spells a number."""

    values: Tensor
    role: Role


Assumption: TypeAlias = OneOf | AtMost | ZeroOnlyWith | Within | TokensFirst | Serves


def equal(a: Dim, b: Dim) -> None:
    if a != b:
        one_of((a, b))


def one_of(*equal: tuple[Dim, Dim], ordered: Pairs = ()) -> None:
    builder().note(OneOf(equal, ordered))


def at_most(lesser: Dim, greater: Dim) -> None:
    builder().note(AtMost(lesser, greater))


def zero_only_with(size: Dim, other: Dim) -> None:
    if size != other:
        builder().note(ZeroOnlyWith(size, other))


def broadcast(a: Dim, b: Dim) -> None:
    one_of((a, b), (a, 1), (b, 1))


def broadcasts_to(size: Dim, target: Dim) -> None:
    one_of((size, target), (size, 1))


def within(indices: Value, least: Dim, greatest: Dim) -> None:
    builder().note(Within(indices, least, greatest))


def tokens_first(lengths: Value, past: Dim, new: Dim) -> None:
    builder().note(TokensFirst(lengths, past, new))
