"""What the inputs must be like, in terms that can be evaluated before the model runs."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from pyburnonnx.ir.graph import Block
from pyburnonnx.ir.scalars import Dim, Scalar, Shape


@dataclass(frozen=True)
class Measured:
    """The size of an input's axis."""

    input: int
    axis: int


@dataclass(frozen=True)
class Given:
    """An element of an input."""

    input: int
    position: int


Function: TypeAlias = Literal["same", "min", "max", "quotient", "remainder", "less", "equal", "chosen"]


@dataclass(frozen=True)
class Formula:
    """Has a value whatever its operands are: truth is 0 or 1, and a division by 0 gives 0."""

    function: Function
    operands: tuple[Dim, ...]


Definition: TypeAlias = Measured | Given | Formula


@dataclass(frozen=True)
class Comparison:
    """Of `difference` with 0."""

    difference: Dim
    relation: Literal["==", "!=", "<="]


AnyOf: TypeAlias = tuple[Comparison, ...]
AllOf: TypeAlias = tuple[Comparison, ...]


@dataclass(frozen=True)
class Progression:
    """The numbers from `least` to `greatest` that leave `remainder` when divided by `step`. None is no end."""

    least: int | None
    greatest: int | None
    step: int
    remainder: int


@dataclass(frozen=True)
class Listing:
    numbers: tuple[int, ...]


@dataclass(frozen=True)
class Multiples:
    """All positive ones of `step`, and some other numbers."""

    step: int


Allowed: TypeAlias = Progression | Listing | Multiples


@dataclass(frozen=True)
class SizeLimit:
    when: AllOf  # the branch that needs it is taken
    conditions: tuple[AnyOf, ...]
    variables: tuple[Scalar, ...]  # the measured and given ones that the conditions depend on
    allowed: Allowed | None = None  # the values of a single variable, for people to read


@dataclass(frozen=True)
class IndexLimit:
    when: AllOf
    inputs: tuple[int, ...]
    blamed: int  # an input whose values the indices depend on
    computation: Block | None  # makes the indices from `inputs`; without one they are the input
    least: Dim
    greatest: Dim


@dataclass(frozen=True)
class MaskLimit:
    """Of an input whose ones the model only counts."""

    when: AllOf
    input: int
    past: Dim
    new: Dim


Role: TypeAlias = Literal["divisor", "float", "integer"]


@dataclass(frozen=True)
class ValueLimit:
    """Of divisors, and of strings that are read as numbers. Its other fields are those of an `IndexLimit`."""

    when: AllOf
    inputs: tuple[int, ...]
    blamed: int
    computation: Block | None
    role: Role


@dataclass
class Limits:
    definitions: dict[Scalar, Definition] = field(default_factory=dict)  # each after those that it uses
    shapes: dict[int, Shape] = field(default_factory=dict)  # of the inputs that are tensors
    sizes: list[SizeLimit] = field(default_factory=list)
    indices: list[IndexLimit] = field(default_factory=list)
    values: list[ValueLimit] = field(default_factory=list)
    masks: list[MaskLimit] = field(default_factory=list)
    can_be_met: bool = True  # false if fixed sizes rule out every input, or all but an empty batch
