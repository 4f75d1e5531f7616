"""Generated files carry a checksum, which tells whether replacing one would lose a person's work."""

import re
import zlib
from collections.abc import Iterable
from pathlib import Path

from pyburnonnx.emit import burnpack
from pyburnonnx.errors import OutputError, printable

# burn-onnx, its forerunner and our first release wrote no checksum.
HEADER = re.compile(
    rb'// Generated (?:from ONNX ".*" )?by (?:burn-onnx|burn-import|pyburnonnx \S+)(?: \(checksum (\w+)\))?'
)
DECLARATION = re.compile(rb"^[ \t]*(?:pub(?:\(\w+\))? )?(?:use [^;]*|mod \w+|extern crate \w+);", re.MULTILINE)
TOKEN = re.compile(rb"\w+|[^\w\s,;{}]")
GENERATORS = ("pyburnonnx", "burn-onnx")
MOST_LISTED = 10


def checksum(contents: bytes) -> str:
    """Git may change the line endings, which is no edit."""
    unix = contents.replace(b"\r\n", b"\n")
    return f"{zlib.crc32(unix):08x}"


def sealed(rust: str) -> str:
    """With the checksum of the other lines at the end of the first."""
    header, _, rest = rust.partition("\n")
    return f"{header} (checksum {_checksum_of_code(rest.encode())})\n{rest}"


def _checksum_of_code(rust: bytes) -> str:
    """It leaves out what rustfmt changes: space, separators, braces, and the order of declarations and imports."""
    declared = sorted(token for line in DECLARATION.findall(rust) for token in TOKEN.findall(line))
    return checksum(b" ".join([*declared, *TOKEN.findall(DECLARATION.sub(b"", rust))]))


def work_in_rust(path: Path) -> str | None:
    """What would be lost with the file, if anything."""
    header, _, rest = (contents := path.read_bytes()).partition(b"\n")
    if not (found := HEADER.fullmatch(header.removesuffix(b"\r"))):
        return "was written or edited by hand" if contents.strip() else None
    return "was edited" if found[1] and found[1].decode() != _checksum_of_code(rest) else None


def work_in_weights(path: Path) -> str | None:
    """What would be lost with the file, if anything."""
    with path.open("rb") as file:
        metadata = burnpack.read_metadata(file)
        if metadata.get("producer") not in GENERATORS:
            return "was saved by another program, as after fine-tuning" if path.stat().st_size else None
        if "checksum" in metadata and metadata["checksum"] != burnpack.checksum_of_data(file):
            return "holds weights that have changed since it was generated"
    return None


def work_in(path: Path) -> str | None:
    """For any kind of file. Only Rust and weights can tell."""
    judge = {".rs": work_in_rust, ".bpk": work_in_weights}.get(path.suffix)
    try:
        return judge(path) if judge and path.is_file() else None
    except OSError as error:
        return f"cannot be read ({error.strerror})"


def refuse_to_lose(work: Iterable[tuple[Path, str | None]]) -> None:
    """Takes files with what would be lost in each."""
    lines = [f"  {printable(str(path))} {loss}" for path, loss in work if loss]
    if len(lines) > MOST_LISTED:
        lines[MOST_LISTED:] = [f"  and {len(lines) - MOST_LISTED} more"]
    if lines:
        advice = "Move what you want to keep, or overwrite it with --force (`force` in Python and build.rs)."
        raise OutputError("\n".join(["nothing was written, because work would be lost:", *lines, advice]))
