"""The statements that check the inputs and the state, and what the comments say about them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pyburnonnx.emit.interface.fields import Field, Fields
from pyburnonnx.emit.interface.numbers import LONGEST_TEXT, Numbers, allowed_text, compared, variables_in
from pyburnonnx.emit.structs import Function
from pyburnonnx.ir.dtypes import BOOL
from pyburnonnx.ir.graph import Block, Node, Variable
from pyburnonnx.ir.limits import (
    AllOf,
    AnyOf,
    Formula,
    Given,
    IndexLimit,
    Limits,
    MaskLimit,
    Measured,
    SizeLimit,
    ValueLimit,
)
from pyburnonnx.ir.scalars import Scalar, Size
from pyburnonnx.ir.values import NestedStrings, ShapeArray, Tensor
from pyburnonnx.names import KEYWORDS
from pyburnonnx.targets.target import Target

OWN_NAMES = {"inputs", "state", "item", "results", "has_past", "fits", "taken", "sizes_of", "values_of"}
OWN_NAMES |= {"check_tensor", "check_sizes", "check_indices", "check_mask", "capped_product"}
OWN_NAMES |= {"check_divisors", "check_numbers"}


@dataclass
class _WithoutFields:
    body: Block

    def field_of(self, subject: Node | Variable) -> None:
        return None


class Checks:
    def __init__(self, limits: Limits, fields: Fields, target: Target) -> None:
        self._limits, self._fields, self._target = limits, fields, target
        self.functions: dict[str, Function] = {}  # those that compute what is checked
        function_names = {f"derived_{k}" for k in range(len(limits.indices) + len(limits.values))}
        self._numbers = Numbers(limits, fields, KEYWORDS | OWN_NAMES | function_names | target.library.names)
        self.needs: defaultdict[str, list[str]] = defaultdict(list)  # for the comment on a field, by its place
        self.statements = [
            *(line for k, field in fields.parameters.items() for line in self._type_checks(k, field)),
            *self._definitions(),
            *(self._only(limit.when, self._size_check(limit)) for limit in limits.sizes),
            *(self._only(limit.when, self._mask_check(limit)) for limit in limits.masks),
            *(self._only(limit.when, self._index_check(limit)) for limit in limits.indices),
            *(self._only(limit.when, self._value_check(limit)) for limit in limits.values),
        ]

    @property
    def needs_device(self) -> bool:
        return any(function.body.holds_device for function in self.functions.values())

    def _type_checks(self, position: int, field: Field) -> Iterator[str]:
        """Of the dtype, the fixed sizes, and the sizes that an earlier input has given."""
        if position in self._limits.shapes:
            shape = self._limits.shapes[position]
            own = [self._measured_here(dim, Measured(position, axis)) for axis, dim in enumerate(shape)]
            yield from _tensor_check(field, field.place, own, list(map(self._numbers.rust, shape)))
        elif "Tensor<" in field.type:
            own = [f"size_{axis}" if isinstance(dim, str) else "_" for axis, dim in enumerate(field.port.shape)]
            needed = [str(dim) if isinstance(dim, int) else name for dim, name in zip(field.port.shape, own)]
            body = "".join(_tensor_check(field, "item", own, needed or ["1"]))
            match field.port.wrappers:
                case ["optional"]:
                    yield f"if let Some(item) = &{field.place} {{ {body} }}"
                case ["sequence"]:
                    yield f"for item in &{field.place} {{ {body} }}"
                case _:
                    yield f"for item in {field.place}.iter().flatten() {{ {body} }}"

    def _measured_here(self, dim: int | Size, here: Measured) -> str:
        x = dim.scalar if isinstance(dim, Size) else None
        return self._numbers.name(x) if x and self._limits.definitions[x] == here else "_"

    def _definitions(self) -> Iterator[str]:
        """Of the variables that the limits use, other than the sizes of inputs."""
        limits = self._limits
        comparisons = [x for limit in limits.sizes for condition in limit.conditions for x in condition]
        comparisons += [x for limit in limits.sizes for x in limit.when]
        comparisons += [x for limit in limits.indices for x in limit.when]
        comparisons += [x for limit in limits.masks for x in limit.when]
        comparisons += [x for limit in limits.values for x in limit.when]
        ends = [end for limit in limits.indices for end in (limit.least, limit.greatest)]
        ends += [size for limit in limits.masks for size in (limit.past, limit.new)]
        used = set(variables_in([*ends, *(x.difference for x in comparisons)]))
        for x, definition in reversed(limits.definitions.items()):
            if x in used and isinstance(definition, Formula):
                used.update(variables_in(definition.operands))
        for x, definition in limits.definitions.items():
            if x in used and isinstance(definition, Formula):
                yield f"let {self._numbers.name(x)} = {self._numbers.formula(definition)};"
            elif x in used and isinstance(definition, Given):
                yield f"let {self._numbers.name(x)} = {self._element(definition)};"

    def _element(self, given: Given) -> str:
        field = self._fields.parameters[given.input]
        if isinstance(field.value, Tensor):
            return f"values_of(&{field.place})[{given.position}]"
        return f"i128::from({field.place}{f'[{given.position}]' if isinstance(field.value, ShapeArray) else ''})"

    def _only(self, when: AllOf, statement: str) -> str:
        condition = " && ".join(compared(x, self._numbers.rust) for x in when)
        return f"if {condition} {{ {statement} }}" if when else statement

    def _note(self, field: Field, when: AllOf, needs: str) -> None:
        condition = " and ".join(compared(x, self._numbers.text) for x in when)
        if len(condition) <= LONGEST_TEXT:
            self.needs[field.place].append(f"`{needs}`" + f" if `{condition}`" * bool(when))

    def _size_check(self, limit: SizeLimit) -> str:
        numbers, field = self._numbers, self._blamed(limit.variables)
        if limit.allowed:
            needs = allowed_text(numbers.name(limit.variables[0]), limit.allowed)
        else:
            needs = " and ".join(map(self._condition_text, limit.conditions))
        if len(needs) > LONGEST_TEXT or "(if " in needs:
            needs = "sizes that fit together in the model"
        else:
            self._note(field, limit.when, needs)
        fits = " && ".join(f"({' || '.join(compared(x, numbers.rust) for x in any_of)})" for any_of in limit.conditions)
        sizes = ", ".join(f'("{name}", {name})' for name in map(numbers.name, limit.variables))
        return f'check_sizes({field.label}, {fits}, &[{sizes}], "{needs}")?;'

    def _condition_text(self, any_of: AnyOf) -> str:
        """That an empty tensor would also do is left unsaid."""
        first, *others = (compared(x, self._numbers.text) for x in any_of)
        return " or ".join([first, *(text for text in others if not text.endswith(" == 0"))])

    def _blamed(self, variables: Sequence[Scalar]) -> Field:
        """The last of their inputs, and one of the state only if there is no other."""
        definitions = (self._limits.definitions[x] for x in variables)
        inputs = {x.input for x in definitions if not isinstance(x, Formula)}
        return self._fields.parameters[max(inputs & self._fields.inputs.keys() or inputs)]

    def _mask_check(self, limit: MaskLimit) -> str:
        field, rust = self._fields.parameters[limit.input], self._numbers.rust
        if (needs := "its padding on the right") not in self.needs[field.place]:
            self.needs[field.place].append(needs)
        return f"check_mask({field.label}, &{field.place}, {rust(limit.past)}, {rust(limit.new)})?;"

    def _checked(self, limit: IndexLimit | ValueLimit) -> str:
        """The input itself, or the call that makes the values from the inputs."""
        if limit.computation is None:
            return self._fields.parameters[limit.blamed].place
        name = f"derived_{len(self.functions)}"
        function = self.functions[name] = Function(name, _WithoutFields(limit.computation), self._target, None)
        arguments = (self._fields.parameters[k] for k in limit.inputs)
        clones = (x.place + ".clone()" * isinstance(x.value, Tensor | NestedStrings) for x in arguments)
        backend, listed = "::<B>" * self._target.generic, ", ".join(clones)
        if function.body.holds_device:
            return f"Deriving{backend} {{ device: self.devices().pop().unwrap_or_default() }}.{name}({listed})"
        return f"{name}({listed})"

    def _value_check(self, limit: ValueLimit) -> str:
        field, values = self._fields.parameters[limit.blamed], self._checked(limit)
        if limit.role == "divisor":
            what = "divisor" if limit.computation is None else "derived divisor"
            self._note(field, limit.when, f"{what} != 0")
            return f'check_divisors({field.label}, "{what}", &{values})?;'
        needs = "a number" if limit.role == "float" else "an integer"
        reader = self._target.text(f"${limit.role}_in")
        return f'check_numbers({field.label}, &{values}, "{needs}", {reader})?;'

    def _index_check(self, limit: IndexLimit) -> str:
        field, numbers = self._fields.parameters[limit.blamed], self._numbers
        indices, what = self._checked(limit), "index" if limit.computation is None else "derived index"
        if len(needs := f"{numbers.text(limit.least)} <= {what} <= {numbers.text(limit.greatest)}") <= LONGEST_TEXT:
            self._note(field, limit.when, needs)
        ends = f"[{numbers.rust(limit.least)}, {numbers.rust(limit.greatest)}]"
        return f'check_indices({field.label}, "{what}", &{indices}, {ends})?;'


def _tensor_check(field: Field, tensor: str, own: list[str], shape: list[str]) -> Iterator[str]:
    """`own` names the sizes that this tensor gives. Bools have a dtype of the device's choice."""
    borrowed = tensor if tensor == "item" else f"&{tensor}"
    if set(own) - {"_"}:
        yield f"let [{', '.join(own)}] = sizes_of({borrowed});"
    dtype = f"{tensor}.dtype()" if field.port.dtype is BOOL else f"DType::{field.port.dtype.on_device.name}"
    yield f"check_tensor({field.label}, {borrowed}, {dtype}, [{', '.join(shape)}])?;"
