"""Walks a graph, and collects every reason why it does not convert."""

import hashlib
import itertools
from collections import ChainMap
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from typing import Final, Literal, TypeAlias

from onnx import FunctionProto

import pyburnonnx.ops  # noqa: F401
from pyburnonnx.algebra.control import Undecided, assume, branch
from pyburnonnx.algebra.homes import item, on_host, require
from pyburnonnx.algebra.ranks import WithKeptAxes, exclude
from pyburnonnx.errors import Blocker, InternalError, InvalidModelError, PyBurnOnnxError, Refusal, quoted
from pyburnonnx.frontend.load import Model
from pyburnonnx.frontend.model import Graph, Operation
from pyburnonnx.frontend.tensors import release
from pyburnonnx.ir.builder import builder
from pyburnonnx.ir.dtypes import BOOL, Array
from pyburnonnx.ir.graph import Origin
from pyburnonnx.ir.scalars import Scalar
from pyburnonnx.ir.values import AnyValue, Constant, Value
from pyburnonnx.ops.registry import OPERATORS, Site, Values
from pyburnonnx.trace import kept_axes, schemas
from pyburnonnx.trace.custom import Lowering, UnknownOperator, apply_custom, custom_op_for
from pyburnonnx.trace.trained import trained_numbers

DEEPEST_NESTING = 32  # of subgraphs and function calls
MOST_OPERATIONS = 2_000_000  # with every function call expanded
MOST_FORKS, LONGEST_FORK = 8, 100  # how often, and for how many nodes, the rest of a graph is written twice
SMALL_CONSTANT = 2**24  # bytes; Constant nodes up to this size are merged if they are equal


class Missing(Enum):
    BLOCKED = auto()


BLOCKED: Final = Missing.BLOCKED  # stands for a value that a blocker keeps from being computed
Traced: TypeAlias = AnyValue | WithKeptAxes | Literal[Missing.BLOCKED] | None
Scope: TypeAlias = ChainMap[str, Traced]
FunctionName: TypeAlias = tuple[str, str]


class Blocked(Exception):
    """A subgraph holds a blocker, which is already recorded."""


class Tracer:
    def __init__(self, model: Model, guesses: Sequence[bool] = ()) -> None:
        self.model = model
        self.blockers: dict[Blocker, None] = {}
        self.guesses: list[bool] = []  # those that were made before the first blocker
        self.values: dict[str, Traced] = {}  # of the main graph
        self._planned = guesses
        self._constants: dict[Hashable, Constant] = {}
        self._calls: list[FunctionName | None] = []  # None for a subgraph
        self._numbers = itertools.count(1)
        self._steps = self._forks = 0

    def trace(self, inputs: Sequence[Traced]) -> Sequence[Traced]:
        return self._graph(self.model.graph, inputs, ChainMap(self.values))

    def _graph(self, graph: Graph, inputs: Sequence[Traced], values: Scope, inline: bool = False) -> Sequence[Traced]:
        """An `inline` graph is traced into the block of the node that holds it."""
        values.update(zip((port.name for port in graph.inputs), inputs))
        trained = trained_numbers(graph)
        for name, array in graph.initializers.items():
            x = self._constant(array, name)
            # As a constant, a single number would be written into the code.
            values[name] = x.stored if name in trained and isinstance(x, Constant) else x
        return self._rest(graph, 0, values, inline)

    def _rest(self, graph: Graph, position: int, values: Scope, inline: bool = False) -> Sequence[Traced]:
        """The graph's outputs, from the operation at `position` on."""
        while position < len(graph.operations):
            operation = graph.operations[position]
            try:
                values.update(zip(operation.outputs, self._step(operation, values)))
                position += 1
            except Undecided as undecided:
                if (results := self._both_ways(undecided.condition, graph, position, values)) is not None:
                    return results
                if inline:
                    raise
                self._guess(undecided.condition)
        results = [values[port.name] for port in graph.outputs]
        # Only the model's own outputs may have an axis more than ONNX's.
        for x in results:
            if isinstance(x, WithKeptAxes) and (self._calls or x.is_shape):
                for axis in x.axes.values():
                    exclude(axis)
        return results

    def _both_ways(self, condition: Scalar, graph: Graph, position: int, values: Scope) -> Sequence[Traced] | None:
        """A short rest of a graph can go into both branches, if its outputs then agree in rank."""

        def arm() -> list[AnyValue]:
            return [x for x in _unblocked(self._rest(graph, position, values.new_child())) if x is not None]

        self._forks += 1
        if self._forks > MOST_FORKS or len(graph.operations) - position > LONGEST_FORK:
            return None
        before = dict(self.blockers), list(self.guesses)
        try:
            return branch(condition, arm, arm)
        except (Blocked, Refusal):
            self.blockers, self.guesses = before
            return None

    def _guess(self, condition: Scalar) -> None:
        """Go on with one outcome, and make the other a run-time error."""
        made = len(self.guesses)
        holds = self._planned[made] if made < len(self._planned) else True
        if not self.blockers:
            self.guesses.append(holds)
        value = on_host(condition, BOOL)
        require(
            item(value if holds else ~value), "these inputs take a branch whose rank the rest of the model cannot use"
        )
        assume(condition, holds)

    def _constant(self, array: Array, name: str) -> Traced:
        """One value for each array, however often its graph is traced."""
        if id(array) not in self._constants:
            try:
                self._constants[id(array)] = Constant(array, learned=True, number=next(self._numbers), name=name)
            except Refusal as refusal:
                self.blockers[Blocker("initializer", quoted(name), str(refusal))] = None
                return BLOCKED
        return self._constants[id(array)]

    def _step(self, operation: Operation, values: Scope) -> Sequence[Traced]:
        self._steps += 1
        if self._steps > MOST_OPERATIONS:
            raise InvalidModelError(f"its functions and loops expand to over {MOST_OPERATIONS:,} nodes, the limit")
        outer = builder().origin
        origin = Origin(operation.name, operation.spelling[1], operation.scope, tuple(operation.outputs))
        # Inside a function or a subgraph, the node of the main graph stays responsible.
        builder().origin = replace(outer, scope=operation.scope or outer.scope) if self._calls else origin
        try:
            lower = self._lowering(operation, values)
            inputs = [(values[x] if x else None) if isinstance(x, str) else Constant(x) for x in operation.inputs]
            if any(x is BLOCKED for x in inputs):
                self._survey(operation.subgraphs)
            given = _unblocked(inputs)
            schemas.check_inputs(operation, given)
            results = self._lowered(lower, operation, given)
            axes = kept_axes.follow(operation, [x for x in inputs if x is not BLOCKED])
            is_shape = operation.op == "Shape"
            return [WithKeptAxes(x, axes, is_shape) if axes and isinstance(x, Value) else x for x in results]
        except Blocked:
            pass
        except Refusal as refusal:
            self._block(operation, str(refusal))
        finally:
            builder().origin = outer
        return [BLOCKED] * len(operation.outputs)

    def _lowered(self, lower: Lowering, operation: Operation, inputs: Values) -> Values:
        """An exception of Python's own is the model's fault only if the node is shown to be invalid."""
        try:
            return lower(inputs)
        except (PyBurnOnnxError, Blocked, Undecided, OSError):
            raise
        except MemoryError:
            raise Refusal("its result would take more memory than there is") from None
        except Exception as error:
            if fault := schemas.fault_of(operation, inputs):
                raise Refusal(f"{fault}, so the model is invalid") from error
            stage = f"tracing {operation.subject} at {operation.place}"
            raise InternalError.of(error, stage, "--custom-op") from error

    def _block(self, operation: Operation, reason: str) -> None:
        self.blockers[Blocker(operation.subject, operation.place, reason)] = None

    def _survey(self, graphs: Sequence[Graph]) -> None:
        """Report the unknown operators of graphs that cannot be traced."""
        for operation in (operation for graph in graphs for operation in graph.operations):
            try:
                self._lowering(operation, ChainMap())
            except Refusal as refusal:
                self._block(operation, str(refusal))
            self._survey(operation.subgraphs)

    def _lowering(self, operation: Operation, values: Scope) -> Lowering:
        if custom := custom_op_for(operation):
            return lambda inputs: apply_custom(custom, operation, inputs, partial(self._built_in, operation, values))
        return self._built_in(operation, values)

    def _built_in(self, operation: Operation, values: Scope) -> Lowering:
        key = operation.domain, operation.op
        if key in OPERATORS and not (key in self.model.functions and operation.domain):
            OPERATORS[key].check(operation.attributes)
            return lambda inputs: self._apply(operation, inputs, values)
        if key in self.model.functions:
            return lambda inputs: self._call(self.model.functions[key], operation, inputs)
        if schemas.has_body(operation):
            return lambda inputs: self._call(schemas.body_of(operation, inputs), operation, inputs)
        raise UnknownOperator("it is not supported; export the model without it, or supply it with --custom-op")

    def _apply(self, operation: Operation, inputs: Values, values: Scope) -> Values:
        block = builder().block

        def subgraph(graph: Graph) -> Callable[..., Values]:
            return lambda *arguments: self._nested(None, graph, arguments, values.new_child(), builder().block is block)

        attributes = {name: subgraph(a) if isinstance(a, Graph) else a for name, a in operation.attributes.items()}
        site = Site(operation.outputs, operation.opset)
        outputs = OPERATORS[operation.domain, operation.op](inputs, attributes, site)
        if operation.op == "Constant" and isinstance(outputs[0], Constant):
            return [self._literal(outputs[0], operation)]
        return outputs

    def _literal(self, x: Constant, operation: Operation) -> Constant:
        """The value of a Constant node. Equal ones are one value, so that what they feed is computed once."""
        key: Hashable = id(x.array)
        if x.array.nbytes <= SMALL_CONSTANT:
            key = x.dtype, x.shape, hashlib.sha256(x.array.tobytes()).digest()
            release(x.array)
        x.number, x.name = next(self._numbers), operation.outputs[0]
        return self._constants.setdefault(key, x)

    def _call(self, function: FunctionProto, operation: Operation, inputs: Values) -> Values:
        key = operation.domain, operation.op
        if key in self._calls:
            raise InvalidModelError(f"function {quoted(operation.op)} calls itself")
        if len(inputs) > len(function.input) or len(operation.outputs) > len(function.output):
            raise Refusal("it has more inputs or outputs than its function, so the model is invalid")
        body = self.model.reader.function(function, operation.attributes, operation.outputs)
        results = self._nested(key, body, inputs + [None] * (len(body.inputs) - len(inputs)), ChainMap(), inline=True)
        return [results.pop(0) if name else None for name in operation.outputs]

    def _nested(
        self, call: FunctionName | None, graph: Graph, inputs: Sequence[Traced], values: Scope, inline: bool
    ) -> Values:
        if len(self._calls) >= DEEPEST_NESTING:
            raise InvalidModelError(f"its subgraphs and functions nest deeper than the limit of {DEEPEST_NESTING}")
        if len(inputs) != len(graph.inputs):
            raise Refusal(
                f"its subgraph takes {len(graph.inputs)} values but gets {len(inputs)}, so the model is invalid"
            )
        self._calls.append(call)
        try:
            results = self._graph(graph, inputs, values, inline)
        finally:
            self._calls.pop()
        return _unblocked(results)


def _unblocked(values: Sequence[Traced]) -> Values:
    known = [x.value if isinstance(x, WithKeptAxes) else x for x in values if x is not BLOCKED]
    if len(known) < len(values):
        raise Blocked
    return known


def next_guesses(failed: Sequence[bool]) -> list[bool] | None:
    """The guesses to try after these failed: the last one that has another side is turned."""
    open_ones = [k for k, guess in enumerate(failed) if guess]
    return [*failed[: open_ones[-1]], False] if open_ones else None
