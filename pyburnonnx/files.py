"""Writes several files so that a failure leaves the earlier ones whole, and two writers take turns."""

import filecmp
import os
import re
import stat
import sys
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, TypeAlias

from pyburnonnx.errors import OutputError, printable

Content: TypeAlias = str | bytes | Callable[[BinaryIO], object]

DRAFT_NAME = re.compile(r"\.[0-9a-f]{32}\.tmp")


def write_files(contents: Mapping[Path, Content]) -> None:
    """All are written under temporary names before any is renamed. Their folders are locked meanwhile.

    A file keeps its permissions, and a link stays a link. An unchanged file keeps its time, so that cargo does not
    compile it again.
    """
    targets = _targets(contents)
    drafts: dict[Path, Path] = {}
    with ExitStack() as cleanup:
        # In one order, so that no two writers wait for each other.
        for folder in sorted({target.parent for target in targets.values()}):
            with suppress(OSError):  # some file systems have no locks; there, any draft may be in use
                cleanup.callback(os.close, _lock(folder))
                _remove_drafts(folder)
        for path, content in contents.items():
            target, data = targets[path], content.encode() if isinstance(content, str) else content
            draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
            cleanup.callback(_remove, draft)
            with _writing(path):
                if _drafted(draft, target, data):
                    drafts[path] = draft
        for path, draft in drafts.items():
            with _writing(path):
                draft.replace(targets[path])


def _targets(paths: Iterable[Path]) -> dict[Path, Path]:
    """The file that each path leads to. Its folder is made."""
    names: dict[Path, Path] = {}
    for path in paths:
        with _writing(path):
            target = Path(os.path.realpath(path))
            if os.path.lexists(path) and not path.is_file() and os.path.lexists(target):
                kind = "a folder" if path.is_dir() else "not a regular file"
                raise OutputError(f"cannot write {printable(str(path))}: it is {kind}")
            if names.setdefault(target, path) != path:
                raise OutputError(f"cannot write {printable(f'{path}: it is the same file as {names[target]}')}")
            target.parent.mkdir(parents=True, exist_ok=True)
    return {path: target for target, path in names.items()}


def _drafted(draft: Path, target: Path, content: bytes | Callable[[BinaryIO], object]) -> bool:
    """False if the target has this content already."""
    earlier = target.stat() if target.exists() else None
    if earlier and isinstance(content, bytes) and target.read_bytes() == content:
        return False
    # Private until it has the target's permissions.
    with open(draft, "xb", opener=partial(os.open, mode=0o600 if earlier else 0o666)) as file:
        if callable(content):
            content(file)
        else:
            file.write(content)
    if earlier:
        if sys.platform != "win32":
            for owner in ((-1, earlier.st_gid), (earlier.st_uid, -1)):
                with suppress(OSError):  # only root may give a file away
                    os.chown(draft, *owner)
        with suppress(OSError):  # some file systems have no permissions
            draft.chmod(stat.S_IMODE(earlier.st_mode))
    return not (earlier and filecmp.cmp(draft, target, shallow=False))


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutputError(f"cannot write {printable(str(path))}: {error.strerror}") from error


def _remove_drafts(folder: Path) -> None:
    """Under the folder's lock, a draft can only be that of a writer which was killed."""
    for path in folder.iterdir():
        if DRAFT_NAME.fullmatch(path.name):
            _remove(path)


def _remove(draft: Path) -> None:
    with suppress(OSError):
        draft.unlink()


if sys.platform == "win32":

    def _lock(folder: Path) -> int:
        """Windows cannot lock a folder, but it removes a temporary file when its descriptor closes."""
        while True:
            with suppress(FileExistsError):
                return os.open(folder / ".pyburnonnx.lock", os.O_CREAT | os.O_EXCL | os.O_TEMPORARY)
            time.sleep(0.05)

else:
    import fcntl

    def _lock(folder: Path) -> int:
        """Waits for the lock, which lasts until the descriptor is closed or the process ends."""
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        except BaseException:
            os.close(descriptor)
            raise
        return descriptor
