"""A graph under construction. onnxruntime runs each node as it is added, so no step needs a rule for its shape."""

import contextlib
import functools
import itertools
import random
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from pyburnonnx import ReferenceRunError
from tests.support.graphs.samples import names_used, needed_nodes, nudged, port, reference_of
from tests.support.graphs.slips import slipped
from tests.support.models import IR_VERSION

RUNS = 3  # sets of input sizes
MOST_ELEMENTS, HIGHEST_RANK = 30_000, 5
# Their results jump, so an operand must not lie at a jump.
STEPWISE = {
    *("ArgMax", "ArgMin", "Cast", "Ceil", "Equal", "Floor", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"),
    *("DynamicQuantizeLinear", "QuantizeLinear", "Round", "Sign", "TopK"),
}
MAY_BE_INFINITE = {"Where", "Add"}  # attention's masks
MAY_BE_NAN = {"Softmax"}  # a row that is masked whole


class Unfit(Exception):
    """The step does not suit the value that it was given."""


def require(condition):
    if not condition:
        raise Unfit


@dataclass(eq=False)
class Value:
    name: str
    arrays: list  # one for each run

    @property
    def dtype(self):
        return self.arrays[0].dtype

    @property
    def rank(self):
        return self.arrays[0].ndim

    @property
    def sizes(self):
        """For each axis, its size in each run."""
        return list(zip(*(array.shape for array in self.arrays)))

    def fixed(self, axis):
        """The size of an axis, which must be the same in each run."""
        require(-self.rank <= axis < self.rank and len(set(self.sizes[axis])) == 1)
        return self.sizes[axis][0]


class Builder:
    """`g.Add(x, 1.0)` adds a node. An operand is a value, an array, or numbers, which become f32 or i64."""

    def __init__(self, seed):
        # Three sources, so that a block can be drawn again with other weights and other slips.
        self.random, self.slips = random.Random(seed), random.Random(f"slips {seed}")
        self.data = np.random.default_rng(self.random.getrandbits(64))
        self.opset = self.pick(11, 13, 14, 17, 17, 18, 20, 21, 23)
        self.slip_rate = self.pick(0, 0.03, 0.1)
        self.nodes, self.inputs, self.weights, self.values = [], [], {}, {}
        self.steps = {}  # how often each kind is drawn
        self.results = []  # of earlier steps
        self.exposed = []  # inner values that are outputs too
        self._numbers = itertools.count()

    def __getattr__(self, op):
        if not op[0].isupper():
            raise AttributeError(op)
        return functools.partial(self.op, op)

    def pick(self, *options):
        return self.random.choice(options)

    def chance(self, probability):
        return self.random.random() < probability

    def between(self, low, high):
        return self.random.randint(low, high)

    def axis(self, x):
        require(x.rank)
        return self.random.randrange(-x.rank, x.rank)

    def normal(self, *shape, scale=1.0):
        require(np.prod(shape) <= MOST_ELEMENTS)
        return np.asarray(self.data.standard_normal(shape) * scale, np.float32)

    def positive(self, *shape):
        return np.asarray(self.data.uniform(0.5, 1.5, shape), np.float32)

    def value(self, prefix, arrays):
        x = Value(f"{prefix}{next(self._numbers)}", arrays)
        self.values[x.name] = x
        return x

    def input(self, sizes, draw=None):
        """Each size is a number, or one for each run. `draw` makes the data from a shape."""
        shapes = [[size if isinstance(size, int) else size[run] for size in sizes] for run in range(RUNS)]
        require(max(map(np.prod, shapes)) <= MOST_ELEMENTS)
        self.inputs.append(self.value("x", [np.asarray((draw or self.normal)(*shape)) for shape in shapes]))
        return self.inputs[-1]

    def flags(self, sizes):
        return self.input(sizes, lambda *shape: self.data.random(shape) < 0.7)

    def constant(self, data):
        if isinstance(data, Value):
            return data
        array = np.asarray(data)
        if array.dtype == np.float64:
            array = array.astype(np.float32)
        x = self.value("w", [array] * RUNS)
        self.weights[x.name] = array
        return x

    def op(self, op, *operands, outputs=1, **attributes):
        """An attribute that is an input in this opset, such as `axes`, becomes one."""
        require(onnx.defs.has(op, self.opset))
        if self.slips.random() < self.slip_rate:
            op, operands, attributes = slipped(self.slips, op, list(operands), attributes)
        schema = onnx.defs.get_schema(op, self.opset)
        moved = [attributes.pop(formal.name) for formal in schema.inputs if formal.name in attributes]
        operands = [None if x is None else self.constant(x) for x in (*operands, *moved)]
        results = [self.value("v", []) for _ in range(outputs)]
        node = helper.make_node(op, [x.name if x else "" for x in operands], [x.name for x in results], **attributes)
        for x, *arrays in zip(results, *self._run(node)):
            x.arrays = arrays
            _require_sound(op, x)
        self.nodes.append(node)
        if self.slips.random() < self.slip_rate:
            self.exposed.append(results[0])
        return results[0] if outputs == 1 else results

    def _run(self, node):
        operands = {name: self.values[name] for name in names_used(node)}
        # With plain names, like nodes share one session. A subgraph needs the names as they are.
        keeps_names = node.op_type in ("If", "Loop")
        names = {name: name if keeps_names else f"in{k}" for k, name in enumerate(operands)}
        inputs, outputs = [names.get(name, "") for name in node.input], [f"out{k}" for k in range(len(node.output))]
        alone = onnx.NodeProto(op_type=node.op_type, input=inputs, output=outputs, attribute=node.attribute)
        types = tuple((names[name], x.dtype) for name, x in operands.items())
        feeds = [{names[name]: x.arrays[run] for name, x in operands.items()} for run in range(RUNS)]
        try:
            session = _session(alone.SerializeToString(), types, self.opset)
            results = [list(session.run(feed).values()) for feed in feeds]
            for feed, result in zip(feeds, results) if node.op_type in STEPWISE else []:
                for moved in map(session.run, nudged(feed)):
                    require(all(np.allclose(a, b, rtol=1e-4) for a, b in zip(moved.values(), result)))
        except ReferenceRunError:
            raise Unfit from None
        return results

    @contextlib.contextmanager
    def subgraph(self):
        """Gives the list into which nodes go meanwhile."""
        outer = self.nodes, self.results, self.exposed
        self.nodes, self.results, self.exposed = [], [*self.results], []
        try:
            yield self.nodes
        finally:
            self.nodes, self.results, self.exposed = outer

    def model(self, outputs):
        """The model, without what the outputs do not need, and its inputs for each run."""
        names = list(dict.fromkeys(x.name for x in outputs))
        nodes, needed = needed_nodes(self.nodes, names)
        inputs = [x for x in self.inputs if x.name in needed]
        weights = [numpy_helper.from_array(array, name) for name, array in self.weights.items() if name in needed]
        if self.chance(0.3):  # as PyTorch writes them
            nodes = [helper.make_node("Constant", [], [x.name], value=x) for x in weights if not x.dims] + nodes
            weights = [x for x in weights if x.dims]
        ports = [port(x.name, x.arrays) for x in inputs]
        graph = helper.make_graph(nodes, "main", ports, list(map(helper.make_empty_tensor_value_info, names)), weights)
        return _model(graph, self.opset), [{x.name: x.arrays[run] for x in inputs} for run in range(RUNS)]


def _require_sound(op, x):
    require(len({array.ndim for array in x.arrays}) == 1 and x.rank <= HIGHEST_RANK)
    for array in x.arrays:
        require(0 < array.size <= MOST_ELEMENTS)
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            require(op in (MAY_BE_NAN if np.isnan(array).any() else MAY_BE_INFINITE))


def _model(graph, opset):
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=IR_VERSION)


@functools.lru_cache(maxsize=1024)
def _session(serialised, types, opset):
    node = onnx.NodeProto.FromString(serialised)
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), None) for name, dtype in types
    ]
    outputs = list(map(helper.make_empty_tensor_value_info, node.output))
    return reference_of(_model(helper.make_graph([node], "node", inputs, outputs), opset))
