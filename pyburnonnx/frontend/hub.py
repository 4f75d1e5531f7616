"""Downloads from the Hugging Face Hub into its usual cache. Its library is slow to import, so import this late."""

import glob
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from huggingface_hub import (
    HfUri,
    errors,
    get_cached_repo_tree,
    hf_hub_download,
    is_offline_mode,
    list_repo_files,
    parse_hf_uri,
    snapshot_download,
)
from huggingface_hub.utils.tqdm import tqdm

from pyburnonnx import progress
from pyburnonnx.errors import InvalidModelError, UsageError, printable, quoted
from pyburnonnx.frontend.exports import listed
from pyburnonnx.frontend.load import external_locations

COMMIT = re.compile(r"[0-9a-f]{40}")
BAR_WIDTH = 20
EXPLANATIONS = {
    errors.GatedRepoError: "the repository is gated; accept its terms, and log in with `hf auth login`",
    errors.RepositoryNotFoundError: "there is no such repository; if it is private, log in with `hf auth login`",
    errors.RevisionNotFoundError: "the repository has no such revision",
}
OFFLINE = "it is not in the cache, and HF_HUB_OFFLINE is set or cargo is offline; use it once online"


class MissingFileError(InvalidModelError, FileNotFoundError):
    """The repository is known not to have it."""


@dataclass(frozen=True)
class Address(HfUri):
    """Its path is empty for the whole repository."""

    @staticmethod
    def parsed(location: Path) -> "Address":
        given = location.as_posix().replace("hf:/", "hf://", 1)
        with suppress(errors.HfUriError):
            if (uri := parse_hf_uri(given)).is_repo and ".." not in location.parts:
                return Address(uri.type, uri.id, uri.revision, uri.path_in_repo)
        raise UsageError(f"{quoted(given)} is not of the form hf://OWNER/REPO[@REVISION][/PATH]")

    def __str__(self) -> str:
        return self.to_uri().replace("hf://models/", "hf://", 1)

    def __truediv__(self, name: str) -> "Address":
        return replace(self, path_in_repo=posixpath.normpath(posixpath.join(self.path_in_repo, name)))

    def at_commit_of(self, download: Path) -> "Address":
        """The cache has a folder in `snapshots` for each commit."""
        snapshots = (folder.name for folder in download.parents if folder.parent.name == "snapshots")
        return replace(self, revision=next(filter(COMMIT.fullmatch, snapshots)))


class NoBar(tqdm):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        tqdm.__init__(self, *arguments, **options | {"disable": True})


class ReportingBar(NoBar):
    """Reports its progress, for a caller that draws it."""

    def __init__(self, *, desc: str = "", total: int | None = None, initial: int = 0, **_: object) -> None:
        super().__init__()
        self._file, self._size, self._done = printable(posixpath.basename(desc)), total, float(initial)

    def update(self, n: float | None = 1) -> None:
        self._done += n or 0
        size = max(self._size or 0, self._done, 1)
        bar = ("#" * int(BAR_WIDTH * self._done / size)).ljust(BAR_WIDTH)
        progress.report(f"downloading {self._file} [{bar}] {self._done / size:.0%} of {size / 1e6:,.1f} MB")


def files_in(folder: Address) -> list[str]:
    """Relative to the folder. There are none if it is a file, or does not exist."""
    with _explained(folder):
        files = _listing(folder)
    prefix = f"{folder.path_in_repo}/" if folder.path_in_repo else ""
    return [file.removeprefix(prefix) for file in files if file.startswith(prefix)]


def download(file: Address) -> Path:
    """Where the file is in the cache."""
    bar, name = ReportingBar if progress.has_listener() else None, file.path_in_repo
    with _explained(file):
        try:
            return Path(hf_hub_download(file.id, name, repo_type=file.type, revision=file.revision, tqdm_class=bar))
        except errors.EntryNotFoundError:
            # The library raises this for a lost connection too; the listing tells the two apart.
            if name in (files := _listing(file)):
                raise
    models = [name for name in files if name.endswith(".onnx")]
    others = f"its models are {listed(models)}" if models else "it has no .onnx file at all"
    raise MissingFileError(f"cannot download {printable(str(file))}: the repository has no such file; {others}")


def download_model(model: Address) -> Path:
    """With its external data, from the same commit."""
    path = download(model)
    for location in external_locations(path):
        # The reader refuses any other, and says why.
        if location and not location.startswith("/") and ".." not in Path(location).parts:
            download(model.at_commit_of(path) / f"../{location}")
    return path


def download_models(folder: Address, names: list[str]) -> list[Path]:
    """All from one commit. The listing is cached too, so that the same files are chosen offline."""
    first = download_model(folder / names[0])
    folder = folder.at_commit_of(first)
    # Only this function of the library stores the listing. The file that it is asked for is there already.
    with _explained(folder):
        pattern = glob.escape((folder / names[0]).path_in_repo)
        snapshot_download(
            folder.id, repo_type=folder.type, revision=folder.revision, allow_patterns=pattern, tqdm_class=NoBar
        )
    return [first, *(download_model(folder / name) for name in names[1:])]


def _listing(address: Address) -> list[str]:
    """Of the whole repository; from the cache, if the hub gives no answer."""
    try:
        return list_repo_files(address.id, repo_type=address.type, revision=address.revision)
    except Exception as error:
        if not isinstance(error, errors.HfHubHTTPError) or error.response.is_server_error:
            with suppress(errors.CachedRepoTreeNotFoundError):
                cached = get_cached_repo_tree(address.id, repo_type=address.type, revision=address.revision)
                return [file.path for file in cached]
        raise


@contextmanager
def _explained(address: Address) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # those of the library and of its HTTP client have no narrower base
        known = (text for kind, text in EXPLANATIONS.items() if isinstance(error, kind))
        cause = OFFLINE if is_offline_mode() else next(known, " ".join(str(error).split())[:300])
        raise InvalidModelError(printable(f"cannot download {address}: {cause}")) from error
