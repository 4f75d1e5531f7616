"""Generating again over a user's work."""

import os
import shutil
import subprocess

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pyburnonnx
from pyburnonnx import ModelGen, OutputError
from pyburnonnx.emit.seals import work_in
from pyburnonnx.workbench.project.merging import merged_lines
from tests.support.edits import append, contents, mixer, toml, write
from tests.support.models import DIGITS, parse
from tests.test_pairs import header_of, with_header
from tests.test_release import RELEASED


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
    pyburnonnx.crate(wider, crate, burn_version="0.21")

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
    assert "My advice." in readme and readme.count("try_forward(") == 1 and "Model::<Flex>" in readme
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


@pytest.mark.parametrize("header", ["burn-onnx", "pyburnonnx 0.1.0", "pyburnonnx 0.1.0 (checksum 0123abcd)"])
def test_output_that_cannot_be_checked_needs_force_except_under_out_dir(header, tmp_path, monkeypatch):
    generator = ModelGen().input(mixer()).out_dir(tmp_path)
    weights, code = generator.run_from_cli()
    code.write_text(f'// Generated from ONNX "a/net.onnx" by {header}\nold code\n')
    weights.write_bytes(with_header(weights, header_of(weights) | {"metadata": {"producer": header.split()[0]}}))
    with pytest.raises(OutputError, match=r"model\.bpk may have been edited.*\n.*model\.rs may have been edited"):
        generator.run_from_cli()
    monkeypatch.setenv("OUT_DIR", str(tmp_path))
    generator.run_from_script()
    assert "old code" not in code.read_text()


OWN_CODE = r"""use b::{y, x};
use a::*;
/* A "comment. */
fn texts() -> [&'static str; 4] {
    let quote = '"';
    ["a, b", "first
  second\u2028third
use it

", r#"raw "
text"#, "joined \
        line"]
}
fn blocks(x: bool) -> (u8,) {
    if x { one(); } two();
    match x { true => { one() } false => return (2,), };
    (1,)
}
""".replace(r"\u2028", "\u2028")


@pytest.fixture
def with_own_code(tmp_path):
    write(tmp_path, {"own.rs": OWN_CODE})
    return ModelGen().input(mixer()).include(tmp_path / "own.rs").out_dir(tmp_path / "out")


def test_included_strings_keep_their_values(with_own_code, tmp_path):
    _, code = with_own_code.run_from_cli()
    strings = OWN_CODE[OWN_CODE.index('["a, b"') : OWN_CODE.index("]\n}")]
    pyburnonnx.crate(mixer(), tmp_path / "crate", includes=[tmp_path / "own.rs"], kernels=False)
    for file in (code, tmp_path / "crate/src/model/helpers.rs"):
        assert f"\n        {strings}]\n    }}\n    fn blocks" in file.read_text()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("one(); } two();", "one(); two(); }"),
        ('"a, b"', '"a; b"'),
        ('"a, b"', '"a,  b"'),
        ("    (1,)", "    (1,);"),
        ("    (1,)", "    (1)"),
        ("{y, x}", "{y::{x}}"),
        ('A "comment.', 'A, "comment.'),
        ('"model.onnx"', '"mine"'),
    ],
)
def test_a_small_edit_is_an_edit(before, after, with_own_code):
    _, code = with_own_code.run_from_cli()
    code.write_text(edited := code.read_text().replace(before, after))
    with pytest.raises(OutputError, match="was edited"):
        with_own_code.run_from_cli()
    assert code.read_text() == edited


@pytest.mark.parametrize("style", ["max_width=100", "max_width=60,hard_tabs=true", "max_width=200"])
def test_formatting_is_no_edit(style, minilm, with_own_code):
    generator = with_own_code.input(minilm).name("minilm").input(DIGITS.parents[1] / "table/tickets.onnx")
    files = [path for path in generator.kernels(True).run_from_cli() if path.suffix == ".rs"]
    texts = [path.read_text() for path in files]
    subprocess.run(["rustfmt", "--edition=2024", f"--config={style}", *files], check=True)
    assert all(path.read_text() != text for path, text in zip(files, texts))
    assert [work_in(path) for path in files] == [None] * 3


def test_notes_in_the_graphs_text_stay(tmp_path):
    generator = ModelGen().input(mixer()).development(True).out_dir(tmp_path)
    generator.run_from_cli()
    generator.input(mixer("Sin")).name("other").simplify(False).run_from_cli()
    append(tmp_path / "model.graph.txt", "Mine.\n")
    with pytest.raises(OutputError, match=r"model\.graph\.txt was edited"):
        generator.run_from_cli()


@pytest.mark.parametrize("file", ["tests/onnxruntime.rs", "examples/run.rs", "kernels/own/src/lib.rs", "README.md"])
def test_without_the_lock_file_no_edit_is_lost(file, crate):
    whole = contents(crate)
    (crate / "pyburnonnx.lock").unlink()
    pyburnonnx.update(crate)
    assert contents(crate) == whole
    (crate / "pyburnonnx.lock").unlink()
    (crate / file).write_text((crate / file).read_text().partition("\n")[2])
    before = contents(crate)
    with pytest.raises(OutputError, match=rf"{file} may have been edited"):
        pyburnonnx.update(crate)
    assert contents(crate) == before
    pyburnonnx.update(crate, force=True)
    assert contents(crate) == whole


def test_permissions_links_and_odd_characters_stay(crate, tmp_path):
    private, linked = ["Cargo.toml", "model.bpk"], ["README.md", "model.bpk", "pyburnonnx.toml"]
    added = 'pub const BREAKS: &str = "\u2028 \x0c \x85";\n'
    write(crate, {"src/lib.rs": "\ufeff" + (crate / "src/lib.rs").read_text() + added})
    for name in private:
        (crate / name).chmod(0o600)
    for name in linked:
        (crate / name).symlink_to((crate / name).rename(tmp_path / name))
    pyburnonnx.crate([mixer(), DIGITS], crate, kernels=False)
    assert [(crate / name).stat().st_mode & 0o777 for name in private] == [0o600] * 2
    assert all((crate / name).is_symlink() for name in linked) and "digits" in (tmp_path / "README.md").read_text()
    lib = (crate / "src/lib.rs").read_text()
    assert added in lib and "mod digits;" in lib and lib.rindex("\ufeff") == 0


@pytest.mark.parametrize("command", ["convert", "update"])
def test_files_that_do_not_change_keep_their_time(command, crate):
    convert = ModelGen().input(crate.with_suffix(".onnx")).out_dir(crate / "converted").run_from_cli
    convert()
    for path in (files := [crate / name for name in contents(crate)]):
        os.utime(path, (1, 1))
    convert() if command == "convert" else pyburnonnx.update(crate)
    assert [path for path in files if path.stat().st_mtime != 1] == [] and len(contents(crate)) == len(files)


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
