"""A whole model after tracing: one function, with a port for each parameter and result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pyburnonnx.ir.dtypes import DType
from pyburnonnx.ir.graph import Block, Node
from pyburnonnx.ir.limits import Limits
from pyburnonnx.names import identifier


def axis_name(input: str, axis: int) -> str:
    """For a size that the model gives no name."""
    name = identifier(input)
    return f"{name if name[:1].isalpha() else 'x' + name}_size_{axis}"


@dataclass(frozen=True)
class Port:
    """An input or an output of `forward`."""

    name: str  # in the model
    dtype: DType
    shape: tuple[int | str, ...]  # of a tensor, or of a sequence's items
    wrappers: tuple[str, ...] = ()  # "optional", "sequence", "map" or "maps", from the outside in
    keys: DType | None = None  # of a map
    kept_axes: tuple[int, ...] = ()  # of an output: those that ONNX drops when their size is 1

    def __str__(self) -> str:
        dims = (axis_name(self.name, axis) if dim == "" else str(dim) for axis, dim in enumerate(self.shape))
        sizes = f" [{', '.join(dims)}]" if self.shape else ""
        return "".join(f"{wrapper} of " for wrapper in self.wrappers) + f"{self.dtype}{sizes}"


@dataclass(frozen=True)
class EmptySize:
    """An axis of the state before the first step."""

    fixed: int = 0
    per_row: int = 0  # of the batch
    is_guess: bool = False  # the model does not decide it

    def at(self, batch: int) -> int:
        return self.fixed + self.per_row * batch


@dataclass(frozen=True)
class Carried:
    """A value of the state. Inputs and outputs go by their positions."""

    input: int
    output: int | None  # None if it is only read
    growing_axis: int | None  # on which a step appends to it
    may_be_left_out: bool  # a step that does not change it gives an empty tensor
    empty: tuple[EmptySize, ...] = ()  # the shape of a tensor in `State::empty`

    def empty_shape(self, batch: int) -> tuple[int, ...]:
        return tuple(size.at(batch) for size in self.empty)


@dataclass(frozen=True)
class State:
    """What one step hands to the next."""

    values: tuple[Carried, ...] = ()
    switch: int | None = None  # the input that says whether the state has a past


@dataclass
class Program:
    body: Block
    inputs: list[Port]
    outputs: list[Port]
    metadata: Mapping[str, str] = field(default_factory=dict)
    notes: Mapping[Node | Block, Sequence[object]] = field(default_factory=dict)  # the builder's
    state: State = State()
    limits: Limits = field(default_factory=Limits)
