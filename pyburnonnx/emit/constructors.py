"""The fields of the structs, and the `new` that takes whatever differs among their instances."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from pyburnonnx.emit.structs import Declaration, parameter_of
from pyburnonnx.ir.graph import Argument, Number
from pyburnonnx.ir.layers import Conv, ConvTranspose, Layer, Linear
from pyburnonnx.ir.scalars import Dim, Scalar, Size
from pyburnonnx.ir.values import Stored, Tensor
from pyburnonnx.names import KEYWORDS, Unique
from pyburnonnx.passes.structure.members import Instance, Member, Series, Struct, Unit
from pyburnonnx.targets import literals
from pyburnonnx.targets.configs import module_of
from pyburnonnx.targets.target import Target

Values: TypeAlias = Mapping[Instance, Number]  # an instance that is missing can do with any
MOST_PARAMETERS = 6  # beyond, those of one type come in an array
NAMES_OF_ATTRIBUTES = {"strides": "stride", "pads": "padding", "dilations": "dilation", "extra": "padding_out"}


@dataclass(frozen=True)
class Parameter:
    variable: Scalar
    role: str
    values: Values

    @property
    def type(self) -> str:
        example = next(iter(self.values.values()))
        return "bool" if isinstance(example, bool) else "usize" if isinstance(example, int) else "f32"


class Constructor:
    """`others` has the constructors of the structs that this one holds."""

    def __init__(self, struct: Struct, others: Mapping[Struct, "Constructor"], target: Target) -> None:
        self._struct, self._others, self._target = struct, others, target
        self._parameters: list[Parameter] = []
        self._reserved = KEYWORDS | target.library.names
        # The sizes of an optional field are those of the others, as a rule, so it comes last.
        names = sorted(struct.fields, key=lambda name: any(x.field(name) is None for x in struct.instances))
        declarations = {name: self._declaration(name) for name in names}
        self.fields = [declarations[name] for name in struct.fields]
        self.settings = [self._setting(name) for name in struct.settings]

    @property
    def _groups(self) -> list[list[Parameter]]:
        if len(self._parameters) <= MOST_PARAMETERS:
            return [[parameter] for parameter in self._parameters]
        groups = ([x for x in self._parameters if x.type == type] for type in ("usize", "f32", "bool"))
        return list(filter(None, groups))

    @property
    def parameters(self) -> list[str]:
        """Those before the device."""
        return [
            f"{_array([x.variable.hint for x in group])}: "
            + (f"[{group[0].type}; {len(group)}]" if len(group) > 1 else group[0].type)
            for group in self._groups
        ]

    def _declaration(self, name: str) -> Declaration:
        members = {x: member for x in self._struct.instances if (member := x.field(name))}
        type, initial = self._member(members)
        if len(members) < len(self._struct.instances):
            is_present = self._number({x: x in members for x in self._struct.instances}, f"has_{name}")
            type, initial = f"Option<{type}>", f"{is_present}.then(|| {initial})"
        return Declaration(name, self._target.text(type), self._target.text(initial))

    def _setting(self, name: str) -> Declaration:
        values = {x: x.settings[name] for x in self._struct.instances if name in x.settings}
        type = "usize" if isinstance(next(iter(values.values())), int) else "f32"
        return Declaration(name, type, self._number(values, name.rstrip("_0123456789")))

    def _member(self, members: Mapping[Instance, Member]) -> tuple[str, str]:
        """The type of a field, and its first value."""
        backend = "<B>" if self._target.generic else ""
        if instances := {x: member for x, member in members.items() if isinstance(member, Instance)}:
            return next(iter(instances.values())).struct.name + backend, self._new(instances)
        if lists := {x: member.items for x, member in members.items() if isinstance(member, Series)}:
            items = [self._new(dict(zip(lists, twins))) for twins in zip(*lists.values())]
            type = f"$Vec<{next(iter(lists.values()))[0].struct.name}{backend}>"
            if len(set(items)) == 1:
                return type, f"(0..{len(items)}).map(|_| {items[0]}).collect()"
            return type, f"$vec![{', '.join(items)}]"
        contents = {x: member.content for x, member in members.items() if isinstance(member, Unit)}
        if layers := {x: layer for x, layer in contents.items() if isinstance(layer, Layer)}:
            name, config = module_of(self._layer(layers))
            return name + backend, f"{config}.init(device)"
        weights = {x: weight for x, weight in contents.items() if isinstance(weight, Stored)}
        first = next(iter(weights.values()))
        return parameter_of(first, self._shape(weights, _axes_of(first, self._struct)), self._target)

    def _new(self, instances: Mapping[Instance, Instance]) -> str:
        struct = next(iter(instances.values())).struct

        def argument(parameter: Parameter) -> str:
            values = {x: parameter.values[inner] for x, inner in instances.items() if inner in parameter.values}
            unused = {"bool": "false", "usize": "0", "f32": "0.0"}[parameter.type]
            return self._number(values, parameter.role) if values else unused

        arguments = [_array(list(map(argument, group))) for group in self._others[struct]._groups]
        return f"{struct.name}::new({', '.join([*arguments, 'device'])})"

    def _layer(self, layers: Mapping[Instance, Layer]) -> Layer:
        """One layer for all, with parameters among its sizes."""
        first = next(iter(layers.values()))
        main = first.WEIGHTS[0]
        kernel = ["kernel"] * (first.weights[main].rank - 2)
        axes = {Linear: ["inputs", "outputs"], Conv: ["outputs", "inputs", *kernel]}
        axes[ConvTranspose] = ["inputs", "outputs", *kernel]
        shape = self._shape({x: layer.weights[main] for x, layer in layers.items()}, axes.get(type(first), ["size"]))
        attributes = {
            name: self._attribute({x: getattr(layer, name) for x, layer in layers.items()}, name)
            for name in vars(first)
            if name not in ("x", *first.WEIGHTS)
        }
        layer = copy.copy(first)
        vars(layer).update(attributes | {main: Tensor(first.x.dtype, shape)})
        return layer

    def _shape(self, weights: Mapping[Instance, Tensor], roles: Sequence[str]) -> tuple[Dim, ...]:
        rank = next(iter(weights.values())).rank
        axes = sorted(range(rank), key=lambda axis: roles[axis] != "inputs")
        sizes = {
            axis: self._size(
                {x: size for x, w in weights.items() if isinstance(size := w.shape[axis], int)}, roles[axis]
            )
            for axis in axes
        }
        return tuple(sizes[axis] for axis in range(rank))

    def _attribute(self, values: Mapping[Instance, Argument], name: str) -> Argument:
        if tuples := {x: value for x, value in values.items() if isinstance(value, tuple)}:
            return tuple(self._attribute(dict(zip(tuples, parts)), name) for parts in zip(*tuples.values()))
        if sizes := {x: int(value) for x, value in values.items() if isinstance(value, int | np.integer)}:
            return self._size(sizes, NAMES_OF_ATTRIBUTES.get(name, name))
        return next(iter(values.values()))

    def _size(self, values: Mapping[Instance, int], role: str) -> Dim:
        """A number, a parameter, or a multiple of one."""
        first, value = next(iter(values.items()))
        if len(set(values.values())) == 1:
            return value
        known = (x for x in self._parameters if x.type == "usize" and values.keys() <= x.values.keys())
        factors = ((x, value // int(x.values[first]) if x.values[first] else 1) for x in known)
        fitting = [(x, k) for x, k in factors if all(values[other] == k * x.values[other] for other in values)]
        parameter, factor = min(fitting, key=lambda pair: pair[1], default=None) or (self._add(values, role), 1)
        return Size.of(parameter.variable) * factor

    def _number(self, values: Values, role: str) -> str:
        if sizes := {x: value for x, value in values.items() if type(value) is int}:
            return str(self._size(sizes, role))
        first, value = next(iter(values.items()))
        if len(set(map(repr, values.values()))) == 1:
            return literals.number(value)
        for known in (x for x in self._parameters if values.keys() <= x.values.keys()):
            if all(repr(values[x]) == repr(known.values[x]) for x in values):
                return known.variable.hint
            if known.type == "f32" and isinstance(value, np.float32) and (role, known.role) == ("high", "low"):
                width = value - known.values[first]
                if all(values[x] == known.values[x] + width != 0 for x in values):
                    return f"{known.variable.hint} + {literals.number(np.float32(width))}"
        return self._add(values, role).variable.hint

    def _add(self, values: Values, role: str) -> Parameter:
        taken = {*self._reserved, *(x.variable.hint for x in self._parameters)}
        name = Unique(taken)(role)
        self._parameters.append(parameter := Parameter(Scalar(hint=name), role, values))
        return parameter


def _axes_of(weight: Stored, struct: Struct) -> list[str]:
    """What to call the sizes of a weight that belongs to none of Burn's layers."""
    if struct.name.startswith(("Projection", "QuantizedConv")):
        return ["outputs", "inputs", *["kernel"] * weight.rank][: weight.rank]
    if struct.name.startswith("PackedLinear"):
        return ["outputs", "blocks", "bytes"][: weight.rank]
    return ["rows", "columns"] if weight.rank == 2 else ["size"] * weight.rank


def _array(items: list[str]) -> str:
    return items[0] if len(items) == 1 else f"[{', '.join(items)}]"
