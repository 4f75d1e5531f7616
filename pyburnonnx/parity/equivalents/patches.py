"""Builds the nodes that stand for one node."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from onnx import ModelProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper, shape_inference

from pyburnonnx.frontend.model import with_subgraphs


class Facts:
    """What a patch may ask about the model."""

    def __init__(self, model: ModelProto) -> None:
        self._model = model
        self.opsets = {entry.domain: entry.version for entry in model.opset_import}

    @cached_property
    def types(self) -> dict[str, TypeProto]:
        types: dict[str, TypeProto] = {}
        for graph in with_subgraphs(shape_inference.infer_shapes(self._model).graph):
            types |= {x.name: x.type for x in (*graph.output, *graph.value_info, *graph.input)}
            types |= {x.name: helper.make_tensor_type_proto(x.data_type, x.dims) for x in graph.initializer}
        return types


class Patch:
    def __init__(self, node: NodeProto, facts: Facts, prefix: str) -> None:
        self.node, self._facts, self._prefix = node, facts, prefix
        self.inputs, self.opset = list(node.input), facts.opsets.get(node.domain, 0)
        self._nodes: list[NodeProto] = []

    @cached_property
    def attributes(self) -> dict[str, Any]:
        """Strings are bytes."""
        return {attribute.name: helper.get_attribute_value(attribute) for attribute in self.node.attribute}

    def input(self, position: int) -> str:
        """Empty if it is left out."""
        return self.inputs[position] if position < len(self.inputs) else ""

    def type_of(self, name: str) -> TypeProto.Tensor:
        """Without an element type or a shape where ONNX cannot infer them."""
        return self._facts.types.get(name, TypeProto()).tensor_type

    def constant(self, values: ArrayLike, dtype: int = TensorProto.INT64) -> str:
        return self.add(
            "Constant", value=numpy_helper.from_array(np.array(values, helper.tensor_dtype_to_np_dtype(dtype)))
        )

    def add(self, op: str, *inputs: str, domain: str = "", **attributes: Any) -> str:
        """The output of a new node."""
        self._nodes.append(helper.make_node(op, inputs, self._names(1), domain=domain, **attributes))
        return self._nodes[-1].output[0]

    def along(self, op: str, x: str, axes: list[int], input_since: int) -> str:
        """The output of a new node whose axes are an attribute in older opsets."""
        return self.add(op, x, axes=axes) if self.opset < input_since else self.add(op, x, self.constant(axes))

    def again(self, *inputs: str, outputs: int = 0, **changes: Any) -> list[str]:
        """The outputs of the node itself with other first inputs or attributes. An attribute of None is dropped."""
        names = self._names(outputs or len(self.node.output))
        copy = helper.make_node(
            self.node.op_type, [*inputs, *self.inputs[len(inputs) :]], names, domain=self.node.domain, **changes
        )
        copy.attribute.extend(attribute for attribute in self.node.attribute if attribute.name not in changes)
        self._nodes.append(copy)
        return names

    def giving(self, results: list[str]) -> list[NodeProto]:
        """All nodes, with these values under the names of the node's outputs."""
        pairs = zip(results, self.node.output)
        return [*self._nodes, *(helper.make_node("Identity", [x], [name]) for x, name in pairs if name)]

    def _names(self, count: int) -> list[str]:
        return [f"{self._prefix}.{len(self._nodes)}.{k}" for k in range(count)]


# By domain and operator. Each function gives the node's outputs, or None if onnxruntime is right about this node.
Patches: TypeAlias = dict[tuple[str, str], Callable[[Patch], list[str] | None]]
