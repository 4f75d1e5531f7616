"""Leaves the large weights of an ONNX file where they lie. Protobuf would copy each twice."""

import itertools
from collections.abc import Iterator
from typing import TypeAlias

from google.protobuf.message import DecodeError, Message
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, StringStringEntryProto, TensorProto

IN_PLACE = "pyburnonnx.range"  # the key of external data that lies in the model's own file
SMALLEST_IN_PLACE = 2**16  # bytes
MOST_FIELDS = 64  # a tensor or an attribute with more holds its elements one by one, not as raw data
DEEPEST_MESSAGE = 100  # protobuf refuses what lies deeper
VARINT, LENGTH_FIRST, FIXED_SIZES = 0, 2, {1: 8, 5: 4}  # protobuf's wire types
# Functions are left as they are, since their bytes go into the mark of the weights.
WAYS_TO_TENSORS: dict[tuple[type[Message], int], type[Message]] = {
    (ModelProto, ModelProto.GRAPH_FIELD_NUMBER): GraphProto,
    (GraphProto, GraphProto.INITIALIZER_FIELD_NUMBER): TensorProto,
    (GraphProto, GraphProto.NODE_FIELD_NUMBER): NodeProto,
    (NodeProto, NodeProto.ATTRIBUTE_FIELD_NUMBER): AttributeProto,
    (AttributeProto, AttributeProto.T_FIELD_NUMBER): TensorProto,
    (AttributeProto, AttributeProto.G_FIELD_NUMBER): GraphProto,
}

Part: TypeAlias = bytes | memoryview


def without_weights(data: memoryview) -> bytes:
    """A model's message, in which the raw data of large tensors is replaced by its range in `data`."""
    return _edited(data, range(len(data)), ModelProto, 0)


def _edited(data: memoryview, message: range, kind: type[Message], depth: int) -> bytes:
    parts: list[Part] = []
    done, most = message.start, MOST_FIELDS if kind in (TensorProto, AttributeProto) else None
    is_searched = len(message) >= SMALLEST_IN_PLACE and depth < DEEPEST_MESSAGE
    for number, field, content in itertools.islice(_fields(data, message), most if is_searched else 0):
        if len(content) < SMALLEST_IN_PLACE:
            continue
        if inner := WAYS_TO_TENSORS.get((kind, number)):
            edited = _edited(data, content, inner, depth + 1)
            new = _encoded(number << 3 | LENGTH_FIRST) + _encoded(len(edited)) + edited
        elif (kind, number) == (TensorProto, TensorProto.RAW_DATA_FIELD_NUMBER):
            place = StringStringEntryProto(key=IN_PLACE, value=f"{content.start} {content.stop}")
            new = TensorProto(external_data=[place]).SerializeToString()
        else:
            continue
        parts += [data[done : field.start], new]
        done = field.stop
    return b"".join([*parts, data[done : message.stop]])


def _fields(data: memoryview, message: range) -> Iterator[tuple[int, range, range]]:
    """Each field's number, its bytes, and those of its content."""
    start = message.start
    while start < message.stop:
        tag, position = _varint(data, start)
        number, kind = divmod(tag, 8)
        if kind == LENGTH_FIRST:
            length, position = _varint(data, position)
        elif kind == VARINT:
            length = _varint(data, position)[1] - position
        else:
            length = FIXED_SIZES.get(kind, len(data))
        if not number or position + length > message.stop:
            raise DecodeError("a field does not fit its message")
        yield number, range(start, position + length), range(position, position + length)
        start = position + length


def _varint(data: memoryview, start: int) -> tuple[int, int]:
    """A number, and the position after it."""
    value = 0
    for k, byte in enumerate(data[start : start + 10]):
        value |= (byte & 127) << 7 * k
        if byte < 128:
            return value, start + k + 1
    raise DecodeError("a number does not end")


def _encoded(value: int) -> bytes:
    shifts = range(0, value.bit_length(), 7)
    return bytes(value >> shift & 127 | 128 * (shift != shifts[-1]) for shift in shifts)
