"""Values as they travel to and from a compiled model."""

from typing import Any, TypedDict

import msgpack
import numpy as np

from pyburnonnx._runner import Program
from pyburnonnx.errors import ModelPanicError
from pyburnonnx.ir.dtypes import STRING, Array, DType
from pyburnonnx.ir.program import Port
from pyburnonnx.parity.values import ModelValue

LENGTH_BYTES = 8


class Encoded(TypedDict, total=False):
    """Has one entry, as serde writes a variant of an enum."""

    Tensor: Array  # in the type that Burn holds it in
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
    return {"Tensor": value.astype(port.dtype.on_device.numpy, copy=False)}


def _encode_strings(part: str | Array) -> Encoded:
    return {"Text": part} if isinstance(part, str) else {"Sequence": list(map(_encode_strings, part))}


def decode(value: Encoded, port: Port) -> ModelValue:
    """The value in the port's own type, and with rank 0 where it has that."""
    if port.dtype is STRING:
        return _decode_strings(value, port)
    if "Tensor" in value:
        array = value["Tensor"].astype(port.dtype.numpy, copy=False)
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


def exchange(program: Program, inputs: list[Encoded], seconds: float = 0) -> dict[str, Any]:
    """The reply to one request. `rust_templates/runner/wire.rs.j2` describes the messages."""
    sent, received = list[memoryview](), list[memoryview]()

    def described(array: Array) -> tuple[str, tuple[int, ...]]:
        sent.append(_bytes_of(array))
        return DType.of(array.dtype).name, array.shape

    def with_room(entries: dict[str, Any]) -> dict[str, Any]:
        if "Tensor" in entries:
            name, shape = entries["Tensor"]
            entries["Tensor"] = np.empty(shape, DType[name].numpy)
            received.append(_bytes_of(entries["Tensor"]))
        return entries

    def next_bytes(count: int) -> memoryview:
        program.receive(room := memoryview(bytearray(count)))
        return room

    head = msgpack.packb({"inputs": inputs, "seconds": float(seconds)}, default=described)
    sent.insert(0, memoryview(len(head).to_bytes(LENGTH_BYTES, "little") + head))
    try:
        for data in sent:
            program.send(data)
        head = next_bytes(int.from_bytes(next_bytes(LENGTH_BYTES), "little"))
        reply = dict(msgpack.unpackb(head, strict_map_key=False, object_hook=with_room))
        for room in received:
            program.receive(room)
    except ChildProcessError as error:
        raise ModelPanicError(f"the model's program died: {error}") from None
    return reply


def _bytes_of(array: Array) -> memoryview:
    """The array's own memory, unless its elements are out of order."""
    return array.ravel().view(np.uint8).data
