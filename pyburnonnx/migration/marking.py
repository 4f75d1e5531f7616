"""Gives each element of a model's weights a value of its own, by which it can be found after any converter."""

import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, TensorProto, numpy_helper

from pyburnonnx.frontend.load import load
from pyburnonnx.frontend.model import with_subgraphs
from pyburnonnx.ir.dtypes import Array, DType

FLOATS = {dtype.value for dtype in (DType.F16, DType.BF16, DType.F32, DType.F64)}
# Marks are the f32 from 1/32 to 1/2, in an order in which neighbours differ even in half precision.
FIRST_MARK, MARKS, STRIDE = 0x3D000000, 2**25, 0x9E3779B1
# Their constant operands are sizes or bounds, on which the code depends.
PARAMETRIC = {"Clip", "NonMaxSuppression", "OneHot", "Range", "Resize", "Upsample"}


def whole_model(file: Path) -> ModelProto:
    """With its external data, which is read as a conversion reads it."""
    model, reader = onnx.load(file, "protobuf", load_external_data=False), load(file).reader.tensors
    for graph in with_subgraphs(model.graph):
        for tensor in (x for x in _constants(graph).values() if x.data_location == TensorProto.EXTERNAL):
            tensor.CopyFrom(numpy_helper.from_array(reader.dense(tensor), tensor.name))
    return model


def _constants(graph: GraphProto) -> dict[str, TensorProto]:
    nodes = (node for node in graph.node if node.op_type == "Constant")
    literals = {node.output[0]: x.t for node in nodes for x in node.attribute if x.HasField("t")}
    return {tensor.name: tensor for tensor in graph.initializer} | literals


def _float_constants(model: ModelProto) -> Iterator[tuple[str, TensorProto]]:
    """Each has a name that is unique among all subgraphs."""
    graphs = list(with_subgraphs(model.graph))
    parameters = {name for x in graphs for node in x.node if node.op_type in PARAMETRIC for name in node.input[1:]}
    for k, graph in enumerate(graphs):
        for name, tensor in _constants(graph).items():
            if tensor.data_type in FLOATS and name not in parameters:
                yield f"{k}/{name}", tensor


def values_of(model: ModelProto) -> dict[str, Array]:
    return {place: numpy_helper.to_array(tensor) for place, tensor in _float_constants(model)}


def with_values(model: ModelProto, values: Mapping[str, Array]) -> ModelProto:
    copy = ModelProto()
    copy.CopyFrom(model)
    for place, tensor in _float_constants(copy):
        if place in values:
            tensor.CopyFrom(numpy_helper.from_array(values[place], tensor.name))
    return copy


def ways_to_mark(model: ModelProto, values: Mapping[str, Array]) -> Iterator[dict[str, Array]]:
    """A converter may store equal constants once, so the second way keeps them equal."""
    yield (marks := _marks(model, values))
    firsts: dict[object, str] = {}
    alike = {
        place: firsts.setdefault((x.dtype, x.shape, hashlib.sha256(x.tobytes()).digest()), place)
        for place, x in values.items()
        if place in marks
    }
    if len(firsts) < len(marks):
        yield {place: marks[first] for place, first in alike.items()}


def _marks(model: ModelProto, values: Mapping[str, Array]) -> dict[str, Array]:
    """Converters recognise formulas by their single numbers and masks by their infinities, so those are left alone."""
    marks, count = {}, 0
    scales = {
        f"{k}/{node.input[1]}"
        for k, graph in enumerate(with_subgraphs(model.graph))
        for constants in [_constants(graph)]
        for node in graph.node
        if node.op_type == "DequantizeLinear" and node.input[0] in constants
    }
    for place, array in values.items():
        if (array.size > 1 or place in scales) and np.isfinite(array).all():
            numbers = np.arange(array.size, dtype=np.uint32) + np.uint32(count % MARKS)
            bits = numbers * np.uint32(STRIDE) % MARKS + FIRST_MARK
            marks[place] = bits.view(np.float32).astype(array.dtype).reshape(array.shape)
            count += array.size
    return marks
