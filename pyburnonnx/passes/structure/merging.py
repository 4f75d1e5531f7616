"""Makes one method of regions with the same pattern. What differs among them becomes an argument or a field."""

import copy
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from pyburnonnx.ir.control import Dims
from pyburnonnx.ir.dtypes import F32
from pyburnonnx.ir.graph import Argument, Block, Node, Number, Op, Variable, variables
from pyburnonnx.ir.layers import Conv, Layer
from pyburnonnx.ir.modules import Call, Method, Setting
from pyburnonnx.ir.scalars import Calculate, Dim, Native, Scalar, Shape, Size, bounds, polynomial
from pyburnonnx.ir.values import Stored, Tensor
from pyburnonnx.names import KEYWORDS, Unique
from pyburnonnx.passes.structure.leaves import CAUTIONS, Leaf, rebuilt, united
from pyburnonnx.passes.structure.members import Layout, Unit
from pyburnonnx.passes.structure.outline import Outline
from pyburnonnx.passes.structure.regions import Region
from pyburnonnx.passes.structure.schedule import schedule

T = TypeVar("T")


def _all(kind: type[T], values: Sequence[object]) -> list[T]:
    """`values`, if each is of this type."""
    found = [x for x in values if isinstance(x, kind)]
    return found if len(found) == len(values) else []


def common_hint(twins: Sequence[Variable]) -> str:
    """The name that they all have, but for a number."""
    hints = {x.hint for x in twins}
    if len(hints) > 1:
        hints = {re.sub(r"\d+", "", hint) for hint in hints}
    return hints.pop() if len(hints) == 1 else ""


def _plain(dim: Dim) -> Dim:
    return united(dim) if isinstance(dim, Size) else dim


def _hull(dims: Sequence[Dim]) -> tuple[int, int]:
    return min(bounds(dim)[0] for dim in dims), max(bounds(dim)[1] for dim in dims)


def _common_shape(tensors: Sequence[Tensor]) -> Shape:
    """Targets choose by what is known about a shape, so it keeps only what is true of every twin."""
    axes = zip(*(x.shape for x in tensors))
    return tuple(dims[0] if len(set(dims)) == 1 else Size.of(Scalar(bounds=_hull(dims))) for dims in axes)


def stand_in(twins: Sequence[Variable]) -> Variable:
    """A new variable that can hold each of these."""
    if tensors := _all(Tensor, twins):
        result: Variable = Tensor(tensors[0].dtype, _common_shape(tensors))
    elif scalars := _all(Scalar, twins):
        result = Scalar(None if scalars[0].is_size else scalars[0].dtype, _hull([Size.of(x) for x in scalars]))
    else:
        result = copy.copy(twins[0])
    result.producer, result.hint = None, common_hint(twins)
    result.labels = tuple(label for x in twins for label in x.labels)
    return result


class Merger:
    """Each list in here has an entry for each region."""

    def __init__(self, outlines: list[Outline], layout: Layout, name: str) -> None:
        self._outlines, self._layout, self._first = outlines, layout, outlines[0]
        self._struct = self._first.region.instance.struct
        self._own: dict[Variable, Variable] = {}  # by the first region's variable
        self._inputs: dict[tuple[Argument, ...], Variable] = {}  # by the arguments that the calls give for it
        self._settings: dict[tuple[str, ...], Setting] = {}
        self._measures: dict[Variable, Node] = {}
        self._take_tensors()
        nodes = [self._node(twins) for twins in zip(*(x.nodes for x in outlines)) if not self._is_measure(twins)]
        made = [[x for node in outline.nodes for x in node.defined] for outline in outlines]
        self._outputs = [twins for twins in zip(*made) if any(map(_escapes, twins, outlines))]
        used = {x for node in self._first.nodes for x in node.uses()}
        self._outputs.sort(key=lambda twins: twins[0] in used)
        body = Block([*self._inputs.values()], nodes, [self._own[twins[0]] for twins in self._outputs])
        schedule(body)
        body.nodes[:0] = self._measures.values()
        self.method = Method(self._struct.name, name, body)

    def calls(self) -> Iterator[tuple[Region, list[Node]]]:
        """The nodes that replace each region."""
        for k, outline in enumerate(self._outlines):
            nodes: list[Node] = []
            inputs = tuple(_as_variable(given[k], nodes) for given in self._inputs)
            call = Node(Call(self.method, inputs), [twins[k] for twins in self._outputs])
            for x in call.defined:
                x.producer = call
            self._layout.targets[call] = outline.region.instance
            yield outline.region, [*nodes, call]

    def _take_tensors(self) -> None:
        """Tensors come first among the parameters, and sizes are read from them where they can be."""
        columns = (column for lists in zip(*(x.leaves.values() for x in self._outlines)) for column in zip(*lists))
        for column in columns:
            tensors = _all(Tensor, [leaf.value for leaf in column])
            if tensors and tensors[0] not in self._first.defined and not self._first.is_field(tensors[0]):
                self._variable(tensors)

    def _node(self, twins: Sequence[Node]) -> Node:
        first = twins[0]
        values = self._values(twins)
        if layers := _all(Layer, [x.op for x in twins if isinstance(self._layout.targets.get(x), Unit)]):
            op: Op = _common_layer(layers, next(values))
        else:
            op = type(first.op)(*(rebuilt(argument, values) for argument in first.op.arguments))
        blocks = tuple(map(self._block, zip(*(x.blocks for x in twins))))
        node = Node(op, [self._define(outputs) for outputs in zip(*(x.outputs for x in twins))], blocks, first.origin)
        for x in node.defined:
            x.producer = node
        if first in self._layout.targets:
            self._layout.targets[node] = self._layout.targets[first]
        return node

    def _block(self, twins: Sequence[Block]) -> Block:
        parameters = variables(self._define(given) for given in zip(*(x.parameters for x in twins)))
        nodes = [self._node(nodes) for nodes in zip(*(x.nodes for x in twins))]
        results = rebuilt(tuple(twins[0].results), self._values(twins))
        assert isinstance(results, tuple)
        return Block(parameters, nodes, [*results])

    def _define(self, outputs: Sequence[Variable | None]) -> Variable | None:
        if not (twins := _all(Variable, outputs)):
            return None
        own = self._own[twins[0]] = stand_in(twins)
        if isinstance(own, Tensor) and isinstance(twins[0], Tensor) and twins[0] in self._first.from_weights:
            own.shape = twins[0].shape  # its size only decides whether the kernels keep it decoded
        return own

    def _values(self, twins: Sequence[Node | Block]) -> Iterator[Argument]:
        return map(self._value, zip(*(outline.leaves[x] for outline, x in zip(self._outlines, twins))))

    def _value(self, leaves: Sequence[Leaf]) -> Argument:
        values, role = [leaf.value for leaf in leaves], leaves[0].role
        if role in CAUTIONS:
            return any(values)
        if twins := _all(Variable, values):
            return self._variable(twins)
        if role and (floats := _all(np.float32, values)):
            if len({x.tobytes() for x in floats}) == 1:
                return floats[0]
            return Native(self._number(floats, role), F32)
        if role or isinstance(values[0], Size):
            return self._size([x for x in values if isinstance(x, int | Size)], role)
        return values[0]

    def _variable(self, twins: Sequence[Variable]) -> Variable:
        first = twins[0]
        if isinstance(first, Method) or self._first.is_field(first):
            return first
        if first in self._first.defined:
            return self._own[first]
        return self._input(twins, lambda: stand_in(twins))

    def _input(self, given: Sequence[Argument], make: Callable[[], Variable]) -> Variable:
        if tuple(given) not in self._inputs:
            self._inputs[tuple(given)] = make()
        return self._inputs[tuple(given)]

    def _size(self, dims: list[Dim], role: str) -> Dim:
        numbers, sizes = _all(int, dims), _all(Size, dims)
        if len(set(numbers)) == 1:
            return numbers[0]
        if (not sizes or self._first.is_given(sizes[0])) and (axis := self._measured(dims)):
            return Size.of(axis)
        if numbers:
            return Size.of(self._number(numbers, role))
        forms = {tuple((tuple(x.type for x in monomial), factor) for monomial, factor in size.terms) for size in sizes}
        if len(forms) != 1:
            return Size.of(self._scalar_input(dims, Scalar(bounds=_hull(dims))))
        terms = (
            (tuple(map(self._scalar, zip(*(monomial for monomial, _ in twins)))), twins[0][1])
            for twins in zip(*(size.terms for size in sizes))
        )
        return polynomial(terms)

    def _scalar(self, twins: Sequence[Scalar]) -> Scalar:
        twins = [x.same_as for x in twins]
        is_outer_size = twins[0].is_size and twins[0] not in self._first.defined
        result = (is_outer_size and self._measured([Size.of(x) for x in twins])) or self._variable(twins)
        assert isinstance(result, Scalar)
        return result

    def _scalar_input(self, given: Sequence[Argument], parameter: Scalar) -> Scalar:
        result = self._input(given, lambda: parameter)
        assert isinstance(result, Scalar)
        return result

    def _measured(self, dims: list[Dim]) -> Scalar | None:
        """The axis of a parameter that has these sizes."""
        for given, parameter in self._inputs.items():
            for axis, sizes in enumerate(zip(*(x.shape for x in _all(Tensor, given)))):
                if isinstance(parameter, Tensor) and list(map(_plain, sizes)) == dims:
                    return self._axis(parameter, axis, dims)
        return None

    def _axis(self, parameter: Tensor, axis: int, dims: Sequence[Dim]) -> Scalar:
        node = self._measures.setdefault(parameter, Node(Dims(parameter), [None] * parameter.rank))
        if not isinstance(scalar := node.outputs[axis], Scalar):
            low, high = _hull(dims)
            named = _all(Scalar, [size.scalar for size in _all(Size, dims)])
            scalar = node.outputs[axis] = Scalar(None, (max(low, 0), high), common_hint(named))
            scalar.producer = node
        return scalar

    def _is_measure(self, twins: Sequence[Node]) -> bool:
        """Parameters are measured first, so that their last use can move them."""
        measures = _all(Dims, [node.op for node in twins])
        parameter = self._inputs.get(tuple(op.x for op in measures)) if measures else None
        if not isinstance(parameter, Tensor) or any(
            _escapes(x, y) for node, y in zip(twins, self._outlines) for x in node.defined
        ):
            return False
        for axis, outputs in enumerate(zip(*(node.outputs for node in twins))):
            if sizes := _all(Scalar, outputs):
                self._own[sizes[0]] = self._axis(parameter, axis, [Size.of(x) for x in sizes])
        return True

    def _number(self, numbers: Sequence[Number], role: str) -> Scalar:
        """A field, unless one instance is called with several values."""
        integers = _all(int, numbers)
        dtype, within = (None, _hull(integers)) if integers else (F32, None)
        instances = [outline.region.instance for outline in self._outlines]
        values = dict(zip(instances, numbers))
        if [values[instance] for instance in instances] != list(numbers):
            given: Sequence[Argument] = integers or [Native(number, F32) for number in numbers]
            return self._scalar_input(given, Scalar(dtype, within, role))
        key = tuple(map(repr, numbers))
        if key not in self._settings:
            name = Unique({*KEYWORDS, *self._struct.fields, *self._struct.settings})(role)
            self._settings[key] = Setting(dtype, within, name)
            self._struct.settings.append(name)
            for instance, number in values.items():
                instance.settings[name] = number
        return self._settings[key]


def _escapes(x: Variable, outline: Outline) -> bool:
    return outline.region.division.escapes(x, outline.region)


def _as_variable(argument: Argument, nodes: list[Node]) -> Variable:
    if isinstance(argument, Variable):
        return argument
    assert isinstance(argument, int | Size | Native)
    result = Scalar(F32) if isinstance(argument, Native) else Scalar(bounds=bounds(argument))
    result.producer = Node(Calculate("size", (argument,)), [result])
    nodes.append(result.producer)
    return result


def _common_layer(layers: list[Layer], x: Argument) -> Layer:
    """Its field has each instance's own attributes. These are the ones that allow the targets the least."""
    assert isinstance(x, Tensor)
    layer, convolutions = replace(layers[0], x=x), _all(Conv, layers)
    if not (convolutions and isinstance(layer, Conv) and isinstance(layer.weight, Stored)):
        return layer
    weight = Stored(layer.weight.constant)
    weight.shape = _common_shape([conv.weight for conv in convolutions])
    strides, dilations = max(conv.strides for conv in convolutions), max(conv.dilations for conv in convolutions)
    groups = max(conv.groups for conv in convolutions)
    return replace(layer, weight=weight, strides=strides, dilations=dilations, groups=groups)
