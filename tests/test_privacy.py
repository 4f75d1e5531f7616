"""Nothing about the user or their machine leaves it unasked."""

import os
import subprocess
import sys

import onnx
import pytest

import pyburnonnx
from tests.support.models import parse

PERSONAL = {
    "author": "Zed Example",
    "model_author": "Zed",
    "createdBy": "zed",
    "checkpoint_dir": "zed",
    "description": "Trained on /home/zed/data",
    "source": r"C:\Users\zed\net",
    "args": r"{'data': '\\\\server\\zed', 'half': False}",
    "config": '{"notes": {"author": "Zed"}}',
    "run": "zed/best.pt",
    "home": "~/zed",
    "comment": "ask zed@example.org",
    "/home/zed/key": "1",
}
USEFUL = {
    "names": "{0: 'N/A', 1: 'and/or', 2: 'user'}",
    "vocabulary": '{"author": 7, "</s>": 2, "/": 3}',
    "license": "AGPL-3.0 (https://example.org/license)",
    "num_users": "943",
    "task": "detect",
}


def test_paths_and_authors_stay_out_of_the_source():
    onnx.helper.set_model_props(model := parse("(float[2] x) => (float[2] y) { y = Relu(x) }"), PERSONAL | USEFUL)
    rust = pyburnonnx.inspect(model).rust
    assert [line for line in rust.splitlines() if "zed" in line.lower().replace("sized", "")] == []
    assert all(f"pub const {key.upper()}:" in rust for key in USEFUL)


@pytest.mark.parametrize("variable", ["ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY"])
@pytest.mark.parametrize(("given", "result"), [(None, "1"), ("0", "0")])
def test_telemetry_is_off_unless_the_user_has_chosen(variable, given, result):
    environment = {name: value for name, value in (os.environ | {variable: given}).items() if value is not None}
    program = f"import os, pyburnonnx; print(os.environ['{variable}'], end='')"
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True) == result
