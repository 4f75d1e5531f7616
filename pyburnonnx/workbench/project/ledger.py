"""Remembers what was generated into a folder, so that generating again loses nothing of the user's."""

import tomllib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

import tomlkit

from pyburnonnx.emit.seals import HEADER, checksum, refuse_to_lose, sealed, work_in
from pyburnonnx.errors import OutputError, printable
from pyburnonnx.files import Content, write_files
from pyburnonnx.progress import note

LEDGER = "pyburnonnx.lock"
HEADING = "# What pyburnonnx generated here, by which it knows your edits. Commit this file, and do not edit it.\n"


@dataclass
class Changes:
    """Nothing happens on disk before `apply`."""

    contents: dict[Path, Content] = field(default_factory=dict)
    obsolete: list[Path] = field(default_factory=list)
    losses: list[tuple[Path, str | None]] = field(default_factory=list)

    def apply(self, force: bool) -> None:
        """An unchanged file keeps its time, so that cargo does not compile it again."""
        refuse_to_lose([] if force else self.losses)
        write_files({path: content for path, content in self.contents.items() if not _holds(path, content)})
        for path in self.obsolete:
            with suppress(OSError):
                path.unlink()
                for folder in path.parents:  # up to the first that is not empty
                    folder.rmdir()


class Ledger:
    def __init__(self, folder: Path, changes: Changes, released: Sequence[str] = ()) -> None:
        """If a release that kept no ledger may have written the folder, `released` names files of that."""
        self._folder, self._changes = folder, changes
        self.exists = (folder / LEDGER).is_file()
        self._is_trusted = bool(released) and not self.exists
        recorded = read_toml(folder / LEDGER) if self.exists else {}
        self._old_checksums: dict[str, str] = recorded.get("checksums", {})
        if self._is_trusted:
            self._old_checksums = {x: checksum((folder / x).read_bytes()) for x in released if (folder / x).is_file()}
        self._old_originals: Mapping[str, str] = recorded.get("originals", {})  # of the merged files
        self._checksums: dict[str, str] = {}
        self._originals: dict[str, str] = {}

    def replace(self, files: Mapping[str, Content]) -> None:
        """Files that are the generator's alone."""
        for name, content in files.items():
            path = self._folder / name
            if isinstance(content, str):
                content = (sealed(content) if _has_header(content.encode()) else content).encode()
            self._changes.contents[path] = content
            if isinstance(content, bytes):
                self._checksums[name] = checksum(content)
            self._changes.losses.append((path, self._work_in(name)))

    def offer(self, files: Mapping[str, str]) -> None:
        """Files that give way to the user's own."""
        for name, text in files.items():
            path, known = self._folder / name, (checksum(text.encode()), self._old_checksums.get(name))
            if not path.exists() or checksum(path.read_bytes()) in known:
                self.replace({name: text})
            else:
                self._old_checksums.pop(name, None)

    def merge(self, name: str, new: str, merge: Callable[[str | None, str, str], str]) -> None:
        """A file that the user may add to. `merge` gets the original, if that is known, the file, and `new`."""
        path, self._originals[name] = self._folder / name, new
        contents = path.read_bytes() if path.is_file() else b""
        edited = contents.decode(errors="surrogateescape").replace("\r\n", "\n")
        original = self._old_originals.get(name)
        text = new if edited in ("", original) else merge(original, edited, new)
        ending = "\r\n" if b"\r\n" in contents else "\n"
        self._changes.contents[path] = text.replace("\n", ending).encode(errors="surrogateescape")

    def close(self) -> None:
        """Adds the ledger itself, and drops the files that are no longer generated."""
        for name in sorted(self._old_checksums.keys() - self._checksums.keys()):
            path = self._folder / name
            if PurePath(name).anchor or ".." in PurePath(name).parts or not path.is_file():
                continue
            if checksum(path.read_bytes()) == self._old_checksums[name]:
                self._changes.obsolete.append(path)
            else:
                note(f"{path} is no longer generated; it stays, because it was edited")
        originals = {name: tomlkit.string(text, multiline=True) for name, text in self._originals.items()}
        tables = {"checksums": dict(sorted(self._checksums.items()))} | ({"originals": originals} if originals else {})
        self._changes.contents[self._folder / LEDGER] = (HEADING + tomlkit.dumps(tables)).encode()

    def _work_in(self, name: str) -> str | None:
        path = self._folder / name
        if name not in self._checksums or not path.is_file():
            return work_in(path)
        contents = path.read_bytes()
        if not contents or checksum(contents) in (self._checksums[name], self._old_checksums.get(name)):
            return None
        if name in self._old_checksums and b" (checksum " not in contents.partition(b"\n")[0]:
            return "was edited"
        if name.startswith("src/"):  # where even a released crate has files of the user's
            return work_in(path)
        return None if self._is_trusted else "was not generated by pyburnonnx"


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise OutputError(f"cannot read {printable(str(path))}: {printable(str(error))}") from error


def _has_header(content: Content) -> bool:
    return isinstance(content, bytes) and HEADER.match(content) is not None


def _holds(path: Path, content: Content) -> bool:
    return isinstance(content, bytes) and path.is_file() and path.read_bytes() == content
