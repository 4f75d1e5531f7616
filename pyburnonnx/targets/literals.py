"""Numbers, types and text as Rust writes them."""

import math
from collections.abc import Callable

import numpy as np

from pyburnonnx.ir.dtypes import BOOL, F32, F64, STRING, DType
from pyburnonnx.ir.graph import Argument, Number
from pyburnonnx.ir.scalars import Monomial, Native, Scalar, Size
from pyburnonnx.ir.values import (
    Map,
    Maps,
    NestedStrings,
    Option,
    OptionalType,
    SequenceType,
    ShapeArray,
    Tensor,
    TensorType,
    Vector,
)
from pyburnonnx.targets.expression import declared


def string(text: str) -> str:
    """A literal that holds exactly `text`, whatever is in it."""
    escaped = (c if c.isprintable() and c not in '"\\' else f"\\u{{{ord(c):x}}}" for c in text)
    return f'"{"".join(escaped)}"'


def number(value: Number, rust: str = "") -> str:
    """A literal. Without a `rust` type, it has a suffix only where Rust's default type cannot hold it."""
    if isinstance(value, bool | np.bool_):
        return str(bool(value)).lower()
    if isinstance(value, int | np.integer):
        suffix = rust or ("" if -(2**31) <= value < 2**31 else "i64" if value < 2**63 else "u64")
        return f"{value}_{suffix}" if suffix else str(value)
    if not math.isfinite(value):
        return f"{rust or 'f64'}::{'NAN' if math.isnan(value) else 'INFINITY' if value > 0 else 'NEG_INFINITY'}"
    digits = str(value).replace("e+", "e").replace("e-0", "e-")  # NumPy gives the shortest digits for the type
    return f"{digits}_{rust}" if rust else digits


def typed_number(value: Number, dtype: DType) -> str:
    if dtype.is_half:
        return f"{scalar_type(dtype)}::from_f32({typed_number(value, F32)})"
    if dtype.is_float:
        return number(float(value) if dtype is F64 else np.float32(value), scalar_type(dtype))
    return number(bool(value) if dtype is BOOL else int(value), scalar_type(dtype))


def polynomial(size: Size, rust: str, spell: Callable[[Scalar], str]) -> str:
    """`size` as an expression of type `rust`, with no step that could overflow on the way."""
    types = {type_of_scalar(scalar) for scalar in size.parts()}
    within = rust if types == {rust} else "usize" if types == {"usize"} and size.bounds[0] >= 0 else "i64"
    if all(factor < 0 for _, factor in size.terms) and within.startswith("u"):
        within = "i64"

    def term(monomial: Monomial, factor: int) -> str:
        names = [(spell(scalar.same_as), type_of_scalar(scalar)) for scalar in monomial]
        factors = [f"({name})" if own == within else f"(({name}) as {within})" for name, own in names]
        return " * ".join([str(factor)] * (factor != 1 or not factors) + factors)

    ordered = sorted(size.terms, key=lambda summand: summand[1] < 0)
    text = " ".join(f"{'-' if factor < 0 else '+'} {term(monomial, abs(factor))}" for monomial, factor in ordered)
    text = text.removeprefix("+ ")
    return text if within == rust else f"({text}) as {rust}"


def scalar_type(dtype: DType) -> str:
    return ("half::" if dtype.is_half else "") + dtype.on_device.name.lower()


def type_of_scalar(x: Scalar) -> str:
    return "usize" if x.is_size else scalar_type(x.dtype)


def tensor_arguments(dtype: DType, rank: int, generic: bool) -> str:
    """The type arguments of a `Tensor`."""
    return f"<{'B, ' if generic else ''}{max(rank, 1)}{'' if dtype.is_float else f', {dtype.kind}'}>"


def marked_type(x: Argument | TensorType | SequenceType | OptionalType, generic: bool) -> str:
    """The type of `x`, with a `$` before each name that it needs."""
    match x:
        case Tensor() | TensorType() if x.dtype is STRING:
            return f"$StringTensor<{max(len(x.shape), 1)}>"
        case Tensor() | TensorType():
            return f"Tensor{tensor_arguments(x.dtype, len(x.shape), generic)}"
        case SequenceType():
            return f"$Vec<{marked_type(TensorType(x.dtype, x.shape or ()), generic)}>"
        case OptionalType():
            return f"Option<{marked_type(x.content, generic)}>"
        case Vector() | Option():
            return marked_type(x.type, generic)
        case Native():
            return scalar_type(x.dtype)
        case Scalar():
            return type_of_scalar(x)
        case ShapeArray():
            return f"[i64; {x.length}]"
        case NestedStrings():
            return "$Vec<" * len(x.shape) + "$String" + ">" * len(x.shape)
        case Map() | Maps():
            keys, values = ("$String" if dtype is STRING else scalar_type(dtype) for dtype in (x.keys, x.dtype))
            one = f"$BTreeMap<{keys}, {values}>"
            return f"$Vec<{one}>" if isinstance(x, Maps) else one
    raise TypeError(f"{x!r} has no Rust type")


def type_of(x: Argument) -> str:
    """The type of `x` on Burn 0.22."""
    return declared(marked_type(x, generic=False))[0]


def creation_options(dtype: DType, device: str) -> str:
    """Bools take the device's own storage, which differs among backends."""
    return device if dtype is BOOL else f"({device}, $DType::{dtype.on_device.name})"


def grouped(parts: list[str]) -> str:
    """One value, or a tuple of several."""
    return parts[0] if len(parts) == 1 else f"({', '.join(parts)})"
