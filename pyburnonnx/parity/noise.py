"""How far onnxruntime is from itself, and so how far a right result may be from it.

onnxruntime runs the model again with its inputs and its weights nudged in their last bits, as another order of
summation would. Nudging only the inputs would not do, since they may all be integers.

In a model that quantises its activations, a value near a tie may round either way. That moves it by a whole step, and
later layers spread the step. So what each quantiser rounds is nudged too, and ties fall the other way.
"""

import math
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import ml_dtypes
import numpy as np
from onnx import GraphProto, NodeProto, helper, numpy_helper

from pyburnonnx.errors import ReferenceRunError
from pyburnonnx.frontend.model import Graph
from pyburnonnx.ir.dtypes import Array
from pyburnonnx.ops.microsoft.blocks import EIGHT_BITS
from pyburnonnx.parity.compare import Comparison, Tolerance, compare, is_unsteady, largest_magnitude, scale_error
from pyburnonnx.parity.values import ModelValue, Values
from pyburnonnx.parity.variants import Variant

QUANTISERS = ("QuantizeLinear", "DynamicQuantize", "QLinear", "QGemm")  # how their names begin
PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul", "GRU", "LSTM", "RNN")  # whose second input is a weight
ACCURACY = "accuracy_level"  # of MatMulNBits
LAST_BITS = 2**-22  # a few of f32's
TIE_NUDGE = 2**-18  # some tens of f32's last bit, as two orders of summation differ
SEEDS = 4
MARGIN = 3  # the compiled model's roundings are one more draw, which may be worse than all that were seen
MOST_ALLOWED, MOST_IF_QUANTISED = 0.01, 0.1  # of the largest element
CHAOTIC = 0.03  # of the largest element; a few runs do not bound a value that rounding moves so far


@dataclass(frozen=True)
class Call:
    inputs: Values
    outputs: Values  # onnxruntime's


@dataclass
class Spread:
    """The most by which other roundings moved a value."""

    is_quantised: bool = False
    error: float = 0
    of_largest: float = 0
    scale: float = 0
    jumps: bool = False  # its shape changed, or a number ceased to be finite
    is_steady: bool = True  # it moved far less than its type's tolerance

    @property
    def is_chaotic(self) -> bool:
        return not self.is_quantised and self.of_largest > CHAOTIC

    def include(self, value: ModelValue, expected: ModelValue) -> None:
        comparison, largest = compare(value, expected), largest_magnitude(expected)
        self.is_steady &= not is_unsteady(value, expected)
        if _jumps(comparison):
            self.jumps = True
        elif largest and (error := comparison.largest_error):
            self.error, self.of_largest = max(self.error, error), max(self.of_largest, error / largest)
            self.scale = max(self.scale, abs(scale_error(value, expected)))

    def widen(self, tolerance: Tolerance, is_tensor: bool) -> Tolerance:
        """In a deep model single elements move by several percent, so the tensor's scale gets a limit of its own."""
        of_largest = min(MARGIN * self.of_largest, MOST_IF_QUANTISED if self.is_quantised else MOST_ALLOWED)
        if of_largest <= tolerance.of_largest:
            return tolerance
        scale = MARGIN * self.scale + tolerance.relative if is_tensor else None
        return replace(tolerance, of_largest=of_largest, scale=scale)

    def explains(self, comparison: Comparison) -> bool:
        """Whether rounding alone could have moved single elements so far."""
        if _jumps(comparison):
            return self.jumps
        return self.is_chaotic or (not comparison.is_out_of_scale and comparison.largest_error <= MARGIN * self.error)

    def overwhelms(self, tolerance: Tolerance) -> bool:
        """Whether no widening would let every right result pass."""
        if self.is_quantised:
            return self.of_largest > MOST_IF_QUANTISED
        return MARGIN * self.of_largest > max(MOST_ALLOWED, tolerance.of_largest)


Spreads: TypeAlias = defaultdict[str, Spread]


def spreads(model: Variant, graph: Graph, groups: Sequence[Sequence[Call]], seeds: int = SEEDS) -> list[Spreads]:
    """For each group of calls, of each output."""
    quantised = _quantises(graph)
    found = [Spreads(partial(Spread, quantised)) for _ in groups]
    for nudger in _nudgers(graph, seeds):
        reference = nudger.model(model).reference()
        for own, calls in zip(found, groups):
            for call in calls:
                with suppress(ReferenceRunError):  # a float may be a size, for example
                    for name, value in reference.run(nudger.inputs(call.inputs)).items():
                        own[name].include(value, call.outputs[name])
        del reference  # before the next is loaded
        if not quantised and all(x.is_steady or x.is_chaotic for own in found for x in own.values()):
            break
    return found


def _jumps(comparison: Comparison) -> bool:
    return bool(comparison.problem) and not 0 < comparison.largest_error < math.inf


def _quantises(graph: Graph) -> bool:
    """Whether the model rounds its activations to steps."""
    operations = (x for inner in graph.with_subgraphs() for x in inner.operations)
    return any(x.op.startswith(QUANTISERS) or x.attributes.get(ACCURACY) == EIGHT_BITS for x in operations)


def _nudgers(graph: Graph, seeds: int) -> Iterator["_Nudger"]:
    """Each nudge goes in both directions, so that one of the two crosses any tie that is near."""
    constants: dict[str, Array] = {}
    for inner in graph.with_subgraphs():
        written = {op.outputs[0]: op.attributes.get("value") for op in inner.operations if op.op == "Constant"}
        arrays = ((name, x) for name, x in (inner.initializers | written).items() if isinstance(x, np.ndarray))
        constants |= {name: x for name, x in arrays if "float" in x.dtype.name and x.itemsize > 1}
    return (_Nudger(constants, seed, direction) for seed in range(seeds) for direction in (1, -1))


class _Nudger:
    def __init__(self, constants: dict[str, Array], seed: int, direction: int) -> None:
        self._constants, self._random, self._direction = constants, np.random.default_rng(seed), direction

    def inputs(self, inputs: Values) -> Values:
        floats = {name: x for name, x in inputs.items() if isinstance(x, np.ndarray) and x.dtype == np.float32}
        # A round number may be a size or a code, and no rounding has touched it.
        factor = np.float32(1 + self._nudge(LAST_BITS))
        with np.errstate(all="ignore"):
            return inputs | {name: np.where(x % 2**-4 == 0, x, x * factor) for name, x in floats.items()}

    def model(self, model: Variant) -> Variant:
        nudged = model.copy()
        self._graph(nudged.proto.graph)
        return nudged

    def _nudge(self, size: float) -> float:
        return self._direction * size * float(self._random.choice([-1, 1]) * self._random.uniform(1, 2))

    def _graph(self, graph: GraphProto) -> None:
        position = 0
        for node in list(graph.node):
            for attribute in node.attribute:
                if attribute.name == ACCURACY:
                    attribute.i = 0  # it only allows rounding, so the result without is as right
                elif attribute.HasField("g"):
                    self._graph(attribute.g)
            for added in self._before(node):
                graph.node.insert(position, added)
                position += 1
            position += 1

    def _before(self, node: NodeProto) -> list[NodeProto]:
        """Changes the inputs of `node` to those that these nodes compute."""
        nodes: list[NodeProto] = []

        def computed(op: str, *inputs: str, value: Array | None = None) -> str:
            name, tensor = uuid.uuid4().hex, None if value is None else numpy_helper.from_array(value)
            nodes.append(helper.make_node(op, inputs, [name], value=tensor))
            return name

        if node.op_type.startswith("DynamicQuantize"):
            # It finds its own scale, which would undo a factor. So its input is shifted.
            largest = computed("ReduceMax", computed("Abs", node.input[0]))
            share = computed("Constant", value=np.array(self._nudge(TIE_NUDGE), np.float32))
            node.input[0] = computed("Add", node.input[0], computed("Mul", largest, share))
        elif node.op_type.startswith(QUANTISERS):
            for position, name in enumerate(node.input):
                if (scale := self._constants.get(name)) is not None:
                    factor = 1 + self._nudge(max(TIE_NUDGE, float(ml_dtypes.finfo(scale.dtype).eps)))
                    node.input[position] = computed("Constant", value=np.asarray(scale * factor, scale.dtype))
        elif node.op_type in PRODUCTS and getattr(self._constants.get(node.input[1]), "dtype", None) == np.float32:
            nudge = computed("Constant", value=np.array(1 + self._nudge(LAST_BITS), np.float32))
            node.input[1] = computed("Mul", node.input[1], nudge)
        return nodes
