"""The types of list attributes, and the refusal of those that do not fit each other or the input."""

from collections.abc import Iterable, Sized

import numpy as np

from pyburnonnx.algebra.homes import constant
from pyburnonnx.algebra.movement import with_rank
from pyburnonnx.errors import Refusal
from pyburnonnx.ir.dtypes import I64
from pyburnonnx.ir.values import Constant, Value

Floats = list[float] | None
Ints = list[int] | None
Strings = list[str] | None


def invalid(fault: str) -> Refusal:
    return Refusal(f"{fault}, so the model is invalid")


def class_labels(numbers: Ints, names: Strings) -> Constant:
    if bool(numbers) == bool(names):
        raise invalid("it has both kinds of class labels" if names else "it has no class labels")
    return Constant(np.array(names, object), name="labels") if names else constant(numbers, I64)


def check_length(name: str, values: Sized | None, *allowed: int) -> None:
    """An absent attribute has the length 0."""
    length = 0 if values is None else len(values)
    if length not in allowed:
        raise invalid(f"the length of {name} is {length} and not {' or '.join(map(str, sorted(set(allowed))))}")


def check_ids(name: str, ids: Iterable[int], count: int) -> None:
    for k in ids:
        if not 0 <= k < count:
            raise invalid(f"{name} holds {k}, which is outside 0 to {count - 1}")


def check_at_least(name: str, number: int, least: int) -> None:
    if number < least:
        raise invalid(f"{name} is {number}, which is less than {least}")


def as_rows(x: Value) -> Value:
    """`[rows, features]`, where a vector is one row."""
    if x.rank > 2:
        raise invalid(f"its input has {x.rank} axes and not 1 or 2")
    return with_rank(x, 2)
