"""`hf://` addresses, against a stand-in for the hub on this machine."""

import json
import shutil
import subprocess
import tomllib

import numpy as np
import onnx
import pytest

import pyburnonnx
from pyburnonnx import ModelGen
from pyburnonnx.parity import cache
from pyburnonnx.parity.reference import Reference
from tests.support.hub import serving
from tests.support.programs import cli
from tests.test_build_crate import BY_PATH, write_package
from tests.test_pairs import header_of

SCRIPT = """use pyburnonnx_build::*;

fn main() {
    ModelGen::new().input("hf://owner/repo").name("digits").out_dir("m").run_from_script();
    assert_eq!(fetch_optional("hf://owner/repo/absent.json"), None);
    println!("cargo:rustc-env=TOKENIZER={}", fetch("hf://owner/repo/tokenizer.json").display());
}
"""


@pytest.fixture
def hub(tmp_path):
    with serving(tmp_path) as hub:
        yield hub


@pytest.fixture
def run(hub):
    return lambda *arguments, **more: cli(*arguments, env=hub.environment() | more)


def test_a_folder_comes_with_its_external_data_and_nothing_else(run, tmp_path):
    done = run("crate", "hf://owner/repo", tmp_path / "out", "--json")
    assert json.loads(done.stdout)["untested"] is None, "onnxruntime reads the files in the cache"
    assert "downloading model.weights" in done.stderr and "left out 'onnx/model_q4.onnx'" in done.stderr
    assert {path.name for path in tmp_path.glob("cache/hub/*/snapshots/*/*/*")} == {"model.onnx", "model.weights"}
    assert header_of(tmp_path / "out/model.bpk")["metadata"]["weights_layout"] == "2"


@pytest.mark.parametrize("address", ["hf://owner/repo", "hf://owner/repo/onnx/model.onnx"])
def test_the_configuration_gives_the_sizes_of_a_crates_test(address, hub, run, tmp_path):
    hub.commits[hub.refs["main"]]["config.json"] = b'{"frames": 5}'
    run("crate", address, tmp_path / "out", "--shape", "x=frames,32")
    assert "&[5, 32]" in (tmp_path / "out/examples/recorded/mod.rs").read_text()


def test_a_file_serves_offline_once_it_is_in_the_cache(run, tmp_path):
    arguments = ["convert", "hf://owner/repo@main/onnx/model_q4.onnx", tmp_path, "--quiet"]
    assert "HF_HUB_OFFLINE" in run(*arguments, HF_HUB_OFFLINE="1").stderr
    for done in (run(*arguments), run(*arguments, HF_HUB_OFFLINE="1")):
        assert (done.returncode, done.stderr) == (0, "") and "model_q4.rs" in done.stdout


def test_with_xet_a_model_and_its_data_lie_apart(hub, run, tmp_path):
    hub.use_xet()
    done = run("crate", "hf://owner/repo", tmp_path / "out", "--json", "--no-kernels")
    assert done.returncode == 0 and json.loads(done.stdout)["untested"] is None, done.stderr
    (model,) = hub.cache.glob("*/snapshots/*/onnx/model.onnx")
    assert model.resolve().parent != model.with_suffix(".weights").resolve().parent
    # As when `verify` looks for the node that differs.
    in_memory, inputs = onnx.load(model, load_external_data=False), {"x": np.ones((1, 32), np.float32)}
    expected = Reference(model).run(inputs)["y"]
    np.testing.assert_array_equal(Reference(in_memory, data_folder=model.parent).run(inputs)["y"], expected)

    (blob := model.parent / model.with_suffix(".weights").readlink()).unlink()
    blob.symlink_to(tmp_path / "repo64/onnx/model.weights")
    with pytest.raises(pyburnonnx.InvalidModelError, match="outside the model's folder"):
        ModelGen().input(model).out_dir(tmp_path).run_from_cli()


@pytest.mark.parametrize(
    ("address", "ref"),
    [("hf://models/owner/repo@refs/pr/1/onnx", "refs/pr/1"), ("hf://owner/repo@a%2Fb/onnx/model.onnx", "a/b")],
)
def test_the_hubs_own_grammar(address, ref, hub, run):
    hub.push(48, ref)
    assert "[n, 48]" in run("inspect", address).stdout


def test_update_keeps_to_the_commit(hub, run, tmp_path):
    def generated(*arguments, **more):
        assert (done := run(*arguments, **more)).returncode == 0, done.stderr
        (model,) = tomllib.loads((crate / "pyburnonnx.toml").read_text())["models"]
        return model, (crate / "model.bpk").read_bytes()

    crate = tmp_path / "crate"
    first = generated("crate", "hf://owner/repo/onnx", crate, "--no-kernels")
    assert first[0] == f"hf://owner/repo@{hub.refs['main']}/onnx"
    newer = hub.push(48)
    assert generated("update", crate, HF_HUB_OFFLINE="1") == first
    shutil.rmtree(hub.cache)
    assert generated("update", crate) == first
    model, weights = generated("update", crate, "hf://owner/repo/onnx")
    assert newer in model and weights != first[1]


def test_offline_a_folder_gives_the_same_graphs_or_none(run, tmp_path):
    arguments = ["convert", "hf://owner/repo", tmp_path / "out"]
    assert run("fetch", "hf://owner/repo/onnx/model_q4.onnx").returncode == 0
    assert "not in the cache" in run(*arguments, HF_HUB_OFFLINE="1").stderr
    online, offline = run(*arguments), run(*arguments, HF_HUB_OFFLINE="1")
    assert offline.stdout == online.stdout and "model.rs" in online.stdout
    assert "left out 'onnx/model_q4.onnx'" in offline.stderr


def test_a_build_script_downloads_once_and_never_when_cargo_is_offline(hub, tmp_path):
    def build(*flags):
        hub.requests.clear()
        environment = hub.environment() | {"CARGO_TARGET_DIR": str(cache.folder() / "scripts")}
        return subprocess.run(["cargo", "build", *flags], cwd=package, env=environment, capture_output=True, text=True)

    write_package(package := tmp_path / "package", BY_PATH, SCRIPT)
    (package / "src/lib.rs").write_text('pub const TOKENIZER: &str = include_str!(env!("TOKENIZER"));')
    subprocess.run(["cargo", "generate-lockfile", "--offline"], cwd=package, check=True)
    assert "not in the cache" in build("--frozen").stderr and not hub.requests
    assert build().returncode == 0 and hub.requests
    assert "Compiling" not in build().stderr
    (package / "build.rs").touch()
    assert build("--frozen").returncode == 0 and not hub.requests
    shutil.rmtree(hub.cache)
    assert (done := build()).returncode == 0 and "Compiling" not in done.stderr


def test_a_terminal_gets_a_bar(run):
    done = run("fetch", "hf://owner/repo/tokenizer.json", TTY_COMPATIBLE="1", FORCE_COLOR="1", TERM="xterm")
    assert f"[{'#' * 20}] 100%" in done.stderr and done.stdout.endswith("tokenizer.json\n")


@pytest.mark.parametrize(
    ("address", "status", "advice"),
    [
        ("hf://owner/repo/model.onnx", 1, "no such file; its models are 'onnx/model.onnx', 'onnx/model_q4.onnx'"),
        ("hf://owner/other", 1, "no such repository"),
        ("hf://owner/repo@old", 1, "no such revision"),
        ("hf://buckets/owner/repo", 2, "hf://OWNER/REPO"),
        ("hf://owner", 2, "hf://OWNER/REPO"),
    ],
)
def test_errors(run, address, status, advice):
    done = run("inspect", address)
    assert done.returncode == status and advice in done.stderr and "Traceback" not in done.stderr


def test_the_real_hub(minilm):
    expected = pyburnonnx.inspect(minilm).rust
    assert pyburnonnx.inspect("hf://Xenova/all-MiniLM-L6-v2").rust == expected
