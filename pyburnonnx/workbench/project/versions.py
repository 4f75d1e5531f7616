"""Cargo's lock file cannot hold two folders' packages of one name and version, so a generated version has a tag."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path

from pyburnonnx.files import Content
from pyburnonnx.workbench.project.documents import read_toml, table_at
from pyburnonnx.workbench.project.workspaces import MANIFEST, Project

FIRST_VERSION = "0.1.0"
TAG = re.compile(r"\+([0-9a-f]{8})$")


def new_tag(project: Project | None, files: Mapping[str, Content]) -> str:
    """It tells projects and models apart, but not where they lie."""
    names = [project.root.name, *sorted(project.package_names())] if project else []
    digest = hashlib.sha256(ascii(names).encode())
    for content in files.values():
        if not callable(content):
            digest.update(content.encode() if isinstance(content, str) else content)
    return digest.hexdigest()[:8]


def tagged(version: str, folder: Path, tag: str) -> str:
    """The package in the folder keeps the tag that it has."""
    earlier = TAG.search(_version_in(folder))
    return f"{version}+{earlier[1] if earlier else tag}"


def crate_version(folder: Path, tag: str) -> str:
    """The user may have set one."""
    earlier = _version_in(folder)
    return earlier if re.fullmatch(r"[\w.+-]+", earlier) and earlier != FIRST_VERSION else f"{FIRST_VERSION}+{tag}"


def _version_in(folder: Path) -> str:
    return str(table_at(read_toml(folder / MANIFEST), "package").get("version", ""))
