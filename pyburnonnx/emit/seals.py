"""Replaces a file only if a checksum shows that it holds nobody's work. Rust and weights carry their own."""

import hashlib
import os
import re
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pyburnonnx.emit import burnpack
from pyburnonnx.emit.tokens import canonical
from pyburnonnx.errors import OutputError, printable
from pyburnonnx.files import Content, write_files

HEADER = re.compile(r'// Generated (?:from ONNX ".*" )?by pyburnonnx \S+')
SEAL = re.compile(r" \(checksum ([0-9a-f]{16})\)$")
GENERATORS = ("pyburnonnx", "burn-onnx")
MOST_LISTED = 10
EDITED = "was edited"
UNKNOWN = "may have been edited; no checksum of it can show that it was not"


@dataclass
class Changes:
    """Nothing happens on disk before `apply`."""

    contents: dict[Path, Content] = field(default_factory=dict)
    obsolete: list[Path] = field(default_factory=list)
    losses: dict[Path, str] = field(default_factory=dict)  # what would be lost with each file

    def replace(self, path: Path, content: Content, recorded: str | None = None) -> Content:
        """Returns what will be written. `recorded` is the file's checksum from when it was last generated."""
        self.contents[path] = content = sealed(content).encode() if isinstance(content, str) else content
        if loss := work_in(path, recorded, content):
            self.losses[path] = loss
        return content

    def apply(self, force: bool) -> None:
        if self.losses and not force:
            lines = [f"  {printable(str(path))} {loss}" for path, loss in self.losses.items()]
            if len(lines) > MOST_LISTED:
                lines[MOST_LISTED:] = [f"  and {len(lines) - MOST_LISTED} more"]
            advice = "Move what you want to keep, or overwrite it with --force (`force` in Python and build.rs)."
            raise OutputError("\n".join(["nothing was written, because work would be lost:", *lines, advice]))
        write_files(self.contents)
        for path in self.obsolete:
            with suppress(OSError):
                path.unlink()
                for folder in path.parents:  # up to the first that is not empty
                    folder.rmdir()


def checksum(contents: bytes) -> str:
    return f"{zlib.crc32(_unix(contents)):08x}"


def work_in(path: Path, recorded: str | None = None, successor: Content = b"") -> str | None:
    """What would be lost with the file, if anything."""
    try:
        if not path.is_file() or not path.stat().st_size:
            return None
        if path.suffix == ".bpk":
            return _work_in_weights(path)
        contents = _unix(path.read_bytes())
    except OSError as error:
        return f"cannot be read ({error.strerror})"
    if in_out_dir(path):  # a build script may have patched it
        return None
    if checksum(contents) == recorded or (isinstance(successor, bytes) and contents == _unix(successor)):
        return None
    header, _, code = contents.decode(errors="replace").partition("\n")
    if seal := SEAL.search(header):
        return None if seal[1] == _seal(header[: seal.start()], code) else EDITED
    return EDITED if recorded else UNKNOWN


def in_out_dir(path: Path) -> Path | None:
    """The rest of a path that lies under cargo's `$OUT_DIR`."""
    if not (folder := os.environ.get("OUT_DIR")):
        return None
    path, built = path.parent.resolve() / path.name, Path(folder).resolve()
    return path.relative_to(built) if path.is_relative_to(built) else None


def _work_in_weights(path: Path) -> str | None:
    with path.open("rb") as file:
        metadata = burnpack.read_metadata(file)
        if metadata.get("producer") not in GENERATORS:
            return "was saved by another program, as after fine-tuning"
        if "checksum" not in metadata:
            return None if in_out_dir(path) else UNKNOWN
        if metadata["checksum"] != burnpack.checksum_of_data(file):
            return "holds weights that have changed since it was generated"
    return None


def sealed(text: str) -> str:
    """With a checksum at the end of its header, if it has one."""
    header, _, code = text.partition("\n")
    return f"{header} (checksum {_seal(header, code)})\n{code}" if HEADER.fullmatch(header) else text


def _seal(header: str, code: str) -> str:
    header = header.removeprefix("\ufeff")
    return hashlib.sha256(canonical(f"{header}\n{code}").encode()).hexdigest()[:16]


def _unix(contents: bytes) -> bytes:
    """Git may change the line endings, which is no edit."""
    return contents.replace(b"\r\n", b"\n")
