"""Writes and reads BurnPack, Burn's format for weights."""

import math
import struct
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, TypedDict

import cbor2
import numpy as np

from pyburnonnx.errors import MigrationError, printable
from pyburnonnx.frontend.tensors import mapped, release
from pyburnonnx.ir.dtypes import BOOL, F32, Array, DType
from pyburnonnx.progress import report
from pyburnonnx.settings import WEIGHTS_LAYOUT, WeightType

MAGIC = 0x4255524E
FORMAT_VERSION = 1
ALIGNMENT = 256
CHUNK = 2**22  # elements that are copied at a time
STRIP = 128  # columns
START = struct.Struct("<IHI")  # the magic, the version, and the length of the header
NO_HEADER = (struct.error, cbor2.CBORError, LookupError, TypeError)


class Descriptor(TypedDict):
    dtype: str | dict[str, str]
    shape: list[int]
    data_offsets: list[int]


def write(
    file: BinaryIO,
    weights: Mapping[str, Array],
    mark: str,
    flags: str,
    precision: WeightType,
    copies: Mapping[str, str] | None = None,
    producer: str = "pyburnonnx",
) -> None:
    """`precision` is the type that f32 matrices are stored in. Each key of `copies` gets the bytes of another."""
    dtypes = {key: _stored_type(array, DType[precision.name]) for key, array in weights.items()}
    descriptors: dict[str, Descriptor] = {}
    offset = 0
    for key in sorted(weights):
        array, dtype = weights[key], dtypes[key]
        end = offset + array.size * dtype.numpy.itemsize
        name = {"Bool": "Native"} if dtype is BOOL else dtype.name
        descriptors[key] = {"dtype": name, "shape": list(array.shape) or [1], "data_offsets": [offset, end]}
        offset = end + -end % ALIGNMENT
    repeated = {key: descriptors[original] for key, original in (copies or {}).items()}

    def header(checksum: int) -> bytes:
        # The metadata comes first, because the loader for Burn 0.21 searches the header for it.
        metadata = {
            "mark": mark,
            "producer": producer,
            "weights_layout": str(WEIGHTS_LAYOUT),
            "settings": f"flags[{flags}]",
            "checksum": f"{checksum:08x}",
        }
        encoded = cbor2.dumps({"metadata": metadata, "tensors": descriptors | repeated})
        return START.pack(MAGIC, FORMAT_VERSION, len(encoded)) + encoded

    file.write(header(checksum := 0))
    file.write(_padding(file))
    for key in descriptors:
        report(f"writing the weights: {descriptors[key]['data_offsets'][0] / max(offset, 1):.0%}")
        for part in chain([memoryview(_padding(file))], bytes_of(weights[key], dtypes[key])):
            checksum = zlib.crc32(part, checksum)
            file.write(part)
    file.seek(0)
    file.write(header(checksum))


@dataclass(frozen=True)
class Stored:
    tensors: Mapping[str, Array]
    metadata: Mapping[str, str]


def read(path: Path) -> Stored:
    """The tensors are views of the file. A key that is only a link gets the tensor that it leads to."""
    try:
        with path.open("rb") as file:
            header = _header(file)
            start, metadata = file.tell(), {str(key): str(text) for key, text in header.get("metadata", {}).items()}
            if "checksum" in metadata and metadata["checksum"] != checksum_of_data(file):
                raise MigrationError(f"{printable(str(path))} does not match its checksum; it is damaged")
        data = mapped(path)[start:]
        if header.get("scalars") or any("QFloat" in x["dtype"] for x in header["tensors"].values()):
            raise MigrationError(
                f"{printable(str(path))} holds scalars or Burn's quantised tensors, which no model has"
            )
        tensors = {key: _viewed(descriptor, data) for key, descriptor in header["tensors"].items() if "=" not in key}
        for key, link in (name.split("=") for name in header["tensors"] if "=" in name):
            original = tensors[link.rstrip("'")]
            tensors[key] = original.T if link.endswith("'") else original
    except (*NO_HEADER, ValueError, AttributeError) as error:
        raise MigrationError(f"{printable(str(path))} is not a BurnPack file, or it is cut off") from error
    return Stored(tensors, metadata)


def _viewed(descriptor: Descriptor, data: memoryview) -> Array:
    name, bytes = descriptor["dtype"], data[slice(*descriptor["data_offsets"])]
    if isinstance(name, dict):
        return np.frombuffer(bytes, "<u4" if name["Bool"] == "U32" else "u1").reshape(descriptor["shape"]).astype(bool)
    return np.frombuffer(bytes, DType[name].numpy).reshape(descriptor["shape"])


def _header(file: BinaryIO) -> Mapping[str, Any]:
    """It leaves `file` at the start of the data."""
    magic, _, length = START.unpack(file.read(START.size))
    header: Mapping[str, Any] = cbor2.loads(file.read(length)) if magic == MAGIC else {}
    file.read(len(_padding(file)))
    return header


def read_metadata(file: BinaryIO) -> Mapping[str, object]:
    """Empty unless the file is BurnPack. It leaves `file` at the start of the data."""
    try:
        metadata = _header(file)["metadata"]
    except NO_HEADER:
        return {}
    return metadata if isinstance(metadata, dict) else {}


def checksum_of_data(file: BinaryIO) -> str:
    checksum = 0
    while part := file.read(CHUNK):
        checksum = zlib.crc32(part, checksum)
    return f"{checksum:08x}"


def bytes_of(array: Array, dtype: DType) -> Iterator[memoryview]:
    """As a file holds it, a part at a time."""
    for chunk in _chunks(array):
        yield _in_order(chunk, dtype).reshape(-1).view(np.uint8).data


def _stored_type(array: Array, narrow: DType) -> DType:
    """Vectors are too small to matter, and f16 cannot hold every f32."""
    dtype = DType.of(array.dtype).on_device
    if dtype is not F32 or narrow is F32 or array.ndim < 2:
        return dtype
    return narrow if all(np.abs(chunk).max(initial=0) <= narrow.limits[1] for chunk in _chunks(array)) else F32


def _in_order(array: Array, dtype: DType) -> Array:
    """A transposed matrix is copied in strips that fit the cache."""
    if array.ndim != 2 or array.flags.c_contiguous:
        return np.ascontiguousarray(array, dtype.numpy)
    copy = np.empty(array.shape, dtype.numpy)
    for start in range(0, array.shape[1], STRIP):
        copy[:, start : start + STRIP] = array[:, start : start + STRIP]
    return copy


def _padding(file: BinaryIO) -> bytes:
    return bytes(-file.tell() % ALIGNMENT)


def _chunks(array: Array) -> Iterator[Array]:
    array = np.atleast_1d(array)
    rows = max(CHUNK // max(math.prod(array.shape[1:]), 1), 1)
    for start in range(0, len(array), rows):
        yield array[start : start + rows]
        release(array)
