"""The manual's links lead somewhere, and its commands and its Python run."""

import re
import shlex
import shutil

import onnx
import pytest

import pyburnonnx
from tests.support.models import DIGITS, ROOT, normal, parse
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


def test_the_samples_on_the_architecture_are_current(tmp_path):
    body = 'a = Conv(image, "stem.weight") b = Add(a, shift) features = Relu(b)'
    weights = {"stem.weight": normal(4, 3, 3, 3), "shift": normal(4, 1, 1)}
    model = parse(f"(float[batch, 3, 8, 8] image) => (features) {{ {body} }}", **weights)
    files = [ROOT / "pyburnonnx/ops/activations.py", ROOT / "pyburnonnx/passes/simplify/patterns.py"]
    for on in (False, True):
        generator = pyburnonnx.ModelGen().input(model).out_dir(tmp_path / str(on)).development(True)
        files += generator.simplify(on).kernels(on).run_from_cli()[1:]
    written = "".join(path.read_text() for path in files) + pyburnonnx.inspect(model).rust
    samples = re.findall(r"```text\n(.*?)```", (ROOT / "docs/architecture.md").read_text(), re.DOTALL)
    lines = [line.strip(" .") for sample in samples for line in sample.splitlines()]
    assert lines and [line for line in lines if line not in written] == []
