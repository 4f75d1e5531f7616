"""The cargo project that a crate is generated into."""

import tomllib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import tomlkit

from pyburnonnx.files import Content
from pyburnonnx.progress import note
from pyburnonnx.workbench.project.ledger import read_toml

MANIFEST = "Cargo.toml"
KERNELS = "pyburnonnx-kernels"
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
    manifest: dict[str, Any]

    @property
    def is_workspace(self) -> bool:
        return "workspace" in self.manifest

    @property
    def kernels(self) -> Path:
        """Where its crates find the kernels: at the path that it names for them, or else in its root."""
        for table in (self.manifest.get("workspace", {}), self.manifest):
            dependency = table.get("dependencies", {}).get(KERNELS)
            if isinstance(dependency, dict) and "path" in dependency and "package" not in dependency:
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
                    yield str(read_toml(manifest).get("package", {}).get("name")).replace("-", "_")

    def admitting(self, crate: Path, has_kernels: bool) -> dict[Path, Content]:
        """The workspace's manifest, if it must change. Cargo builds no crate in its folder that is not a member."""
        if not self.is_workspace:
            return {}
        has_kernels = has_kernels and not self.excludes(self.kernels)
        folders = [folder for folder in (crate, *[self.kernels] * has_kernels) if not self.lists(folder)]
        members = [folder.relative_to(self.root).as_posix() for folder in folders]
        profiles = self.manifest.get("profile", {}).get("dev", {}).get("package", {})
        profile = KERNEL_PROFILE if has_kernels and KERNELS not in profiles else ""
        path = (self.root / MANIFEST).resolve()
        return {path: partial(_add, path, members, profile)} if members or profile else {}

    def _setting(self, name: str) -> list[str]:
        return list(self.manifest.get("workspace", {}).get(name, []))


def project_around(folder: Path) -> Project | None:
    """None for a crate that stands alone."""
    projects = _projects_above(folder.resolve())
    project = next((project for project in projects if project.is_workspace), projects[0] if projects else None)
    return None if stays_apart(folder) else project


def stays_apart(folder: Path) -> bool:
    """Whether it has a `[workspace]` that keeps it out of one above, which does not list it."""
    folder = folder.resolve()
    workspace = next((project for project in _projects_above(folder) if project.is_workspace), None)
    is_root = (folder / MANIFEST).is_file() and "workspace" in read_toml(folder / MANIFEST)
    return is_root and workspace is not None and not workspace.lists(folder)


def _projects_above(folder: Path) -> list[Project]:
    """The nearest comes first."""
    projects = (Project(root, read_toml(root / MANIFEST)) for root in folder.parents if (root / MANIFEST).is_file())
    return [project for project in projects if not project.excludes(folder)]


def _add(manifest: Path, members: Sequence[str], profile: str, file: BinaryIO) -> None:
    """It reads the manifest only now, under the folder's lock, since another crate may be joining too."""
    document = tomlkit.parse(manifest.read_bytes().decode("utf-8-sig"))
    listed = document["workspace"].setdefault("members", [])
    for member in (member for member in members if member not in listed):
        listed.append(member)
        note(f"added {member} to the members in {manifest}")
    text = tomlkit.dumps(document)
    with suppress(tomllib.TOMLDecodeError):  # a profile that is written inline cannot be added to
        longer = text.rstrip() + ("\n" + profile).replace("\n", "\r\n" if "\r\n" in text else "\n")
        if profile and tomllib.loads(longer):
            text = longer
            note(f"added a profile to {manifest}, so that a dev build optimises the kernels")
    file.write(text.encode())
