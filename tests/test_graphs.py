"""Random whole graphs against onnxruntime, with and without the passes and the kernels."""

import itertools
import random

import onnx

from tests.support.graphs.check import MODES, Trial, check
from tests.support.graphs.grow import samples
from tests.support.graphs.shrink import shrink

QUICK, LONG = 48, 5000
IN_A_CRATE = 100
MOST_SHRUNK = 8


def trials_of(sample):
    """All four modes would cost twice as much, so the sample's name draws the second."""
    first, *others = MODES
    return [Trial(sample, first), Trial(sample, random.Random(sample.name).choice(others))]


def test_random_graphs_equal_onnxruntime(request, tmp_path):
    long = request.config.getoption("--long")
    graphs = itertools.islice(samples(long or 0), QUICK if long is None else LONG)
    failures = {}
    while batch := list(itertools.islice(graphs, IN_A_CRATE)):
        for failure in check([trial for sample in batch for trial in trials_of(sample)]):
            failures.setdefault(failure.sample.name, failure)
    found = list(failures.values())
    reports = [report(failure, tmp_path, shrunk=True) for failure in shrink(found[:MOST_SHRUNK])]
    reports += [report(failure, tmp_path, shrunk=False) for failure in found[MOST_SHRUNK:]]
    assert not reports, f"{len(reports)} graphs fail:\n\n" + "\n\n".join(reports)


def report(failure, folder, shrunk):
    path = failure.sample.save(folder)
    text = onnx.printer.to_text(failure.sample.model.graph) if shrunk else ""
    return f"{path}, in mode {failure.mode}: {failure.stage}: {failure.reason[:1000]}\n{text}"
