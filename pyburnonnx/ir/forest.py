"""The tables of a forest of decision trees. Tracing gives a loop, in which they are found once the keys are fixed."""

from dataclasses import dataclass
from typing import TypeAlias

from pyburnonnx.ir.graph import Op
from pyburnonnx.ir.scalars import Dim
from pyburnonnx.ir.values import Tensor

Test: TypeAlias = tuple[str, Tensor | None]  # a comparison, and the nodes that make it if not all do


@dataclass(frozen=True, eq=False)
class Forks(Op):
    """Reads tables with an entry for each node back to the host."""

    tests: tuple[Test, ...]
    features: Tensor
    splits: Tensor
    children: Tensor  # two entries for each node: if its test fails, and if it passes
    missing: Tensor | None  # the nodes at which NaN passes


@dataclass(frozen=True, eq=False)
class Forest(Forks):
    """Hands all tables to the kernels."""

    roots: Tensor  # in its first row
    votes: Tensor
    depth: Dim
