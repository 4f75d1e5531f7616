"""The build cache, one for each user: Burn takes minutes to compile, and a model seconds."""

import os
import shutil
from pathlib import Path

import platformdirs

from pyburnonnx._runner import Lock

FOLDERS = ("crates", "target", "programs")


def folder() -> Path:
    """Where the cache is; it may not exist yet."""
    return Path(os.environ.get("PYBURNONNX_CACHE") or platformdirs.user_cache_dir("pyburnonnx")).absolute()


def locked() -> Lock:
    """The lock under which builds take turns."""
    folder().mkdir(parents=True, exist_ok=True)
    return Lock(folder() / "lock")


def size() -> int:
    """In bytes."""
    return sum(path.lstat().st_size for name in FOLDERS for path in (folder() / name).rglob("*") if not path.is_dir())


def clear() -> None:
    """Waits for a running build. Only the cache's own folders go, wherever the variable points."""
    with locked():
        for name in FOLDERS:
            shutil.rmtree(folder() / name, ignore_errors=True)
