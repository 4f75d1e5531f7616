"""Leaves the large weights of an ONNX file where they lie. Protobuf would copy each twice."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeAlias

from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, StringStringEntryProto, TensorProto

IN_PLACE = "pyburnonnx.range"  # the key of external data that lies in the model's own file
SMALLEST_IN_PLACE = 2**16  # bytes
MOST_TENSOR_FIELDS = 64  # a tensor with more holds its elements one by one, not as raw data
VARINT, LENGTH_FIRST, FIXED_SIZES = 0, 2, {1: 8, 5: 4}  # protobuf's wire types

Part: TypeAlias = bytes | memoryview


def without_weights(data: memoryview) -> bytes:
    """A model's message, in which the raw data of large initializers is replaced by its range in `data`."""
    graph = partial(_edited, data, GraphProto.INITIALIZER_FIELD_NUMBER, partial(_tensor, data))
    return _edited(data, ModelProto.GRAPH_FIELD_NUMBER, graph, range(len(data)))


def _tensor(data: memoryview, message: range) -> Part:
    for number, field, content in itertools.islice(_fields(data, message), MOST_TENSOR_FIELDS):
        if number == TensorProto.RAW_DATA_FIELD_NUMBER and len(content) >= SMALLEST_IN_PLACE:
            place = StringStringEntryProto(key=IN_PLACE, value=f"{content.start} {content.stop}")
            pointer = TensorProto(external_data=[place]).SerializeToString()
            return b"".join([data[message.start : field.start], pointer, data[field.stop : message.stop]])
    return data[message.start : message.stop]


def _edited(data: memoryview, wanted: int, edit: Callable[[range], Part], message: range) -> bytes:
    """A message in which `edit` has replaced each large field of this number."""
    parts: list[Part] = []
    done = message.start
    for number, field, content in _fields(data, message) if len(message) >= SMALLEST_IN_PLACE else ():
        if number == wanted and len(content) >= SMALLEST_IN_PLACE:
            new = edit(content)
            parts += [data[done : field.start], _encoded(number << 3 | LENGTH_FIRST), _encoded(len(new)), new]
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
