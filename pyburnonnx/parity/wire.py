"""Values as they travel to and from a compiled model."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias, TypedDict

import numpy as np

from pyburnonnx.errors import UsageError, quoted
from pyburnonnx.ir.dtypes import Array, DType
from pyburnonnx.ir.program import Port
from pyburnonnx.parity.values import ModelValue

EncodedTensor: TypeAlias = tuple[str, Sequence[int], bytes]  # its type, shape and elements


class Encoded(TypedDict, total=False):
    """Has one entry, as serde writes a variant of an enum."""

    Tensor: EncodedTensor
    Sequence: list["Encoded"]
    Map: list[tuple[int | str, float]]
    Absent: None


def encode(value: object, port: Port, depth: int = 0) -> Encoded:
    """`depth` counts the port's wrappers that have been taken off."""
    match port.wrappers[depth:]:
        case ("optional", *_):
            return {"Absent": None} if value is None else encode(value, port, depth + 1)
        case ("sequence", *_):
            if not isinstance(value, Iterable):
                raise UsageError(f"input {quoted(port.name)} must be {port}, given as a list")
            return {"Sequence": [encode(item, port, depth + 1) for item in value]}
    array = np.asarray(value)
    if array.ndim != len(port.shape) or not _can_stand_for(array, port.dtype):
        raise UsageError(f"input {quoted(port.name)} must be {port}, not {array.dtype} {list(array.shape)}")
    in_burn = port.dtype.held_as
    return {"Tensor": (in_burn.name, array.shape, array.astype(in_burn.numpy).tobytes())}


def _can_stand_for(array: Array, dtype: DType) -> bool:
    if array.dtype == dtype.numpy:
        return True
    if dtype.is_float:
        return np.can_cast(array.dtype, float, "same_kind")
    return np.can_cast(array.dtype, int if dtype.is_int else bool, "same_kind")


def decode(value: Encoded, port: Port) -> ModelValue:
    """The value in the port's own type, and with rank 0 where it has that."""
    if "Tensor" in value:
        array = decode_tensor(value["Tensor"]).astype(port.dtype.numpy)
        return array if port.shape else array.reshape(())
    if "Sequence" in value:
        return [decode(item, port) for item in value["Sequence"]]
    return dict(value["Map"]) if "Map" in value else None


def decode_tensor(tensor: EncodedTensor) -> Array:
    """The tensor as Burn held it."""
    name, shape, data = tensor
    return np.frombuffer(data, DType[name].numpy).reshape(shape)
