"""Random nodes against onnxruntime. Hypothesis only draws them, so that one crate can hold them all."""

import contextlib

import onnx
from hypothesis import HealthCheck, Phase, given, seed, settings

from pyburnonnx import ReferenceRunError
from pyburnonnx.parity.reference import Reference
from tests.support import strategies
from tests.support.batch import compile_cases, problem_of

QUICK, LONG = 500, 8000


def test_random_nodes_equal_onnxruntime(request):
    long, cases = request.config.getoption("--long"), []

    @seed(long or 0)
    @settings(
        max_examples=QUICK if long is None else LONG,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(strategies.cases())
    def collect(case):
        with contextlib.suppress(ReferenceRunError):
            case.expected = Reference(case.model).run(case.inputs)
            cases.append(case)

    collect()
    assert len(cases) > QUICK // 2
    failures = [
        f"{problem}\n{onnx.printer.to_text(case.model.graph)[:600]}\n{str(case.inputs)[:600]}"
        for case, compiled in zip(cases, compile_cases(cases))
        if (problem := problem_of(case, compiled))
    ]
    assert not failures, f"{len(failures)} of {len(cases)} fail:\n" + "\n\n".join(failures)
