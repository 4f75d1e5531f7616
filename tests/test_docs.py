"""The manual's links lead somewhere, and its commands and its Python run."""

import re
import shlex
import shutil

import onnx
import pytest

import pyburnonnx
from tests.support.models import DIGITS, ROOT
from tests.support.programs import cli

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TEXT = "".join(page.read_text(encoding="utf-8") for page in PAGES)
SHELL = "".join(re.findall(r"```sh\n(.*?)```", TEXT, re.DOTALL))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    shutil.copy(DIGITS, tmp_path / "model.onnx")
    shutil.copy(DIGITS.with_name("seven.npz"), tmp_path / "inputs.npz")
    shutil.copy(ROOT / "examples/custom_op/snake.onnx", tmp_path)
    (tmp_path / "ops.rs").write_text("")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("command", re.findall("^pyburnonnx (.*)", SHELL, re.MULTILINE))
def test_command(command, folder):
    done = cli(*shlex.split(command, comments=True))
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("code", re.findall(r"```python\n(.*?)```", TEXT, re.DOTALL), ids=lambda code: code[:30])
def test_python(code, folder):
    exec(code, {})


def test_the_sample_in_the_readme_is_what_is_generated(minilm):
    sample = re.search(r"```rust\n(.*?)```", TEXT, re.DOTALL)[1]
    assert "".join(sample.split()) in "".join(pyburnonnx.inspect(onnx.load(minilm)).rust.split())
