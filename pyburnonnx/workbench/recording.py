"""Calls of a graph, with onnxruntime's results, as Rust for a crate's example and test."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from pyburnonnx.compiler import Conversion
from pyburnonnx.emit.interface.fields import Field, Fields
from pyburnonnx.errors import ReferenceRunError, quoted
from pyburnonnx.frontend.load import ModelSource
from pyburnonnx.ir.dtypes import BOOL, STRING, Array, DType
from pyburnonnx.ir.program import Port, Program
from pyburnonnx.parity.compare import EXACT, Tolerance, flattened
from pyburnonnx.parity.noise import Call
from pyburnonnx.parity.reference import Reference
from pyburnonnx.parity.values import ModelValue, Values
from pyburnonnx.progress import note
from pyburnonnx.targets import literals
from pyburnonnx.targets.target import Target
from pyburnonnx.workbench import stepping
from pyburnonnx.workbench.judge import Judge
from pyburnonnx.workbench.scenarios import RECORDED_WISHES, Planner, Scenario
from pyburnonnx.workbench.sensitivity import fitted, weakness
from pyburnonnx.workbench.usage import Usage, usage_of


@dataclass
class RecordedOutput:
    """The fields of an `Output` in the crate's test, as Rust."""

    name: str
    bytes: str
    relative: float
    absolute: str
    scale: str


@dataclass
class RecordedScenario:
    """Its values are Rust expressions."""

    batch: int | None  # of the state, if there is one
    start: dict[str, str]  # the fields of `State` that are not empty at first
    steps: list[dict[str, str]]  # the fields of `Inputs`
    outputs: dict[str, RecordedOutput]  # by the place of the model's own result


@dataclass
class Recording:
    scenarios: list[RecordedScenario]
    untested: str | None  # why there are no outputs to compare with
    weaknesses: list[str]  # for the user: why comparing with an output proves little
    usage: Usage


class Recorder:
    """Turns arrays into files, and into the Rust expressions that read them."""

    def __init__(self) -> None:
        self._names: dict[bytes, str] = {}

    @property
    def files(self) -> dict[str, bytes]:
        return {name: data for data, name in self._names.items()}

    def graph(self, source: ModelSource, conversion: Conversion, given: Values) -> Recording:
        """The inputs that `given` lacks are made up."""
        program, planner = conversion.program, Planner(source, conversion)
        fields = Fields(program, Target(conversion.settings))
        try:
            plan = planner.plan([given], Reference(source), RECORDED_WISHES)
        except ReferenceRunError as error:
            calls = [Call(planner.made_up(given), {})]
            unknown = {place: (port.name, None, EXACT) for place, _, port in _results(program, fields, calls)}
            return Recording(
                [self._scenario(program, fields, calls, unknown)], str(error), [], usage_of(conversion, calls[0].inputs)
            )
        judge, scenarios, flaws = Judge(source, conversion, plan), [], dict[str, list[str | None]]()
        for k, calls in enumerate(plan.scenarios):
            outputs = {}
            for place, step, port in (x for x in _results(program, fields, calls) if x[2] in plan.outputs):
                expected, limit = judge.expected(k, step, port.name), EXACT
                if port.dtype.is_float:
                    usual = judge.tolerance(k, port) or Tolerance.of(port.dtype)
                    limit = fitted(usual, expected, judge.noise[k][port.name])
                where = f" in step {step}" * bool(step) + f" of scenario {k + 1}" * bool(k)
                outputs[place] = port.name[:80] + where, expected, limit
                flaws.setdefault(port.name, []).append(weakness(flattened(expected), limit, port.dtype.is_float))
            scenarios.append(self._scenario(program, fields, calls, outputs))
        for part in plan.unreached:
            note(f"the test of {quoted(conversion.model.name)} does not reach {part}")
        weaknesses = [f"the output {quoted(name)} {x[0]}" for name, x in flaws.items() if all(x)]
        return Recording(scenarios, None, weaknesses, usage_of(conversion, plan.scenarios[0][0].inputs))

    def _scenario(
        self,
        program: Program,
        fields: Fields,
        calls: Scenario,
        outputs: Mapping[str, tuple[str, ModelValue, Tolerance]],
    ) -> RecordedScenario:
        def values(own: Mapping[int, Field], given: Values) -> dict[str, str]:
            present = (x for x in own.values() if x.port.name in given)
            return {x.name: self.argument(given[x.port.name], x.port, literals.type_of(x.value)) for x in present}

        first = calls[0].inputs
        return RecordedScenario(
            stepping.batch_size(program, first) if fields.state else None,
            values(fields.state, stepping.own_start(program, first)),
            [values(fields.inputs, call.inputs) for call in calls],
            {place: self._output(*output) for place, output in outputs.items()},
        )

    def _bytes(self, array: Array) -> str:
        name = self._names.setdefault(array.tobytes(), f"{len(self._names)}.bin")
        return f'include_bytes!("{name}")'

    def argument(self, value: ModelValue, port: Port, rust: str) -> str:
        """An expression of the type `rust` for an input."""
        if isinstance(value, dict) and port.keys:
            entries = (f"({_plain(key, port.keys)}, {_plain(item, port.dtype)})" for key, item in value.items())
            return f"BTreeMap::from([{', '.join(entries)}])"
        if rust == "String":
            return _plain(str(value), STRING)
        item_type = rust.partition("<")[2].removesuffix(">")
        if rust.startswith("Option"):
            return "None" if value is None else f"Some({self.argument(value, port, item_type)})"
        if rust.startswith("Vec"):
            items = [] if value is None or isinstance(value, dict) else value
            return f"vec![{', '.join(self.argument(item, port, item_type) for item in items)}]"
        array = np.asarray(value).astype(port.dtype.on_device.numpy)
        if not rust.startswith("Tensor"):
            numbers = [literals.typed_number(element, port.dtype) for element in array.flat]
            return f"[{', '.join(numbers)}]" if rust.startswith("[") else numbers[0]
        shape = list(array.shape) or [1]
        dtype = "DType::U8" if port.dtype is BOOL else f"DType::{port.dtype.on_device.name}"
        data = f"data({self._bytes(array)}, &{shape}, {dtype})"
        if port.dtype is BOOL:
            return f"Tensor::from_data({data}.convert::<bool>(), device)"
        return f"Tensor::from_data({data}, (device, {dtype}))"

    def _output(self, name: str, expected: ModelValue, limit: Tolerance) -> RecordedOutput:
        """Whatever an output's type, it is compared as a flat list of f64."""
        flat = flattened(expected).astype("<f8")
        absolute = float(replace(limit, relative=0).bound(flat).max(initial=0))
        scale = "None" if limit.scale is None else f"Some({limit.scale:.2e})"
        absolute_text = "f64::INFINITY" if math.isinf(absolute) else f"{absolute:.2e}"
        return RecordedOutput(literals.string(name), self._bytes(flat), float(limit.relative), absolute_text, scale)


def _results(program: Program, fields: Fields, calls: Scenario) -> Iterator[tuple[str, int, Port]]:
    """The place, the step and the port of each step's `Outputs`, and of the `State` after the last."""
    for step in range(len(calls)):
        yield from ((f"step_{step}.{x.name}", step, x.port) for x in fields.outputs.values())
    for x in program.state.values:
        if x.output is not None and not x.may_be_left_out:
            yield fields.state[x.input].place, len(calls) - 1, program.outputs[x.output]


def _plain(item: str | float, dtype: DType) -> str:
    return f"String::from({literals.string(item)})" if isinstance(item, str) else literals.typed_number(item, dtype)
