"""Fusions and structure: that they happen, and that the numbers stay."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

import pyburnonnx
from pyburnonnx import ModelGen
from pyburnonnx.settings import VERSION
from tests.support.batch import agreement_test
from tests.support.layouts import growing
from tests.support.models import Case, normal, parse
from tests.support.networks import convolutional, encoder

SETTINGS = [{}, {"simplify": False}, {"partition": False}, {"kernels": True}, {"burn_version": "0.21"}]


def pattern(name, body, **weights):
    weights = {key: np.float32(value) for key, value in weights.items()}
    model = parse(f"(float[n, 8] x) => (float[n, 8] y) {{ {body} }}", 17, **weights)
    return Case(name, model, {"x": normal(20, 8) * 3})


GELU = "a = Div(x, root) b = Erf(a) c = Add(b, one) d = Mul(x, c) y = Mul(d, half)"
WIDE = {"w": normal(8, 2**15), "s": normal(2**15), "v": normal(2**15, 8) / 200}  # large enough to be a projection
# Each is named after the rule that must take it.
PATTERNS = [
    pattern("gelu", GELU, root=np.sqrt(2), one=1, half=0.5),
    pattern("silu", "a = Sigmoid(x) y = Mul(a, x)"),
    pattern("hard_swish", "a = Add(x, p) b = Clip(a, q, r) c = Mul(x, b) y = Div(c, r)", p=3, q=0, r=6),
    pattern(
        "normalisation",
        "a = Mul(x, x) b = ReduceMean<axes=[-1]>(a) c = Add(b, e) d = Sqrt(c) f = Div(x, d) y = Mul(f, g)",
        e=1e-6,
        g=normal(8),
    ),
    pattern("arithmetic_after_layer", "a = MatMul(x, w) y = Mul(a, s)", w=normal(8, 8), s=normal(8)),
    pattern("quantise_and_back", "a = QuantizeLinear(x, s) y = DequantizeLinear(a, s)", s=0.03),
    pattern("linear_with_bias", "a = MatMul(x, w) b = Add(a, s) y = MatMul(b, v)", **WIDE),
    pattern("arithmetic_before_layer", "a = Mul(x, val_1) y = MatMul(a, w)", w=normal(8, 8), val_1=0.3),
]
TRAINED_SCALE = pattern("trained_scale", "a = Mul(x, s) y = MatMul(a, w)", w=normal(8, 8), s=0.3)
ALMOST_GELU = pattern("almost_gelu", GELU, root=1.414, one=1, half=0.5)
LONG_CHAIN = pattern(
    "long_chain",
    " ".join(f"v{k + 1} = {['Sin', 'Tanh', 'Cos'][k * k % 7 % 3]}(v{k})" for k in range(450))
    .replace("(v0)", "(x)")
    .replace("v450", "y"),
)

test_the_numbers_stay = agreement_test(
    [network(**settings) for network in (encoder, convolutional) for settings in SETTINGS]
    + [
        replace(case, settings={"kernels": on})
        for case in [*PATTERNS, TRAINED_SCALE, ALMOST_GELU, LONG_CHAIN]
        for on in (False, True)
    ]
)


@pytest.mark.parametrize("case", PATTERNS, ids=lambda case: case.name)
def test_a_pattern_is_recognised(case):
    assert case.name in pyburnonnx.inspect(case.model).fusions


def test_a_pattern_with_other_constants_is_left_and_reported():
    result = pyburnonnx.inspect(ALMOST_GELU.model)
    assert "gelu" not in result.fusions
    assert result.missed_fusions[0].startswith("GELU")


def test_repeated_layers_become_one_struct():
    short, long = (pyburnonnx.inspect(encoder(layers).model) for layers in (3, 30))
    assert [part.instances for part in long.modules.parts] == [30]
    assert len(short.rust.splitlines()) == len(long.rust.splitlines())


def test_a_long_graph_is_split_unless_that_is_turned_off():
    assert "fn part_2" in pyburnonnx.inspect(LONG_CHAIN.model).rust
    assert "fn part_" not in pyburnonnx.inspect(LONG_CHAIN.model, partition=False).rust


def test_a_huge_constant_stays_a_computation(tmp_path):
    text = """(float[1] x) => (float[a, b] y) {
        r = Range(zero, end, one) u = Unsqueeze(r, axis) s = Mul(r, u) y = Add(s, x)
    }"""
    model = parse(text, zero=np.float32(0), end=np.float32(40000), one=np.float32(1), axis=np.int64([1]))
    weights, _ = ModelGen().input(model).out_dir(tmp_path).run_from_cli()
    assert weights.stat().st_size < 2**20


def test_unsorted_nodes_and_stale_shapes_change_nothing():
    model = convolutional().model
    expected = pyburnonnx.inspect(model).rust
    model.graph.node.reverse()
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("c", onnx.TensorProto.INT8, [9]))
    assert pyburnonnx.inspect(model).rust == expected


@pytest.mark.parametrize("case", [encoder(), convolutional(), growing], ids=lambda case: case.name)
def test_kernels_keep_the_weights_file_and_the_signature(case, tmp_path):
    model = case.model
    plain, fast = (ModelGen().input(model).out_dir(tmp_path / str(on)).kernels(on).run_from_cli() for on in (0, 1))
    assert plain[0].read_bytes() == fast[0].read_bytes()
    assert pyburnonnx.inspect(model).signature == pyburnonnx.inspect(model, kernels=True).signature


@pytest.mark.parametrize(
    ("name", "case"),
    {
        "encoder": encoder(),
        "convolutional": convolutional(),
        "convolutional_kernels": convolutional(kernels=True, load_strategy="none"),
        "convolutional_0_21": convolutional(burn_version="0.21", simplify=False, load_strategy="none"),
    }.items(),
)
def test_snapshot(name, case, recorded):
    rust = pyburnonnx.inspect(case.model, **case.settings).rust.replace(f" {VERSION}\n", "\n", 1)
    recorded(Path(__file__).with_name("snapshots") / f"{name}.rs", rust)
