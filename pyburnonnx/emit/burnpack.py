"""Writes BurnPack, Burn's format for weights."""

import math
import struct
from collections.abc import Mapping
from typing import Any, BinaryIO

import cbor2
import numpy as np

from pyburnonnx.ir.dtypes import BOOL, Array, DType

MAGIC = 0x4255524E
FORMAT_VERSION = 1
ALIGNMENT = 256
WEIGHTS_LAYOUT = 1  # changes whenever keys, their shapes or their meaning do
CHUNK = 2**22  # elements that are copied at a time


def write(file: BinaryIO, weights: Mapping[str, Array]) -> None:
    descriptors: dict[str, Any] = {}
    offset = 0
    for key in sorted(weights):
        array, dtype = weights[key], DType.of(weights[key].dtype).held_as
        end = offset + array.size * dtype.numpy.itemsize
        name = {"Bool": "Native"} if dtype is BOOL else dtype.name
        descriptors[key] = {"dtype": name, "shape": list(array.shape) or [1], "data_offsets": [offset, end]}
        offset = end + -end % ALIGNMENT
    metadata = {"producer": "pyburnonnx", "weights_layout": str(WEIGHTS_LAYOUT)}
    header = cbor2.dumps({"tensors": descriptors, "metadata": metadata})
    file.write(struct.pack("<IHI", MAGIC, FORMAT_VERSION, len(header)) + header)
    _align(file)
    for key in descriptors:
        _align(file)
        _write_array(file, np.atleast_1d(weights[key]))


def _align(file: BinaryIO) -> None:
    file.write(bytes(-file.tell() % ALIGNMENT))


def _write_array(file: BinaryIO, array: Array) -> None:
    rows, held = max(CHUNK // max(math.prod(array.shape[1:]), 1), 1), DType.of(array.dtype).held_as
    for start in range(0, len(array), rows):
        file.write(np.ascontiguousarray(array[start : start + rows], held.numpy).reshape(-1).view(np.uint8).data)
