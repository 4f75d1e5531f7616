"""`verify`, `bench` and `inspect`."""

import json
import re
import shutil

import numpy as np
import onnx
import pytest

import pyburnonnx
from pyburnonnx.ir.dtypes import DType
from pyburnonnx.parity.compare import Tolerance, compare
from pyburnonnx.parity.noise import Spread
from pyburnonnx.settings import CustomOp
from pyburnonnx.workbench.page import page
from tests.support.models import DIGITS, normal, parse
from tests.support.networks import convolutional, encoder
from tests.support.programs import cli

WRONG_SOFTMAX = """use burn::prelude::*;

pub fn softmax(x: Tensor<4>, _axis: i64) -> Tensor<4> {
    burn::tensor::activation::softmax(x, 2)
}
"""
SHORT_INPUT = ["--dim", "batch_size=1", "--dim", "sequence_length=6"]


def test_the_published_minilm(minilm):
    assert pyburnonnx.verify(minilm, kernels=True).passed
    before_the_helpers = pyburnonnx.inspect(minilm).rust.partition("\nfn ")[0]
    assert len(before_the_helpers.splitlines()) < 400


def test_verify_names_a_wrong_node_deep_in_minilm_and_cuts_it_out(minilm, tmp_path):
    node = [node.name for node in onnx.load(minilm).graph.node if node.op_type == "Softmax"][3]
    (tmp_path / "wrong.rs").write_text(WRONG_SOFTMAX)
    flags = ["--custom-op", f"Softmax@{node}=wrong::softmax", "--include", "wrong.rs"]
    done = cli("verify", minilm, *flags, *SHORT_INPUT, "--no-kernels", "--json", cwd=tmp_path)
    found = json.loads(done.stdout)["divergence"]
    assert (done.returncode, found["node"]) == (1, node)
    cli("convert", minilm, ".", *flags, *SHORT_INPUT, cwd=tmp_path)
    assert (tmp_path / "model.rs").read_text().splitlines()[found["line"] - 1].strip() == found["code"].splitlines()[0]
    assert "wrong::softmax" in found["code"]
    small = tmp_path / found["reproducer"]
    assert len(onnx.load(small / "model.onnx").graph.node) == 1
    again = ["verify", small / "model.onnx", "--inputs", small / "test_data_set_0", "--no-kernels"]
    assert [cli(*again, *more, cwd=tmp_path).returncode for more in (flags, [])] == [1, 0]


def test_verify_tries_several_sizes_with_and_without_the_kernels():
    result = pyburnonnx.verify(encoder().model)
    assert result.passed and len({str(check.shapes) for check in result.checks}) == 3
    assert {check.kernels for check in result.checks} == {False, True}


@pytest.mark.parametrize("precision", ["f16", "bf16"])
def test_narrow_weights_halve_the_file(precision, tmp_path):
    for name in ("f32", precision):
        pyburnonnx.ModelGen().input(DIGITS).out_dir(tmp_path / name).weights(name).run_from_cli()
    assert (tmp_path / precision / "digits.bpk").stat().st_size < 0.55 * (tmp_path / "f32/digits.bpk").stat().st_size
    assert pyburnonnx.verify(DIGITS, weights=precision, inputs=DIGITS.with_name("seven.npz")).passed


def test_an_output_that_amplifies_rounding_is_undecided_but_a_wrong_node_before_it_is_found(tmp_path):
    text = "(float[500] x) => (float[500] y) { a = Tanh(x) b = Mul(a, large) y = Sin(b) }"
    model = parse(text, large=np.float32(1e6))
    result = pyburnonnx.verify(model, kernels=False)
    assert result.passed and result.checks[0].unsteady
    (tmp_path / "wrong.rs").write_text("pub fn same<T>(x: T) -> T { x }")
    result = pyburnonnx.verify(model, custom_ops=[CustomOp("Tanh", "wrong::same")], includes=[tmp_path / "wrong.rs"])
    assert (result.passed, result.divergence.operator) == (False, "Tanh")


def test_a_difference_within_onnxruntimes_own_noise_passes_also_where_the_inputs_are_integers():
    text = "(int64[200] ids) => (y) { x = Gather(table, ids) a = MatMul(x, w) b = Mul(a, large) y = Sin(b) }"
    model = parse(text, table=normal(200, 64), w=normal(64, 64) / 8, large=np.float32(300))
    result = pyburnonnx.verify(model)
    assert result.passed and not any(check.unsteady for check in result.checks)
    assert max(check.largest_error for check in result.checks) > 1.1e-4, "more than f32's tolerance near 0"


def test_a_node_that_cannot_reach_the_output_is_not_blamed(tmp_path):
    text = """(float[64] x, float[1] level) => (y) {
        noise = RandomNormalLike(x) wrong = Cos(x) both = Add(noise, wrong) muted = Mul(both, level)
        sum = Add(x, muted) y = Tanh(sum)
    }"""
    (tmp_path / "wrong.rs").write_text("pub fn same<T>(x: T) -> T { x }")
    wrong = {"custom_ops": [CustomOp(op, "wrong::same") for op in ("Cos", "Tanh")], "includes": [tmp_path / "wrong.rs"]}
    result = pyburnonnx.verify(parse(text), kernels=False, **wrong)
    assert (result.passed, result.divergence.operator) == (False, "Tanh")


def test_a_crate_is_verified_with_its_own_settings_and_inputs(tmp_path):
    shutil.copy(DIGITS, tmp_path)
    inputs = {"pixels": normal(5, 64)}
    pyburnonnx.crate([tmp_path / "digits.onnx", DIGITS], tmp_path / "crate", inputs=inputs, weights="bf16")
    result = pyburnonnx.verify(tmp_path / "crate")
    assert result.passed and max(check.largest_error for check in result.checks) > 1e-5, "bf16 rounds that much"
    assert [(check.kernels, check.shapes) for check in result.checks] == [(True, {"pixels": [5, 64]})] * 2
    assert cli("verify", tmp_path / "crate", "--weights", "f16").returncode == 2


def quantised_on_ids():
    """All its inputs are integers. Each id's row holds exact ties, which may round either way."""
    text = """(int64[n, 20] ids) => (float[n, 20, 8] y) {
        rows = Gather(table, ids)
        steps, size, zero = DynamicQuantizeLinear(rows)
        sums = MatMulInteger(steps, w, zero)
        floats = Cast<to=1>(sums)
        scaled = Mul(floats, size)
        y = Neg(scaled)
    }"""
    table = np.random.default_rng(0).integers(0, 256, (16, 64)).astype(np.float32)
    table[:, :3] = 0, 255, 100.5
    return parse(text, table=table, w=np.random.default_rng(0).integers(-60, 60, (64, 8), np.int8))


def test_a_quantised_model_passes_but_not_when_it_is_off_by_a_twentieth(tmp_path):
    (tmp_path / "wrong.rs").write_text("pub fn neg<T: core::ops::Mul<f32, Output = T>>(x: T) -> T { x * -1.05 }")
    wrong = {"custom_ops": [CustomOp("Neg", "wrong::neg")], "includes": [tmp_path / "wrong.rs"]}
    assert pyburnonnx.verify(quantised_on_ids()).passed
    result = pyburnonnx.verify(quantised_on_ids(), **wrong)
    assert (result.passed, result.divergence.operator) == (False, "Neg")


STATIC = "(float[2] x) => (float[2] y) { q = QuantizeLinear(x, step) y = DequantizeLinear(q, step) }"


@pytest.mark.parametrize(("second", "steps_allowed"), [(7.2, 0), (7.5, 3)])
def test_a_crate_allows_a_quantised_model_a_step_only_near_a_tie(second, steps_allowed, tmp_path):
    pyburnonnx.crate(parse(STATIC, step=np.float32(1)), tmp_path, inputs={"x": np.float32([200, second])})
    assert recorded_allowance(tmp_path) == pytest.approx(steps_allowed, abs=0.03)


def test_ties_are_found_also_where_all_inputs_are_integers(tmp_path):
    model = quantised_on_ids()
    pyburnonnx.crate(model, tmp_path)
    tied_row = onnx.numpy_helper.to_array(model.graph.initializer[1])[2]
    assert recorded_allowance(tmp_path) == pytest.approx(3 * int(np.abs(tied_row).max()), rel=0.02)


def test_a_wrong_scale_shows_through_the_noise_of_a_deep_quantised_model():
    expected, (seen, ours) = normal(5000), normal(2, 5000) / 20
    spread = Spread(is_quantised=True)
    spread.include(expected * 1.003 + seen, expected)
    tolerance = spread.widen(Tolerance.of(DType.F32), is_tensor=True)
    assert compare(expected + ours / 2, expected, tolerance).problem is None
    assert "as a whole" in compare(expected * 1.05 + ours / 2, expected, tolerance).problem


def test_one_run_bounds_small_noise_but_not_chaos():
    expected, small, large = normal(100), Spread(), Spread()
    small.include(expected + np.float32(0.01), expected)
    large.include(expected + np.float32(0.5), expected)
    far = compare(expected + np.float32(5), expected)
    assert (small.explains(far), large.explains(far)) == (False, True)


def recorded_allowance(crate):
    return float(re.search(r"absolute: (\d\S+),", (crate / "examples/recorded/mod.rs").read_text())[1])


def test_nan_on_one_side_is_a_difference():
    number, nan = np.float32([1]), np.float32([np.nan])
    assert [bool(compare(*pair).problem) for pair in ((nan, number), (number, nan), (nan, nan))] == [True, True, False]


def test_bench_splits_the_time_by_layer():
    result = pyburnonnx.bench(convolutional().model, seconds=0, profile=True)
    assert result.burn.calls and result.onnxruntime.calls
    assert {"conv", "linear"} <= {layer.operation for layer in result.profile}
    assert len({layer.share for layer in result.profile}) > 1


def test_inspect_counts_parameters_and_arithmetic():
    result = pyburnonnx.inspect(DIGITS, dims={"batch": 1})
    assert (result.parameters, result.multiply_adds) == (64 * 48 + 48 + 48 * 10 + 10, "3.55k")


def test_inspect_estimates_the_peak_of_memory():
    assert pyburnonnx.inspect(DIGITS).peak_bytes == f"{4 * (64 + 48)} * batch"
    # The view keeps `x` alive while two more tensors are.
    body = "view = Transpose(x) a = Exp(x) b = Sin(a) c = Cos(b) y = MatMul(c, view)"
    assert pyburnonnx.inspect(parse(f"(float[2, 8] x) => (y) {{ {body} }}")).peak_bytes == str(3 * 4 * 16)


def test_the_page_keeps_text_from_the_model_as_text():
    model = parse('(float[2] "<script>x") => (float[2] y) { y = Relu("<script>x") }')
    html = page(pyburnonnx.inspect(model))
    assert "&lt;script&gt;x" in html and "<script" not in html
