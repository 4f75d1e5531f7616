"""What a model takes and returns, in the form that onnxruntime uses."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TypeAlias

import ml_dtypes
import numpy as np

from pyburnonnx.errors import InputError, printable, quoted
from pyburnonnx.ir.dtypes import STRING, Array, DType
from pyburnonnx.ir.program import Port

# A tensor, a sequence, a map, or an empty optional.
ModelValue: TypeAlias = Array | list["ModelValue"] | dict[int | str, float | str] | None
Values: TypeAlias = dict[str, ModelValue]  # by the name of the input or output


def shape_of(value: ModelValue) -> list[int]:
    """A sequence counts as a tensor of its items."""
    if isinstance(value, list):
        return [len(value), *shape_of(value[0])] if value else [0]
    return [] if value is None or isinstance(value, dict) else list(np.shape(value))


def value_for(port: Port, given: object) -> ModelValue:
    """`given` in the port's own type. No value changes beyond a float's rounding: that is an `InputError`.

    An array that has the type already is not copied.
    """
    try:
        return _value(port, given)
    except _Misfit as misfit:
        raise InputError(f"input {quoted(port.name)} is {misfit}, but should be {printable(str(port))}") from None


class _Misfit(Exception):
    """Its message says what the value is."""


def _value(port: Port, given: object) -> ModelValue:
    inner = replace(port, wrappers=port.wrappers[1:])
    match port.wrappers:
        case ("optional", *_):
            return None if given is None else _value(inner, given)
        case ("sequence", *_):
            if not isinstance(given, Iterable) or isinstance(given, str) or getattr(given, "ndim", 1) == 0:
                raise _Misfit("no list")
            # The items of a sequence may differ in their sizes.
            return [_value(replace(inner, shape=("",) * len(port.shape)), item) for item in given]
        case ("map",):
            if not isinstance(given, Mapping) or port.keys is None:
                raise _Misfit(f"no dict with keys of type {port.keys}")
            keys, values = _tensor(list(given), port.keys, ("",)), _tensor(list(given.values()), port.dtype, ("",))
            return dict(zip(keys.tolist(), values.tolist()))
    return _tensor(given, port.dtype, port.shape)


def _tensor(given: object, dtype: DType, shape: tuple[int | str, ...]) -> Array:
    array = _strings(given) if dtype is STRING else _numbers(given)
    described = f"{STRING if dtype is STRING else array.dtype.name} {list(array.shape)}"
    if {array.shape, shape} == {(), (1,)}:
        array = array.reshape([1] * len(shape))
    if array.ndim != len(shape) or any(isinstance(dim, int) and dim != size for dim, size in zip(shape, array.shape)):
        raise _Misfit(described)
    if array.dtype == dtype.numpy:
        return array
    with np.errstate(all="ignore"):
        exact = array if array.dtype.kind in "biu" else array.astype(float, copy=False)
        converted = exact.astype(dtype.numpy)
        if dtype.is_float:
            info = ml_dtypes.finfo(dtype.numpy)
            rounding = float(info.eps), float(info.smallest_subnormal)
            kept = np.isclose(converted.astype(float), exact, *rounding, equal_nan=True)
        else:
            kept = converted.astype(np.uint64 if dtype.is_unsigned else np.int64) == exact
    if not kept.all():
        raise _Misfit(f"{described} with the value {array.flat[np.argmin(kept)]}")
    return converted


def _numbers(given: object) -> Array:
    try:
        array = np.asarray(given)
    except ValueError:
        raise _Misfit("not in rows of equal length") from None
    if not np.can_cast(array.dtype, float, "same_kind"):
        kind = "text" if array.dtype.kind in "US" else array.dtype.name
        raise _Misfit("None" if given is None else f"{kind} {list(array.shape)}")
    return array


def _strings(given: object) -> Array:
    array = np.asarray(given, object)
    # Half of a surrogate pair has no UTF-8.
    if not all(isinstance(item, str) and not re.search("[\ud800-\udfff]", item) for item in array.flat):
        raise _Misfit("not Unicode text in rows of equal length")
    return array
