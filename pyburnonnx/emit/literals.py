"""Numbers, types and text as Rust writes them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pyburnonnx.ir.dtypes import BOOL, F32, F64, DType
from pyburnonnx.ir.scalars import Monomial, Native, Scalar, Size
from pyburnonnx.ir.values import Opaque, Option, OptionalType, SequenceType, Tensor, TensorType, Vector

Spell = Callable[[Scalar], str]


def string(text: str) -> str:
    escaped = (c if c.isprintable() and c not in '"\\' else f"\\u{{{ord(c):x}}}" for c in text)
    return f'"{"".join(escaped)}"'


def number(value: Any, rust: str = "") -> str:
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


def typed_number(value: Any, dtype: DType) -> str:
    if dtype.is_half:
        return f"{dtype.rust}::from_f32({typed_number(value, F32)})"
    if dtype.is_float:
        return number(float(value) if dtype is F64 else np.float32(value), dtype.rust)
    return number(bool(value) if dtype is BOOL else int(value), dtype.rust)


def polynomial(size: Size, rust: str, spell: Spell) -> str:
    """`size` as an expression of type `rust`, with no step that could overflow on the way."""
    types = {scalar.rust for scalar in size.parts()}
    within = rust if types == {rust} else "usize" if types == {"usize"} and size.bounds[0] >= 0 else "i64"
    if all(factor < 0 for _, factor in size.terms) and within.startswith("u"):
        within = "i64"

    def term(monomial: Monomial, factor: int) -> str:
        names = [(spell(scalar.same_as), scalar.rust) for scalar in monomial]
        factors = [f"({name})" if own == within else f"(({name}) as {within})" for name, own in names]
        return " * ".join([str(factor)] * (factor != 1 or not factors) + factors)

    ordered = sorted(size.terms, key=lambda summand: summand[1] < 0)
    text = " ".join(f"{'-' if factor < 0 else '+'} {term(monomial, abs(factor))}" for monomial, factor in ordered)
    text = text.removeprefix("+ ")
    return text if within == rust else f"({text}) as {rust}"


def tensor_type(dtype: DType, rank: int, path: bool = False) -> str:
    kind = f", {dtype.kind}" * (not dtype.is_float)
    return f"Tensor{'::' * path}<{max(rank, 1)}{kind}>"


def type_of(x: Any) -> str:
    match x:
        case Tensor() | TensorType():
            return tensor_type(x.dtype, len(x.shape))
        case SequenceType():
            return f"Vec<{tensor_type(x.dtype, len(x.shape or ()))}>"
        case OptionalType():
            return f"Option<{type_of(x.content)}>"
        case Vector() | Option():
            return type_of(x.type)
        case Native():
            return x.dtype.rust
        case Scalar() | Opaque():
            return x.rust
    raise TypeError(f"{x!r} has no Rust type")


def creation_options(dtype: DType, device: str) -> str:
    """Bools take the device's own storage, which differs among backends."""
    return device if dtype is BOOL else f"({device}, DType::{dtype.held_as.name})"


def grouped(parts: list[str]) -> str:
    """One value, or a tuple of several."""
    return parts[0] if len(parts) == 1 else f"({', '.join(parts)})"
