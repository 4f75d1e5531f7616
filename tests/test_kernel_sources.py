"""The layout of the kernels' crate, and the copy of it that generated crates get."""

import re
from graphlib import TopologicalSorter
from pathlib import Path

from pyburnonnx._runner import kernel_sources
from tests.support.models import ROOT

CRATE = ROOT / "crates/kernels"
FOLDERS = ["runtime", "fusion", "products", "layers"]  # each may use those before it


def imports(source):
    """The folder and the name of each file that this source refers to."""
    paths = re.findall(r"\bcrate::(\w+)::(\w+|\{[\w\s,]*\})", source)
    assert len(paths) == len(re.findall(r"\b(?:crate|super)::", source)), "spell paths as crate::folder::file"
    return {(folder, name) for folder, names in paths for name in re.findall(r"\w+", names)}


def test_imports_go_one_way():
    uses = {(path.parent.name, path.stem): imports(path.read_text()) for path in CRATE.glob("src/*/*.rs")}
    assert {folder for folder, _ in uses} == set(FOLDERS)
    for file, used in uses.items():
        assert all(FOLDERS.index(folder) <= FOLDERS.index(file[0]) for folder, _ in used), file
    assert set(TopologicalSorter(uses).static_order()) == uses.keys()  # a circle raises


def test_the_copy_has_every_file():
    files = [*CRATE.glob("*.toml"), *CRATE.glob("src/**/*.rs")]
    assert {Path(path) for path, _ in kernel_sources()} == {path.relative_to(CRATE) for path in files}
