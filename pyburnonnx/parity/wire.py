"""Values as they travel to and from a compiled model."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias, TypedDict

import numpy as np

from pyburnonnx.errors import UsageError, quoted
from pyburnonnx.ir.dtypes import STRING, Array, DType
from pyburnonnx.ir.program import Port
from pyburnonnx.parity.values import ModelValue

EncodedTensor: TypeAlias = tuple[str, Sequence[int], bytes]  # its type, shape and elements


class Encoded(TypedDict, total=False):
    """Has one entry, as serde writes a variant of an enum."""

    Tensor: EncodedTensor
    Sequence: list["Encoded"]
    Text: str
    Map: list[tuple[int | str, float | str]]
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
        case ("map",):
            return _encode_map(value, port)
    if port.dtype is STRING:
        return _encode_strings(np.asarray(value, object), port)
    array = np.asarray(value)
    if array.ndim != len(port.shape) or not _can_stand_for(array, port.dtype):
        raise UsageError(f"input {quoted(port.name)} must be {port}, not {array.dtype} {list(array.shape)}")
    in_burn = port.dtype.on_device
    return {"Tensor": (in_burn.name, array.shape, array.astype(in_burn.numpy).tobytes())}


def _encode_strings(array: Array, port: Port) -> Encoded:
    def nested(part: str | Array) -> Encoded:
        return {"Text": part} if isinstance(part, str) else {"Sequence": list(map(nested, part))}

    if array.ndim != len(port.shape) or not all(map(_is_text, array.flat)):
        raise UsageError(f"input {quoted(port.name)} must be {port}, given as Unicode text in rows of equal length")
    return nested(array[()])


def _is_text(item: object) -> bool:
    """Half of a surrogate pair has no UTF-8."""
    return isinstance(item, str) and not re.search("[\ud800-\udfff]", item)


def _encode_map(value: object, port: Port) -> Encoded:
    def fits(item: object, dtype: DType | None) -> bool:
        return _is_text(item) if dtype is STRING else dtype is not None and _can_stand_for(np.asarray(item), dtype)

    if not isinstance(value, Mapping) or not all(fits(k, port.keys) and fits(x, port.dtype) for k, x in value.items()):
        raise UsageError(f"input {quoted(port.name)} must be a dict from {port.keys} to {port.dtype}")
    key_type = str if port.keys is STRING else int
    value_type = str if port.dtype is STRING else float if port.dtype.is_float else int
    return {"Map": [(key_type(key), value_type(item)) for key, item in value.items()]}


def _can_stand_for(array: Array, dtype: DType) -> bool:
    if array.dtype == dtype.numpy:
        return True
    if dtype.is_float:
        return np.can_cast(array.dtype, float, "same_kind")
    return np.can_cast(array.dtype, int if dtype.is_int else bool, "same_kind")


def decode(value: Encoded, port: Port) -> ModelValue:
    """The value in the port's own type, and with rank 0 where it has that."""
    if port.dtype is STRING:
        return _decode_strings(value, port)
    if "Tensor" in value:
        array = decode_tensor(value["Tensor"]).astype(port.dtype.numpy)
        return array if port.shape else array.reshape(())
    if "Sequence" in value:
        return [decode(item, port) for item in value["Sequence"]]
    return dict(value["Map"]) if "Map" in value else None


def _decode_strings(value: Encoded, port: Port) -> Array:
    """An empty `Vec` hides the sizes of the axes inside it; those that vary count as 0."""
    level, shape = [value], []
    for dim in port.shape:
        shape.append(len(level[0]["Sequence"]) if level else dim if isinstance(dim, int) else 0)
        level = [item for part in level for item in part["Sequence"]]
    return np.array([item["Text"] for item in level], object).reshape(shape)


def decode_tensor(tensor: EncodedTensor) -> Array:
    """The tensor as Burn held it."""
    name, shape, data = tensor
    return np.frombuffer(data, DType[name].numpy).reshape(shape)
