"""Builds many models into one program."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from pyburnonnx._runner import build as cargo_build
from pyburnonnx._runner import kernel_sources
from pyburnonnx.compiler import Conversion
from pyburnonnx.emit.interface.fields import Fields
from pyburnonnx.errors import BuildError
from pyburnonnx.files import Content, write_files
from pyburnonnx.parity import cache
from pyburnonnx.progress import report
from pyburnonnx.settings import Backend, BurnVersion, LoadStrategy
from pyburnonnx.targets.target import Target
from rust_templates import render


def require_cargo() -> None:
    if not shutil.which("cargo"):
        raise BuildError("this needs Rust, but cargo is not on the PATH; install it from https://rustup.rs")


def kernel_crate(folder: Path) -> dict[Path, Content]:
    """The files of `pyburnonnx-kernels`, for a copy in `folder`."""
    return {folder / path: text for path, text in kernel_sources()}


def build_program(
    conversions: Sequence[Conversion], executable: Path, backend: Backend, optimised: bool
) -> dict[int, str]:
    """Returns rustc's errors for each model that it rejected; the program serves the others."""
    require_cargo()
    burn = conversions[0].settings.burn
    # Used or not: their dependencies change the features of Burn's, and Burn would be compiled twice.
    kernels = burn is BurnVersion.V0_22 and (backend is Backend.FLEX or any(c.settings.kernels for c in conversions))
    crate = cache.folder() / "crates" / f"{burn}-{backend}"
    context = {"burn": burn.value, "backend": backend.value, "kernels": kernels, "optimised": optimised}
    others = {name for conversion in conversions for name in conversion.crates()}
    sources: dict[Path, Content] = {
        crate / f"src/models/m{k}.rs": c.rust(strategy=LoadStrategy.FILE, named_values=bool(c.program.state.values))
        for k, c in enumerate(conversions)
    }
    sources |= {
        crate / "Cargo.toml": render("runner/Cargo.toml.j2", crates=others, **context),
        crate / "src/wire.rs": render("runner/wire.rs.j2", **context),
    }
    rejected: dict[int, str] = {}
    stepping = {k: Fields(c.program, Target(c.settings)) for k, c in enumerate(conversions) if c.program.state.values}
    with cache.locked():
        _update(sources | (kernel_crate(crate / "kernels") if kernels else {}))
        while True:
            models = {k: c.program for k, c in enumerate(conversions) if k not in rejected}
            _update({crate / "src/main.rs": render("runner/main.rs.j2", models=models, stepping=stepping, **context)})
            build = cargo_build(crate, cache.folder() / "target", lambda name: report(f"compiling Rust: {name}"))
            if build.executable and not build.failure:
                shutil.copy(build.executable, executable)
                return rejected
            blamed = [
                (int(found[1]), error) for error in build.errors if (found := re.search(r"models.m(\d+)\.rs", error))
            ]
            if not blamed:
                raise BuildError("cargo failed:\n" + "\n".join([*build.errors[:3], build.failure or ""]))
            rejected |= dict(reversed(blamed))


def _update(contents: dict[Path, Content]) -> None:
    """An unchanged file keeps its time, so that cargo does not compile it again."""
    encoded = {path: text.encode() if isinstance(text, str) else text for path, text in contents.items()}
    write_files({path: data for path, data in encoded.items() if not path.exists() or path.read_bytes() != data})
