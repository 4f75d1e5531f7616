"""A constructor reads its file whole, and refuses one that is damaged or does not fit."""

import os

import pytest

from pyburnonnx import ModelGen
from pyburnonnx.modelgen import settings_from
from tests.support.models import normal, parse
from tests.support.programs import cargo, cli
from tests.support.projects import BURN, PRELUDE, write_project
from tests.test_pairs import header_of, with_header

PROGRAM = """
use burn::{prelude::*, tensor::Bytes};
use std::fs;

mod plain { include!("plain/model.rs"); }
mod fast { include!("fast/model.rs"); }
mod built { include!(concat!(env!("OUT_DIR"), "/built/model.rs")); }
#[path = "beside/model.rs"]
mod beside;

macro_rules! survives {
    ($module:ident) => {
        for fate in ["kept", "deleted", "replaced", "truncated"] {
            fs::copy("src/plain/model.bpk", "copy.bpk").unwrap();
            let model = <Model!($module::Model)>::from_file("copy.bpk", &device());
            let run = |first| model.forward(Tensor::ones([1, 96], &device()), first).sum().into_data();
            run(true);
            match fate {
                "deleted" => fs::remove_file("copy.bpk").unwrap(),
                "replaced" => drop(fs::copy("src/other/model.bpk", "copy.bpk").unwrap()),
                "truncated" => fs::write("copy.bpk", []).unwrap(),
                _ => (),
            }
            println!("{} {fate}: {}", stringify!($module), run(false).iter::<f32>().next().unwrap());
        }
    };
}

fn outcome<M, E: ToString>(loaded: Result<M, E>) -> String {
    loaded.map_or_else(|error| error.to_string(), |_| "loaded".into())
}

fn main() {
    survives!(plain);
    survives!(fast);
    let whole = fs::read("src/plain/model.bpk").unwrap();
    let start = (10 + u32::from_le_bytes(whole[6..10].try_into().unwrap()) as usize).next_multiple_of(256);
    for k in 0..100 {
        let mut contents = whole.clone();
        contents[start + k * (whole.len() - 1 - start) / 99] ^= 1 << (k % 8);
        fs::write("flipped.bpk", &contents).unwrap();
        println!("flip {k} in a file: {}", outcome(<Model!(plain::Model)>::try_from_file("flipped.bpk", &device())));
        let bytes = Bytes::from_bytes_vec(contents);
        println!("flip {k} in bytes: {}", outcome(<Model!(plain::Model)>::try_from_bytes(bytes, &device())));
    }
    for length in [0, 5, 20, start, whole.len() - 1] {
        fs::write("cut.bpk", &whole[..length]).unwrap();
        println!("cut {length}: {}", outcome(<Model!(plain::Model)>::try_from_file("cut.bpk", &device())));
    }
    println!("gone: {}", outcome(<Model!(plain::Model)>::try_from_file("gone.bpk", &device())));
    println!("more keys: {}", outcome(<Model!(plain::Model)>::try_from_file("more.bpk", &device())));
    std::env::set_current_dir("src").unwrap();
    let _: (Model!(plain::Model), Model!(built::Model), Model!(beside::Model)) = Default::default();
    println!("defaults: loaded");
}
"""
FIRST, SECOND = normal(96, 2801), normal(96, 2801)  # projections, with a ragged last block of the checksum


def branches(first, second):
    one, other = "a () => (float[] y) { y = MatMul(x, u) }", "b () => (float[] z) { z = MatMul(x, v) }"
    body = f"out = If<then_branch={one}, else_branch={other}>(first)"
    return parse(f"(float[1, 96] x, bool first) => (float[1, 2801] out) {{ {body} }}", u=first, v=second)


def convert(model, folder, **settings):
    settings = settings_from({"burn_version": BURN} | settings)
    return ModelGen(settings).input(model).out_dir(folder).run_from_cli()


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("loading"), branches(FIRST, SECOND)
    weights, _ = convert(model, folder / "src/plain")
    convert(model, folder / "src/beside")
    convert(model, folder / "src/fast", kernels=BURN == "0.22")
    convert(branches(FIRST, -SECOND), folder / "src/other")
    header = header_of(weights)
    header["tensors"]["mask"] = next(iter(header["tensors"].values()))
    (folder / "more.bpk").write_bytes(with_header(weights, header))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OUT_DIR", str(folder / "out"))
        convert(model, folder / "out/built")
    write_project(folder, "loading", {"main.rs": PRELUDE + PROGRAM})
    return dict(line.split(": ", 1) for line in cargo(folder, "run", OUT_DIR=folder / "out").stdout.splitlines())


@pytest.mark.parametrize("fate", ["kept", "deleted", "replaced", "truncated"])
def test_a_branch_that_was_not_yet_taken_outlives_the_file(results, fate):
    for code in ("plain", "fast"):
        assert float(results[f"{code} {fate}"]) == pytest.approx(SECOND.sum(), abs=1e-2)


def test_any_flipped_bit_is_refused(results):
    errors = [error for name, error in results.items() if name.startswith("flip")]
    assert len(errors) == 200 and all("do not match their checksum" in error for error in errors)


def test_a_file_that_is_cut_or_gone_is_refused(results):
    assert "loaded" not in [error for name, error in results.items() if name.startswith("cut")]
    assert "gone.bpk" in results["gone"]


def test_a_weight_that_the_code_would_drop_is_refused(results):
    assert "which the code does not use" in results["more keys"]


def test_default_finds_its_file_from_any_folder(results):
    assert results["defaults"] == "loaded"


@pytest.mark.parametrize("built", [False, True])
def test_the_output_folder_stays_out_of_the_code(built, tmp_path):
    folder = tmp_path / "alice" / "model"
    (model := tmp_path / "model.onnx").write_bytes(branches(FIRST, SECOND).SerializeToString())
    environment = os.environ | {"OUT_DIR": str(folder.parent)} if built else None
    assert cli("convert", model, folder, env=environment).returncode == 0
    assert "alice" not in (folder / "model.rs").read_text()
