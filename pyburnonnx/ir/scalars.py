"""Native scalars, and polynomials over the integer ones."""

import functools
import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from pyburnonnx.ir.builder import builder
from pyburnonnx.ir.dtypes import I64, DType
from pyburnonnx.ir.graph import Compound, Node, Number, Op, Variable, fingerprint

# Exporters write "to the end" as the greatest i32 or i64; no axis is longer.
LONGEST_AXIS = 2**31 - 1
I64_RANGE = (-(2**63), 2**63 - 1)
Bounds = tuple[int, int]


class Scalar(Variable):
    """A native scalar. An integer lies within `bounds`. Without a dtype it is a size, which is unsigned."""

    def __init__(self, dtype: DType | None = None, bounds: Bounds | None = None, hint: str = "") -> None:
        super().__init__(hint)
        self.is_size = dtype is None
        self.dtype = dtype.on_device if dtype else I64
        self.bounds = bounds or ((0, LONGEST_AXIS) if self.is_size else I64_RANGE)
        self.label = ""  # the name that the model gives to this axis of an input
        self.same_as = self  # an earlier input axis that `forward` checks it against

    @property
    def type(self) -> tuple[DType, bool]:
        return self.dtype, self.is_size


Monomial = tuple[Scalar, ...]


@dataclass(frozen=True)
class Size(Compound):
    """An integer that is known only at run time: a polynomial that is not constant."""

    terms: tuple[tuple[Monomial, int], ...]

    @staticmethod
    def of(scalar: Scalar) -> "Size":
        return Size((((scalar,), 1),))

    @property
    def scalar(self) -> Scalar | None:
        """The variable, if the polynomial is no more than that."""
        (monomial, factor), *others = self.terms
        return monomial[0] if not others and factor == 1 and len(monomial) == 1 else None

    @cached_property
    def bounds(self) -> Bounds:
        low = high = 0
        for monomial, factor in self.terms:
            ends = [factor]
            for scalar in monomial:
                ends = [end * bound for end in (min(ends), max(ends)) for bound in scalar.bounds]
            low, high = low + min(ends), high + max(ends)
        return low, high

    def parts(self) -> Iterator[Scalar]:
        return (scalar.same_as for monomial, _ in self.terms for scalar in monomial)

    def __add__(self, other: "Dim") -> "Dim":
        return polynomial((*self.terms, *terms(other)))

    def __mul__(self, other: "Dim") -> "Dim":
        return polynomial((a + b, m * n) for a, m in self.terms for b, n in terms(other))

    def __neg__(self) -> "Dim":
        return self * -1

    def __sub__(self, other: "Dim") -> "Dim":
        return self + -other

    def __rsub__(self, other: "Dim") -> "Dim":
        return -self + other

    __radd__ = __add__
    __rmul__ = __mul__

    def __str__(self) -> str:
        products = (
            "*".join([str(factor)] * (factor != 1 or not monomial) + [scalar.hint or "?" for scalar in monomial])
            for monomial, factor in self.terms
        )
        return " + ".join(products).replace("+ -", "- ")


Dim: TypeAlias = int | Size
Shape: TypeAlias = tuple[Dim, ...]


def terms(dim: Dim) -> tuple[tuple[Monomial, int], ...]:
    return dim.terms if isinstance(dim, Size) else (((), int(dim)),)


def polynomial(summands: Iterable[tuple[Monomial, int]]) -> Dim:
    """The sum in its one canonical form, with the constant last."""
    factors: dict[Monomial, int] = {}
    for monomial, factor in summands:
        ordered = tuple(sorted(monomial, key=lambda scalar: scalar.serial))
        factors[ordered] = factors.get(ordered, 0) + factor
    kept = sorted(
        (term for term in factors.items() if term[1]),
        key=lambda term: (-len(term[0]), [scalar.serial for scalar in term[0]]),
    )
    return Size(tuple(kept)) if kept and kept[0][0] else factors.get((), 0)


def bounds(dim: Dim) -> Bounds:
    return dim.bounds if isinstance(dim, Size) else (dim, dim)


def product(dims: Iterable[Dim]) -> Dim:
    return functools.reduce(operator.mul, dims, 1)


Element: TypeAlias = Number | Size | Scalar  # of a value on the host


@dataclass(frozen=True, eq=False)
class Native(Compound):
    """An argument that is a native scalar of exactly this type."""

    element: Element
    dtype: DType

    def parts(self) -> list[Element]:
        return [self.element]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Native) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @property
    def _key(self) -> tuple[object, DType]:
        return fingerprint(self.element), self.dtype


@dataclass(frozen=True, eq=False)
class Calculate(Op):
    """Arithmetic or logic on native scalars."""

    function: str
    inputs: tuple[Element | Native, ...]

    @property
    def name(self) -> str:
        return self.function


def compute(op: Op, result: Scalar) -> Scalar:
    """`result`, as the output of `op`; or the output of the same computation, if that was made before."""
    return compute_many(op, [result])[0]


def compute_many(op: Op, results: list[Scalar]) -> list[Scalar]:
    def append() -> list[Scalar]:
        builder().append(Node(op, [*results]))
        return results

    return builder().cached((op.fingerprint, results[0].type), append)
