"""Cargo projects around generated code, which share the test runner's build of Burn."""

import os
import re

from pyburnonnx.files import write_files
from pyburnonnx.parity.cargo import kernel_crate
from rust_templates import render
from tests.support.models import ROOT

BURN = os.environ.get("TEST_BURN", "0.22")
# Lets one program serve both versions: `Model!(module)` is the type, and `device()` gives flex.
PRELUDE = {
    "0.22": """macro_rules! Model { ($module:path) => { $module }; }
        fn device() -> burn::prelude::Device { burn::prelude::Device::flex() }""",
    "0.21": """macro_rules! Model { ($($part:ident)::+) => { $($part)::+<burn_flex::Flex> }; }
        fn device() -> burn_flex::FlexDevice { Default::default() }""",
}[BURN]


def write_project(folder, name, sources):
    """`sources` are by their path under `src`."""
    kernels = BURN == "0.22"
    manifest = render("runner/Cargo.toml.j2", burn=BURN, backend="flex", kernels=kernels, optimised=False)
    files = {folder / "src" / path: text for path, text in sources.items()}
    files[folder / "Cargo.toml"] = manifest.replace("models", name)
    write_files(files | (kernel_crate(folder / "kernels") if kernels else {}))


def share_build(crate, own_kernels=False):
    """Gives a generated crate the runner's other dependencies, which decide features of Burn's own.

    Unless it keeps its own, it also gets the repository's kernels, since each copy of them would be compiled anew.
    """
    more = render("runner/own_crates.toml.j2")
    manifest = crate / "Cargo.toml"
    kernels = f"pyburnonnx-kernels = {{ path = '{ROOT / 'crates/kernels'}' }}"
    text = re.sub("pyburnonnx-kernels = .*", lambda own: own[0] if own_kernels else kernels, manifest.read_text())
    manifest.write_text(text.replace("\n[dependencies]\n", f"\n[dependencies]\n{more}"))
