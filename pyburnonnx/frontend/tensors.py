"""Reads tensors, wherever the file keeps their data."""

import math
import mmap
import sys
from pathlib import Path

import numpy as np
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper

from pyburnonnx.errors import InvalidModelError, quoted
from pyburnonnx.frontend.inline import IN_PLACE
from pyburnonnx.ir.dtypes import Array, DType

LARGEST_SPARSE_TENSOR = 2**28  # elements, once it is made dense


def mapped(path: Path) -> memoryview:
    with path.open("rb") as file:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if path.stat().st_size else b"")


def release(array: Array) -> None:
    """If `array` views a mapped file, let the system take back the pages that have been read."""
    base: object = array
    while isinstance(base, np.ndarray | memoryview):
        base = base.base if isinstance(base, np.ndarray) else base.obj
    if isinstance(base, mmap.mmap) and sys.platform != "win32":
        base.madvise(mmap.MADV_DONTNEED)


class TensorReader:
    """Large weights are views of mapped files, so they are read only when they are written out."""

    def __init__(self, model: Path | None, contents: memoryview) -> None:
        self.model = model
        self._contents = contents  # of the model's file
        self.files: dict[Path, memoryview] = {}

    def dense(self, tensor: TensorProto) -> Array:
        try:
            if min(tensor.dims, default=0) < 0:
                raise ValueError("a size is negative")
            if tensor.data_type == TensorProto.STRING:
                return _strings(tensor)
            entries = {entry.key: entry.value for entry in tensor.external_data}
            if tensor.data_location == TensorProto.EXTERNAL:
                return self._external(tensor, entries)
            if IN_PLACE in entries:
                return _viewed(tensor, self._contents[slice(*map(int, entries[IN_PLACE].split()))])
            return numpy_helper.to_array(tensor)
        except (ValueError, TypeError, KeyError, OverflowError, MemoryError) as error:
            raise InvalidModelError(
                f"the data of tensor {quoted(tensor.name)} does not fit its type and its shape {list(tensor.dims)[:16]}"
            ) from error

    def sparse(self, tensor: SparseTensorProto) -> Array:
        values, indices, name = self.dense(tensor.values), self.dense(tensor.indices), quoted(tensor.values.name)
        if math.prod(tensor.dims) > LARGEST_SPARSE_TENSOR:
            raise InvalidModelError(f"sparse tensor {name} is over the limit of {LARGEST_SPARSE_TENSOR:,} elements")
        try:
            array = np.zeros(tuple(tensor.dims), values.dtype)
            if values.dtype == object:
                array.fill("")
            array.put(indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), array.shape), values)
        except (ValueError, IndexError, TypeError) as error:
            raise InvalidModelError(f"the indices of sparse tensor {name} do not fit its shape") from error
        return array

    def _external(self, tensor: TensorProto, entries: dict[str, str]) -> Array:
        location, offset = entries.get("location", ""), int(entries.get("offset", 0))
        length = -(-math.prod(tensor.dims) * _bits(tensor) // 8)
        if offset < 0 or int(entries.get("length", length)) < length:
            raise ValueError("the declared range is too short")
        data = self._map(location)[offset : offset + length]
        if len(data) < length:
            raise InvalidModelError(
                f"external data {quoted(location)} is too short: tensor {quoted(tensor.name)} ends at byte "
                f"{offset + length:,}; the file may be cut off, or a Git LFS pointer"
            )
        return _viewed(tensor, data)

    def _map(self, location: str) -> memoryview:
        if self.model is None:
            raise InvalidModelError(f"the weights are in {quoted(location)}; give the model's path, or load them first")
        folders = _folders_of(self.model)
        candidates = [folder / location for folder in folders]
        path = next(filter(Path.is_file, candidates), candidates[0])
        if not any(map(path.resolve().is_relative_to, folders)):
            raise InvalidModelError(f"external data {quoted(location)} lies outside the model's folder")
        if path not in self.files:
            if not path.is_file():
                raise InvalidModelError(f"external data {quoted(location)} is missing; put it beside the model")
            self.files[path] = mapped(path)
        return self.files[path]


def _folders_of(model: Path) -> list[Path]:
    """Those of the file and of each link on the way to it, which may hold its external data.

    A Hugging Face cache links files into the repository's `blobs`, and from there into `blobs` beside the repositories.
    """
    folders = [model.parent.resolve()]
    while model.is_symlink():
        model = folders[-1] / model.readlink()
        folders.append(model.parent.resolve())
    return folders + [x.parents[1] / "blobs" for x in folders if x.match("*s--*--*/blobs")]


def _strings(tensor: TensorProto) -> Array:
    """ONNX's own reader drops a NUL at the end of a string."""
    try:
        return np.array([text.decode() for text in tensor.string_data], object).reshape(tuple(tensor.dims))
    except UnicodeDecodeError:
        raise InvalidModelError(f"tensor {quoted(tensor.name)} holds a string that is not UTF-8") from None


def _bits(tensor: TensorProto) -> int:
    """Of an element. A type that Burn lacks is refused only by the node that uses it."""
    dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
    return next((known.bits for known in DType if known.numpy == dtype), 8 * dtype.itemsize)


def _viewed(tensor: TensorProto, data: memoryview) -> Array:
    if _bits(tensor) < 8:
        return numpy_helper.to_array(TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=bytes(data)))
    return np.frombuffer(data, helper.tensor_dtype_to_np_dtype(tensor.data_type)).reshape(tuple(tensor.dims))
