"""Copies of a model with small changes, for onnxruntime to run."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from onnx import ModelProto, ValueInfoProto, helper, load_model

from pyburnonnx.frontend.load import ModelSource
from pyburnonnx.parity.reference import Reference
from pyburnonnx.parity.values import ModelValue


class Variant:
    def __init__(self, proto: ModelProto, data_folder: Path | None) -> None:
        self.proto, self._data_folder = proto, data_folder

    @staticmethod
    def of(source: ModelSource) -> "Variant":
        """The model as it is."""
        if isinstance(source, ModelProto):
            return Variant(source, None)
        return Variant(load_model(source, "protobuf", load_external_data=False), Path(source).parent)

    def copy(self) -> "Variant":
        proto = ModelProto()
        proto.CopyFrom(self.proto)
        return Variant(proto, self._data_folder)

    def reference(self) -> Reference:
        return Reference(self.proto, data_folder=self._data_folder)

    def exposing(self, names: Iterable[str]) -> "Variant":
        """With these values of the main graph as further outputs."""
        variant, present = self.copy(), {output.name for output in self.proto.graph.output}
        added = (name for name in dict.fromkeys(names) if name not in present)
        variant.proto.graph.output.extend(map(helper.make_empty_tensor_value_info, added))
        return variant

    def taking(self, name: str, value: ModelValue) -> "Variant":
        """With an inner value of the main graph as a further input."""
        variant = self.copy()
        for node in (node for node in variant.proto.graph.node if name in node.output):
            node.output[list(node.output).index(name)] = f"{name} (replaced)"
        variant.proto.graph.input.append(value_info(name, value))
        return variant


def value_info(name: str, value: ModelValue) -> ValueInfoProto:
    array = np.asarray(value)
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
