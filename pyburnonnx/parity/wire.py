"""Values as they travel to and from a compiled model."""

from collections.abc import Sequence
from typing import TypeAlias, TypedDict

import numpy as np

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


def encode(value: ModelValue, port: Port) -> Encoded:
    """`value` has the port's type, as `value_for` gives it."""
    if value is None:
        return {"Absent": None}
    if isinstance(value, list):
        return {"Sequence": [encode(item, port) for item in value]}
    if isinstance(value, dict):
        return {"Map": list(value.items())}
    if port.dtype is STRING:
        return _encode_strings(value[()])
    in_burn = port.dtype.on_device
    return {"Tensor": (in_burn.name, value.shape, value.astype(in_burn.numpy).tobytes())}


def _encode_strings(part: str | Array) -> Encoded:
    return {"Text": part} if isinstance(part, str) else {"Sequence": list(map(_encode_strings, part))}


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
