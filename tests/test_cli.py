import json
import os
import subprocess
import sys

import onnx
import pytest

import pyburnonnx
from pyburnonnx.emit.seals import sealed
from tests.support.models import DIGITS, parse
from tests.support.networks import encoder
from tests.support.programs import cli


def test_help_does_not_import_onnx():
    command = [sys.executable, "-X", "importtime", "-m", "pyburnonnx", "convert", "--help"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "--load-strategy" in done.stdout
    assert not [line for line in done.stderr.splitlines() if line.split()[-1] in ("onnx", "numpy")]


def test_converting_twice_gives_the_same_bytes(tmp_path):
    onnx.save(encoder().model, model := tmp_path / "modèle un.onnx")
    results = []
    for hash_seed in "12":
        done = cli("convert", model, tmp_path / "out", "--development", env=os.environ | {"PYTHONHASHSEED": hash_seed})
        assert done.returncode == 0
        results.append({path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()})
    assert results[0] == results[1]
    assert sorted(results[0]) == [f"modèle un.{ending}" for ending in ("bpk", "graph.txt", "onnx.txt", "rs")]


def test_a_refusal_lists_every_blocker(tmp_path):
    model = parse("(float[2] x) => (float[2] y) { a = local.First(x) b = local.Second(x) y = Add(a, b) }")
    onnx.save(model, tmp_path / "model.onnx")
    done = cli("convert", tmp_path / "model.onnx", tmp_path / "out")
    assert (done.returncode, done.stdout) == (1, "")
    assert all(word in done.stderr for word in ("First", "Second", "--custom-op"))
    assert "Traceback" not in done.stderr and "\x1b" not in done.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "flags", [["--dim", "batch"], ["--dim", "ghost=1"], ["--burn", "0.21", "--kernels"], ["--nope"]]
)
def test_wrong_usage_has_status_2(flags, tmp_path):
    assert cli("convert", DIGITS, tmp_path, *flags).returncode == 2


def test_a_custom_operator_gets_the_node_as_an_old_opset_spells_it(tmp_path):
    onnx.save(parse("(float[2] x) => (float[2] y) { y = Clip<min=1.0, max=2.0>(x) }", 9), tmp_path / "model.onnx")
    cli("convert", tmp_path / "model.onnx", tmp_path, "--custom-op", "Clip=own")
    assert "own(x, 2.0_f32, 1.0_f32)" in (tmp_path / "model.rs").read_text()


def test_the_flags_of_onnx2burn(tmp_path):
    flags = ["--no-simplify", "--no-partition", "--no-development", "--embed-states"]
    assert cli("convert", DIGITS, tmp_path, *flags).returncode == 0
    settings = {"simplify": False, "partition": False, "load_strategy": "embedded"}
    expected = pyburnonnx.inspect(DIGITS, **settings).rust.replace("model.bpk", "digits.bpk")
    assert (tmp_path / "digits.rs").read_text() == sealed(expected) and "from_embedded" in expected
    assert not list(tmp_path.glob("*.txt"))


def test_only_commands_that_compile_need_cargo(tmp_path):
    without = os.environ | {"PATH": ""}
    assert json.loads(cli("inspect", DIGITS, "--json", env=without).stdout)["parameters"] == 3610
    done = cli("verify", DIGITS, env=without)
    assert done.returncode == 1 and "cargo is not on the PATH" in done.stderr
