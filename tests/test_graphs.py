"""Random whole graphs against onnxruntime, with and without the passes and the kernels."""

import multiprocessing
import random
import re
from concurrent.futures import ProcessPoolExecutor

import onnx

from pyburnonnx.compiler import Conversion
from tests.support.graphs.check import MODES, Trial, check
from tests.support.graphs.grow import sample
from tests.support.graphs.samples import Sample
from tests.support.graphs.shrink import shrink
from tests.support.models import normal, parse

QUICK, LONG = 48, 5000
IN_A_CRATE = 250
MOST_SHRUNK = 8


def trials_of(graph):
    """All modes would cost several times as much, so the graph's name draws the second."""
    first, *others = MODES
    return [Trial(graph, first), Trial(graph, random.Random(graph.name).choice(others))]


def failures_among(seeds):
    """One for each graph that fails."""
    failures = check([trial for seed in seeds for trial in trials_of(sample(seed))])
    return list({failure.sample.name: failure for failure in reversed(failures)}.values())[::-1]


def report(failure, folder, shrunk):
    path = failure.sample.save(folder)
    text = onnx.printer.to_text(failure.sample.model.graph) if shrunk else ""
    without_weights = re.sub(r"\{[^{}\n]{60,}\}", "{...}", text)
    return f"{path}, in mode {failure.mode}: {failure.stage}: {failure.reason[:1000]}\n{without_weights}"


def test_random_graphs_equal_onnxruntime(request, tmp_path):
    long = request.config.getoption("--long")
    seeds = [f"{long or 0}_{k}" for k in range(QUICK if long is None else LONG)]
    batches = [seeds[start : start + IN_A_CRATE] for start in range(0, len(seeds), IN_A_CRATE)]
    # One process grows and converts its graphs while the other's are compiled.
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        found = [failure for failures in pool.map(failures_among, batches) for failure in failures]
    reports = [report(failure, tmp_path, shrunk=True) for failure in shrink(found[:MOST_SHRUNK])]
    reports += [report(failure, tmp_path, shrunk=False) for failure in found[MOST_SHRUNK:]]
    assert not reports, f"{len(reports)} of {len(seeds)} graphs fail:\n\n" + "\n\n".join(reports)


def test_a_wrong_result_is_found_and_shrunk(monkeypatch):
    rust = Conversion.rust
    monkeypatch.setattr(Conversion, "rust", lambda *args, **kwargs: rust(*args, **kwargs).replace(".sin()", ".cos()"))
    model = parse(
        "(float[n, 4] x) => (y) { a = MatMul(x, w) b = Relu(a) c = Sin(b) d = Add(c, a) y = Softmax(d) }",
        w=normal(4, 4),
    )
    graph = Sample.of("broken", model, [{"x": normal(2, 4)}, {"x": normal(3, 4)}])
    (failure,) = shrink(check([Trial(graph, "default")]))
    assert failure.stage == "wrong"
    assert [node.op_type for node in failure.sample.model.graph.node] == ["Sin"]
