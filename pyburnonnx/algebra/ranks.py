"""Values whose rank depends on the run. Burn fixes ranks in types, so they keep axes of size 1 that ONNX drops."""

from collections.abc import Mapping
from dataclasses import dataclass

from pyburnonnx.algebra.homes import require
from pyburnonnx.ir.builder import builder
from pyburnonnx.ir.scalars import Dim
from pyburnonnx.ir.sizes import Condition
from pyburnonnx.ir.values import Value


@dataclass(frozen=True)
class KeptAxis:
    is_in_onnx: Condition  # false if that cannot be told
    otherwise: str  # the run in which ONNX lacks it, for a note
    message: str  # for that run, where it is an error; never text from the model
    size: Dim | None = None  # that decides it


@dataclass(frozen=True)
class WithKeptAxes:
    value: Value
    axes: Mapping[int, KeptAxis]
    is_shape: bool = False  # it is the shape of such a value, and `axes` are positions in it


def exclude(axis: KeptAxis) -> None:
    """From here on, a run in which ONNX lacks this axis is an error."""
    require(axis.is_in_onnx, axis.message)
    builder().note(axis)
