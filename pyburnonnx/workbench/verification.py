"""Compares a compiled model with onnxruntime."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pyburnonnx.compiler import Conversion, convert
from pyburnonnx.frontend.load import ModelSource
from pyburnonnx.ir.dtypes import DType
from pyburnonnx.parity.cargo import require_cargo
from pyburnonnx.parity.compare import Tolerance, compare
from pyburnonnx.parity.compiled import CompiledModel, compile_one
from pyburnonnx.parity.quantised import quantises, spreads
from pyburnonnx.parity.reference import Reference
from pyburnonnx.parity.samples import Inputs, check_repeatable, nudged, read_inputs, with_results
from pyburnonnx.parity.values import shape_of
from pyburnonnx.progress import report
from pyburnonnx.settings import Backend, Settings, WeightType
from pyburnonnx.workbench.divergence import Divergence, locate

SIZES_TRIED = 3
GivenInputs = Path | Inputs | None


@dataclass
class Check:
    """One output, for one set of inputs."""

    shapes: dict[str, list[int]]  # of the inputs
    output: str
    largest_error: float
    problem: str | None
    unsteady: bool = False  # onnxruntime differs from itself too when the inputs change in their last bits


@dataclass
class Verification:
    passed: bool
    checks: list[Check]
    divergence: Divergence | None = None


def given_inputs(inputs: GivenInputs, conversion: Conversion) -> Sequence[Inputs]:
    """The sets of inputs that the user supplied, each of which may be partial."""
    return read_inputs(inputs, conversion.program.inputs) if isinstance(inputs, Path) else [inputs or {}]


def tolerances_for(
    source: ModelSource, conversion: Conversion, samples: Sequence[tuple[Inputs, Inputs]]
) -> dict[str, Tolerance | None]:
    """For each output; None where its dtype decides. `samples` are inputs with onnxruntime's outputs."""
    graph, outputs, common = conversion.model.graph, conversion.program.outputs, _tolerance_of_weights(conversion)
    if not (samples and quantises(graph)):
        return {port.name: common for port in outputs}
    moved = spreads(source, graph, samples)
    return {
        port.name: moved[port.name].widen(common or Tolerance.of(port.dtype), is_tensor=not port.wrappers)
        if port.dtype.is_float
        else common
        for port in outputs
    }


def _tolerance_of_weights(conversion: Conversion) -> Tolerance | None:
    """That of the narrowest type which weights are stored in, if that is narrower than f32."""
    if conversion.settings.weights is not WeightType.F32:
        return Tolerance.of(DType[conversion.settings.weights.name])
    halves = (DType.F16.numpy, DType.BF16.numpy)
    weights = {array.dtype for array in conversion.model.graph.initializers.values()}
    return next((Tolerance.of(DType.of(dtype)) for dtype in reversed(halves) if dtype in weights), None)


def verify(
    source: ModelSource,
    settings: Settings,
    inputs: GivenInputs,
    backend: Backend,
    tolerance: Tolerance | None,
    reproducer: Path | None,
) -> Verification:
    """`tolerance` replaces the usual ones. A small model that shows a difference is written to `reproducer`."""
    conversion = convert(source, settings)
    require_cargo()
    report("running onnxruntime")
    reference = Reference(source)
    samples = with_results(given_inputs(inputs, conversion), conversion, reference, SIZES_TRIED)
    check_repeatable(samples[0], conversion, reference)
    if tolerance:
        tolerances: Mapping[str, Tolerance | None] = {port.name: tolerance for port in conversion.program.outputs}
    else:
        tolerances = tolerances_for(source, conversion, samples)
    model = compile_one(conversion, backend)
    report("running the model")
    rounds = [(feed, list(_checks(model, reference, feed, expected, tolerances))) for feed, expected in samples]
    checks = [check for _, own in rounds for check in own]
    failing = [feed for feed, own in rounds if any(check.problem and not check.unsteady for check in own)]
    undecided = [feed for feed, own in rounds if any(check.unsteady for check in own)]
    if not failing + undecided:
        return Verification(True, checks)
    report("looking for the first node that differs")
    widest = max(filter(None, tolerances.values()), key=lambda tolerance: tolerance.of_largest, default=None)
    found = locate(source, conversion, (failing + undecided)[0], backend, widest, reproducer, not failing)
    return Verification(not failing and found is None, checks, found)


def _checks(
    model: CompiledModel,
    reference: Reference,
    feed: Inputs,
    expected: Inputs,
    tolerances: Mapping[str, Tolerance | None],
) -> Iterator[Check]:
    shapes = {name: shape_of(x[0] if isinstance(x, list) and x else x) for name, x in feed.items()}
    result = model.measure(feed)
    if result.panic is not None:
        yield Check(shapes, "", 0, f"the model panicked: {result.panic}")
    for name, got in result.outputs.items():
        tolerance = tolerances[name]
        comparison = compare(got, expected[name], tolerance)
        check = Check(shapes, name, comparison.largest_error, comparison.problem)
        if check.problem and 0 < check.largest_error < math.inf:
            check.unsteady = bool(compare(reference.run(nudged(feed))[name], expected[name], tolerance).problem)
        yield check
