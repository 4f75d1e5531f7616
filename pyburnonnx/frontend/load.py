"""Opens a model."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import onnx
from google.protobuf.message import DecodeError, Message
from onnx import FunctionProto, ModelProto, TensorProto

from pyburnonnx.errors import InvalidModelError, printable
from pyburnonnx.frontend.inline import without_weights
from pyburnonnx.frontend.model import Graph
from pyburnonnx.frontend.opsets import NEWEST_OPSET, OLDEST_OPSET
from pyburnonnx.frontend.reader import GraphReader, closed, domain_name, opset_versions
from pyburnonnx.frontend.tensors import TensorReader, mapped

ModelSource: TypeAlias = str | os.PathLike[str] | ModelProto

LARGEST_FILE = 2**31  # protobuf's limit; larger models keep their weights in external data
SMALLEST_MAPPED = 2**24  # bytes; a mapping keeps its file open
OTHER_FORMATS = {
    (0, b"version https://git-lfs"): "it is a Git LFS pointer; fetch the model with `git lfs pull`",
    (0, b"PK\x03\x04"): "it is a zip archive, such as a PyTorch checkpoint; export it with torch.onnx.export",
    (0, b"\x80\x02"): "it is a pickle, such as a PyTorch checkpoint; export it with torch.onnx.export",
    (4, b"ORTM"): "it is in onnxruntime's .ort format; convert the .onnx file that it was made from",
    (4, b"TFL3"): "it is a TensorFlow Lite model; convert it to ONNX first",
    (8, b'{"'): "it is a safetensors file, which holds weights but no graph; export the model to ONNX",
    (0, b"\x1f\x8b"): "it is compressed with gzip; unpack it first",
}


@dataclass
class Model:
    name: str  # of the file
    graph: Graph
    functions: dict[tuple[str, str], FunctionProto]
    reader: GraphReader
    metadata: dict[str, str]

    @property
    def external_files(self) -> list[Path]:
        return list(self.reader.tensors.files)


def file_name(source: ModelSource) -> str:
    return "model.onnx" if isinstance(source, ModelProto) else Path(source).name


def load(source: ModelSource) -> Model:
    path = None if isinstance(source, ModelProto) else Path(source)
    try:
        data = memoryview(b"") if isinstance(source, ModelProto) else _contents(Path(source))
        proto = source if isinstance(source, ModelProto) else _parsed(data)
        opsets = opset_versions(proto.opset_import)
        _check_is_known(opsets.get("", 0))
        reader = GraphReader(TensorReader(path, data), opsets, {})
        graph = closed(reader.graph(proto.graph))
    except (InvalidModelError, OSError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise InvalidModelError(f"cannot read {printable(str(path or 'the model'))}: {cause}") from error
    functions = {
        (domain_name(f.domain), f"{f.name}:{f.overload}" if f.overload else f.name): FunctionProto.FromString(
            f.SerializeToString()
        )
        for f in proto.functions
    }
    # Protobuf gives bytes for text that is not UTF-8.
    metadata = {x.key: x.value for x in proto.metadata_props if isinstance(x.key, str) and isinstance(x.value, str)}
    return Model(file_name(source), graph, functions, reader, metadata)


def _check_is_known(opset: int) -> None:
    installed = onnx.defs.onnx_opset_version()
    if opset > NEWEST_OPSET:
        raise InvalidModelError(f"it uses opset {opset}; export it for one from {OLDEST_OPSET} to {NEWEST_OPSET}")
    if opset > installed:
        raise InvalidModelError(f"it uses opset {opset}, and onnx {onnx.__version__} ends at {installed}; upgrade onnx")


def external_locations(path: Path) -> list[str]:
    """The files that a model names for its external data. There are none if `load` would refuse the model."""
    try:
        pending: list[Message] = [_parsed(_contents(path))]
    except (InvalidModelError, OSError):
        return []
    locations: set[str] = set()
    while pending:
        message = pending.pop()
        if isinstance(message, TensorProto):
            locations.update(entry.value for entry in message.external_data if entry.key == "location")
            continue
        for field, value in message.ListFields():
            if field.message_type:
                pending += [value] if isinstance(value, Message) else value
    return sorted(locations)


def _contents(path: Path) -> memoryview:
    size = path.stat().st_size
    if size >= LARGEST_FILE:
        raise InvalidModelError("an ONNX file must be under 2 GiB; save the model with external data")
    return mapped(path) if size >= SMALLEST_MAPPED else memoryview(path.read_bytes())


def _parsed(data: memoryview) -> ModelProto:
    """The model's message, without its external data and its large weights."""
    head = bytes(data[:64])
    if not head:
        raise InvalidModelError("the file is empty")
    for (offset, magic), explanation in OTHER_FORMATS.items():
        if head.startswith(magic, offset) and not head.startswith(b"\x08"):
            raise InvalidModelError(explanation)
    try:
        proto = ModelProto.FromString(without_weights(data))
    except DecodeError as error:
        raise InvalidModelError("it is not an ONNX model, or it is cut off, damaged or nested too deeply") from error
    if not proto.graph.output:
        raise InvalidModelError("it holds no graph with outputs; it is not an ONNX model, or it is cut off")
    return proto
