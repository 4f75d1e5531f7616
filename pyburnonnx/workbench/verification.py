"""Compares a compiled model with onnxruntime."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pyburnonnx.compiler import Conversion, convert
from pyburnonnx.frontend.load import ModelSource
from pyburnonnx.ir.dtypes import DType
from pyburnonnx.parity.cargo import require_cargo
from pyburnonnx.parity.compare import QUANTISED, Tolerance, compare
from pyburnonnx.parity.compiled import compile_one
from pyburnonnx.parity.reference import Reference
from pyburnonnx.parity.samples import Inputs, check_repeatable, read_inputs, with_results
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
    model, checks, failing = compile_one(conversion, backend), list[Check](), list[Inputs]()
    report("running the model")
    for feed, expected in samples:
        shapes = {
            name: list(np.shape(value[0] if isinstance(value, list) and value else value))
            for name, value in feed.items()
        }
        result = model.measure(feed)
        if result.panic is not None:
            checks.append(Check(shapes, "", 0, f"the model panicked: {result.panic}"))
        for name, got in result.outputs.items():
            comparison = compare(got, expected[name], tolerance)
            checks.append(Check(shapes, name, comparison.largest_error, comparison.problem))
        failing += [feed] * (not failing and any(check.problem for check in checks))
    if not failing:
        return Verification(True, checks)
    report("looking for the first node that differs")
    return Verification(False, checks, locate(source, conversion, failing[0], backend, tolerance, reproducer))
