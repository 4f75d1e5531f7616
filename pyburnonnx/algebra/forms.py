"""How a value crosses a boundary: into or out of `forward`, a branch or a loop."""

from dataclasses import dataclass
from typing import TypeAlias, overload

import numpy as np

from pyburnonnx.algebra.homes import device, element_of, elements, fits_on_host, is_static, measure, on_host
from pyburnonnx.errors import Refusal
from pyburnonnx.ir.builder import builder
from pyburnonnx.ir.dtypes import DType
from pyburnonnx.ir.graph import Argument, Node, Op, Variable
from pyburnonnx.ir.ops import Helper
from pyburnonnx.ir.scalars import Native, Scalar
from pyburnonnx.ir.values import (
    Absent,
    AnyValue,
    Listed,
    OpenShape,
    Option,
    OptionalType,
    SequenceType,
    Tensor,
    TensorType,
    Value,
    Vector,
)


@dataclass(frozen=True)
class HostType:
    """One native scalar for each element."""

    dtype: DType
    shape: tuple[int, ...]


Form: TypeAlias = HostType | TensorType | SequenceType | OptionalType


class RankMismatch(Refusal):
    """One variable would need two ranks."""


def form_of(x: AnyValue) -> Form:
    if isinstance(x, Value):
        # Floats stay native only alone: a small float vector is data, and would soon be uploaded again.
        native = fits_on_host(x, shape=x.shape) and (x.rank == 0 or (x.rank == 1 and x.size != 0 and x.dtype.is_int))
        return HostType(x.dtype, tuple(x.shape)) if native and is_static(x.shape) else TensorType(x.dtype, x.shape)
    if isinstance(x, Listed):
        shape: OpenShape | None = None
        for entry in x.items:
            shape = _common_shape(shape, entry.shape)
        return SequenceType(x.dtype, shape)
    if not isinstance(x, Vector | Option | Absent):
        raise Refusal("a map can only be an input of DictVectorizer or CastMap, or an output of the model")
    return x.type


def _common_shape(a: OpenShape | None, b: OpenShape | None) -> OpenShape | None:
    if a is None or b is None:
        return b if a is None else a
    if len(a) != len(b):
        raise RankMismatch(
            f"one value has rank {len(a)} or {len(b)} depending on the run, and Burn fixes ranks in types"
        )
    return tuple(x if x == y else None for x, y in zip(a, b))


def join(a: Form, b: Form) -> Form:
    """The form that can hold values of both forms."""
    if a == b:
        return a
    if isinstance(a, OptionalType) or isinstance(b, OptionalType):
        a, b = (form.content if isinstance(form, OptionalType) else form for form in (a, b))
        return optional(join(a, b))
    if a.dtype is not b.dtype or isinstance(a, SequenceType) != isinstance(b, SequenceType):
        raise Refusal("one value has two different types, so the model is invalid")
    shape = _common_shape(a.shape, b.shape)
    return SequenceType(a.dtype, shape) if isinstance(a, SequenceType) else TensorType(a.dtype, shape or ())


def optional(form: Form) -> OptionalType:
    if isinstance(form, OptionalType):
        return form
    return OptionalType(TensorType(form.dtype, form.shape) if isinstance(form, HostType) else form)


def arguments(x: AnyValue, form: Form) -> list[Argument]:
    """What hands `x` over in this form."""
    match x, form:
        case Value(), HostType():
            return [Native(element, form.dtype) for element in elements(x).flat]
        case Value(), TensorType():
            return [device(x)]
        case Listed(), SequenceType():
            items = tuple(device(entry) for entry in x.items)
            return [_defined(Helper("sequence", (items,)) if items else Helper("no_items", ()), Vector(form))]
        case Absent(), OptionalType():
            return [_defined(Helper("none", ()), Option(form))]
        case Value() | Listed() | Vector(), OptionalType():
            return [_defined(Helper("some", tuple(arguments(x, form.content))), Option(form))]
        case Variable(), _:
            return [x]
    raise TypeError(f"a {type(x).__name__} has no form {form}")


def _defined(op: Op, output: Variable) -> Variable:
    builder().append(Node(op, [output]))
    return output


def variables_for(form: Form, hint: str = "") -> list[Variable]:
    """New variables that receive a value in this form."""
    match form:
        case HostType():
            return [Scalar(form.dtype, hint=hint) for _ in np.ndindex(form.shape)]
        case TensorType():
            return [Tensor(form.dtype, (), hint)]  # `received` gives it its shape
        case SequenceType():
            return [Vector(form, hint)]
    return [Option(form, hint)]


def received(variables: list[Variable], form: Form) -> AnyValue:
    """The value that `variables_for(form)` hold, once the node that defines them is appended."""
    match form, variables:
        case HostType(), _:
            scalars = [element_of(x, form.dtype) for x in variables if isinstance(x, Scalar)]
            return on_host(np.array(scalars, object).reshape(form.shape), form.dtype)
        case TensorType(), [Tensor() as tensor]:
            measure(tensor, form.shape)
            return tensor
        case _, [Vector() | Option() as container]:
            return container
    raise TypeError(f"the variables are not those of {form}")


@overload
def create(form: TensorType, function: str, *inputs: Argument) -> Value: ...
@overload
def create(form: SequenceType, function: str, *inputs: Argument) -> Vector: ...
def create(form: Form, function: str, *inputs: Argument) -> AnyValue:
    """The tensor or the sequence that a helper gives."""
    outputs = variables_for(form)
    builder().append(Node(Helper(function, inputs), [*outputs]))
    return received(outputs, form)


def as_vector(sequence: Listed | Vector) -> Vector:
    (vector,) = arguments(sequence, form_of(sequence))
    assert isinstance(vector, Vector)
    return vector
