"""The operations on tensors that a pass matches or a target spells in its own way. All others are a `Helper`."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from pyburnonnx.ir.graph import Argument, Compound, Effect, Number, Op
from pyburnonnx.ir.scalars import Dim, Native, Shape
from pyburnonnx.ir.values import Tensor

Fill: TypeAlias = Number | Native  # one value for every element
Pads: TypeAlias = tuple[tuple[Dim, Dim], ...]  # before and after, for each axis


@dataclass(frozen=True, eq=False)
class Helper(Op):
    """A call by name: of a function in `rust_templates/helpers`, or of one of Burn's that `targets` lists."""

    function: str
    inputs: tuple[Argument, ...]
    side_effect: Effect = Effect.PURE

    @property
    def name(self) -> str:
        return self.function

    @property
    def effect(self) -> Effect:
        return self.side_effect


@dataclass(frozen=True, eq=False)
class OnStrings(Helper):
    """A helper that takes or gives strings. No other operation computes with them."""


@dataclass(frozen=True, eq=False)
class Custom(Op):
    """A call of the user's own function."""

    path: str
    inputs: tuple[Argument, ...]

    @property
    def effect(self) -> Effect:
        return Effect.OPAQUE


@dataclass(frozen=True, eq=False)
class Alias(Op):
    """Another name for a tensor. Rewriting makes these, and they are removed at once."""

    x: Tensor


# Element by element. Tensors that meet have one rank.


@dataclass(frozen=True, eq=False)
class Unary(Op):
    function: str
    x: Tensor

    @property
    def name(self) -> str:
        return self.function


@dataclass(frozen=True, eq=False)
class Binary(Op):
    function: str
    left: Tensor
    right: Tensor | Fill

    @property
    def name(self) -> str:
        return self.function

    @property
    def may_divide_by_zero(self) -> bool:
        """Whether it divides integers by a tensor that may hold a 0."""
        if self.function not in ("div", "remainder") or not (isinstance(x := self.right, Tensor) and x.dtype.is_int):
            return False
        while isinstance(x.op, Reshape):
            x = x.op.x
        return x.constant is None or not x.constant.array.all()


@dataclass(frozen=True, eq=False)
class HalfPower(Unary):
    """A square root, except that it takes -∞ to ∞."""


@dataclass(frozen=True, eq=False)
class OneSidedClip(Binary):
    """A maximum or a minimum, which on the other side also takes an infinity to the last finite number."""


@dataclass(frozen=True, eq=False)
class Clamp(Op):
    x: Tensor
    low: Fill
    high: Fill


@dataclass(frozen=True, eq=False)
class LeakyRelu(Op):
    x: Tensor
    slope: np.float32


@dataclass(frozen=True, eq=False)
class Cast(Op):
    """To the type of its output."""

    x: Tensor


@dataclass(frozen=True, eq=False)
class MaskFill(Op):
    x: Tensor
    mask: Tensor
    fill: Fill


# Movement.


@dataclass(frozen=True, eq=False)
class Reshape(Op):
    """The same elements in the shape of its output. Each subclass has what is needed to reach that shape.

    This class itself needs nothing: it leads between rank 0 and the shape `[1]`, which are one on the device.
    """

    x: Tensor

    @property
    def name(self) -> str:
        return "reshape"


@dataclass(frozen=True, eq=False)
class ReshapeTo(Reshape):
    shape: Shape
    may_add_zero: bool = False  # a size may be 0 where the input has another one


@dataclass(frozen=True, eq=False)
class Unsqueeze(Reshape):
    axis: int | None  # None adds axes at the front


@dataclass(frozen=True, eq=False)
class Squeeze(Reshape):
    axis: int


@dataclass(frozen=True, eq=False)
class Permute(Op):
    x: Tensor
    order: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Crop(Op):
    x: Tensor
    axis: int
    start: Dim
    stop: Dim | None  # None is the end of the axis
    step: int


@dataclass(frozen=True, eq=False)
class Concat(Op):
    parts: tuple[Tensor, ...]
    axis: int


@dataclass(frozen=True, eq=False)
class Append(Concat):
    """The first part is a cache, which may grow in place."""


@dataclass(frozen=True, eq=False)
class UpdateCache(Op):
    """`[batch, heads, length, size]`: each row has its past, then from its start on the new entries, then zeros."""

    past: Tensor
    new: Tensor
    starts: Tensor  # one for each row, or one for all
    length: Dim


@dataclass(frozen=True, eq=False)
class Gather(Op):
    x: Tensor
    axis: int
    indices: Tensor
    zero_outside: bool = False  # an index that is out of range gives zeros


@dataclass(frozen=True, eq=False)
class Pad(Op):
    x: Tensor
    pads: Pads  # of the last axes
    fill: np.float32


# Sums and products.


@dataclass(frozen=True, eq=False)
class Reduce(Op):
    """Each of `axes` is kept, with size 1."""

    function: str
    x: Tensor
    axes: tuple[Dim, ...]
    if_empty: Number | None = None  # the result over an empty axis, where that needs a check


@dataclass(frozen=True, eq=False)
class MatMul(Op):
    left: Tensor
    right: Tensor
    may_broadcast_to_empty: bool

    @property
    def name(self) -> str:
        return "matmul"


@dataclass(frozen=True, eq=False)
class Softmax(Op):
    x: Tensor
    axis: int


@dataclass(frozen=True, eq=False)
class Attention(Op):
    """Scaled dot products over `[batch, heads, length, size]`. With the kernels, heads of queries may share keys."""

    query: Tensor
    key: Tensor
    value: Tensor
    bias: Tensor | None
    scale: np.float32
    guarded: bool  # a query that sees no key gives 0
    selects: bool  # a very low bias replaces its score


@dataclass(frozen=True, eq=False)
class AttentionBefore(Op):
    """`Attention` in which each query sees the keys before its end. Only the kernels have it."""

    query: Tensor
    key: Tensor
    value: Tensor
    ends: Tensor
    scale: np.float32


@dataclass(frozen=True, eq=False)
class Standardize(Op):
    x: Tensor
    epsilon: Number


@dataclass(frozen=True, eq=False)
class RmsNorm(Op):
    x: Tensor
    gamma: Tensor
    epsilon: np.float32


# Images.


@dataclass(frozen=True, eq=False)
class Pool(Op):
    """An average counts the padding."""

    function: Literal["max", "avg"]
    x: Tensor
    kernel: Shape
    strides: tuple[int, ...]
    padding: Shape  # on both sides
    dilations: tuple[int, ...]

    @property
    def name(self) -> str:
        return f"{self.function}_pool{len(self.kernel)}d"


@dataclass(frozen=True, eq=False)
class Interpolate(Op):
    x: Tensor
    size: Shape
    mode: Literal["nearest", "align_corners", "half_pixel"]


@dataclass(frozen=True)
class Source(Compound):
    """Which position of a resized axis an output position reads: one of ONNX's mappings, and the numbers in it."""

    mapping: str
    numbers: tuple[Native, ...]

    def parts(self) -> tuple[Native, ...]:
        return self.numbers


@dataclass(frozen=True, eq=False)
class ResizeNearest(Op):
    x: Tensor
    axis: int
    length: Dim
    source: Source
    rounding: str


@dataclass(frozen=True, eq=False)
class ResizeFiltered(Op):
    x: Tensor
    axis: int
    length: Dim
    source: Source
    cubic: np.float32 | None  # the coefficient of a cubic kernel; None is linear
    antialias_scale: Native | None
    excludes_outside: bool


@dataclass(frozen=True, eq=False)
class FillOutside(Op):
    x: Tensor
    axis: int
    size: Native
    source: Source
    fill: np.float32


# Quantised products.


@dataclass(frozen=True, eq=False)
class QuantizeDynamically(Op):
    """Gives the steps, their size, and the step that is 0."""

    x: Tensor


@dataclass(frozen=True, eq=False)
class IntegerLinear(Op):
    x: Tensor
    x_zero: Tensor
    weight: Tensor
    zero: Tensor | None
    exact_terms: int  # how many products f32 can sum exactly


@dataclass(frozen=True, eq=False)
class QuantizedLinear(Op):
    """8-bit weights, and an input that is quantised as it comes."""

    x: Tensor
    weight: Tensor
    zero: Tensor | None
    scale: Tensor
    bias: Tensor | None
    exact_terms: int


@dataclass(frozen=True, eq=False)
class PackedLinear(Op):
    """Blocks of 4-bit weights."""

    x: Tensor
    weight: Tensor
    scales: Tensor
    zeros: Tensor | None
    bias: Tensor | None


@dataclass(frozen=True, eq=False)
class RoundedLinear(PackedLinear):
    """Each block of the input may be rounded to 8 bits."""


@dataclass(frozen=True, eq=False)
class BlockLinear(PackedLinear):
    """The weights have 8 bits."""
