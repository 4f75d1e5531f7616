"""pyburnonnx as an `onnx.backend`, so that ONNX's own test runner can drive it."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import ModelProto, NodeProto, defs, helper
from onnx.backend import base

from pyburnonnx import api
from pyburnonnx.parity.compiled import CompiledModel


class PreparedModel(base.BackendRep):
    def __init__(self, model: CompiledModel) -> None:
        self._model = model

    def run(self, inputs: Mapping[str, object] | Iterable[object], **_: object) -> tuple[Any, ...]:
        """`inputs` are a mapping by name, a list in order, or one array."""
        if isinstance(inputs, Mapping):
            outputs = self._model.run(dict(inputs))
        else:
            listed = [inputs] if isinstance(inputs, np.ndarray) else inputs
            outputs = self._model.run({port.name: value for port, value in zip(self._model.inputs, listed)})
        names = [port.name for port in self._model.outputs]
        return base.namedtupledict("Outputs", names)(*(outputs[name] for name in names))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.startswith("CPU")

    @classmethod
    def is_compatible(cls, model: ModelProto, device: str = "CPU", **settings: Any) -> bool:
        return cls.supports_device(device) and not api.inspect(model, **settings).blockers

    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **settings: Any) -> PreparedModel:
        # ONNX's runner passes a case's tolerances along with the options.
        return PreparedModel(api.compile(model, **{k: v for k, v in settings.items() if k not in ("rtol", "atol")}))

    @classmethod
    def run_node(
        cls,
        node: NodeProto,
        inputs: Iterable[ArrayLike],
        device: str = "CPU",
        outputs_info: object = None,
        **settings: Any,
    ) -> tuple[Any, ...]:
        arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs)))
        given = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for name, a in arrays.items()
        ]
        graph = helper.make_graph(
            [node], "node", given, [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        )
        opset = helper.make_opsetid(node.domain, settings.pop("opset_version", defs.onnx_opset_version()))
        return cls.prepare(helper.make_model(graph, opset_imports=[opset]), device, **settings).run(arrays)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
