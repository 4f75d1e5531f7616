"""The faster spellings of a layer give the same numbers, and can still be trained."""

import json
import re
import shutil

import numpy as np
import pytest
from ml_dtypes import float8_e4m3fn, int4

import pyburnonnx
from pyburnonnx import ModelGen
from tests.support.batch import agreement_test
from tests.support.models import ROOT, Case, integers, normal, parse, row
from tests.support.programs import cargo, linted
from tests.support.projects import BURN, PRELUDE, write_project

VERSIONS = ("0.22", "0.21")
MANY_CHANNELS = [
    row("Conv", normal(2, 256, 5, 6), normal(3, 256, 3, 2), normal(3), pads=[1, 0, 2, 1], strides=[2, 1]),
    row("Conv", normal(1, 256, 30, 30), normal(3, 256, 2, 2)),
    row("Conv", normal(1, 256, 50, 49), normal(3, 256, 1, 1), strides=[2, 2]),
    row("Conv", normal(1, 256, 9), normal(3, 256, 3), pads=[0, 2], strides=[2]),
    row("Conv", normal(2, 256, 21), normal(3, 256, 3), normal(3), pads=[3, 1], strides=[2], dilations=[4]),
    row("MatMul", normal(2, 3, 256), normal(256, 1024)),
]
test_faster_calls_agree = agreement_test(
    entry.case(f"{entry.op}{k}-{burn}", stored=range(1, len(entry.inputs)), varying=[0], burn_version=burn)
    for k, entry in enumerate(MANY_CHANNELS)
    for burn in VERSIONS
)


def helpers_in(rust):
    return set(re.findall(r"^fn (\w+)", rust, re.MULTILINE))


def test_the_faster_calls_are_chosen():
    models = [entry.case("", stored=range(1, len(entry.inputs)), varying=[0]).model for entry in MANY_CHANNELS]
    *convolutions, product = (helpers_in(pyburnonnx.inspect(model).rust) for model in models)
    assert [x & {"convolve1d", "convolve2d"} for x in convolutions] == [{"convolve2d"}] * 3 + [{"convolve1d"}] * 2
    assert "linear_on_rows" in product


ACTIVATIONS = {
    "gelu_erf": "{y} = Gelu({x})",
    "gelu_tanh": '{y} = Gelu<approximate="tanh">({x})',
    "hard_swish": "{y} = HardSwish({x})",
    "logistic": "{y} = Sigmoid({x})",
    "swish": "{y}_gate = Sigmoid({x}) {y} = Mul({x}, {y}_gate)",
}
VALUES = {
    "ordinary": np.linspace(-12, 12, 2000),
    "far_below": [-1e30, -1e4, -104, -89, -88.5, -87.5, -30, np.nan],
    "far_above": [30, 87.5, 88.5, 89, 104, 200],
    "huge": [1e10, 1e30],
    "none": [],
}


def activation(name, values, burn):
    """On a strided view, and on an input that is needed again."""
    body = f"t = Transpose(x) {ACTIVATIONS[name].format(x='t', y='a')} {ACTIVATIONS[name].format(x='x', y='b')}"
    model = parse(f"(float[n, 2] x) => (float[2, n] a, float[n, 2] b, float[n, 2] c) {{ {body} c = Neg(x) }}")
    return Case(
        f"{name}-{values}-{burn}", model, {"x": np.float32(VALUES[values]).reshape(-1, 2)}, {"burn_version": burn}
    )


test_activations_agree = agreement_test(
    activation(name, values, burn) for name in ACTIVATIONS for values in VALUES for burn in VERSIONS
)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_each_activation_becomes_its_own_helper(name):
    rust = pyburnonnx.inspect(activation(name, "ordinary", BURN).model).rust
    assert helpers_in(rust) & {*ACTIVATIONS} == {name}


# It holds the generated code itself, so that it can call the helpers.
BOTH_PROFILES = """
include!("model.rs");
use std::alloc::{GlobalAlloc, Layout, System};

thread_local!(static ALLOCATIONS: std::cell::Cell<usize> = const { std::cell::Cell::new(0) });
struct Counting;
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        unsafe { System.alloc(layout) }
    }
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { System.dealloc(block, layout) }
    }
}
#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn main() {
    let values: [f32; 200] = std::array::from_fn(|k| k as f32 / 20.0 - 5.0);
    let y = <Model!(Model)>::new(&device()).forward(Tensor::from_data(values, &device()));
    let before = ALLOCATIONS.get();
    let (is_flex, allocations) = (on_flex(&y), ALLOCATIONS.get() - before);
    let y: Vec<f32> = y.into_data().iter().collect();
    println!("[{}, {is_flex}, {allocations}, {y:?}]", cfg!(debug_assertions));
}
"""


def test_both_profiles_give_the_same_bits_and_flex_is_known_without_formatting(tmp_path):
    steps = " ".join(text.format(x="x", y=name) for name, text in ACTIVATIONS.items())
    model = parse(f"(float[n] x) => (y) {{ {steps} y = Concat<axis=0>({', '.join(ACTIVATIONS)}) }}")
    rust = pyburnonnx.inspect(model, burn_version=BURN, load_strategy="none").rust
    write_project(tmp_path, "profiles", {"model.rs": rust, "main.rs": PRELUDE + BOTH_PROFILES})
    setting = "profile.release.package.profiles.debug-assertions"
    debug, release = (json.loads(cargo(tmp_path, "run", f"--config={setting}={on}").stdout) for on in ("true", "false"))
    assert (debug[:3], release[:3]) == ([True, True, 0], [False, True, 0])
    assert debug[3] == release[3]


def quantised(name, attributes, **weights):
    body = f"d = DequantizeLinear<{attributes}>({', '.join(weights)}) y = MatMul(x, d)"
    model = parse(f"(float[n, 160] x) => (float[n, 120] y) {{ {body} }}", **weights)
    return Case(name, model, {"x": normal(3, 160)}, {"kernels": True})


QUANTISED = [
    quantised("per_column", "axis=1", w=integers(-9, 9, 160, 120, dtype=np.int8), s=normal(120)),
    quantised(
        "with_zero_points",
        "axis=0",
        w=integers(0, 255, 160, 120, dtype=np.uint8),
        s=normal(160),
        z=integers(0, 255, 160, dtype=np.uint8),
    ),
    quantised("blocked", "axis=0, block_size=8", w=integers(-8, 8, 160, 120, dtype=int4), s=normal(20, 120)),
    quantised("float8", "axis=1", w=normal(160, 120, dtype=float8_e4m3fn), s=normal(120)),
]
test_weights_that_are_decoded_once_agree = agreement_test(QUANTISED)


@pytest.mark.parametrize("case", QUANTISED, ids=lambda case: case.name)
def test_the_kernels_decode_weights_once_from_the_same_file(case, tmp_path):
    plain, fast = (ModelGen().input(case.model).out_dir(tmp_path / str(on)).kernels(on).run_from_cli() for on in (0, 1))
    assert plain[0].read_bytes() == fast[0].read_bytes()
    assert "let weight = kernels::once(" in fast[1].read_text()
    assert "kernels::linear(x, weight, None)" in fast[1].read_text()


def test_gradients_pass_the_faster_calls_and_the_result_is_saved(tmp_path):
    """They also reach the weights of one element, but not the number in a formula."""
    steps = " ".join(text.format(x=f"v{k}", y=f"v{k + 1}") for k, text in enumerate(ACTIVATIONS.values()))
    body = f"v0 = MatMul(x, w) {steps} m = MatMul(v{len(ACTIVATIONS)}, v) t = Tanh(m)"
    body += ' e = Exp(logit_scale) a = Mul(t, e) b = Add(a, "head.shift") y = Mul(b, half)'
    weights = {"w": normal(8, 2**15), "v": normal(2**15, 8) / 200, "head.shift": np.float32([1])}
    weights |= {"logit_scale": np.float32(0.3), "half": np.float32(0.5)}
    model = parse(f"(float[n, 8] x) => (float[n, 8] y) {{ {body} }}", **weights)
    rust = pyburnonnx.inspect(model).rust
    assert helpers_in(rust) >= {*ACTIVATIONS} and "struct Projection" in rust
    ModelGen().input(model).out_dir(tmp_path).run_from_cli()
    # With the dependencies of the examples, their build of Burn serves here too.
    (tmp_path / "Cargo.toml").write_text(f"""[package]
name = "training"
edition = "2024"

[[bin]]
name = "training"
path = "training.rs"

[dependencies]
burn = {{ version = "0.22.1", default-features = false, features = ["std", "flex", "simd", "rayon", "optim"] }}
burn-store = {{ version = "0.22.1", default-features = false, features = ["std"] }}
pyburnonnx-kernels = {{ path = '{ROOT / "crates/kernels"}' }}
csv = "~1.3"
serde_json = "1"
tiny_http = "0.12"
tokenizers = {{ version = "1", default-features = false, features = ["bpe", "convert", "normalizers", "wordpiece"] }}
""")
    shutil.copy(ROOT / "tests/support/training.rs", tmp_path)
    reached, (before, trained, reloaded) = json.loads(linted(tmp_path, "run").stdout)
    assert reached == 4
    assert trained < before
    assert reloaded == pytest.approx(trained, rel=1e-4)
