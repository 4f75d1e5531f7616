"""A scikit-learn pipeline with a text column, through `verify`, `crate` and `predict`."""

import shutil

import numpy as np
import pytest

import pyburnonnx
from pyburnonnx.ir.dtypes import STRING
from pyburnonnx.ir.program import Port
from pyburnonnx.parity.values import value_for
from tests.support.models import DIGITS, ROOT, parse
from tests.support.programs import cargo, cli
from tests.support.projects import share_build

TICKETS = ROOT / "examples/table/tickets.onnx"


def test_verify_makes_up_texts():
    done = cli("verify", TICKETS)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_crate_passes_its_recorded_test_and_predicts_rows(tmp_path):
    crate = tmp_path / "tickets"
    assert cli("crate", TICKETS, crate, "--kernels").returncode == 0
    assert "regex" in (crate / "Cargo.toml").read_text()
    share_build(crate)
    shutil.copy(ROOT / "tests/support/rows.rs", crate / "tests")
    done = cargo(crate, "test", "--test", "onnxruntime", "--test", "rows")
    assert "outputs_equal_those_of_onnxruntime ... ok" in done.stdout and "3 passed" in done.stdout
    cargo(crate, "clippy", "--all-targets", "--", "-D", "warnings")


def test_another_crate_has_neither_regex_nor_rows(tmp_path):
    assert cli("crate", DIGITS, tmp_path).returncode == 0
    assert "regex" not in (tmp_path / "Cargo.toml").read_text()
    assert "struct Row" not in (tmp_path / "src/model.rs").read_text()


def test_a_model_that_mixes_its_rows_has_no_predict():
    def rust(body):
        return pyburnonnx.inspect(parse(f"(float[n, 1] x) => (float[m, 1] y) {{ y = {body} }}")).rust

    assert "fn predict" in rust("Relu(x)")
    assert "fn predict" not in rust("ReduceMean(x)")


@pytest.mark.parametrize("given", [[["a"], []], [[1]], ["a"], [["\ud800"]], np.array([[b"a"]])])
def test_python_refuses_what_is_not_a_table_of_text(given):
    port = Port("x", STRING, ("n", 1))
    with pytest.raises(pyburnonnx.InputError, match=r"should be string \[n, 1\]"):
        value_for(port, given)
