"""The mark by which generated code knows its weights file: a digest of the model without its weights' values.

Files outlive releases, so a model's mark must never change. It is therefore taken from the model as its file spells
it, never from what the compiler makes of that, and no number or list in this file may be tuned.
"""

import hashlib
import json
from collections import ChainMap
from collections.abc import Iterator, Mapping
from itertools import count
from urllib.parse import quote

import numpy as np
from google.protobuf.message import Message

from pyburnonnx.frontend.load import Model
from pyburnonnx.frontend.model import Graph, Operation
from pyburnonnx.ir.dtypes import Array
from pyburnonnx.settings import WEIGHTS_LAYOUT, Settings

PREFIX = "onnx-graph:"
MOST_IN_CODE = 64  # elements; a larger tensor is never written as literals
MOST_READ = 2**16  # elements at the start of a constant
FLOATS = {"float16", "bfloat16", "float32", "float64"}
# Applied to a tensor, these keep their constant operands in the weights file.
LAYERS = {
    *("Add", "Sub", "Mul", "Div", "PRelu", "Gather"),
    *("Conv", "ConvTranspose", "Gemm", "MatMul", "MatMulNBits", "GRU", "LSTM", "RNN"),
    *("BatchNormalization", "GroupNormalization", "InstanceNormalization", "LayerNormalization", "RMSNormalization"),
}
# These hand on every element of their first operand.
CONVERSIONS = {"Cast", "DequantizeLinear", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}


def mark_of(model: Model, settings: Settings) -> str:
    """Of the settings, only those count that can give a key of the weights file another meaning."""
    replaced = [(custom.op, custom.domain, custom.node) for custom in settings.custom_ops]
    choices = [WEIGHTS_LAYOUT, settings.simplify, {}, dict(settings.shapes), replaced]
    functions = [model.functions[name] for name in sorted(model.functions)]
    description = [choices, functions, _described(model.graph, settings, ChainMap(), count())]
    return PREFIX + _digest(json.dumps(description, sort_keys=True, default=_as_json).encode())


def flags_of(settings: Settings) -> str:
    """The settings that bear on the keys or the sizes, each as a flag that ends with a semicolon. Errors quote them."""
    flags = [
        *["--no-simplify"] * (not settings.simplify),
        *(f"--dim {name}={size}" for name, size in sorted(settings.dims.items())),
        *(f"--shape {name}={','.join(map(str, shape))}" for name, shape in sorted(settings.shapes.items())),
        *(f"--custom-op {custom.op}" + f"@{custom.node}" * bool(custom.node) for custom in settings.custom_ops),
    ]
    return "".join(f"{quote(flag, safe=' =,:/@+*?', errors='replace')};" for flag in flags)


def joint_mark(marks: Mapping[str, str]) -> str:
    """Of a file that holds several graphs, from the name and the mark of each."""
    return PREFIX + _digest(json.dumps(dict(marks), sort_keys=True).encode())


def _described(graph: Graph, settings: Settings, outer: ChainMap[str, int], counter: Iterator[int]) -> object:
    """Values go by numbers, because an exporter may name them differently each time."""
    results = [name for operation in graph.operations for name in operation.outputs if name]
    names = [*(port.name for port in graph.inputs), *graph.initializers, *results]
    numbers = outer.new_child(dict(zip(names, counter)))

    def wires(names: list[str]) -> list[tuple[int, int]]:
        return [(position, numbers[name]) for position, name in enumerate(names) if name]

    def node(operation: Operation) -> object:
        attributes = {
            name: _described(value, settings, numbers, counter) if isinstance(value, Graph) else value
            for name, value in operation.spelt_attributes.items()
        }
        return [operation.spelling, operation.opset, attributes, wires(_inputs(operation)), wires(operation.outputs)]

    weights = _weights(graph, settings)
    return [
        [port.type for port in graph.inputs],
        [(array.dtype.name, array.shape) if name in weights else array for name, array in graph.initializers.items()],
        [node(operation) for operation in graph.operations],
        wires([port.name for port in graph.outputs]),
    ]


def _inputs(operation: Operation) -> list[str]:
    """An array among them was an attribute in the file, and counts there."""
    return [name if isinstance(name, str) else "" for name in operation.inputs]


def _weights(graph: Graph, settings: Settings) -> set[str]:
    """The initializers whose values the generated code does not depend on."""
    inspected = _inspected(graph, settings)

    def is_weight(name: str, array: Array) -> bool:
        if array.dtype.name in FLOATS:
            return array.size > MOST_IN_CODE or name not in inspected
        # The values of indices, masks, zero points and the factors of an integer product all decide what is written.
        return array.itemsize == 1 and array.size > MOST_IN_CODE and name not in inspected

    return {name for name, array in graph.initializers.items() if is_weight(name, array)}


def _inspected(graph: Graph, settings: Settings) -> set[str]:
    """The values that are more than an operand of layers, so that the compiler may look at their elements."""
    tensors = _computed_from_input_tensors(graph)
    single = {name for name, array in graph.initializers.items() if array.size == 1}
    inspected = {port.name for port in graph.outputs}
    for operation in reversed(graph.operations):
        op, operands = operation.spelling[1], operation.reads()
        if op in LAYERS and tensors.intersection(operands):
            if not (settings.simplify and _has_single_bias(operation, graph)):
                inspected.update(single.intersection(operands))
            if op == "Gather":
                inspected.update(operands[1:])
        elif op in CONVERSIONS and inspected.isdisjoint(operation.outputs) and single.isdisjoint(operands[:1]):
            inspected.update(operands[1:])
        else:
            inspected.update(operands)
    return inspected


def _computed_from_input_tensors(graph: Graph) -> set[str]:
    """Arithmetic on anything else, such as sizes and scalar inputs, is native code with literals."""
    tensors = {port.name for port in graph.inputs if port.type.tensor_type.shape.dim}
    for operation in graph.operations:
        if operation.spelling[1] not in ("Shape", "Size") and tensors.intersection(operation.reads()):
            tensors.update(operation.outputs)
    return tensors


def _has_single_bias(operation: Operation, graph: Graph) -> bool:
    """Whether it is a plain layer with one output channel, whose bias is a weight though it is a single number."""
    op, attributes = operation.spelling[1], operation.spelt_attributes
    shapes = [graph.initializers[name].shape for name in _inputs(operation)[1:] if name in graph.initializers]
    if op not in ("Conv", "Gemm") or shapes[1:] != [(1,)] or attributes.get("alpha", 1) != 1:
        return False
    axis = 0 if op == "Conv" or attributes.get("transB") else 1
    return shapes[0][axis : axis + 1] == (1,)


def _as_json(value: object) -> object:
    if isinstance(value, Message):
        return _digest(value.SerializeToString(deterministic=True))
    if isinstance(value, np.ndarray):
        start = value.flat[:MOST_READ]
        elements = ascii(start.tolist()).encode() if value.dtype.hasobject else start.tobytes()
        return [value.dtype.name, value.shape, _digest(elements)]
    return str(value)  # such as a size that was given as a NumPy integer


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
