"""The other tests run with the newest onnx that is accepted. With the oldest, the same Rust is written."""

import os
import pickle
import re
import subprocess
import sys

import pytest

from tests.support.models import ROOT
from tests.test_conformance import published_cases

CONVERT_EACH = """
import pickle, sys, onnx, pyburnonnx
def outcome(data):
    try:
        found = pyburnonnx.inspect(onnx.ModelProto.FromString(data))
    except pyburnonnx.InvalidModelError as error:
        return str(error)
    return found.rust or str(found.blockers)
pickle.dump((onnx.__version__, list(map(outcome, pickle.load(sys.stdin.buffer)))), sys.stdout.buffer)
"""


def outcomes(models, *folders):
    path = os.pathsep.join(map(str, [*folders, ROOT]))
    options = {"input": pickle.dumps(models), "env": os.environ | {"PYTHONPATH": path}}
    return pickle.loads(subprocess.check_output([sys.executable, "-c", CONVERT_EACH], **options))


@pytest.mark.platforms
def test_a_model_converts_alike_or_is_refused(tmp_path):
    oldest = re.search(r'"onnx>=([\d.]+),', (ROOT / "pyproject.toml").read_text())[1]
    subprocess.check_call(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "-t", tmp_path, f"onnx=={oldest}"]
    )
    cases = [case for case in published_cases() if "_expanded" not in case.name]
    models = [case.model.SerializeToString() for case in cases]
    (version, old), (_, new) = outcomes(models, tmp_path), outcomes(models)
    different = {case.name: a for case, a, b in zip(cases, old, new) if a != b}
    assert version.startswith(oldest) and len(different) < len(cases) / 2
    assert [name for name, text in different.items() if not re.search("upgrade onnx|it is not supported", text)] == []
