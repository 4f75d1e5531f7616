"""The copy of `pyburnonnx-kernels` that a crate depends on."""

import os
from pathlib import Path

import tomlkit

from pyburnonnx._runner import kernel_sources
from pyburnonnx.emit.seals import Changes
from pyburnonnx.files import Content
from pyburnonnx.progress import note
from pyburnonnx.workbench.project.ledger import LEDGER, Ledger
from pyburnonnx.workbench.project.versions import FIRST_VERSION, tagged
from pyburnonnx.workbench.project.workspaces import KERNELS, MANIFEST, Project
from rust_templates import render

OWN_COPY = "kernels/own"
NO_FORMATTING = "disable_all_formatting = true"
TESTS_ONLY = ("dev-dependencies", "test", "bench", "example")


def add_kernels(folder: Path, name: str, tag: str, project: Project | None, ledger: Ledger, changes: Changes) -> str:
    """Returns the dependency as TOML. `ledger` is that of the crate, which has the folder, the name and the tag."""
    if project is None:
        if any(copy.parents[1].name != folder.resolve().name for copy in folder.resolve().parent.glob(f"*/{OWN_COPY}")):
            note("crates side by side share one copy of the kernels if you put them in a workspace and `update` them")
        # Cargo refuses two packages of one name, and this crate may yet meet another in some project.
        package = f"{name}-kernels"
        own = _files(package, folder / OWN_COPY, tag)
        ledger.replace({f"{OWN_COPY}/{path}": content for path, content in own.items()})
        alias = {MANIFEST: "alias.toml.j2", "src/lib.rs": "alias.rs.j2"}
        context = {"package": package, "version": tagged(FIRST_VERSION, folder / "kernels", tag)}
        ledger.replace({f"kernels/{path}": render(f"crate/{file}", **context) for path, file in alias.items()})
        return f'{{ package = "{package}", path = "{OWN_COPY}" }}'
    path = Path(os.path.relpath(project.kernels, folder.resolve()))
    files = _files(KERNELS, project.kernels, tag)
    if project.kernels.is_relative_to(folder.resolve()):
        ledger.replace({(path / file).as_posix(): content for file, content in files.items()})
    elif not _is_checkout(project.kernels):
        shared = Ledger(project.kernels, changes)
        shared.replace(files)
        shared.close()
    return f"{{ path = {tomlkit.string(path.as_posix()).as_string()} }}"


def _is_checkout(folder: Path) -> bool:
    """Whether it holds kernels of the user's, and not a copy that was generated."""
    settings = folder / "rustfmt.toml"
    is_copy = (folder / LEDGER).is_file() or (settings.is_file() and NO_FORMATTING.encode() in settings.read_bytes())
    return (folder / MANIFEST).exists() and not is_copy


def _files(package: str, folder: Path, tag: str) -> dict[str, Content]:
    """Without their tests, and out of reach of the project's own rules for formatting."""
    sources = {path.as_posix(): contents for path, contents in sorted(kernel_sources())}
    manifest = tomlkit.parse(sources[MANIFEST])
    for table in TESTS_ONLY:
        manifest.pop(table, None)
    version = tagged(manifest["package"]["version"], folder, tag)
    manifest["package"].update(name=package, version=version, publish=False)
    manifest.setdefault("lib", {}).update(test=False, doctest=False)
    return {**sources, MANIFEST: tomlkit.dumps(manifest), "rustfmt.toml": f"{NO_FORMATTING}\n"}
