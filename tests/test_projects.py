"""Generated crates in workspaces, and generating again over a user's work."""

import json
import os
import re
import shutil
import subprocess
import tomllib

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pyburnonnx
from pyburnonnx import CustomOp, ModelGen, OutputError, UsageError
from pyburnonnx.emit.seals import sealed, work_in
from pyburnonnx.workbench.project.merging import merged_lines
from rust_templates import render
from tests.support.models import DIGITS, normal, parse
from tests.support.programs import cargo, cli
from tests.support.projects import share_build
from tests.test_pairs import header_of, with_header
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


def mixer(activation="Tanh", width=3):
    body = f"h = MatMul(x, w) y = {activation}(h)"
    return parse(f"(float[n, 10] x) => (float[n, {width}] y) {{ {body} }}", w=normal(10, width))


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def append(path, text):
    path.write_text(path.read_text() + text)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def toml(path):
    return tomllib.loads(path.read_text())


def plain_cargo(folder, *arguments):
    """In the dev profile. It must not warn."""
    environment = os.environ | {"RUSTC_BOOTSTRAP": "1"}  # for the unit graph
    done = subprocess.run(["cargo", *arguments], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and "warning" not in done.stderr, done.stdout + done.stderr
    return done.stdout


def kernels_in_a_dev_build(folder):
    """The opt-level of each copy."""
    units = json.loads(plain_cargo(folder, "build", "--all-targets", "--unit-graph", "-Zunstable-options"))["units"]
    return {x["pkg_id"]: x["profile"]["opt_level"] for x in units if x["target"]["name"].endswith("kernels")}.values()


def two_crates(folder):
    pyburnonnx.crate(DIGITS, folder / "models/digits")
    onnx.save(mixer(), folder / "mixer.onnx")
    pyburnonnx.crate(folder / "mixer.onnx", folder / "models/mixer", weights_layout=2)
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


@pytest.fixture
def crate(tmp_path):
    onnx.save(mixer(), tmp_path / "mixer.onnx")
    pyburnonnx.crate(tmp_path / "mixer.onnx", tmp_path / "mixer")
    return tmp_path / "mixer"


def test_regenerating_keeps_what_the_user_added(crate):
    manifest = (crate / "Cargo.toml").read_text().replace('name = "mixer"', 'name = "my-mixer"')
    manifest = manifest.replace('features = ["std"] }', 'features = ["std", "optim"] }  # to train', 1)
    write(
        crate, {"Cargo.toml": f'# Above.\n{manifest}serde = "1"\n\n[profile.release]\nlto = true\n', "src/own.rs": ""}
    )
    write(crate, {"README.md": (crate / "README.md").read_text().replace("## Use\n", "## Use\n\nMy advice.\n")})
    append(crate / "src/lib.rs", "\npub mod own;\n")
    append(crate / ".gitignore", "/data\n")
    wider = parse("(float[n, 10] x) => (float[n, 10] y, float[n, 10] z) { y = Sin(x) z = Cos(x) }")
    pyburnonnx.crate(wider, crate, burn_version="0.21", weights_layout=2)

    manifest, readme, lib = (
        toml(crate / "Cargo.toml"),
        *((crate / x).read_text() for x in ("README.md", "src/lib.rs")),
    )
    assert manifest["dependencies"]["burn"]["version"].startswith("0.21")
    assert manifest["dependencies"]["burn"]["features"] == ["std", "optim"] and manifest["profile"]["release"]["lto"]
    assert "serde" in manifest["dev-dependencies"] and "pyburnonnx-kernels" not in manifest["dependencies"]
    assert all(comment in (crate / "Cargo.toml").read_text() for comment in ("# Above.", "# to train"))
    assert [example["name"] for example in manifest["example"]] == ["run_my_mixer"]
    assert "my_mixer::Model" in (crate / "examples/recorded/mod.rs").read_text()
    assert "My advice." in readme and readme.count("fn forward") == 1 and "(Tensor<B, 2>, Tensor<B, 2>)" in readme
    assert "pub mod own;" in lib and "mod weights;" in lib and "/data" in (crate / ".gitignore").read_text()
    assert (crate / "src/own.rs").exists() and not (crate / "kernels").exists()
    before = contents(crate)
    pyburnonnx.update(crate, wider)
    assert contents(crate) == before


def tune(weights):
    weights.write_bytes(weights.read_bytes()[:-4] + np.float32(7).tobytes())


@pytest.mark.parametrize(
    ("file", "edit"),
    [
        ("src/model.rs", lambda path: append(path, "// mine\n")),
        ("src/model.rs", lambda path: path.write_text("pub struct Model;\n")),
        ("tests/onnxruntime.rs", lambda path: append(path, "// mine\n")),
        ("kernels/own/src/lib.rs", lambda path: append(path, "// mine\n")),
        ("model.bpk", tune),
        ("model.bpk", lambda path: shutil.copy(RELEASED / "digits_tuned.bpk", path)),
    ],
)
def test_only_force_overwrites_an_edited_file(file, edit, crate):
    edit(crate / file)
    before = contents(crate)
    with pytest.raises(OutputError, match=rf"(?s){file}.*--force"):
        pyburnonnx.update(crate, mixer("Sin"))
    assert contents(crate) == before
    pyburnonnx.update(crate, mixer("Sin"), force=True)
    assert (crate / file).read_bytes() not in before.values()


def test_other_line_endings_are_no_edit(crate):
    for file in ("src/model.rs", "tests/onnxruntime.rs", "README.md"):
        (crate / file).write_bytes((crate / file).read_bytes().replace(b"\n", b"\r\n"))
    pyburnonnx.update(crate, mixer("Sin"))
    assert (crate / "README.md").read_bytes().count(b"# mixer\r\n") == 1


def test_a_crate_of_the_first_release_is_replaced_and_keeps_additions(crate):
    expected, weights = toml(crate / "Cargo.toml"), crate / "model.bpk"
    package = '# Generated by pyburnonnx 0.1.0\n[package]\nname = "mixer"\nversion = "0.1.0"\nedition = "2024"\n\n'
    added, summary = "# Mine.\n[profile.release]\nlto = true\n", (crate / "src/lib.rs").read_text().splitlines()[0]
    released = {
        "Cargo.toml": package + render("crate/released.toml.j2", burn="0.22") + added,
        "src/lib.rs": summary + "\n\nmod model;\n\npub use model::*;\nfn f() {}\n",
        "src/model.rs": '// Generated from ONNX "mixer.onnx" by pyburnonnx 0.1.0\n\nold code\n',
        "README.md": "# mixer\n\nMy advice.\n\n```rust,ignore\nfn forward(&self, old: f32) -> f32\n```\n",
        "examples/run.rs": "old code",
        "kernels/src/attention.rs": "old code",
    }
    write(crate, released)
    weights.write_bytes(with_header(weights, header_of(weights) | {"metadata": {"producer": "pyburnonnx"}}))
    for record in crate.glob("pyburnonnx.*"):
        record.unlink()
    write(crate, {"src/weights.rs": "// mine"})
    with pytest.raises(OutputError, match=r"weights\.rs was written"):
        pyburnonnx.crate(crate.with_suffix(".onnx"), crate, weights_layout=2)
    pyburnonnx.crate(crate.with_suffix(".onnx"), crate)
    manifest = toml(crate / "Cargo.toml")
    assert manifest["profile"] == {"release": {"lto": True}} and "workspace" not in manifest
    assert all(manifest[table] == expected[table] for table in ("dependencies", "features", "example"))
    assert re.findall("^#.*\n.*", (crate / "Cargo.toml").read_text(), re.MULTILINE)[1:] == [
        "# Mine.\n[profile.release]"
    ]
    assert (crate / "src/lib.rs").read_text().endswith("#[rustfmt::skip]\nmod model;\n\npub use model::*;\nfn f() {}\n")
    assert "My advice." in (crate / "README.md").read_text()
    assert not [path for path, data in contents(crate).items() if b"old code" in data or b"old: f32" in data]


LINES = st.lists(st.sampled_from("abcdef"), max_size=8).map(lambda lines: "".join(f"{x}\n" for x in lines))


@settings(max_examples=200, derandomize=True, deadline=None)
@given(LINES, LINES, LINES)
def test_a_merge_keeps_the_new_lines_of_both_sides(old, edited, new):
    assert (merged_lines(old, old, new), merged_lines(old, edited, old)) == (new, edited)
    assert set(merged_lines(old, edited, new)) >= set(edited + new) - set(old)


def test_convert_replaces_only_what_a_generator_wrote(tmp_path):
    def convert(force=False):
        return ModelGen().input(mixer()).name("net.v2").out_dir(tmp_path).force(force).run_from_cli()

    weights, code = convert()
    assert (weights.name, code.name) == ("net.v2.bpk", "net.v2.rs")
    for edit in (lambda: append(code, "// mine\n"), lambda: code.write_text("struct Mine;"), lambda: tune(weights)):
        edit()
        before = contents(tmp_path)
        with pytest.raises(OutputError, match="--force"):
            convert()
        assert contents(tmp_path) == before
        convert(force=True)
    for producer, header in {"burn-onnx": "burn-onnx", "pyburnonnx": "pyburnonnx 0.1.0"}.items():
        code.write_text(f'// Generated from ONNX "a/net.onnx" by {header}\nold code\n')
        weights.write_bytes(with_header(weights, header_of(weights) | {"metadata": {"producer": producer}}))
        convert()
        assert "old code" not in code.read_text()


@pytest.mark.parametrize("style", ["max_width=100", "max_width=60,hard_tabs=true"])
def test_formatting_is_no_edit(style, minilm, tmp_path):
    for model in (minilm, DIGITS.parents[1] / "table/tickets.onnx"):
        code = tmp_path / "model.rs"
        code.write_text(text := sealed(pyburnonnx.inspect(model, kernels=True).rust))
        subprocess.run(["rustfmt", "--edition=2024", f"--config={style}", code], check=True)
        assert code.read_text() != text and work_in(code) is None


def test_a_build_script_may_patch_its_own_code(tmp_path, monkeypatch):
    monkeypatch.setenv("OUT_DIR", str(tmp_path))
    generator = ModelGen().input(DIGITS).name("one").input(DIGITS).name("two").out_dir("m")
    weights, code, *others = generator.run_from_script()
    append(code, "// patched\n")
    generator.run_from_script()
    assert "patched" not in code.read_text() and [path.stem for path in others] == ["two", "two"]
    tune(weights)
    with pytest.raises(OutputError, match=r"one\.bpk"):
        generator.run_from_script()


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
