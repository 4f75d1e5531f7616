"""Branches, loops and checks, and the operations that say when another one runs."""

from dataclasses import dataclass

from pyburnonnx.ir.graph import Argument, Effect, Op, Variable
from pyburnonnx.ir.scalars import Dim, Scalar, Shape
from pyburnonnx.ir.values import Tensor


@dataclass(frozen=True, eq=False)
class If(Op):
    """Its node has a block for true and one for false."""

    condition: Scalar


@dataclass(frozen=True, eq=False)
class Loop(Op):
    """Its node's block takes the step's number and the state, and gives the next state."""

    count: Dim | None
    initial: tuple[Argument, ...]
    until_false: bool  # it stops when the first value of the state is false
    purpose: tuple[str, ...] | None = None  # what an operator's own loop computes, so that a pass can replace it


@dataclass(frozen=True, eq=False)
class Push(Op):
    """Adds an item to a sequence that a loop collects, in place."""

    items: Variable
    item: Tensor


@dataclass(frozen=True, eq=False)
class Require(Op):
    condition: Scalar
    message: str  # never text from the model

    @property
    def effect(self) -> Effect:
        return Effect.MAY_PANIC


@dataclass(frozen=True, eq=False)
class CheckShape(Op):
    x: Tensor
    shape: Shape
    input: str  # the model's name for `x`

    @property
    def effect(self) -> Effect:
        return Effect.MAY_PANIC


@dataclass(frozen=True, eq=False)
class Dims(Op):
    """Gives the size of each axis."""

    x: Tensor


@dataclass(frozen=True, eq=False)
class Once(Op):
    """Its node's block takes these weights, and runs again only when they change."""

    weights: tuple[Tensor, ...]


@dataclass(frozen=True, eq=False)
class Link(Op):
    """One step of a fused chain: at most one layer, then element-wise steps. Only the last one stores its result."""

    step: Op
    is_first: bool  # its first operand is a stored tensor
    is_last: bool

    @property
    def name(self) -> str:
        return self.step.name

    def operands(self) -> list[Variable]:
        return self.step.operands()
