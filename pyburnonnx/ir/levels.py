"""The operations with which the kernels keep quantised values in 8 bits. To all others, their results are f32."""

from dataclasses import dataclass
from typing import TypeAlias

from pyburnonnx.ir.graph import Op
from pyburnonnx.ir.ops import Fill
from pyburnonnx.ir.values import Tensor

Coefficient: TypeAlias = Tensor | Fill  # floats of the same rank, integers along the last axis, or one number


@dataclass(frozen=True, eq=False)
class Quantize(Op):
    """`clamp(round(x), low, high) * step`. It ends a chain."""

    x: Tensor
    step: Fill
    low: Fill
    high: Fill
    divides: bool  # `x` by `step` first


@dataclass(frozen=True, eq=False)
class Dequantize(Op):
    """`(x - zero) * scale`, of integers."""

    x: Tensor
    zero: Coefficient
    scale: Coefficient


@dataclass(frozen=True, eq=False)
class QuantizedWeight(Dequantize):
    """Its result is never computed: one convolution or linear layer takes it as its weight."""

    transposed: bool = False
