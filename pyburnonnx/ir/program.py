"""A whole model after tracing: one function, with a port for each parameter and result."""

from dataclasses import dataclass

from pyburnonnx.ir.dtypes import DType
from pyburnonnx.ir.graph import Block


@dataclass(frozen=True)
class Port:
    """An input or an output of `forward`."""

    name: str  # in the model
    dtype: DType
    shape: tuple[int | str, ...]  # of a tensor, or of a sequence's items
    wrappers: tuple[str, ...] = ()  # "optional", "sequence" or "maps", from the outside in

    def __str__(self) -> str:
        sizes = f" [{', '.join(map(str, self.shape))}]" if self.shape else ""
        return "".join(f"{wrapper} of " for wrapper in self.wrappers) + f"{self.dtype}{sizes}"


@dataclass
class Program:
    body: Block
    inputs: list[Port]
    outputs: list[Port]
