"""Generated crates, and the Rust in this repository, under cargo."""

import re
import shutil
import sys

import numpy as np
import pytest

import pyburnonnx
from pyburnonnx.compiler import CRATES
from pyburnonnx.targets.library import library
from rust_templates import render
from tests import (
    test_classical,
    test_control_flow,
    test_microsoft,
    test_microsoft_attention,
    test_microsoft_quantized,
    test_operators,
    test_strings,
)
from tests.support.batch import variants_of
from tests.support.blocks import chain, fused_decoder, merged_decoder, residual
from tests.support.models import DIGITS, ROOT, Case, normal, parse
from tests.support.networks import convolutional, encoder
from tests.support.programs import cargo

STRICT = ["--workspace", "--all-targets", "--", "-D", "warnings"]
# With the dependencies of the runner's crate, its build of Burn serves here too, and so for the kernels' tests.
MORE_TESTS = f"""regex = {{ version = "1", default-features = false }}  # some helpers need it

[[test]]
name = "against_burn"
path = '{ROOT / "crates/kernels/tests/against_burn/main.rs"}'

[dev-dependencies]
fastrand = {{ version = "2", default-features = false }}
rayon = "1"
{render("runner/own_crates.toml.j2")}"""

# What clippy would word otherwise, and a matrix that is a projection.
AWKWARD = [
    "(int64 a, float b) => (x, y) { e = Equal(a, one) x = Not(e) l = Less(b, half) y = Not(l) }",
    "(bool a, bool b) => (y) { n = Not(a) both = And(a, b) either = Or(both, a) y = And(either, n) }",
    "(float[n] x) => (y) { s = Shape(x) t = Sub(s, ones) y = Slice(x, t, s, zeros, twos) }",
    "(float[n, 32] x) => (y) { h = MatMul(x, wide) t = Tanh(h) y = Identity(t) }",
]
AWKWARD_WEIGHTS = {"one": np.int64(1), "half": np.float32(0.5), "wide": normal(32, 2**13)}
AWKWARD_WEIGHTS |= {"zeros": np.int64([0]), "ones": np.int64([1]), "twos": np.int64([2])}


@pytest.fixture(scope="module")
def crate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("crates") / "my digïts"
    pyburnonnx.crate(DIGITS, folder, inputs=DIGITS.with_name("seven.npz"))
    manifest = folder / "Cargo.toml"
    # Clippy judges the kernels only as a member.
    manifest.write_text(manifest.read_text().replace("[dev-dependencies]\n", MORE_TESTS) + "\n[workspace]\n")
    return folder


def test_a_crate_passes_its_test_and_runs(crate):
    assert "1 passed" in cargo(crate, "test", "--test", "onnxruntime").stdout
    assert "probabilities" in cargo(crate, "run", "--example", "run_my_dig_ts").stdout


def test_the_example_in_its_readme_runs(crate):
    example = re.search(r"```rust\n(.*?)```", (crate / "README.md").read_text(), re.DOTALL)[1]
    assert example in re.sub(r"(?m)^//! ?", "", (crate / "src/lib.rs").read_text())
    assert "1 passed" in cargo(crate, "test", "--doc").stdout
    (crate / "examples/readme.rs").write_text(example)
    try:
        assert "Tensor" in cargo(crate, "run", "--example", "readme").stdout
    finally:
        (crate / "examples/readme.rs").unlink()


def test_its_test_notices_other_results(crate, tmp_path):
    copy = shutil.copytree(crate, tmp_path / "copy")
    recorded = copy / "examples/recorded/1.bin"
    recorded.write_bytes(np.frombuffer(recorded.read_bytes())[::-1].tobytes())
    assert "1 failed" in cargo(copy, "test", "--test", "onnxruntime", check=False).stdout


def test_clippy_accepts_generated_code_every_helper_and_the_kernels(crate, tmp_path):
    copy = shutil.copytree(crate, tmp_path / "copy")
    for_images = render("other_crates.toml.j2", crates=CRATES["decode_image"])
    manifest = copy / "Cargo.toml"
    manifest.write_text(manifest.read_text().replace("\n[dependencies]\n", f"\n[dependencies]\n{for_images}"))
    rows = [*test_operators.ROWS, *test_classical.ROWS, *test_microsoft.ROWS, *test_microsoft_quantized.IN_BLOCKS]
    cases = [
        *variants_of(rows),
        *test_control_flow.CASES,
        *test_strings.test_agreement_with_onnxruntime.cases[::2],
        *test_microsoft_attention.CASES[::3],
        encoder(),
        convolutional(),
        *(Case("", parse(text, **AWKWARD_WEIGHTS), {}) for text in AWKWARD),
    ]
    sources = [pyburnonnx.inspect(case.model, kernels=bool(k % 3)).rust for k, case in enumerate(cases)]
    blocks = [merged_decoder(True), fused_decoder(), residual(), residual(quantised=True), chain("large", [4, 2**15])]
    sources += [pyburnonnx.inspect(x.model, kernels=bool(k % 2)).rust for k, x in enumerate(blocks)]
    everything = library("helpers").closure(library("helpers").helpers, {})
    imports, helpers = library("helpers").use_lines(everything), library("helpers").code_of(everything)
    sources.append("\n".join(["#![allow(dead_code)] extern crate alloc; use burn::prelude::*;", *imports, *helpers]))
    with (copy / "src/lib.rs").open("a") as root:
        for k, source in enumerate(sources):
            (copy / f"src/m{k}.rs").write_text(source)
            root.write(f"pub mod m{k};\n")
    assert "warning" not in cargo(copy, "clippy", *STRICT).stderr


def test_another_crate_is_not_overwritten(tmp_path):
    (tmp_path / "Cargo.toml").write_text("[package]")
    with pytest.raises(pyburnonnx.OutputError, match="another crate"):
        pyburnonnx.crate(DIGITS, tmp_path)


def test_the_kernels_agree_with_burn(crate):
    assert " 0 failed" in cargo(crate, "test", "--test", "against_burn").stdout


def build_with_script(folder, inputs, python):
    dependency = f"pyburnonnx-build = {{ path = '{ROOT / 'crates/build'}' }}"
    manifest = f"[package]\nname = 'user'\nedition = '2024'\n[lib]\npath = 'lib.rs'\n[build-dependencies]\n{dependency}"
    script = f'fn main() {{ pyburnonnx_build::ModelGen::new(){inputs}.out_dir("m").run_from_script(); }}'
    for name, text in {"Cargo.toml": manifest, "build.rs": script, "lib.rs": ""}.items():
        (folder / name).write_text(text)
    return cargo(folder, "build", check=False, PYBURNONNX_PYTHON=python)


@pytest.mark.parametrize(
    ("model", "python", "advice"),
    [
        (DIGITS, "no-such-python", "Install pyburnonnx with pip"),
        (ROOT / "README.md", sys.executable, "not an ONNX model"),
    ],
)
def test_a_failing_build_script_says_what_to_do(model, python, advice, tmp_path):
    done = build_with_script(tmp_path, f'.input(r"{model}")', python)
    assert done.returncode and advice in done.stderr


def test_two_folders_that_would_write_the_same_file_fail_the_build(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        shutil.copy(DIGITS, tmp_path / name / "model.onnx")
    done = build_with_script(tmp_path, '.input("a").input("b")', sys.executable)
    assert done.returncode and "give each its own out_dir" in done.stderr
