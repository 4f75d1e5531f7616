"""Values as they travel to and from a compiled model."""

from typing import Any

import numpy as np

from pyburnonnx.errors import UsageError, quoted
from pyburnonnx.ir.dtypes import Array, DType
from pyburnonnx.ir.program import Port


def encode(value: Any, port: Port, depth: int = 0) -> Any:
    match port.wrappers[depth:]:
        case ("optional", *_):
            return {"Absent": None} if value is None else encode(value, port, depth + 1)
        case ("sequence", *_):
            return {"Sequence": [encode(item, port, depth + 1) for item in value]}
    array = np.asarray(value)
    kind = "float" if port.dtype.is_float else "int" if port.dtype.is_int else "bool"
    if array.ndim != len(port.shape) or not (
        array.dtype == port.dtype.numpy or np.can_cast(array.dtype, kind, "same_kind")
    ):
        raise UsageError(f"input {quoted(port.name)} must be {port}, not {array.dtype} {list(array.shape)}")
    held = array.astype(port.dtype.held_as.numpy)
    return {"Tensor": [port.dtype.held_as.name, held.shape, held.tobytes()]}


def decode(value: dict[str, Any], port: Port) -> Any:
    [(kind, content)] = value.items()
    if kind == "Tensor":
        array = decode_tensor(content).astype(port.dtype.numpy)
        return array if port.shape else array.reshape(())
    if kind == "Sequence":
        return [decode(item, port) for item in content]
    return dict(content) if kind == "Map" else None


def decode_tensor(content: list[Any]) -> Array:
    name, shape, data = content
    return np.frombuffer(data, DType[name].numpy).reshape(shape)
