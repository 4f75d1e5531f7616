"""Compiles many cases in one crate, and compares each with onnxruntime."""

import os

import pytest

from pyburnonnx import BuildError, PyBurnOnnxError
from pyburnonnx.compiler import convert
from pyburnonnx.modelgen import settings_from
from pyburnonnx.parity.compare import compare
from pyburnonnx.parity.compiled import compile_all
from pyburnonnx.parity.reference import Reference
from pyburnonnx.settings import Backend

FROM_ENVIRONMENT = {"burn_version": os.environ.get("TEST_BURN"), "kernels": bool(os.environ.get("TEST_KERNELS"))}
BACKEND = Backend(os.environ.get("TEST_BACKEND", "flex"))


def compile_cases(cases, backend=BACKEND):
    """For each case, its compiled model or the error."""
    results, groups = {}, {}
    for k, case in enumerate(cases):
        settings = settings_from(FROM_ENVIRONMENT | case.settings)
        try:
            groups.setdefault(settings.burn, {})[k] = convert(case.model, settings)
        except PyBurnOnnxError as error:
            results[k] = error
    for group in groups.values():
        results |= zip(group, compile_all(list(group.values()), backend, checked=False))
    return [results[k] for k in range(len(cases))]


def problem_of(case, compiled, tolerance=None):
    """None if the case passes; else the stage at which it fails, and why."""
    if isinstance(compiled, Exception):
        return "uncompilable" if isinstance(compiled, BuildError) else "refused", str(compiled)
    expected = case.expected or Reference(case.model).run(case.inputs)
    try:
        outputs = compiled.run(case.inputs)
    except PyBurnOnnxError as error:
        return "panic", str(error)
    finally:
        compiled.close()
    problems = (compare(outputs[name], wanted, tolerance).problem for name, wanted in expected.items())
    return next((("wrong", problem) for problem in problems if problem), None)


def agreement_test(cases, tolerance=None, backend=BACKEND):
    """A test function with one case for each parameter. The first to run compiles them all."""
    cases, compiled = list(cases), []

    @pytest.mark.parametrize("k", range(len(cases)), ids=[case.name for case in cases])
    def test(k):
        compiled.extend([] if compiled else compile_cases(cases, backend))
        problem = problem_of(cases[k], compiled[k], tolerance)
        assert problem is None, problem

    test.cases = cases
    return test


def variants_of(rows):
    return [case for k, entry in enumerate(rows) for case in entry.variants(f"{entry.op.rpartition('.')[2]}{k}")]
