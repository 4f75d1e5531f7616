"""How a value crosses a boundary in Rust: into or out of `forward`, a branch or a loop."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from pyburnonnx.algebra.homes import device, element_of, elements, fits_on_host, measured, on_host
from pyburnonnx.errors import Refusal
from pyburnonnx.ir.builder import builder
from pyburnonnx.ir.dtypes import DType
from pyburnonnx.ir.graph import Node, Variable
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
    """One Rust variable would need two ranks."""


def form_of(x: AnyValue) -> Form:
    if isinstance(x, Value):
        # Floats stay native only alone: a small float vector is data, and would soon be uploaded again.
        native = fits_on_host(x, shape=x.shape) and (x.rank == 0 or (x.rank == 1 and x.size != 0 and x.dtype.is_int))
        return HostType(x.dtype, x.shape) if native else TensorType(x.dtype, x.shape)  # type: ignore[arg-type]
    if isinstance(x, Listed):
        shape: OpenShape | None = None
        for entry in x.items:
            shape = _common_shape(shape, entry.shape)
        return SequenceType(x.dtype, shape)
    if not isinstance(x, Vector | Option | Absent):
        raise Refusal("a map can only be an output of the model")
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


def arguments(x: AnyValue, form: Form) -> list[Any]:
    """What is written in Rust to hand `x` over in this form."""
    match form:
        case HostType():
            return [Native(element, form.dtype) for element in elements(x).flat]  # type: ignore[arg-type]
        case TensorType():
            return [device(x)]  # type: ignore[arg-type]
        case SequenceType() if isinstance(x, Listed):
            items = [device(entry) for entry in x.items]
            return [create(form, "sequence", "vec!{}" if items else "Vec::new()", items, annotated=not items)]
        case OptionalType() if isinstance(x, Absent):
            return [create(form, "option", "None", annotated=True)]
        case OptionalType() if not isinstance(x, Option):
            return [create(form, "option", "Some({})", *arguments(x, form.content))]
    return [x]


def variables_for(form: Form, hint: str = "") -> list[Variable]:
    """New variables that receive a value in this form."""
    match form:
        case HostType():
            return [Scalar(form.dtype.rust, hint=hint) for _ in np.ndindex(form.shape)]
        case TensorType():
            return [Tensor(form.dtype, form.shape, hint)]  # type: ignore[arg-type]
        case SequenceType():
            return [Vector(form, hint)]
    return [Option(form, hint)]


def received(variables: list[Any], form: Form) -> Any:
    """The value that `variables_for(form)` hold, once the node that defines them is appended."""
    if isinstance(form, HostType):
        scalars = [element_of(scalar, form.dtype) for scalar in variables]
        return on_host(np.array(scalars, object).reshape(form.shape), form.dtype)
    if isinstance(form, TensorType):
        measured(variables)
    return variables[0]


def create(form: Form, op: str, template: str, *args: Any, annotated: bool = False) -> Any:
    """The tensor, sequence or optional that a Rust expression gives."""
    outputs = variables_for(form)
    builder().append(Node(op, template, args, [*outputs], annotated=annotated))
    return received(outputs, form)


def as_vector(sequence: Listed | Vector) -> Vector:
    return arguments(sequence, form_of(sequence))[0]  # type: ignore[no-any-return]
