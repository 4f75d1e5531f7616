"""How far a model that quantises its activations may be from onnxruntime.

A value near a tie may round either way. That moves it by a whole step, and later layers spread the step. How far they
spread it is measured: onnxruntime runs the model again with what each quantiser rounds nudged, so that ties fall the
other way. Nudging only the model's inputs would not do, since they may all be integers.
"""

import math
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import ml_dtypes
import numpy as np
from onnx import ModelProto, NodeProto, helper, load_model, numpy_helper

from pyburnonnx.frontend.load import ModelSource
from pyburnonnx.frontend.model import Graph
from pyburnonnx.ir.dtypes import Array
from pyburnonnx.ops.microsoft.blocks import EIGHT_BITS
from pyburnonnx.parity.compare import Tolerance, compare, largest_magnitude, scale_error
from pyburnonnx.parity.reference import Reference
from pyburnonnx.parity.values import ModelValue, Values

QUANTISERS = ("QuantizeLinear", "DynamicQuantize", "QLinear", "QGemm")  # how their names begin
ACCURACY = "accuracy_level"  # of MatMulNBits
NUDGE = 2**-18  # some tens of f32's last bit, as two orders of summation differ
SEEDS = range(4)
MARGIN = 3  # the compiled model's roundings are one more draw, which may be worse than all that were seen
MOST_ALLOWED = 0.1  # of the largest element


def quantises(graph: Graph) -> bool:
    """Whether the model rounds its activations to steps."""
    return any(x.op.startswith(QUANTISERS) or x.attributes.get(ACCURACY) == EIGHT_BITS for x in graph.operations)


@dataclass
class Spread:
    """The most by which other roundings moved an output."""

    of_largest: float = 0
    scale: float = 0

    def include(self, value: ModelValue, expected: ModelValue) -> None:
        error, largest = compare(value, expected).largest_error, largest_magnitude(expected)
        if largest and 0 < error < math.inf:
            self.of_largest = max(self.of_largest, error / largest)
            self.scale = max(self.scale, abs(scale_error(value, expected)))

    def widen(self, tolerance: Tolerance, is_tensor: bool) -> Tolerance:
        """In a deep model single elements move by several percent, so the tensor's scale gets a limit of its own."""
        of_largest = min(MARGIN * self.of_largest, MOST_ALLOWED)
        if of_largest <= tolerance.of_largest:
            return tolerance
        scale = MARGIN * self.scale + tolerance.relative if is_tensor else None
        return replace(tolerance, of_largest=of_largest, scale=scale)


def spreads(source: ModelSource, graph: Graph, samples: Sequence[tuple[Values, Values]]) -> dict[str, Spread]:
    """For each output. `samples` are inputs with onnxruntime's outputs."""
    found = {port.name: Spread() for port in graph.outputs}
    for reference in _nudged_models(source, graph):
        for inputs, expected in samples:
            for name, value in reference.run(inputs).items():
                found[name].include(value, expected[name])
    return found


def _nudged_models(source: ModelSource, graph: Graph) -> Iterator[Reference]:
    """Each nudge goes in both directions, so that one of the two crosses any tie that is near."""
    original = source if isinstance(source, ModelProto) else load_model(source, "protobuf", load_external_data=False)
    scales = _float_constants(graph)
    for seed in SEEDS:
        for direction in (1, -1):
            random, model = np.random.default_rng(seed), ModelProto()
            model.CopyFrom(original)
            del model.graph.node[:]
            for node in original.graph.node:
                _append_nudged(model, node, scales, direction, random)
            yield Reference(model, data_folder=None if isinstance(source, ModelProto) else Path(source).parent)


def _float_constants(graph: Graph) -> dict[str, Array]:
    written = {op.outputs[0]: op.attributes.get("value") for op in graph.operations if op.op == "Constant"}
    return {
        name: array
        for name, array in (graph.initializers | written).items()
        if isinstance(array, np.ndarray) and "float" in array.dtype.name and array.itemsize > 1
    }


def _append_nudged(
    model: ModelProto, node: NodeProto, scales: dict[str, Array], direction: int, random: np.random.Generator
) -> None:
    def computed(op: str, *inputs: str, value: Array | None = None) -> str:
        name, tensor = uuid.uuid4().hex, None if value is None else numpy_helper.from_array(value)
        model.graph.node.append(helper.make_node(op, inputs, [name], value=tensor))
        return name

    def nudge(size: float) -> float:
        return direction * size * float(random.choice([-1, 1]) * random.uniform(1, 2))

    inputs = list(node.input)
    if node.op_type.startswith("DynamicQuantize"):
        # It finds its own scale, which would undo a factor. So its input is shifted.
        largest = computed("ReduceMax", computed("Abs", inputs[0]))
        share = computed("Constant", value=np.array(nudge(NUDGE), np.float32))
        inputs[0] = computed("Add", inputs[0], computed("Mul", largest, share))
    elif node.op_type.startswith(QUANTISERS):
        for position, name in enumerate(inputs):
            if (scale := scales.get(name)) is not None:
                factor = 1 + nudge(max(NUDGE, float(ml_dtypes.finfo(scale.dtype).eps)))
                inputs[position] = computed("Constant", value=np.asarray(scale * factor, scale.dtype))
    model.graph.node.append(node)
    model.graph.node[-1].input[:] = inputs
    for attribute in model.graph.node[-1].attribute:
        if attribute.name == ACCURACY:
            attribute.i = 0  # it only allows rounding, so the result without is as right
