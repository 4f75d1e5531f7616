"""Generated crates, and the Rust in this repository, under cargo."""

import csv
import shutil
import subprocess
import sys

import numpy as np
import pytest

import pyburnonnx
from pyburnonnx.parity import cache
from pyburnonnx.parity.reference import Reference
from pyburnonnx.targets.library import library
from tests import (
    test_classical,
    test_control_flow,
    test_microsoft,
    test_microsoft_attention,
    test_microsoft_quantized,
    test_operators,
)
from tests.support.batch import variants_of
from tests.support.blocks import chain, fused_decoder, merged_decoder, residual
from tests.support.models import DIGITS, ROOT, normal, parse
from tests.support.networks import convolutional, encoder
from tests.support.programs import cargo

STRICT = ["--workspace", "--all-targets", "--", "-D", "warnings"]
EXAMPLES = ROOT / "examples"
# With the dependencies of the runner's crate, its build of Burn serves here too, and so for the kernels' tests.
MORE_TESTS = f"""regex = {{ version = "1", default-features = false }}  # some helpers need it

[[test]]
name = "against_burn"
path = '{ROOT / "crates/kernels/tests/against_burn/main.rs"}'

[dev-dependencies]
fastrand = {{ version = "2", default-features = false }}
rayon = "1"
rmp-serde = "1"
serde = {{ version = "1", features = ["derive"] }}
serde_bytes = "0.11"
"""


@pytest.fixture(scope="module")
def crate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("crates") / "my digïts"
    pyburnonnx.crate(DIGITS, folder, inputs=DIGITS.with_name("seven.npz"))
    manifest = folder / "Cargo.toml"
    manifest.write_text(manifest.read_text().replace("[dev-dependencies]\n", MORE_TESTS))
    return folder


def test_a_crate_passes_its_test_and_runs(crate):
    assert "1 passed" in cargo(crate, "test", "--test", "onnxruntime").stdout
    assert "probabilities" in cargo(crate, "run", "--example", "run").stdout


def test_its_test_notices_other_results(crate, tmp_path):
    copy = shutil.copytree(crate, tmp_path / "copy")
    recorded = copy / "examples/recorded/1.bin"
    recorded.write_bytes(np.frombuffer(recorded.read_bytes())[::-1].tobytes())
    assert "1 failed" in cargo(copy, "test", "--test", "onnxruntime", check=False).stdout


def test_clippy_accepts_generated_code_every_helper_and_the_kernels(crate, tmp_path):
    copy = shutil.copytree(crate, tmp_path / "copy")
    rows = [*test_operators.ROWS, *test_classical.ROWS, *test_microsoft.ROWS, *test_microsoft_quantized.IN_BLOCKS]
    cases = [
        *variants_of(rows),
        *test_control_flow.CASES,
        *test_microsoft_attention.CASES[::3],
        encoder(),
        convolutional(),
    ]
    sources = [pyburnonnx.inspect(case.model, kernels=bool(k % 3)).rust for k, case in enumerate(cases)]
    blocks = [merged_decoder(True), fused_decoder(), residual(), residual(quantised=True), chain("large", [4, 2**15])]
    sources += [pyburnonnx.inspect(x.model, weights_layout=2, kernels=bool(k % 2)).rust for k, x in enumerate(blocks)]
    everything = library("helpers").closure(library("helpers").helpers, {})
    imports, helpers = library("helpers").use_lines(everything), library("helpers").code_of(everything)
    sources.append("\n".join(["#![allow(dead_code)] extern crate alloc; use burn::prelude::*;", *imports, *helpers]))
    with (copy / "src/lib.rs").open("a") as root:
        for k, source in enumerate(sources):
            (copy / f"src/m{k}.rs").write_text(source)
            root.write(f"pub mod m{k};\n")
    assert "warning" not in cargo(copy, "clippy", *STRICT).stderr


def test_clippy_accepts_the_example_of_generation(crate, tmp_path):
    """A model with distilgpt2's signature stands in for it."""
    copy, layers = shutil.copytree(crate, tmp_path / "copy"), range(12)
    past, present = (", ".join(f"float[n, 12, t, 64] {name}{k}" for k in layers) for name in ("past", "present"))
    ports = f"(int64[n, s] ids, {past}, int64[n, u] mask, int64[n, s] places) => (float[n, s, 8] logits, {present})"
    body = " ".join(["logits = Gather(table, ids)", *(f"present{k} = Neg(past{k})" for k in layers)])
    model = parse(f"{ports} {{ {body} }}", table=normal(99, 8))
    pyburnonnx.ModelGen().input(model).out_dir(tmp_path / "model").run_from_cli()
    shutil.copy(EXAMPLES / "generate/src/main.rs", copy / "examples/generate.rs")
    assert "warning" not in cargo(copy, "clippy", *STRICT, OUT_DIR=str(tmp_path)).stderr


def test_another_crate_is_not_overwritten(tmp_path):
    (tmp_path / "Cargo.toml").write_text("[package]")
    with pytest.raises(pyburnonnx.OutputError, match="another crate"):
        pyburnonnx.crate(DIGITS, tmp_path)


def test_the_kernels_agree_with_burn(crate):
    assert " 0 failed" in cargo(crate, "test", "--test", "against_burn").stdout


@pytest.fixture(scope="module")
def example():
    """Runs one. They are built together, so that they share one build of Burn."""

    cargo(EXAMPLES, "build", "--workspace")
    return lambda name, *arguments: subprocess.check_output(
        [cache.folder() / "target/release" / name, *arguments], text=True
    )


def test_the_one_line_switch_with_each_load_strategy(example):
    assert example("drop-in") == "file: 1\nembedded: 1\nbytes: 1\nnone: 1\na missing file is an error: true\n"


def test_a_second_build_compiles_nothing(example):
    assert "Compiling" not in cargo(EXAMPLES, "build", "--workspace").stderr


def test_fine_tuning(example, tmp_path):
    assert example("fine-tune", tmp_path / "tuned.bpk") == "before: 1\nafter: 7\nthe frozen layer is unchanged: true\n"


def test_custom_operators(example):
    assert example("custom-op") == f"[0.000, {1 + np.sin(2) ** 2 / 2:.3f}, 6.000]\n"


def test_a_csv_file_is_scored_as_onnxruntime_scores_it(example):
    table = EXAMPLES / "table/tickets.csv"
    subjects, plans, months = np.array(list(csv.reader(table.read_text("utf-8").splitlines()))[1:], object).T[..., None]
    feed = {"subject": subjects, "plan": plans, "months": months.astype(np.float32)}
    labels, scores = Reference(table.with_suffix(".onnx")).run(feed).values()
    expected = [[subject, label, f"{row[label]:.2f}"] for (subject,), label, row in zip(subjects, labels, scores)]
    assert list(csv.reader(example("table", table).splitlines()))[1:] == expected
    assert list(labels) == ["billing", "bugs", "accounts"]


def test_no_std(example):
    assert example("digits-no-std") == "digit: 1\n"


@pytest.mark.parametrize(
    ("model", "python", "advice"),
    [
        (DIGITS, "no-such-python", "Install pyburnonnx with pip"),
        (ROOT / "README.md", sys.executable, "not an ONNX model"),
    ],
)
def test_a_failing_build_script_says_what_to_do(model, python, advice, tmp_path):
    dependency = f"pyburnonnx-build = {{ path = '{ROOT / 'crates/build'}' }}"
    manifest = f"[package]\nname = 'user'\nedition = '2024'\n[lib]\npath = 'lib.rs'\n[build-dependencies]\n{dependency}"
    script = f'fn main() {{ pyburnonnx_build::ModelGen::new().input(r"{model}").out_dir("m").run_from_script(); }}'
    for name, text in {"Cargo.toml": manifest, "build.rs": script, "lib.rs": ""}.items():
        (tmp_path / name).write_text(text)
    done = cargo(tmp_path, "build", check=False, PYBURNONNX_PYTHON=python)
    assert done.returncode and advice in done.stderr
