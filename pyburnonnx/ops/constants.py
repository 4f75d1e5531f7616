"""Operators that make tensors."""

import numpy as np

from pyburnonnx.algebra.creation import arange, full, positions
from pyburnonnx.algebra.homes import constant, ints, item, known
from pyburnonnx.algebra.movement import along, pick, reshape, unsqueeze
from pyburnonnx.algebra.pointwise import cast, ceil, equal, where
from pyburnonnx.errors import Refusal
from pyburnonnx.ir import sizes
from pyburnonnx.ir.dtypes import F32, F64, I64, Array, DType
from pyburnonnx.ir.scalars import Dim
from pyburnonnx.ir.values import Constant, Value
from pyburnonnx.ops import check
from pyburnonnx.ops.registry import operator


@operator("Constant")
def literal(
    *,
    value: Array | None = None,
    sparse_value: Array | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
    value_string: str | None = None,
    value_strings: list[str] | None = None,
) -> Value:
    given = [array for array in (value, sparse_value) if array is not None]
    given += [np.asarray(floats, np.float32) for floats in (value_float, value_floats) if floats is not None]
    given += [np.asarray(integers, np.int64) for integers in (value_int, value_ints) if integers is not None]
    given += [np.asarray(text, object) for text in (value_string, value_strings) if text is not None]
    check.that(len(given) == 1, f"it has {len(given)} values where one is needed")
    return Constant(given[0])


@operator("ConstantOfShape")
def constant_of_shape(shape: Value, *, value: Array | None = None) -> Value:
    check.that(value is None or value.size == 1, "its value is not a single number")
    fill = constant(0, F32) if value is None else Constant(value.reshape(()))
    return full(list(map(sizes.as_size, ints(shape))), fill, fill.dtype)


@operator("Range")
def steps(start: Value, limit: Value, delta: Value, *, stash_type: int = F32.value) -> Value:
    dtype = start.dtype
    working = DType.from_code(stash_type) if dtype.is_half else dtype if dtype.is_float else I64
    start, limit, delta = (cast(reshape(x, ()), working) for x in (start, limit, delta))
    count = _count_of_steps(start, limit, delta)
    if working is I64 and item(delta) == 1:
        return cast(arange(count, start=item(start)), dtype)
    return cast(arange(count, working) * delta + start, dtype)


def _count_of_steps(start: Value, limit: Value, delta: Value) -> Dim:
    if (step := known(delta)) is not None and step == 0:
        raise Refusal("its step is 0, so the model is invalid")
    if start.dtype.is_float:
        start, limit, delta = (x if known(x) is None else cast(x, F64) for x in (start, limit, delta))
        dtype = F64 if all(x.dtype is F64 for x in (start, limit, delta)) else F32
        return sizes.maximum(item(cast(ceil((cast(limit, dtype) - cast(start, dtype)) / cast(delta, dtype)), I64)), 0)
    span, stride = item(limit) - item(start), item(delta)
    descends = sizes.less(stride, 0)
    return sizes.ceil_div(sizes.maximum(sizes.select(descends, -span, span), 0), sizes.maximum(stride, -stride))


@operator("EyeLike")
def eye_like(x: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    check.rank("input", x, 2)
    rows, columns = x.shape
    diagonal = equal(unsqueeze(arange(rows, start=k), 1), unsqueeze(arange(columns), 0))
    return cast(diagonal, DType.from_code(dtype) if dtype else x.dtype)


@operator("Trilu")
def triangle(x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    check.least_rank("input", x, 2)
    diagonal = positions(x, -1) - positions(x, -2)
    offset = 0 if k is None else reshape(k, ())
    return where(diagonal >= offset if upper else diagonal <= offset, x, 0)


@operator("OneHot")
def one_hot(indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    axis, count = indices.axis(axis, extra=1), sizes.as_size(item(cast(depth, I64)))
    check.at_least("depth", 1, count)
    check.shape("values", values, 2)
    indices = unsqueeze(cast(indices, I64), axis)
    hits = equal(where(indices < 0, indices + count, indices), along(arange(count), axis, indices.rank))
    return where(hits, pick(values, 0, 1), pick(values, 0, 0))
