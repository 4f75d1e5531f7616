"""Operations that only strings have: searches in a vocabulary, and conversions to and from numbers."""

from collections.abc import Sequence

import numpy as np

from pyburnonnx.algebra.homes import Input, apply, constant, on_device
from pyburnonnx.algebra.movement import take
from pyburnonnx.algebra.pointwise import cast
from pyburnonnx.ir.dtypes import BOOL, F64, I64, STRING, DType
from pyburnonnx.ir.ops import OnStrings
from pyburnonnx.ir.scalars import Dim
from pyburnonnx.ir.values import Constant, Value


def call_on_strings(
    function: str, x: Value, *others: Input, shape: Sequence[Dim | None] | None = None, dtype: DType = STRING
) -> Value:
    """The tensor that a helper for strings gives. Its shape defaults to that of `x`."""
    return apply(OnStrings(function, tuple(map(on_device, (x, *others)))), x, shape, dtype)


def vocabulary(words: Sequence[str]) -> Constant:
    """Each word once, in the order that a search needs. Python and Rust sort strings alike."""
    return Constant(np.array(sorted(set(words)), object), name="vocabulary")


def place_among(x: Value, words: Sequence[str]) -> Value:
    """The position of each string in `words`, or else the length of that. Of equal words, the last counts."""
    places, ordered = {word: k for k, word in enumerate(words)}, vocabulary(words)
    found = call_on_strings("find_strings", x, ordered, dtype=I64)
    if ordered.array.tolist() == list(words):
        return found
    return take(constant([*(places[word] for word in ordered.array), len(words)], I64), 0, found)


def as_strings(x: Value) -> Value:
    """Numbers as onnxruntime writes them."""
    if x.dtype is STRING:
        return x
    if x.dtype.is_float:
        return call_on_strings("format_floats", x)
    return call_on_strings("format_integers", cast(x, I64) if x.dtype is BOOL else x)


def as_numbers(x: Value, dtype: DType) -> Value:
    """The numbers that strings spell, in a type from which a cast to `dtype` gives the right ones."""
    if dtype.is_float:
        return call_on_strings("parse_floats", x, dtype=F64 if dtype is F64 else DType.F32)
    return call_on_strings("parse_integers", x, dtype=I64)
