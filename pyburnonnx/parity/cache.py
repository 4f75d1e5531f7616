"""The build cache, one for each user: Burn takes minutes to compile, and a model seconds.

The folder may be one that the user has other uses for, so only what can be told to be the cache's is ever removed.
"""

import os
import re
import shutil
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path

import platformdirs

from pyburnonnx._runner import Lock
from pyburnonnx.progress import note, report
from pyburnonnx.settings import Backend, BurnVersion

MOST_PROGRAM_BYTES = 2 * 2**30
ENTRY_NAME = re.compile(r"(program|weights)-[0-9a-f]{32}")
IN_USE = "in-use"
# Backup tools skip a folder with this file; see https://bford.info/cachedir.
TAG_NAME, TAG = "CACHEDIR.TAG", b"Signature: 8a477f597d28d172789f06886806bc55\n# pyburnonnx made this folder.\n"


def folder() -> Path:
    """Where the cache is; it may not exist yet."""
    return Path(os.environ.get("PYBURNONNX_CACHE") or _usual_folder()).absolute()


def _usual_folder() -> Path:
    return platformdirs.user_cache_path("pyburnonnx")


def crate_folder(burn: BurnVersion, backend: Backend) -> Path:
    return folder() / "crates" / f"{burn}-{backend}"


def target_folder() -> Path:
    """Where cargo builds. It is tagged as the cache's own unless it was there before."""
    target = folder() / "target"
    with suppress(FileExistsError):
        target.mkdir(parents=True)
        (target / TAG_NAME).write_bytes(TAG)
    return target


@contextmanager
def locked() -> Iterator[None]:
    """The lock under which builds take turns."""
    lock = _lock(folder() / "lock")
    if not lock.is_free():
        report("waiting for another build")
    with lock:
        yield


def _lock(path: Path) -> Lock:
    path.parent.mkdir(parents=True, exist_ok=True)
    return Lock(path)


def _entries_lock(cache: Path) -> Lock:
    """Held while an entry is taken into use or removed, which never waits for a build."""
    return _lock(cache / "programs" / "lock")


class Entry:
    """A folder in `programs`, which stays while this object lives, in this process or in one forked from it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with _entries_lock(path.parents[1]):
            self._held = [_lock(path / IN_USE)]
            self._held[0].share()
            with suppress(PermissionError):  # another user's
                os.utime(path)

    @classmethod
    def of_program(cls, digest: str) -> "Entry":
        """It stays for later runs, until `trim` needs the room."""
        return cls(folder() / "programs" / f"program-{digest}")

    @classmethod
    def of_weights(cls) -> "Entry":
        """A new one, which goes with its last user."""
        trim()
        entry = cls(folder() / "programs" / f"weights-{uuid.uuid4().hex}")
        weakref.finalize(entry, _release, entry.path, entry._held)
        return entry


def _release(path: Path, held: list[Lock]) -> None:
    held.clear()
    _remove_unless_used(path)


def _remove_unless_used(entry: Path) -> None:
    with suppress(OSError):  # another process has removed it
        if Lock(entry / IN_USE).is_free():
            shutil.rmtree(entry)


def _entries() -> list[Path]:
    return [path for path in folder().glob("programs/*") if ENTRY_NAME.fullmatch(path.name)]


def trim(most_bytes: int = MOST_PROGRAM_BYTES) -> None:
    """Removes the programs that were used longest ago, and the weights that a killed process has left."""
    with _entries_lock(folder()):
        entries, total = _entries(), 0
        programs = [path for path in entries if path.name.startswith("program")]
        for path in sorted(programs, key=lambda path: path.stat().st_mtime, reverse=True):
            total += _size(path)
            if total >= most_bytes:
                _remove_unless_used(path)
        for path in {*entries} - {*programs}:
            _remove_unless_used(path)


def _builds() -> list[Path]:
    """The cache's own folders, other than the entries."""
    target = folder() / "target"
    is_own = folder() == _usual_folder() or ((target / TAG_NAME).is_file() and (target / TAG_NAME).read_bytes() == TAG)
    return [*(crate_folder(*kind) for kind in product(BurnVersion, Backend)), *[target] * is_own]


def _size(root: Path) -> int:
    """Cargo gives some files two names. A running build may remove any."""
    sizes = {}
    for parent, _, names in os.walk(root):
        for name in names:
            with suppress(FileNotFoundError):
                status = Path(parent, name).lstat()
                sizes[status.st_ino] = status.st_size
    return sum(sizes.values())


def size() -> int:
    """In bytes."""
    return sum(map(_size, [*_builds(), *_entries()]))


def clear() -> None:
    """Waits for a running build, and spares the models that are in use."""
    with locked():
        for path in _builds():
            shutil.rmtree(path, ignore_errors=True)
        trim(0)
    if (target := folder() / "target").exists():
        note(f"{target} stays, since it may hold other builds than pyburnonnx's")
