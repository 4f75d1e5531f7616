"""What an operator takes and returns: a typed value in one of three homes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from pyburnonnx.errors import Refusal
from pyburnonnx.ir.dtypes import Array, DType
from pyburnonnx.ir.graph import Variable
from pyburnonnx.ir.scalars import Dim, Shape, product

OpenShape: TypeAlias = tuple[Dim | None, ...]  # None where a size is not known in advance


def _operator(name: str, reflected: bool = False) -> Callable[["Value", "Operand"], "Value"]:
    return lambda self, other: Value.operators[name](*((other, self) if reflected else (self, other)))


class Value:
    """An ONNX tensor, wherever it lives."""

    operators: ClassVar[dict[str, Callable[..., "Value"]]] = {}  # filled by `algebra.pointwise`
    __array_ufunc__ = None  # so that NumPy scalars defer to the operators below

    dtype: DType
    shape: Shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return product(self.shape)

    def axis(self, axis: int, extra: int = 0) -> int:
        """`axis` counted from the front, among this value's axes and `extra` more."""
        rank = self.rank + extra
        if not -rank <= axis < rank:
            raise Refusal(f"axis {axis} is out of range for rank {rank}, so the model is invalid")
        return axis % rank

    def shape_with(self, axis: int, *dims: Dim) -> Shape:
        """The shape with `dims` in place of one axis."""
        axis = self.axis(axis)
        return (*self.shape[:axis], *dims, *self.shape[axis + 1 :])

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __lt__, __le__ = _operator("lower"), _operator("lower_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __and__, __or__ = _operator("and"), _operator("or")

    def __neg__(self) -> "Value":
        return Value.operators["neg"](self)

    def __invert__(self) -> "Value":
        return Value.operators["not"](self)

    def __bool__(self) -> bool:
        raise TypeError("a value has no truth at conversion; compare it with None")


Operand: TypeAlias = Value | Dim | float


class Constant(Value):
    """Known at conversion."""

    def __init__(self, array: ArrayLike, *, learned: bool = False, number: int = 0, name: str = "") -> None:
        self.array: Array = np.asarray(array)
        self.dtype = DType.of(self.array.dtype)
        self.shape = self.array.shape
        self.learned = learned  # it is an initializer, or was computed from one
        self.number = number  # its place among the model's initializers and Constant nodes, from 1
        self.name = name  # of the initializer
        self.view_of: tuple[Constant, Callable[[Value], Value]] | None = None  # a source, and the way from it

    @cached_property
    def stored(self) -> "Stored":
        return Stored(self)


class Host(Value):
    """A few native scalars: shapes, and what is computed from them. An element is a number, a Size or a Scalar."""

    def __init__(self, elements: Array, dtype: DType) -> None:
        self.elements = elements
        self.dtype = dtype
        self.shape = elements.shape


class Tensor(Value, Variable):
    """A Burn tensor on the device, or a tensor of strings on the host. Rank 0 is held as shape `[1]`."""

    def __init__(self, dtype: DType, shape: Shape, hint: str = "") -> None:
        Variable.__init__(self, hint)
        self.dtype = dtype
        self.shape = shape
        self.constant: Constant | None = None  # its value, if that is known at conversion

    @property
    def is_on_device(self) -> bool:
        return self.dtype is not DType.STRING


class Stored(Tensor):
    """A constant in the weights file."""

    constant: Constant

    def __init__(self, constant: Constant) -> None:
        super().__init__(constant.dtype, constant.shape)
        self.constant = constant


@dataclass(frozen=True)
class TensorType:
    dtype: DType
    shape: OpenShape


@dataclass(frozen=True)
class SequenceType:
    dtype: DType
    shape: OpenShape | None  # of every item; None while the sequence is empty


@dataclass(frozen=True)
class OptionalType:
    content: TensorType | SequenceType


class Vector(Variable):
    """A sequence whose length is known only at run time: a `Vec` of tensors."""

    def __init__(self, type: SequenceType, hint: str = "") -> None:
        super().__init__(hint)
        self.type = type


class Option(Variable):
    """An optional that may or may not be filled at run time. One that is known to be filled is its content."""

    def __init__(self, type: OptionalType, hint: str = "") -> None:
        super().__init__(hint)
        self.type = type


class ShapeArray(Variable):
    """A shape as `forward` takes or gives it: an array of i64."""

    def __init__(self, length: int, hint: str = "") -> None:
        super().__init__(hint)
        self.length = length


class NestedStrings(Variable):
    """Strings as `forward` takes or gives them: a `String` in one `Vec` for each axis."""

    def __init__(self, strings: Value, hint: str = "") -> None:
        super().__init__(hint)
        self._strings = strings

    @property
    def shape(self) -> Shape:
        return self._strings.shape


class Map(Variable):
    """A map that is an input of the model."""

    def __init__(self, keys: DType, dtype: DType, hint: str = "") -> None:
        super().__init__(hint)
        self.keys, self.dtype = keys, dtype


class Maps(Variable):
    """A map from labels to scores for each row of a matrix."""

    def __init__(self, keys: DType, dtype: DType, rows: Dim) -> None:
        super().__init__()
        self.keys, self.dtype, self.rows = keys, dtype, rows


@dataclass(frozen=True)
class Listed:
    """A sequence whose items are known one by one at conversion."""

    dtype: DType
    items: tuple[Value, ...] = ()


@dataclass(frozen=True)
class Absent:
    """An optional that is known to be empty."""

    type: OptionalType


AnyValue: TypeAlias = Value | Listed | Vector | Option | Absent | Map | Maps
