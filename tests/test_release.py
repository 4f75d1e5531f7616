"""What a release gave its users still holds. `python -m tests.test_release CHECKOUT` records it from that release."""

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
from tests.support.networks import encoder
from tests.test_conformance import published_cases

RELEASED = Path(__file__).with_name("released")
RECORD = RELEASED / "layout_2.txt"


def every_case():
    modules = [importlib.import_module(f"tests.{path.stem}") for path in sorted(RELEASED.parent.glob("test_*.py"))]
    tests = [test for module in modules for name, test in vars(module).items() if name.startswith("test_")]
    minilm = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    files = [Case("file", onnx.load(path), {}) for path in (DIGITS, minilm)]
    conformance = [Case(case.name, case.model, {}) for case in published_cases()]
    # What scikit-learn trains changes with its version.
    own = [case for test in tests for case in getattr(test, "cases", ()) if case.model.producer_name != "skl2onnx"]
    cases = [*LAYOUT_CASES, *files, *own, *conformance]
    return [replace(x, settings=x.settings | {"weights_layout": 2}) for x in cases]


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


def test_signatures_fields_and_keys_are_those_of_the_release(monkeypatch):
    monkeypatch.delenv("PYBURNONNX_VERIFY_IR")  # the models' own tests do that
    released = set(RECORD.read_text().splitlines())
    labels = {line.partition(" ")[0] for line in released}
    cases = [case for case in every_case() if label(case) in labels]
    current = {f"{label(case)} {interface.interface_of(case.model, case.settings)}" for case in cases}
    assert sorted(released - current) == [], "either the interface has changed, or a test model has gone"


def test_weights_that_the_release_fine_tuned_still_load():
    """`examples/fine_tune` saved them, after teaching the model that an upright bar is a 7."""
    bar = {"pixels": np.float32([np.isin(np.arange(64) % 8, (3, 4))])}
    variants = ({}, {"kernels": True}, {"burn_version": "0.21"})
    cases = [Case("digits", DIGITS, bar, settings) for settings in variants]
    for model in compile_cases(cases):
        assert model.run(bar)["probabilities"].argmax() == 1
        model.close()
        shutil.copy(RELEASED / "digits_tuned.bpk", model._weights)
        assert model.run(bar)["probabilities"].argmax() == 7


def test_blocks_that_the_release_fine_tuned_still_load():
    """Release 30c8463 trained `encoder(2)` for one step, saved it with Burn's store, and then gave this loss."""
    x = {"x0": np.sin(np.arange(32, dtype=np.float32)).reshape(1, 2, 16)}
    for model in compile_cases([encoder(2), encoder(2, kernels=True)]):
        shutil.copy(RELEASED / "encoder_tuned.bpk", model._weights)
        assert np.square(model.run(x)["x2"]).mean() == pytest.approx(1.9909393, rel=1e-5)


def record(checkout):
    """Adds the test models that the release converts. Those for which its result was wrong may differ now."""
    assert Path(pyburnonnx.__file__).parents[1] != Path(checkout).resolve(), "run this in the newer checkout"
    cases = every_case()
    request = pickle.dumps([(case.model, case.settings) for case in cases])
    environment = os.environ | {"PYTHONPATH": checkout}
    reply = subprocess.check_output([sys.executable, "-P", interface.__file__], input=request, env=environment)
    lines = set()
    for case, released in zip(cases, pickle.loads(reply)):
        if released and released == interface.interface_of(case.model, case.settings):
            lines.add(f"{label(case)} {released}\n")
        elif released:
            print(f"{case.name} differs, and is left out; check that the release's result was wrong")
    RECORD.write_text("".join(sorted(lines)))


if __name__ == "__main__":
    record(sys.argv[1])
