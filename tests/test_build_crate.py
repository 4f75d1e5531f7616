"""A build script that finds no pyburnonnx."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import onnx
import pytest

from pyburnonnx.parity import cache
from tests.support.models import DIGITS, ROOT, parse
from tests.support.programs import cargo, cli

BY_PATH = f"path = '{ROOT / 'crates/build'}'"
SCRIPT = f'fn main() {{ pyburnonnx_build::ModelGen::new().input(r"{DIGITS}").out_dir("m").run_from_script(); }}'
MAIN = 'fn main() { print!("{}", include_str!(concat!(env!("OUT_DIR"), "/m/digits.rs"))); }'


@pytest.fixture
def without_it():
    """The variables under which no pyburnonnx is found."""
    folders = [folder for folder in os.get_exec_path() if not shutil.which("pyburnonnx", path=folder)]
    return {"PATH": os.pathsep.join([*folders, str(Path(sys.base_prefix, "bin"))]), "PYBURNONNX_PYTHON": ""}


def write_package(folder, source, script=SCRIPT):
    manifest = f"[package]\nname = 'user'\nedition = '2024'\n[build-dependencies]\npyburnonnx-build = {{ {source} }}"
    (folder / "src").mkdir(parents=True)
    for name, text in {"Cargo.toml": manifest, "build.rs": script, "src/main.rs": MAIN}.items():
        (folder / name).write_text(text)


@pytest.mark.parametrize(
    ("flags", "variables", "configuration"),
    [
        (["--offline"], {}, ""),
        (["--config", "net.offline = true"], {}, ""),
        ([], {"CARGO_NET_OFFLINE": "true"}, ""),
        ([], {}, "[net]\noffline = true  # on a train"),
    ],
)
def test_nothing_is_installed_when_cargo_is_offline(flags, variables, configuration, without_it, tmp_path):
    write_package(tmp_path, BY_PATH)
    (tmp_path / ".cargo").mkdir()
    (tmp_path / ".cargo/config.toml").write_text(configuration)
    done = cargo(tmp_path, "build", *flags, check=False, **without_it, **variables)
    assert done.returncode and "was not installed: cargo is offline" in done.stderr


def test_the_script_follows_the_version_of_burn(tmp_path):
    """The crates named `burn` are empty. The workspace holds both versions in the end."""

    def is_generic(version):
        (package / "Cargo.toml").write_text(f"{manifest}\n[dependencies]\nburn = {{ path = '../../{version}' }}")
        environment = {"CARGO_TARGET_DIR": str(cache.folder() / "scripts")}
        return "pub struct Model<B: Backend>" in cargo(package, "run", "--offline", **environment).stdout

    def write_crate(folder, text):
        folder.mkdir()
        (folder / "Cargo.toml").write_text(f"lib.path = 'lib.rs'\n[package]\nedition = '2024'\n{text}")
        (folder / "lib.rs").touch()

    write_package(package := tmp_path / "workspace/user", BY_PATH)
    manifest = (package / "Cargo.toml").read_text()
    (tmp_path / "workspace/Cargo.toml").write_text("[workspace]\nmembers = ['user', 'other*']\nresolver = '3'")
    (package / "Cargo.lock").write_text("# from before it joined")
    for version in ("0.21.0", "0.22.1"):
        write_crate(tmp_path / version, f"name = 'burn'\nversion = '{version}'")
    write_crate(tmp_path / "workspace/other", "name = 'other'")
    assert [is_generic(version) for version in ("0.22.1", "0.21.0")] == [False, True]
    write_crate(tmp_path / "workspace/other2", "name = 'other2'\n[dependencies]\nburn.path = '../../0.22.1'")
    assert [is_generic(version) for version in ("0.21.0", "0.22.1")] == [True, False]


@pytest.mark.platforms
def test_two_builds_at_once_install_it_once(without_it, tmp_path):
    """It installs the last commit. Cargo lets builds of two profiles share a target folder."""
    package, target = tmp_path / "my päckage", tmp_path / "tärget folder"
    write_package(package, f"git = '{ROOT.as_uri()}'")
    options = {"cwd": package, "capture_output": True, "text": True}
    options["env"] = os.environ | without_it | {"CARGO_TARGET_DIR": str(target)}
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda flags: subprocess.run(["cargo", "run", *flags], **options), [[], ["--release"]]))
    assert all("pub struct Model" in done.stdout for done in runs), runs
    # Cargo's own lines about waiting are no warnings.
    (warning,) = [line for done in runs for line in done.stderr.splitlines() if line.startswith("warning")]
    assert f"installed into {target}" in warning
    (package / "build.rs").touch()
    assert "pub struct Model" in subprocess.run(["cargo", "run", "--offline"], **options).stdout


@pytest.mark.parametrize(("version", "status", "words"), [("0.1.99", 0, "cargo:warning="), ("0.99.0", 2, "error: ")])
def test_another_version_is_reported(version, status, words, tmp_path):
    done = cli("convert", "--cargo", version, DIGITS, tmp_path)
    said = [line for line in (done.stdout + done.stderr).splitlines() if f"pyburnonnx-build {version}" in line]
    assert done.returncode == status and said[0].startswith(words)


def test_the_crates_to_add_are_named(tmp_path):
    model = tmp_path / "model.onnx"
    onnx.save(parse('(string[n] x) => (y) { y = RegexFullMatch<pattern = "a+">(x) }'), model)
    assert 'add to [dependencies]: regex = { version = "1"' in cli("convert", model, tmp_path).stderr
    assert "[dependencies]" not in cli("convert", DIGITS, tmp_path).stderr
    for dependency, is_missing in (("", True), ("regex.workspace = true", False)):
        (tmp_path / "Cargo.toml").write_text(f"[dependencies]\n{dependency}")
        variables = os.environ | {"CARGO_MANIFEST_DIR": str(tmp_path)}
        printed = cli("convert", "--quiet", "--cargo", "0.1.0", model, tmp_path, env=variables).stdout
        assert ("cargo:warning=the code needs another crate" in printed) == is_missing
