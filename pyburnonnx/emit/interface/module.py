"""Puts the interface together."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from pyburnonnx.emit.interface.checks import Checks
from pyburnonnx.emit.interface.constants import constants
from pyburnonnx.emit.interface.fields import Field, Fields
from pyburnonnx.emit.interface.rows import rows_code
from pyburnonnx.emit.interface.strings import string_checks
from pyburnonnx.ir.program import Carried, Program
from pyburnonnx.ir.values import Tensor
from pyburnonnx.settings import Settings
from pyburnonnx.targets import literals
from pyburnonnx.targets.target import Target
from rust_templates import render


@dataclass(frozen=True)
class Struct:
    name: str
    fields: list[Field]

    @property
    def is_generic(self) -> bool:
        return any("<B," in field.type for field in self.fields)

    @property
    def bound(self) -> str:
        return "<B: Backend>" * self.is_generic

    @property
    def type(self) -> str:
        return self.name + "<B>" * self.is_generic


def interface(program: Program, settings: Settings) -> str:
    """The contents of a module inside the one that has `Model`."""
    target = Target(replace(settings, kernels=False))  # of its own, since the module has its own imports
    fields = Fields(program, target)
    step, checks = Step(program, fields, target), Checks(program.limits, fields, target)
    checks.statements[:0] = string_checks(fields)
    state = {fields.state[x.input].name: step.empty(x) for x in program.state.values}
    statements = "\n".join([*checks.statements, *step.arguments, *state.values()])
    code = render(
        "interface.rs.j2",
        generic=target.generic,
        constants=constants(program.metadata, settings.dims, [*fields.inputs.values(), *fields.outputs.values()]),
        inputs=Struct("Inputs", list(fields.inputs.values())),
        outputs=Struct("Outputs", list(fields.outputs.values())),
        state=Struct("State", list(fields.state.values())),
        empty=state,
        checks=checks,
        step=step,
        calls=set(re.findall(r"\w+(?=\()", _without_text(statements))),
        mentions=_mentions,
        use=lambda name: target.renamed.get(target.text(f"${name}"), name),
    )
    code += rows_code(fields, target)
    wanted = ["DType"] if "DType::" in _without_text(statements) else []
    _, imports, helpers = target.support(wanted)
    imports = [line for line in imports if line not in code]  # the template imports `String`
    prelude = ["use burn::prelude::*;"] if target.generic or "Tensor<" in code or state else []
    head = ["#![allow(dead_code)]", "extern crate alloc;", "use super::Model;", *prelude, *imports]
    return "\n".join([*head, code, *helpers])


def needs_of_inputs(program: Program, settings: Settings) -> dict[int, list[str]]:
    """The limits in words, by the position of the parameter."""
    target = Target(replace(settings, kernels=False))
    fields = Fields(program, target)
    needs = Checks(program.limits, fields, target).needs
    return {position: needs[field.place] for position, field in fields.parameters.items()}


def _without_text(code: str) -> str:
    return re.sub(r'"[^"]*"', "", code)


def _mentions(statements: Iterable[str], variable: str) -> bool:
    return re.search(rf"(?<![\w.]){variable}\b", _without_text("\n".join(statements))) is not None


class Step:
    """What `try_forward` does once the inputs are checked."""

    def __init__(self, program: Program, fields: Fields, target: Target) -> None:
        self._program, self._fields, self._target = program, fields, target
        carried = {x.input: x for x in program.state.values}
        self.arguments = [self._argument(k, carried.get(k)) for k in range(len(program.inputs))]
        self.switch = "" if program.state.switch is None else self._switch(program.state.switch)
        self.updates = self._updates()
        self.outputs = {field.name: self._result(k) for k, field in fields.outputs.items()}

    def _argument(self, position: int, carried: Carried | None) -> str:
        if position == self._program.state.switch:
            return "has_past"
        field = self._fields.parameters[position]
        if carried is None:
            return field.place
        if not isinstance(field.value, Tensor):
            return f"core::mem::take(&mut {field.place})" if carried.output is not None else f"{field.place}.clone()"
        # A cache can grow in place only if nothing else holds it.
        is_taken = carried.growing_axis is not None and not carried.may_be_left_out
        return f"taken(&mut {field.place})" if is_taken else f"{field.place}.clone()"

    def _switch(self, position: int) -> str:
        cache = next(x for x in self._program.state.values if x.growing_axis is not None)
        place = self._fields.state[cache.input].place
        has_past = f"{place}.dims()[{cache.growing_axis}] > 0"
        if isinstance(self._program.body.parameters[position], Tensor):
            return f"Tensor::from_data([{has_past}], &{place}.device())"
        return has_past

    def _result(self, position: int) -> str:
        return f"results.{position}" if len(self._program.outputs) > 1 else "results"

    def _updates(self) -> list[str]:
        last_users = {x.output: x for x in self._program.state.values}
        statements = []
        for x in self._program.state.values:
            if x.output is not None:
                field, result = self._fields.state[x.input], self._result(x.output)
                update = f"{field.place} = {result if last_users[x.output] is x else f'Clone::clone(&{result})'};"
                statements.append(f"if !{result}.dims().contains(&0) {{ {update} }}" if x.may_be_left_out else update)
        return statements

    def empty(self, carried: Carried) -> str:
        """A value of the state before the first step."""
        field = self._fields.state[carried.input]
        if not isinstance(field.value, Tensor):
            return "Default::default()"
        shape = [{0: f"{x.fixed}", 1: "batch"}.get(x.per_row, f"batch * {x.per_row}") for x in carried.empty]
        options = self._target.text(literals.creation_options(field.port.dtype, "device"))
        return f"Tensor::zeros([{', '.join(shape)}], {options})"
