"""Short ways to write a model."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

ROOT = Path(__file__).parents[2]
DIGITS = ROOT / "examples/digits/digits.onnx"
IR_VERSION = 11
OTHER_DOMAINS = {"com.microsoft": 1, "ai.onnx.ml": 3, "local": 1}
_random = np.random.default_rng(0)


def normal(*shape, dtype=np.float32):
    return np.asarray(_random.standard_normal(shape), dtype)


def integers(low, high, *shape, dtype=np.int64):
    return np.asarray(_random.integers(low, high, shape), dtype)


def parse(text, opset=21, **weights):
    """A model from a graph in ONNX's text syntax, with `weights` as its initializers."""
    imports = ", ".join(f'"{domain}": {version}' for domain, version in {"": opset, **OTHER_DOMAINS}.items())
    model = onnx.parser.parse_model(f"<ir_version: {IR_VERSION}, opset_import: [{imports}]> main {text}")
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(a), name) for name, a in weights.items())
    return model


@dataclass
class Case:
    name: str
    model: onnx.ModelProto
    inputs: dict
    settings: dict = field(default_factory=dict)
    expected: dict | None = None  # by default, what onnxruntime gives


@dataclass
class Row:
    """One node. An input that is an array is data; a list or a number is a parameter, of i64 or f32."""

    op: str
    inputs: list
    attributes: dict = field(default_factory=dict)
    outputs: int = 1
    opset: int = 22

    def case(self, name, stored=(), varying=(), **settings):
        """Inputs at the positions `stored` are initializers; those at `varying` have sizes that vary."""
        arrays = {f"in{k}": _array(x) for k, x in enumerate(self.inputs) if x is not None}
        names = [f"in{k}" if x is not None else "" for k, x in enumerate(self.inputs)]
        outputs, (domain, _, op) = [f"out{k}" for k in range(self.outputs)], self.op.rpartition(".")
        node = helper.make_node(op, names, outputs, domain=domain, **self.attributes)
        weights = [numpy_helper.from_array(arrays.pop(names[k]), names[k]) for k in stored if names[k]]
        ports = [_port(port, array, int(port[2:]) in varying) for port, array in arrays.items()]
        graph = helper.make_graph([node], op, ports, list(map(helper.make_empty_tensor_value_info, outputs)), weights)
        opsets = [helper.make_opsetid(*pair) for pair in {"": self.opset, **OTHER_DOMAINS}.items()]
        return Case(name, helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION), arrays, settings)

    def variants(self, name):
        """As exporters write it, with all but the first input stored and its sizes varying; and with nothing stored."""
        yield self.case(f"{name}-stored", stored=range(1, len(self.inputs)), varying=[0])
        yield self.case(f"{name}-given")


def row(op, *inputs, outputs=1, opset=22, **attributes):
    return Row(op, list(inputs), attributes, outputs, opset)


def _array(x):
    array = np.asarray(x)
    if isinstance(x, np.ndarray | np.generic):
        return array
    return array.astype(np.int64 if not array.size else np.float32 if array.dtype.kind == "f" else array.dtype)


def _port(name, array, varies):
    # The last size of a complex signal, of an index tuple and of a head decides what code is written.
    shape = [
        f"{name}_{k}" if varies and (k < array.ndim - 1 or size > 4) else size for k, size in enumerate(array.shape)
    ]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)
