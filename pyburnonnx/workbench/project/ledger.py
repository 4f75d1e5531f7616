"""Remembers what was generated into a folder: a checksum of each file, or the text that the user's is merged with."""

from collections.abc import Callable, Mapping
from pathlib import Path, PurePath

import tomlkit

from pyburnonnx.emit.seals import Changes, checksum, work_in
from pyburnonnx.errors import OutputError, printable
from pyburnonnx.files import Content
from pyburnonnx.progress import note
from pyburnonnx.workbench.project.documents import Document, read_toml, table_at

LEDGER = "pyburnonnx.lock"
HEADING = "# What pyburnonnx generated here, by which it knows your edits. Commit this file, and do not edit it.\n"


class Ledger:
    def __init__(self, folder: Path, changes: Changes) -> None:
        self._folder, self._changes = folder, changes
        recorded = read_toml(folder / LEDGER)
        self._old_checksums, self._old_originals = table_at(recorded, "checksums"), table_at(recorded, "originals")
        if not all(isinstance(text, str) for text in (self._old_checksums | self._old_originals).values()):
            raise OutputError(f"cannot read {printable(str(folder / LEDGER))}: it is damaged; restore or delete it")
        self._checksums: dict[str, str] = {}
        self._originals: dict[str, str] = {}

    def replace(self, files: Mapping[str, Content]) -> None:
        """Files that are the generator's alone."""
        for name, content in files.items():
            written = self._changes.replace(self._folder / name, content, self._old_checksums.get(name))
            if isinstance(written, bytes):
                self._checksums[name] = checksum(written)

    def offer(self, files: Mapping[str, str]) -> None:
        """Files that give way to the user's own."""
        for name, text in files.items():
            if work_in(self._folder / name, self._old_checksums.get(name), text.encode()):
                self._old_checksums.pop(name, None)
            else:
                self.replace({name: text})

    def merge(self, name: str, new: str, merge: Callable[[str, Document, str], str]) -> None:
        """A file that the user may add to. `merge` gets the original, the file, and `new`."""
        edited, original = Document.at(self._folder / name), self._old_originals.get(name)
        self._originals[name] = text = new
        if original is None:
            if edited.text not in ("", new):
                self._changes.losses[edited.path] = f"may have been edited; without {LEDGER}, it cannot be merged"
        elif edited.path.exists() and edited.text != original:
            if original == new:
                text = edited.text
            elif "\0" in edited.text:
                self._changes.losses[edited.path] = "is not UTF-8, so it cannot be merged"
            else:
                text = merge(original, edited, new)
        self._changes.contents[edited.path] = edited.encoded(text)

    def close(self) -> None:
        """Adds the ledger itself, and drops the files that are no longer generated."""
        for name in sorted(self._old_checksums.keys() - self._checksums.keys()):
            path = self._folder / name
            if PurePath(name).anchor or ".." in PurePath(name).parts or not path.is_file():
                continue
            if work_in(path, self._old_checksums[name]):
                note(f"{path} is no longer generated; it stays, because it was edited")
            else:
                self._changes.obsolete.append(path)
        originals = {name: tomlkit.string(text, multiline=True) for name, text in self._originals.items()}
        tables = {"checksums": dict(sorted(self._checksums.items()))} | ({"originals": originals} if originals else {})
        earlier = Document.at(self._folder / LEDGER)
        self._changes.contents[earlier.path] = earlier.encoded(HEADING + tomlkit.dumps(tables))
