"""The copy of `pyburnonnx-kernels` that a crate depends on."""

import os
from pathlib import Path

import tomlkit

from pyburnonnx._runner import kernel_sources
from pyburnonnx.files import Content
from pyburnonnx.progress import note
from pyburnonnx.workbench.project.ledger import Changes, Ledger
from pyburnonnx.workbench.project.workspaces import KERNELS, MANIFEST, Project
from rust_templates import render

OWN_COPY = "kernels/own"
TESTS_ONLY = ("dev-dependencies", "test", "bench", "example")


def add_kernels(folder: Path, name: str, project: Project | None, ledger: Ledger, changes: Changes) -> str:
    """Returns the dependency as TOML. `ledger` is that of the crate, which has the folder and the name."""
    if project is None:
        if any(copy.parents[1].name != folder.resolve().name for copy in folder.resolve().parent.glob(f"*/{OWN_COPY}")):
            note("crates side by side share one copy of the kernels if you put them in a workspace and `update` them")
        # Cargo refuses two packages of one name, and this crate may yet meet another in some project.
        package = f"{name}-kernels"
        ledger.replace({f"{OWN_COPY}/{path}": content for path, content in _files(package).items()})
        alias = {MANIFEST: "alias.toml.j2", "src/lib.rs": "alias.rs.j2"}
        ledger.replace({f"kernels/{path}": render(f"crate/{file}", package=package) for path, file in alias.items()})
        return f'{{ package = "{package}", path = "{OWN_COPY}" }}'
    path = Path(os.path.relpath(project.kernels, folder.resolve()))
    if project.kernels.is_relative_to(folder.resolve()):
        ledger.replace({(path / file).as_posix(): content for file, content in _files(KERNELS).items()})
    elif (shared := Ledger(project.kernels, changes)).exists or not (project.kernels / MANIFEST).exists():
        shared.replace(_files(KERNELS))  # but not over a checkout of the user's
        shared.close()
    return f"{{ path = {tomlkit.string(path.as_posix()).as_string()} }}"


def _files(package: str) -> dict[str, Content]:
    """Without their tests, and out of reach of the project's own rules for formatting."""
    sources = {path.as_posix(): contents for path, contents in sorted(kernel_sources())}
    manifest = tomlkit.parse(sources[MANIFEST])
    for table in TESTS_ONLY:
        manifest.pop(table, None)
    manifest["package"].update(name=package, publish=False)
    manifest.setdefault("lib", {}).update(test=False, doctest=False)
    return {**sources, MANIFEST: tomlkit.dumps(manifest), "rustfmt.toml": "disable_all_formatting = true\n"}
