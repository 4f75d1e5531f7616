"""Builds many models into one program, unless the cache has that."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pyburnonnx._runner import build as cargo_build
from pyburnonnx._runner import kernel_sources
from pyburnonnx.compiler import Conversion
from pyburnonnx.emit.interface.fields import Fields
from pyburnonnx.emit.interface.module import interface
from pyburnonnx.emit.source import Loading, loader_text
from pyburnonnx.errors import BuildError
from pyburnonnx.files import Content, write_files
from pyburnonnx.ir.program import State
from pyburnonnx.parity import cache
from pyburnonnx.progress import report
from pyburnonnx.settings import Backend, BurnVersion, LoadStrategy
from pyburnonnx.targets.target import Target
from rust_templates import render

EXECUTABLE = "program"
# The variables that change what cargo builds.
BUILD_VARIABLE = re.compile(
    r"CARGO_(PROFILE_RELEASE_.*|BUILD_(RUSTC|TARGET)|TARGET_.*_LINKER|.*RUSTFLAGS)|RUSTC|RUSTFLAGS|CC|CFLAGS"
)
# Rust whose meaning depends on more than its text.
READS_OUTSIDE = re.compile(r"\b(include(_str|_bytes)?|(option_)?env)\s*!|#\s*\[\s*path\b")
MANY_CRATES = 50  # more than the kernels and the readers of images have, and fewer than Burn


def require_cargo() -> None:
    if not shutil.which("cargo"):
        raise BuildError("this needs Rust, but cargo is not on the PATH; install it from https://rustup.rs")


def kernel_crate(folder: Path) -> dict[Path, Content]:
    """The files of `pyburnonnx-kernels`, for a copy in `folder`."""
    return {folder / path: text for path, text in kernel_sources()}


def build_program(
    conversions: Sequence[Conversion], backend: Backend, optimised: bool, checked: bool
) -> tuple[cache.Entry, dict[int, str]]:
    """The program's folder, and rustc's errors for each model that it rejected; the program serves the others."""
    require_cargo()
    crate = _Crate(conversions, backend, optimised, checked)
    entry = cache.Entry.of_program(crate.digest())
    program, verdict = entry.path / EXECUTABLE, entry.path / "rejected.json"

    def is_built() -> bool:
        return program.exists() and verdict.exists()

    if not is_built():
        with cache.locked():
            if not is_built():
                executable, rejected = crate.build()
                verdict.unlink(missing_ok=True)
                shutil.copy(executable, program)
                write_files({verdict: json.dumps(list(rejected.items()))})
    return entry, dict(json.loads(verdict.read_text()))


class _Crate:
    def __init__(self, conversions: Sequence[Conversion], backend: Backend, optimised: bool, checked: bool) -> None:
        self._conversions, burn = conversions, conversions[0].settings.burn
        self._folder = cache.crate_folder(burn, backend)
        # Used or not: their dependencies change the features of Burn's, and Burn would be compiled twice.
        kernels = burn is BurnVersion.V0_22 and (
            backend is Backend.FLEX or any(c.settings.kernels for c in conversions)
        )
        context = {"burn": burn.value, "backend": backend.value, "kernels": kernels, "optimised": optimised}
        others = {name for conversion in conversions for name in conversion.crates()}
        files = {
            "Cargo.toml": render("runner/Cargo.toml.j2", crates=others, **context),
            "src/wire.rs": render("runner/wire.rs.j2", **context),
            "src/weights.rs": loader_text(conversions[0].settings, Loading(LoadStrategy.FILE, None, "", "")),
        }
        stateless, stepping = dict[int, Fields](), dict[int, Fields]()
        for k, conversion in enumerate(conversions):
            program, settings = conversion.program, conversion.settings
            files[f"src/models/m{k}.rs"] = conversion.rust(
                strategy=LoadStrategy.FILE, named_values=bool(program.state.values), shares_loader=True
            )
            if program.state.values:
                stepping[k] = Fields(program, Target(settings))
            if checked:
                program = replace(program, state=State())
                stateless[k] = Fields(program, Target(settings))
                files[f"src/m{k}/stateless_model/named_values.rs"] = interface(program, settings)
        self._context = context | {"stateless": stateless, "stepping": stepping}
        self._files = {Path(name): text.encode() for name, text in files.items()} | self._main({})
        self._files |= {"kernels" / path: data for path, data in kernel_sources() if kernels}

    def _main(self, rejected: Mapping[int, str]) -> dict[Path, bytes]:
        models = {k: conversion.program for k, conversion in enumerate(self._conversions) if k not in rejected}
        return {Path("src/main.rs"): render("runner/main.rs.j2", models=models, **self._context).encode()}

    def digest(self) -> str:
        """Of all that goes into the program. The cache's `Cargo.lock` keeps the versions of the other crates."""
        includes = (path for conversion in self._conversions for path in conversion.settings.includes)
        if any(READS_OUTSIDE.search(path.read_text(encoding="utf-8")) for path in includes):
            return uuid.uuid4().hex
        files = sorted((path.as_posix(), hashlib.sha256(data).digest()) for path, data in self._files.items())
        return hashlib.sha256(repr((files, _toolchain(self._folder))).encode()).hexdigest()[:32]

    def build(self) -> tuple[Path, dict[int, str]]:
        """Only one process at a time may call this."""
        rejected: dict[int, str] = {}
        while True:
            write_files({self._folder / path: data for path, data in (self._files | self._main(rejected)).items()})
            report("compiling Rust")
            build = cargo_build(self._folder, cache.target_folder(), _progress())
            if build.executable and not build.failure:
                return build.executable, rejected
            blamed = [
                (int(found[1]), error)
                for error in build.errors
                if (found := re.search(r"\bm(\d+)(?:\.rs|.stateless_model)", error))
            ]
            if not dict(blamed).keys() - rejected.keys():
                raise BuildError("cargo failed:\n" + "\n".join([*build.errors[:3], build.failure or ""]))
            rejected |= dict(reversed(blamed))


def _toolchain(crate: Path) -> list[object]:
    """The version of Rust, and cargo's settings, for a build in `crate`."""
    folders = [crate, *crate.parents]
    version = subprocess.run(["cargo", "-vV"], cwd=next(filter(Path.is_dir, folders)), capture_output=True).stdout
    home = Path(os.environ.get("CARGO_HOME") or "~/.cargo").expanduser()
    places = [*(folder / ".cargo" for folder in folders), home]
    configurations = (place / name for place in places for name in ("config", "config.toml"))
    variables = sorted(item for item in os.environ.items() if BUILD_VARIABLE.fullmatch(item[0]))
    return [version, variables, [path.read_bytes() for path in configurations if os.access(path, os.R_OK)]]


def _progress() -> Callable[[str], None]:
    """Listens to one run of cargo, which also counts up through the crates that it finds compiled already."""
    is_compiling = is_long = False

    def listen(line: str) -> None:
        nonlocal is_compiling, is_long
        is_compiling |= line.startswith("Compiling")
        if line.startswith("Blocking"):
            report("waiting for another cargo")
        elif line.startswith(("Updating", "Download")):
            report("fetching Rust's crates")
        elif is_compiling and (bar := re.match(r"Building .* (\d+)/(\d+)", line)):
            done, count = map(int, bar.groups())
            is_long |= count - done > MANY_CRATES
            report(
                f"compiling Rust; the first build takes minutes: {100 * done // count}%"
                if is_long
                else "compiling Rust"
            )

    return listen
