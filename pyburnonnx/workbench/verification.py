"""Compares a compiled model with onnxruntime."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pyburnonnx.compiler import Conversion, convert
from pyburnonnx.frontend.load import ModelSource
from pyburnonnx.ir.dtypes import DType
from pyburnonnx.parity.cargo import require_cargo
from pyburnonnx.parity.compare import QUANTISED, Tolerance, compare
from pyburnonnx.parity.compiled import CompiledModel, compile_one
from pyburnonnx.parity.reference import Reference
from pyburnonnx.parity.samples import Inputs, check_repeatable, nudged, read_inputs, with_results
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
    return read_inputs(inputs, conversion.program.inputs) if isinstance(inputs, Path) else [inputs or {}]


def tolerance_for(conversion: Conversion) -> Tolerance | None:
    """None where each output's dtype decides."""
    ops = {operation.op for operation in conversion.model.graph.operations}
    if any(op.startswith(("QuantizeLinear", "DynamicQuantize", "QLinear")) for op in ops):
        return QUANTISED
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
    conversion = convert(source, settings)
    require_cargo()
    report("running onnxruntime")
    reference, tolerance = Reference(source), tolerance or tolerance_for(conversion)
    samples = with_results(given_inputs(inputs, conversion), conversion, reference, SIZES_TRIED)
    check_repeatable(samples[0], conversion, reference)
    model = compile_one(conversion, backend)
    report("running the model")
    rounds = [(feed, list(_checks(model, reference, feed, expected, tolerance))) for feed, expected in samples]
    checks = [check for _, own in rounds for check in own]
    failing = [feed for feed, own in rounds if any(check.problem and not check.unsteady for check in own)]
    undecided = [feed for feed, own in rounds if any(check.unsteady for check in own)]
    if not failing + undecided:
        return Verification(True, checks)
    report("looking for the first node that differs")
    found = locate(source, conversion, (failing + undecided)[0], backend, tolerance, reproducer, not failing)
    return Verification(not failing and found is None, checks, found)


def _checks(
    model: CompiledModel, reference: Reference, feed: Inputs, expected: Inputs, tolerance: Tolerance | None
) -> Iterator[Check]:
    shapes = {name: list(np.shape(x[0] if isinstance(x, list) and x else x)) for name, x in feed.items()}
    result = model.measure(feed)
    if result.panic is not None:
        yield Check(shapes, "", 0, f"the model panicked: {result.panic}")
    for name, got in result.outputs.items():
        comparison = compare(got, expected[name], tolerance)
        check = Check(shapes, name, comparison.largest_error, comparison.problem)
        if check.problem and 0 < check.largest_error < math.inf:
            check.unsteady = bool(compare(reference.run(nudged(feed))[name], expected[name], tolerance).problem)
        yield check
