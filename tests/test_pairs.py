"""Code and weights stay a pair, or fail to load."""

import os
import signal
import struct
import subprocess
import sys
from contextlib import contextmanager

import cbor2
import numpy as np
import onnx
import pytest

from pyburnonnx import ModelGen
from pyburnonnx.modelgen import settings_from
from pyburnonnx.settings import VERSION
from tests.support.models import DIGITS, ROOT, integers, normal, parse
from tests.support.programs import cargo
from tests.support.projects import BURN, PRELUDE, write_project

MISMATCH = "the weights and the code come from different models"
# The CLI, which stops after its first rename until it reads a line.
PAUSING_CLI = """
import pathlib, runpy
def replace_and_pause(*paths, replace=pathlib.Path.replace):
    pathlib.Path.replace = replace
    replace(*paths)
    print("paused", flush=True)
    input()
pathlib.Path.replace = replace_and_pause
runpy.run_module("pyburnonnx", run_name="__main__")
"""


def layer(activation, weight=1):
    text = f"(float[1, 2] x) => (float[1, 2] y) {{ h = MatMul(x, w) y = {activation}(h) }}"
    return parse(text, w=np.eye(2, dtype=np.float32) * weight)


def convert(model, folder, **settings):
    return ModelGen(settings_from(settings)).input(model).out_dir(folder).run_from_cli()


def saved(model, folder):
    folder.mkdir()
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def header_of(weights):
    contents = weights.read_bytes()
    return cbor2.loads(contents[10 : 10 + struct.unpack_from("<I", contents, 6)[0]])


def with_header(weights, header):
    """The same data after another header."""
    contents, encoded = weights.read_bytes(), cbor2.dumps(header)
    end = 10 + struct.unpack_from("<I", contents, 6)[0]
    start = contents[:6] + struct.pack("<I", len(encoded)) + encoded
    return start + bytes(-len(start) % 256) + contents[end + -end % 256 :]


@pytest.fixture
def mark(tmp_path):
    def of(model, **settings):
        weights, _ = convert(model, tmp_path, **settings)
        return header_of(weights)["metadata"]["mark"]

    return of


@contextmanager
def between_renames(model, folder):
    command = [sys.executable, "-c", PAUSING_CLI, "convert", model, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "paused\n"
        yield process


def test_a_second_conversion_waits_for_the_first(tmp_path):
    first, second, out = saved(layer("Neg"), tmp_path / "a"), saved(layer("Abs"), tmp_path / "b"), tmp_path / "out"
    expected = {path.name: path.read_bytes() for path in convert(second, out)}
    announcing = "import runpy, sys; sys.addaudithook(lambda event, _: event == 'fcntl.flock' and print(event))\n"
    command = [sys.executable, "-uc", announcing + PAUSING_CLI.splitlines()[-1], "convert", second, out]
    with between_renames(first, out) as paused:
        waiting = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        waiting.stdout.readline()  # it has come to the lock or, without one, to its end
        paused.communicate("\n")
    waiting.communicate()
    assert (paused.returncode, waiting.returncode) == (0, 0)
    assert {path.name: path.read_bytes() for path in out.iterdir()} == expected


def test_only_the_drafts_of_a_killed_conversion_are_cleared(tmp_path):
    model, out = saved(layer("Neg"), tmp_path / "a"), tmp_path / "out"
    with between_renames(model, out) as paused:
        paused.kill()
    assert len(list(out.glob(".*.tmp"))) == 1
    others = [".notes.tmp", f"{'a' * 32}.tmp", f".{'a' * 32}.tmp.bak"]
    for name in others:
        (out / name).touch()
    convert(model, out)
    assert {path.name for path in out.iterdir()} == {"model.rs", "model.bpk", *others}


LIBRARY = """#![no_std]
pub mod embedded { include!("embedded/model.rs"); }
pub mod bytes { include!("bytes/model.rs"); }
"""
PROGRAM = """
use burn::{prelude::*, tensor::Bytes};
use burn_store::{BurnpackStore, ModuleSnapshot};
mod file { include!("file/model.rs"); }

macro_rules! show {
    ($name:expr, $loaded:expr) => {
        match $loaded.map(|model| model.forward(Tensor::from_data([[1.0, 1.0]], &device()))) {
            Ok(y) => println!("{}: {}", $name, y.into_data().iter::<f32>().next().unwrap()),
            Err(error) => println!("{}: {error}", $name),
        }
    };
}

fn main() {
    let tuned = <Model!(file::Model)>::from_file("src/retrained/model.bpk", &device());
    tuned.save_into(&mut BurnpackStore::from_file("src/tuned/model.bpk")).unwrap();
    show!("embedded", <Model!(pairs::embedded::Model)>::try_from_embedded(&device()));
    show!("no extension", <Model!(file::Model)>::try_from_file("src/file/model", &device()));
    for folder in ["file", "retrained", "tuned", "unmarked"] {
        let path = format!("src/{folder}/model.bpk");
        let bytes = Bytes::from_bytes_vec(std::fs::read(&path).unwrap());
        show!(format!("{folder} as file"), <Model!(file::Model)>::try_from_file(&path, &device()));
        show!(format!("{folder} as bytes"), <Model!(pairs::bytes::Model)>::try_from_bytes(bytes, &device()));
    }
}
"""


def test_a_kill_between_the_renames_leaves_a_pair_that_does_not_load(tmp_path):
    source, other = tmp_path / "src", saved(layer("Abs", 5), tmp_path / "other")
    for strategy in ("file", "embedded", "bytes"):
        convert(layer("Neg"), source / strategy, load_strategy=strategy, burn_version=BURN)
    for strategy, ending in (("file", signal.SIGKILL), ("embedded", signal.SIGTERM)):
        with between_renames(other, source / strategy) as paused:
            paused.send_signal(ending)
            paused.wait()
    convert(layer("Neg", 2), source / "retrained", weights="f16")
    unmarked, _ = convert(layer("Neg", 3), source / "unmarked")
    header = header_of(unmarked)
    del header["metadata"]["mark"]
    unmarked.write_bytes(with_header(unmarked, header))
    (source / "tuned").mkdir()
    write_project(tmp_path, "pairs", {"lib.rs": LIBRARY, "main.rs": PRELUDE + PROGRAM})

    results = dict(line.split(": ", 1) for line in cargo(tmp_path, "run").stdout.splitlines())
    for name in ("embedded", "no extension", "file as file", "file as bytes"):
        assert MISMATCH in results.pop(name)
    loaded = {"retrained": "-2", "tuned": "-2", "unmarked": "-3"}
    assert results == {f"{name} as {way}": y for name, y in loaded.items() for way in ("file", "bytes")}


def test_a_released_mark_never_changes(mark):
    assert mark(DIGITS) == "onnx-graph:64f8f00cb51e9ecf"
    branch = "g () => (float[2] z) { z = Clip<min=0.5>(x) }"
    body = f"y = If<then_branch={branch}, else_branch=h () => (float[2] z) {{ z = Mul(x, k) }}>(c)"
    assert (
        mark(parse(f"(float[2] x, bool c) => (float[2] y) {{ {body} }}", 9, k=np.float32(3)))
        == "onnx-graph:a2529a2280f5dff4"
    )


def test_only_settings_that_change_what_a_key_means_change_the_mark(mark, tmp_path):
    same = [{"kernels": True}, {"weights": "f16"}, {"load_strategy": "bytes"}, {"burn_version": "0.21"}]
    renamed = tmp_path / "renamed.onnx"
    renamed.write_bytes(DIGITS.read_bytes())
    assert {mark(renamed), *(mark(DIGITS, **settings) for settings in same)} == {mark(DIGITS)}
    assert mark(DIGITS, simplify=False) != mark(DIGITS)


def bytes_of(*shape):
    return integers(-127, 127, *shape, dtype=np.int8)


@pytest.mark.parametrize(
    ("body", "draw", "is_weight"),
    [
        ("y = MatMul(x, w)", lambda: normal(4, 2), True),
        ("t = Transpose(w) y = MatMul(x, t)", lambda: normal(2, 4), True),
        ("y = Add(x, w)", lambda: normal(4), True),
        ("y = Gemm(x, column, w)", lambda: normal(1), True),
        ("t = DequantizeLinear(w, scale) y = MatMul(x, t)", lambda: bytes_of(4, 300), True),
        ("y = Mul(x, w)", lambda: normal(1), False),
        ("t = Gather(w, first) y = Mul(x, t)", lambda: normal(3), False),
        ('y = Resize(x, "", w)', lambda: np.float32([1, 2 + abs(normal())]), False),
        ("s = Shape(x) t = Cast<to=1>(s) y = Mul(t, w)", lambda: normal(2), False),
        ("y = Gather<axis=1>(x, w)", lambda: integers(-4, 4, 100), False),
        ("q, s, z = DynamicQuantizeLinear(x) y = MatMulInteger(q, w, z)", lambda: bytes_of(4, 300), False),
    ],
)
def test_the_mark_covers_the_constants_that_code_depends_on(body, draw, is_weight, tmp_path):
    others = {"column": normal(4, 1), "scale": np.float32(0.5), "first": np.int64(0)}
    results = []
    for _ in range(2):
        weights, code = convert(parse(f"(float[n, 4] x) => (y) {{ {body} }}", w=draw(), **others), tmp_path)
        results.append((header_of(weights)["metadata"]["mark"], code.read_text()))
    assert results[0] == results[1] if is_weight else results[0][0] != results[1][0]


def test_the_mark_covers_wiring_and_attributes_but_not_names(mark):
    def of(body):
        return mark(parse(f"(float[2, 2] a, float[2, 2] b) => (float[2, 2] y) {{ {body} }}"))

    plain = of("h = Sub(a, b) y = Elu(h)")
    assert of("other = Sub(a, b) y = Elu(other)") == plain
    assert len({plain, of("h = Sub(b, a) y = Elu(h)"), of("h = Sub(a, b) y = Elu<alpha=2.0>(h)")}) == 3


@pytest.mark.parametrize("second", ["b/model.onnx", "b/Model.onnx"])
def test_the_build_crate_refuses_inputs_that_are_named_alike(second, tmp_path):
    saved(layer("Neg"), tmp_path / "a")
    saved(layer("Abs"), tmp_path / "b").rename(tmp_path / second)
    (tmp_path / "main.rs").write_text(f"""use build::ModelGen;
        fn main() {{
            let mut generator = ModelGen::new();
            generator.input("a/model.onnx").input("{second}").out_dir("out");
            if let Some(stem) = std::env::args().nth(1) {{ generator.name(&stem).force(true); }}
            generator.run_from_cli();
        }}""")
    environment = os.environ | {"CARGO_PKG_VERSION": VERSION, "CARGO_MANIFEST_DIR": str(ROOT / "crates/build")}
    library = ["--crate-type=lib", "--crate-name=build", ROOT / "crates/build/src/lib.rs"]
    for arguments in (library, ["--extern=build=libbuild.rlib", "main.rs"]):
        subprocess.run(["rustc", "--edition=2024", *arguments], cwd=tmp_path, env=environment, check=True)
    done = subprocess.run([tmp_path / "main"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode and "one would overwrite the other" in done.stderr
    assert not (tmp_path / "out").exists()
    (tmp_path / "out").mkdir()
    (tmp_path / "out/other.rs").write_text("struct Mine;")
    subprocess.run([tmp_path / "main", "other"], cwd=tmp_path, check=True)
    assert ".abs()" in (tmp_path / "out/other.rs").read_text() and (tmp_path / "out/model.bpk").exists()
