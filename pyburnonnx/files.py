"""Writes several files so that a failure leaves the earlier ones whole."""

import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import BinaryIO, TypeAlias

from pyburnonnx.errors import OutputError, printable

Content: TypeAlias = str | bytes | Callable[[BinaryIO], object]


def write_files(contents: Mapping[Path, Content]) -> None:
    """All are written under temporary names before any is renamed."""
    drafts: dict[Path, Path] = {}
    try:
        for path, content in contents.items():
            if path.is_dir():
                raise OutputError(f"cannot write {printable(str(path))}: it is a folder")
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
            with draft.open("xb") as file:
                drafts[path] = draft
                if callable(content):
                    content(file)
                else:
                    file.write(content.encode() if isinstance(content, str) else content)
        for path, draft in drafts.items():
            draft.replace(path)
    except OSError as error:
        raise OutputError(f"cannot write {printable(str(path))}: {error.strerror}") from error
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)
