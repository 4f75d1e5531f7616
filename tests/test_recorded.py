"""The test of a generated crate fails for a model that is wrong."""

import re

import numpy as np
import onnx
import pytest

import pyburnonnx
from tests.support import decoders
from tests.support.models import normal, parse
from tests.support.programs import cargo, cli, linted
from tests.support.projects import share_build

OUTPUT = r'values: include_bytes!\("(.*)"\),\s*relative: (.*),\s*absolute: (.*),\s*scale: (?:None|Some\((.*)\)),'
# Like a detector, it answers noise with almost nothing, and a light page with more.
DETECTOR = parse(
    "(float[1, 3, 48, 48] x) => (y) { a = AveragePool<kernel_shape=[12, 12]>(x) "
    "b = Mul(a, k) c = Sub(b, k) y = Exp(c) }",
    k=np.float32(20),
)
FAINT = parse(
    "(float[1, 8] x) => (y) { h = MatMul(x, w) t = Tanh(h) y = Mul(t, k) }", w=normal(8, 8), k=np.float32(3e-9)
)


def recorded_outputs(crate):
    text = (crate / "examples/recorded/mod.rs").read_text()
    for file, relative, absolute, scale in re.findall(OUTPUT, text):
        path = crate / "examples/recorded" / file
        yield path, float(relative), float(absolute.replace("f64::INFINITY", "inf")), float(scale or "inf")


def passes(crate, factor):
    """For each output, what the crate's test would say if it were multiplied."""

    def verdict(path, relative, absolute, scale):
        wanted = np.frombuffer(path.read_bytes())
        is_near = (np.abs(wanted * factor - wanted) <= absolute + relative * np.abs(wanted)).all()
        return bool(is_near and (abs(factor - 1) <= scale or not wanted.any()))

    return [verdict(*output) for output in recorded_outputs(crate)]


def test_inputs_are_chosen_that_give_the_output_a_range(tmp_path):
    assert pyburnonnx.crate(DETECTOR, tmp_path).weaknesses == []
    ((path, *_),) = recorded_outputs(tmp_path)
    assert np.ptp(np.frombuffer(path.read_bytes())) > 0.5


@pytest.mark.parametrize("weights", ["f32", "bf16"])
def test_the_tolerance_follows_a_small_output(weights, tmp_path):
    assert pyburnonnx.crate(FAINT, tmp_path, weights=weights).weaknesses == []
    assert (passes(tmp_path, 0.9), passes(tmp_path, 1.0001)) == ([False], [True])


def test_the_built_test_passes_and_fails_alike(tmp_path):
    pyburnonnx.crate(FAINT, tmp_path, kernels=False)
    share_build(tmp_path)
    assert "1 passed" in cargo(tmp_path, "test", "--test", "onnxruntime").stdout
    code = tmp_path / "src/model.rs"
    code.write_text(code.read_text().replace("3e-9", "2.7e-9"))
    assert "1 failed" in cargo(tmp_path, "test", "--test", "onnxruntime", check=False).stdout


def test_the_built_test_steps_through_the_state(tmp_path):
    """Only the branch with a past reads the encoder's cache."""
    pyburnonnx.crate(decoders.merged(), tmp_path, kernels=False)
    share_build(tmp_path)
    assert "1 passed" in linted(tmp_path, "test", "--test", "onnxruntime").stdout
    code = tmp_path / "src/model/named_values.rs"
    right = code.read_text()
    code.write_text(wrong := re.sub(r"let has_past = [^;]*;", lambda line: line[0].replace("> 0", "> 99"), right))
    assert wrong != right and "logits in step 1" in cargo(tmp_path, "test", "--test", "onnxruntime", check=False).stdout


@pytest.mark.parametrize(
    ("body", "weakness"),
    [
        ("y = Sub(x, x)", "only zeros"),
        ("a = Abs(x) b = Add(a, one) y = Sign(b)", "one value throughout"),
        ("a = Mul(x, large) b = Mul(a, large) y = Sin(b)", "last bits"),
        ("a = Tanh(x) b = Div(a, large) c = Div(b, large) d = Add(c, one) y = Sub(d, one)", "10% too small"),
    ],
)
def test_a_test_that_proves_little_is_warned_of(body, weakness, tmp_path):
    model = parse(f"(float[64] x) => (float[64] y) {{ {body} }}", one=np.float32(1), large=np.float32(2000))
    (found,) = pyburnonnx.crate(model, tmp_path).weaknesses
    assert weakness in found


def test_the_command_prints_the_warning(tmp_path):
    onnx.save(parse("(float[4] x) => (float[4] y) { y = Sub(x, x) }"), tmp_path / "model.onnx")
    assert cli("crate", tmp_path / "model.onnx", tmp_path / "crate").stderr.startswith("warning: ")
