"""Writes several files so that a failure leaves the earlier ones whole, and two writers take turns."""

import os
import re
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias

from pyburnonnx.errors import OutputError, printable

Content: TypeAlias = str | bytes | Callable[[BinaryIO], object]

DRAFT_NAME = re.compile(r"\.[0-9a-f]{32}\.tmp")


def write_files(contents: Mapping[Path, Content]) -> None:
    """All are written under temporary names before any is renamed. Their folders are locked meanwhile."""
    for path in contents:
        with _writing(path):
            if path.is_dir():
                raise OutputError(f"cannot write {printable(str(path))}: it is a folder")
            path.parent.mkdir(parents=True, exist_ok=True)
    drafts = {path: path.with_name(f".{uuid.uuid4().hex}.tmp") for path in contents}
    with ExitStack() as cleanup:
        # In one order, so that no two writers wait for each other.
        for folder in sorted({path.parent.resolve() for path in contents}):
            with suppress(OSError):  # some file systems have no locks; there, any draft may be in use
                cleanup.callback(os.close, _lock(folder))
                _remove_drafts(folder)
        for path, content in contents.items():
            cleanup.callback(_remove, drafts[path])
            with _writing(path), drafts[path].open("xb") as file:
                if callable(content):
                    content(file)
                else:
                    file.write(content.encode() if isinstance(content, str) else content)
        for path, draft in drafts.items():
            with _writing(path):
                draft.replace(path)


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
