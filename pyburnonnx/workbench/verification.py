"""Compares a compiled model with onnxruntime."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pyburnonnx.compiler import Conversion, convert
from pyburnonnx.errors import BuildError, InputError, ModelPanicError, ReferenceRunError, quoted
from pyburnonnx.frontend.load import ModelSource
from pyburnonnx.parity.cargo import require_cargo
from pyburnonnx.parity.compare import Tolerance
from pyburnonnx.parity.compiled import CompiledModel, compile_all
from pyburnonnx.parity.given import GivenInputs, given_inputs
from pyburnonnx.parity.noise import Call
from pyburnonnx.parity.reference import Reference
from pyburnonnx.parity.values import Values, shape_of
from pyburnonnx.progress import report
from pyburnonnx.settings import Backend, Settings
from pyburnonnx.several import convert_each
from pyburnonnx.workbench import stepping
from pyburnonnx.workbench.divergence import Divergence, Search
from pyburnonnx.workbench.judge import Check, Judge
from pyburnonnx.workbench.scenarios import Planner


@dataclass
class Verification:
    passed: bool
    checks: list[Check]
    divergence: Divergence | None = None
    unreached: list[str] = field(default_factory=list)  # the parts of the model that no call exercised


def verify(
    sources: Sequence[ModelSource],
    settings: Settings,
    kernels: Sequence[bool],
    inputs: GivenInputs,
    backend: Backend,
    tolerance: Tolerance | None,
    reproducer: Path | None,
) -> Verification:
    """With each setting of `kernels`. `tolerance` replaces the usual ones.

    A small model that shows a difference is written to `reproducer`.
    """
    conversions = convert_each(sources, replace(settings, kernels=kernels[0]))
    given = given_inputs(inputs, conversions)
    require_cargo()
    result = Verification(True, [])
    for source, first, sets in zip(sources, conversions, given):
        report("running onnxruntime")
        judge = Judge(source, first, Planner(source, first).plan(sets, Reference(source)), tolerance)
        others = (convert(first.model, replace(first.settings, kernels=x)) for x in kernels[1:])
        own = _verified(judge, [first, *others], backend, None if result.divergence else reproducer)
        name = first.model.name if len(sources) > 1 else ""
        result.passed &= own.passed
        result.checks += [replace(check, graph=name) for check in own.checks]
        result.divergence = result.divergence or own.divergence
        result.unreached += [f"{part} in {quoted(name)}" if name else part for part in own.unreached]
    return result


def _verified(judge: Judge, conversions: list[Conversion], backend: Backend, reproducer: Path | None) -> Verification:
    result, searches = Verification(True, [], unreached=judge.plan.unreached), list[Search]()
    # A search holds every inner value, so it takes the smallest scenario that shows a difference.
    sizes = [_size(calls[0]) for calls in judge.plan.scenarios]
    for conversion, model in zip(conversions, compile_all(conversions, backend)):
        if isinstance(model, BuildError):
            raise model
        report("running the model")
        checks = [
            (k, replace(check, kernels=conversion.settings.kernels))
            for k in range(len(judge.plan.scenarios))
            for check in _checks(judge, k, conversion, model)
        ]
        model.close()
        result.checks += [check for _, check in checks]
        if wrong := [(k, x) for k, x in checks if x.problem]:
            k, first = min(wrong, key=lambda pair: (pair[1].unsteady, sizes[pair[0]]))
            names = {x.output for own, x in wrong if (own, x.step) == (k, first.step)}
            ports = (port for port in judge.plan.outputs if port.name in names or not first.output)
            outputs = {port.name: judge.tolerance(k, port) for port in ports}
            searches.append(
                Search(judge.model, conversion, judge.plan.scenarios[k][first.step], outputs, first.unsteady)
            )
    for search in sorted(searches, key=lambda search: search.only_steady):
        report("looking for the first node that differs")
        if (found := search.run(backend, reproducer)) or not search.only_steady:
            return replace(result, passed=False, divergence=found)
        if not search.compared:
            raise ReferenceRunError("onnxruntime differs from itself on every value, so there is nothing to compare")
    return result


def _size(call: Call) -> int:
    return sum(math.prod(shape_of(value)) for value in (*call.inputs.values(), *call.outputs.values()))


def _checks(judge: Judge, scenario: int, conversion: Conversion, model: CompiledModel) -> Iterator[Check]:
    program, calls = conversion.program, judge.plan.scenarios[scenario]
    first = calls[0].inputs
    try:
        if program.state.values:
            steps = [stepping.without_state(program, call.inputs) for call in calls]
            results: list[Values] = model.step(
                stepping.batch_size(program, first), steps, stepping.own_start(program, first)
            )
        else:
            results = [model.run(first)]
    except (ModelPanicError, InputError) as error:
        yield Check(judge.shapes[scenario][0], "", 0, str(error))
        return
    for step, outputs in enumerate(results):
        yield from (judge.check(scenario, step, name, got) for name, got in outputs.items() if name in judge.ports)
