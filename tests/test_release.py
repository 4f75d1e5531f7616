"""What a release gave its users still holds. `python -m tests.test_release CHECKOUT LAYOUT` records it."""

import hashlib
import importlib
import os
import pickle
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download

import pyburnonnx
from tests.support import interface
from tests.support.batch import compile_cases
from tests.support.layouts import LAYOUT_CASES
from tests.support.models import DIGITS, Case
from tests.test_conformance import published_cases

RELEASED = Path(__file__).with_name("released")


def every_case(layout):
    modules = [importlib.import_module(f"tests.{path.stem}") for path in sorted(RELEASED.parent.glob("test_*.py"))]
    tests = [test for module in modules for name, test in vars(module).items() if name.startswith("test_")]
    minilm = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    files = [Case("file", onnx.load(path), {}) for path in (DIGITS, minilm)]
    conformance = [Case(case.name, case.model, {}) for case in published_cases()]
    # What scikit-learn trains changes with its version.
    own = [case for test in tests for case in getattr(test, "cases", ()) if case.model.producer_name != "skl2onnx"]
    cases = [*LAYOUT_CASES, *files, *own, *conformance]
    return cases if layout == 1 else [replace(x, settings=x.settings | {"weights_layout": layout}) for x in cases]


def label(case):
    """It stays the same when a table's rows move, or the random weights change."""
    graph = case.model.graph
    outline = (
        [(node.op_type, *node.input, *(attribute.name for attribute in node.attribute)) for node in graph.node],
        [onnx.printer.to_text(onnx.helper.make_graph([], "", graph.input, []))],
        [(tensor.name, tensor.data_type, *tensor.dims) for tensor in graph.initializer],
        sorted(case.settings.items()),
    )
    return f"{graph.node[-1].op_type if graph.node else ''}-{hashlib.sha256(repr(outline).encode()).hexdigest()[:8]}"


@pytest.mark.parametrize("layout", [1, 2])
def test_signatures_fields_and_keys_are_those_of_the_release(layout, monkeypatch):
    monkeypatch.delenv("PYBURNONNX_VERIFY_IR")  # the models' own tests do that
    released = set((RELEASED / f"layout_{layout}.txt").read_text().splitlines())
    labels = {line.partition(" ")[0] for line in released}
    cases = [case for case in every_case(layout) if label(case) in labels]
    current = {f"{label(case)} {interface.interface_of(case.model, case.settings)}" for case in cases}
    assert sorted(released - current) == [], "either the interface has changed, or a test model has gone"


@pytest.mark.parametrize("layout, file", [(1, "digits_tuned.bpk")])
def test_weights_that_the_release_fine_tuned_still_load(layout, file):
    """`examples/fine_tune` saved them, after teaching the model that an upright bar is a 7."""
    bar = {"pixels": np.float32([np.isin(np.arange(64) % 8, (3, 4))])}
    variants = ({}, {"kernels": True}, {"burn_version": "0.21"})
    cases = [Case("digits", DIGITS, bar, settings | {"weights_layout": layout}) for settings in variants]
    for model in compile_cases(cases):
        assert model.run(bar)["probabilities"].argmax() == 1
        model.close()
        shutil.copy(RELEASED / file, model._weights)
        assert model.run(bar)["probabilities"].argmax() == 7


def record(checkout, layout):
    """Adds the test models that the release converts. Those for which its result was wrong may differ now."""
    assert Path(pyburnonnx.__file__).parents[1] != Path(checkout).resolve(), "run this in the newer checkout"
    cases = every_case(layout)
    request = pickle.dumps([(case.model, case.settings) for case in cases])
    environment = os.environ | {"PYTHONPATH": checkout}
    reply = subprocess.check_output([sys.executable, "-P", interface.__file__], input=request, env=environment)
    lines = set()
    for case, released in zip(cases, pickle.loads(reply)):
        if released and released == interface.interface_of(case.model, case.settings):
            lines.add(f"{label(case)} {released}\n")
        elif released:
            print(f"{case.name} differs, and is left out; check that the release's result was wrong")
    (RELEASED / f"layout_{layout}.txt").write_text("".join(sorted(lines)))


if __name__ == "__main__":
    record(sys.argv[1], int(sys.argv[2]))
