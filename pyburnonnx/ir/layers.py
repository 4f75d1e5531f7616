"""The operations that mean the same as a `burn::nn` module. One whose weights are its own becomes a field."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import ClassVar, TypeGuard

import numpy as np

from pyburnonnx.ir.graph import Op, fingerprint
from pyburnonnx.ir.ops import Pads
from pyburnonnx.ir.scalars import Dim, Shape
from pyburnonnx.ir.values import Stored, Tensor


@dataclass(frozen=True, eq=False)
class Layer(Op):
    WEIGHTS: ClassVar[tuple[str, ...]]  # the fields that hold weights; their names end the keys in the weights file

    x: Tensor

    @property
    def weights(self) -> dict[str, Tensor]:
        return {name: weight for name in self.WEIGHTS if (weight := getattr(self, name)) is not None}

    @property
    def identity(self) -> Hashable:
        """Equal for calls of one module on different inputs."""
        return self.name, fingerprint(self.arguments[1:])


@dataclass(frozen=True, eq=False)
class Linear(Layer):
    WEIGHTS = ("weight", "bias")

    weight: Tensor  # `[inputs, outputs]`
    bias: Tensor | None
    by_column: bool = False  # the file holds the transpose of a module's matrix


@dataclass(frozen=True, eq=False)
class Conv(Layer):
    WEIGHTS = ("weight", "bias")

    weight: Tensor
    bias: Tensor | None
    strides: tuple[int, ...]
    pads: Pads
    dilations: tuple[int, ...]
    groups: int


@dataclass(frozen=True, eq=False)
class ConvTranspose(Layer):
    WEIGHTS = ("weight", "bias")

    weight: Tensor
    bias: Tensor | None
    strides: tuple[int, ...]
    padding: Shape  # cut from both ends
    extra: tuple[int, ...]  # added at the far end
    dilations: tuple[int, ...]
    groups: int


@dataclass(frozen=True, eq=False)
class LayerNorm(Layer):
    """Over the last axis."""

    WEIGHTS = ("gamma", "beta")

    gamma: Tensor
    beta: Tensor | None
    epsilon: np.float32


@dataclass(frozen=True, eq=False)
class BatchNorm(Layer):
    WEIGHTS = ("gamma", "beta", "running_mean", "running_var")

    gamma: Tensor
    beta: Tensor
    running_mean: Tensor
    running_var: Tensor
    epsilon: np.float32


@dataclass(frozen=True, eq=False)
class GroupNorm(Layer):
    WEIGHTS = ("gamma", "beta")

    gamma: Tensor
    beta: Tensor
    groups: Dim
    epsilon: np.float32


@dataclass(frozen=True, eq=False)
class InstanceNorm(GroupNorm):
    """Each channel is a group."""


@dataclass(frozen=True, eq=False)
class Prelu(Layer):
    WEIGHTS = ("alpha",)

    alpha: Tensor


def counts_as_layer(op: Op) -> TypeGuard[Layer]:
    """A convolution with a computed kernel is a correlation of two inputs, and no layer."""
    return isinstance(op.weight, Stored) if isinstance(op, Conv | ConvTranspose) else isinstance(op, Layer)
