"""The cargo project that a crate is generated into."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import BinaryIO

from pyburnonnx.errors import OutputError, printable
from pyburnonnx.files import Content
from pyburnonnx.progress import note
from pyburnonnx.workbench.project.documents import Document, Table, read_toml, table_at

MANIFEST = "Cargo.toml"
KERNELS = "pyburnonnx-kernels"
PROFILES = ("profile", "dev", "package")
KERNEL_PROFILE = f"""
# Unoptimised, the kernels are too slow even for a test. As a member, `"*"` does not cover them.
[profile.dev.package.{KERNELS}]
opt-level = 3
debug-assertions = false
overflow-checks = false
"""


@dataclass(frozen=True)
class Project:
    """A workspace, or a package that is in none. All paths are resolved."""

    root: Path
    manifest: Table

    @property
    def is_workspace(self) -> bool:
        return "workspace" in self.manifest

    @property
    def kernels(self) -> Path:
        """Where its crates find the kernels: at the path that it names for them, or else in its root."""
        for table in (table_at(self.manifest, "workspace"), self.manifest):
            dependency = table_at(table, "dependencies", KERNELS)
            if isinstance(dependency.get("path"), str) and "package" not in dependency:
                return Path(self.root / dependency["path"]).resolve()
        return self.root / KERNELS

    def lists(self, folder: Path) -> bool:
        parts = folder.relative_to(self.root).parts
        patterns = (Path(member).parts for member in self._setting("members"))
        return any(len(pattern) == len(parts) and all(map(fnmatchcase, parts, pattern)) for pattern in patterns)

    def excludes(self, folder: Path) -> bool:
        """As cargo decides it."""

        def covers(setting: str) -> bool:
            return any(folder.is_relative_to(self.root / entry) for entry in self._setting(setting))

        return not folder.is_relative_to(self.root) or (covers("exclude") and not covers("members"))

    def package_names(self) -> Iterator[str]:
        """Of the members, in the spelling of Rust."""
        for member in (".", *self._setting("members")):
            with suppress(NotImplementedError):  # an absolute path
                for manifest in self.root.glob(f"{member}/{MANIFEST}"):
                    yield str(table_at(read_toml(manifest), "package").get("name")).replace("-", "_")

    def admitting(self, crate: Path, has_kernels: bool) -> dict[Path, Content]:
        """The workspace's manifest, if it must change. Cargo builds no crate in its folder that is not a member."""
        if not self.is_workspace:
            return {}
        has_kernels = has_kernels and not self.excludes(self.kernels)
        folders = [folder for folder in (crate, *[self.kernels] * has_kernels) if not self.lists(folder)]
        members = [folder.relative_to(self.root).as_posix() for folder in folders]
        path = self.root / MANIFEST
        document = Document.at(path)
        if _admitted(document, members, has_kernels) == document.text:
            return {}
        return {path: partial(_admit, path, members, has_kernels)}

    def _setting(self, name: str) -> list[str]:
        paths = table_at(self.manifest, "workspace").get(name, [])
        if not isinstance(paths, list) or not all(isinstance(path, str) for path in paths):
            raise OutputError(f"cannot use {printable(str(self.root / MANIFEST))}: `{name}` must be a list of paths")
        return paths


def project_around(folder: Path) -> Project | None:
    """None for a crate that stands alone."""
    projects = _projects_above(folder.resolve())
    project = next((project for project in projects if project.is_workspace), projects[0] if projects else None)
    return None if _stays_apart(folder) else project


def _stays_apart(folder: Path) -> bool:
    """Whether it has a `[workspace]` that keeps it out of one above, which does not list it."""
    folder = folder.resolve()
    workspace = next((project for project in _projects_above(folder) if project.is_workspace), None)
    is_root = "workspace" in read_toml(folder / MANIFEST)
    return is_root and workspace is not None and not workspace.lists(folder)


def _projects_above(folder: Path) -> list[Project]:
    """The nearest comes first."""
    projects = (Project(root, read_toml(root / MANIFEST)) for root in folder.parents if (root / MANIFEST).is_file())
    return [project for project in projects if not project.excludes(folder)]


def _admit(manifest: Path, members: Sequence[str], has_kernels: bool, file: BinaryIO) -> None:
    """It reads the manifest again, under the folder's lock, since another crate may be joining too."""
    document = Document.at(manifest)
    text = _admitted(document, members, has_kernels)
    file.write(document.encoded(text))
    for member in members:
        note(f"added {member} to the members in {manifest}")
    if has_kernels and not _has_profile(document.data()):
        note(f"added a profile to {manifest}, so that a dev build optimises the kernels")


def _admitted(document: Document, members: Sequence[str], has_kernels: bool) -> str:
    wanted = document.data()
    listed = table_at(wanted, "workspace").get("members", [])
    if missing := [member for member in members if member not in listed]:
        wanted = _with(wanted, ("workspace", "members"), listed + missing)
    if has_kernels and not _has_profile(wanted):
        keys = (*PROFILES, KERNELS)
        wanted = _with(wanted, keys, table_at(replace(document, text=KERNEL_PROFILE).data(), *keys))
        with suppress(OutputError):  # no header can add to a table that is written inline
            return replace(document, text=document.text.rstrip("\n") + "\n" + KERNEL_PROFILE).holding(wanted)
    return document.holding(wanted)


def _with(table: Table, keys: Sequence[str], value: object) -> Table:
    first, *rest = keys
    return table | {first: _with(table_at(table, first), rest, value) if rest else value}


def _has_profile(manifest: Table) -> bool:
    """Cargo refuses a second one for the same package, however each spells it."""
    return any(re.split("[@:]", name)[0] == KERNELS for name in table_at(manifest, *PROFILES))
