"""Generated crates in workspaces, and what they record."""

import json
import re
import shutil
import tarfile

import onnx
import pytest

import pyburnonnx
from pyburnonnx import CustomOp, ModelGen, OutputError, UsageError
from tests.support.edits import append, contents, mixer, packages, plain_cargo, toml, write
from tests.support.models import DIGITS, normal
from tests.support.programs import cargo, cli
from tests.support.projects import share_build
from tests.test_pairs import header_of
from tests.test_release import RELEASED

WORKSPACE = '# Mine.\n[workspace]\nmembers = ["app", "models/*"]\nresolver = "3"\n'
APP = """[package]
name = "app"
edition = "2024"

[dependencies]
digits = { path = "../models/digits" }
mixer = { path = "../models/mixer" }
"""
MAIN = """use burn::prelude::*;

fn main() {
    let pixels = Tensor::ones([1, 64], &Device::default());
    let probabilities = digits::Model::default().forward(pixels);
    let mixed = mixer::Model::default().forward(probabilities);
    println!("{:?}", mixed.dims());
}
"""


def kernels_in_a_dev_build(folder):
    """The opt-level of each copy."""
    units = json.loads(plain_cargo(folder, "build", "--all-targets", "--unit-graph", "-Zunstable-options"))["units"]
    return {x["pkg_id"]: x["profile"]["opt_level"] for x in units if x["target"]["name"].endswith("kernels")}.values()


def two_crates(folder):
    pyburnonnx.crate(DIGITS, folder / "models/digits")
    onnx.save(mixer(), folder / "mixer.onnx")
    pyburnonnx.crate(folder / "mixer.onnx", folder / "models/mixer")
    burn = re.search("^burn = .*\n", (folder / "models/digits/Cargo.toml").read_text(), re.MULTILINE)[0]
    write(folder, {"app/Cargo.toml": APP + burn, "app/src/main.rs": MAIN})


def test_a_workspace_with_two_crates_and_a_program(tmp_path):
    write(tmp_path, {"Cargo.toml": WORKSPACE})
    two_crates(tmp_path)
    assert list(kernels_in_a_dev_build(tmp_path)) == ["3"]
    share_build(tmp_path / "models/digits", own_kernels=True)
    tested, ran = cargo(tmp_path, "test"), cargo(tmp_path, "run", "--bin=app")
    assert tested.stdout.count("outputs_equal_those_of_onnxruntime ... ok") == 2 and ran.stdout == "[1, 3]\n"
    assert "warning" not in tested.stderr + cargo(tmp_path, "clippy", "--all-targets", "--", "-D", "warnings").stderr
    plain_cargo(tmp_path, "fmt", "--all", "--check")


def test_crates_that_stood_alone_join_a_project_and_then_share_the_kernels(tmp_path):
    two_crates(tmp_path)
    assert list(kernels_in_a_dev_build(tmp_path / "models/digits")) == ["3"]
    append(tmp_path / "app/Cargo.toml", 'pyburnonnx-kernels = { path = "../models/digits/kernels" }\n')
    plain_cargo(tmp_path / "app", "tree")
    plain_cargo(tmp_path / "app", "fmt", "--all", "--check")
    write(tmp_path, {"Cargo.toml": WORKSPACE, "app/Cargo.toml": APP})
    assert len(kernels_in_a_dev_build(tmp_path)) == 2
    for crate in (tmp_path / "models").iterdir():
        pyburnonnx.update(crate)
        assert not (crate / "kernels").exists() and not (crate / ".cargo").exists()
    assert list(kernels_in_a_dev_build(tmp_path)) == ["3"]


def test_a_crate_joins_the_workspace_around_it_unless_that_excludes_it(tmp_path):
    write(tmp_path, {"Cargo.toml": WORKSPACE + 'exclude = ["apart"]\n'})
    names = [pyburnonnx.crate(DIGITS, tmp_path / place / "model").name for place in ("one", "two", "apart")]
    assert names == ["model", "model_2", "model"] and (tmp_path / "apart/model/kernels").is_dir()
    members = toml(tmp_path / "Cargo.toml")["workspace"]["members"]
    assert members == ["app", "models/*", "one/model", "pyburnonnx-kernels", "two/model"]
    assert (tmp_path / "Cargo.toml").read_text().startswith("# Mine.\n")


def test_a_project_may_name_kernels_of_its_own(tmp_path):
    manifest = '[package]\nname = "app"\n[dependencies]\npyburnonnx-kernels = { path = "checkout" }\n'
    write(tmp_path, {"Cargo.toml": manifest, "checkout/Cargo.toml": "# mine"})
    pyburnonnx.crate(DIGITS, tmp_path / "model")
    assert toml(tmp_path / "model/Cargo.toml")["dependencies"]["pyburnonnx-kernels"] == {"path": "../checkout"}
    assert len(contents(tmp_path / "checkout")) == 1 and (tmp_path / "Cargo.toml").read_text() == manifest


@pytest.mark.parametrize("root", ["[workspace]\n", "[package]\nname = 'NAME'\n[lib]\npath = 'lib.rs'\n", None])
def test_two_projects_fit_into_one_lock_file(root, tmp_path):
    """Their crates have one name, and so have their kernels."""
    for name in ("one", "two"):
        write(tmp_path / name, {"Cargo.toml": root.replace("NAME", name)} if root else {})
        pyburnonnx.crate(DIGITS if root or name == "one" else mixer(), tmp_path / name / "model")
    lines = "".join(f'{name} = {{ package = "model", path = "../{name}/model" }}\n' for name in ("one", "two"))
    write(tmp_path / "app", {"Cargo.toml": APP.partition("digits")[0] + lines, "src/main.rs": ""})
    plain_cargo(tmp_path / "app", "generate-lockfile")
    version = toml(tmp_path / "one/model/Cargo.toml")["package"]["version"]
    moved = (tmp_path / "one").rename(tmp_path / "moved")
    pyburnonnx.update(moved / "model", mixer("Sin"))
    assert toml(moved / "model/Cargo.toml")["package"]["version"] == version


def test_a_name_that_the_workspace_has_is_refused(tmp_path):
    write(tmp_path, {"Cargo.toml": "[workspace]\n"})
    pyburnonnx.crate(mixer(), tmp_path / "one", kernels=False)
    with pytest.raises(UsageError, match="already"):
        pyburnonnx.crate(mixer(), tmp_path / "two", name="one", kernels=False)


@pytest.mark.parametrize("place", ["alone", "project/member"])
def test_a_crate_of_the_last_release_is_updated(place, tmp_path):
    """Release 30c8463 wrote the archive: one crate with the default settings, and one in a workspace."""
    with tarfile.open(RELEASED / "crates.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    crate = tmp_path / place
    append(crate / "Cargo.toml", 'serde = "1"\n')
    append(crate / "src/lib.rs", "// mine\n")
    recipe, tensors = toml(crate / "pyburnonnx.toml"), header_of(crate / "model.bpk")["tensors"]
    code = (crate / "src/model.rs").read_text()
    write(crate, {"src/model.rs": code.replace("}\n", "};\n", 1)})
    with pytest.raises(OutputError, match=r"lost:\n.*model\.rs was edited\nMove"):
        pyburnonnx.update(crate)
    write(crate, {"src/model.rs": code})
    pyburnonnx.update(crate)
    recipe["settings"]["weights_layout"] = 2
    assert (toml(crate / "pyburnonnx.toml"), header_of(crate / "model.bpk")["tensors"]) == (recipe, tensors)
    assert "serde" in [dependency["name"] for dependency in packages(crate)[crate.name]["dependencies"]]
    assert (crate / "src/lib.rs").read_text().endswith("// mine\n") and (crate / "src/model.rs").read_text() != code


@pytest.mark.parametrize("stem", ["", "..", "a/b", "a\nb"])
def test_a_name_is_only_a_stem(stem):
    with pytest.raises(UsageError, match="stem"):
        ModelGen().name(stem)


def test_update_uses_the_recorded_settings_wherever_the_project_moves(tmp_path):
    write(project := tmp_path / "prójëct one", {"ops.rs": "// mine\n"})
    onnx.save(mixer(), project / 'a "model".onnx')
    chosen = {"dims": {"n": 2}, "weights": "f16", "kernels": False, "load_strategy": "embedded", "simplify": False}
    chosen |= {"includes": [project / "ops.rs"], "custom_ops": [CustomOp("Tanh", "ops::own", outputs=("float32:2",))]}
    pyburnonnx.crate(project / 'a "model".onnx', project / "crate", inputs={"x": normal(2, 10)}, **chosen)
    crate = project.rename(tmp_path / "moved") / "crate"
    append(crate / "pyburnonnx.toml", "# Mine.\n")
    before = contents(crate)
    shutil.rmtree(crate / "src")
    assert cli("update", crate).returncode == 0 and contents(crate) == before
    assert "--dim n=2" in header_of(crate / "model.bpk")["metadata"]["settings"]
    onnx.save(mixer(width=5), crate.parent / 'a "model".onnx')
    pyburnonnx.update(crate)
    assert "LinearConfig::new(10, 5)" in (crate / "src/model.rs").read_text()


@pytest.mark.parametrize(
    ("recipe", "problem"),
    [
        ("models = [", "cannot read"),
        ("models = []", "name one"),
        ('models = "a.onnx"', "must be a list"),
        ("[settings]\nghost = 1", "no setting 'ghost'"),
        ('[settings]\ndims = { n = "2" }', "must be a size"),
    ],
)
def test_a_bad_record_is_named(recipe, problem, tmp_path):
    write(tmp_path, {"pyburnonnx.toml": recipe})
    with pytest.raises((UsageError, OutputError), match=problem):
        pyburnonnx.update(tmp_path)
