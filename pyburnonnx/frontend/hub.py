"""Downloads from the Hugging Face Hub into its usual cache. Its library is slow to import, so import this late."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from huggingface_hub import errors, hf_hub_download, list_repo_files
from huggingface_hub.utils.tqdm import tqdm

from pyburnonnx import progress
from pyburnonnx.errors import InvalidModelError, UsageError, printable, quoted
from pyburnonnx.frontend.exports import listed
from pyburnonnx.frontend.load import external_locations

ADDRESS = re.compile(r"hf:/(?P<repo>[\w.-]+/[\w.-]+)(?:@(?P<revision>[^/]+))?(?:/(?P<path>.+))?", re.ASCII)
BAR_WIDTH = 20
EXPLANATIONS = {
    errors.GatedRepoError: "the repository is gated; accept its terms, and log in with `hf auth login`",
    errors.RepositoryNotFoundError: "there is no such repository; if it is private, log in with `hf auth login`",
    errors.RevisionNotFoundError: "the repository has no such revision",
    errors.OfflineModeIsEnabled: "HF_HUB_OFFLINE is set, so only a file that is in the cache can be named",
}


@dataclass(frozen=True)
class Address:
    repo: str
    revision: str | None
    path: str  # empty for the whole repository

    @staticmethod
    def parsed(location: Path) -> "Address":
        found = ADDRESS.fullmatch(location.as_posix())
        if not found or ".." in location.parts:
            given = location.as_posix().replace("hf:/", "hf://", 1)
            raise UsageError(f"{quoted(given)} is not of the form hf://OWNER/REPO[@REVISION][/PATH]")
        return Address(found["repo"], found["revision"], found["path"] or "")

    def __str__(self) -> str:
        revision = f"@{self.revision}" if self.revision else ""
        return printable(f"hf://{self.repo}{revision}/{self.path}".removesuffix("/"))

    def __truediv__(self, name: str) -> "Address":
        return replace(self, path=posixpath.normpath(posixpath.join(self.path, name)))


class ReportingBar(tqdm):
    """Reports its progress, for a caller that draws it."""

    def __init__(self, *, desc: str = "", total: int | None = None, initial: int = 0, **_: object) -> None:
        tqdm.__init__(self, disable=True)
        self._file, self._size, self._done = printable(posixpath.basename(desc)), total, float(initial)

    def update(self, n: float | None = 1) -> None:
        self._done += n or 0
        size = max(self._size or 0, self._done, 1)
        bar = ("#" * int(BAR_WIDTH * self._done / size)).ljust(BAR_WIDTH)
        progress.report(f"downloading {self._file} [{bar}] {self._done / size:.0%} of {size / 1e6:,.1f} MB")


def files_in(folder: Address) -> list[str]:
    """Relative to the folder. There are none if it is a file, or does not exist."""
    with _explained(folder):
        files = list_repo_files(folder.repo, revision=folder.revision)
    prefix = f"{folder.path}/" if folder.path else ""
    return [file.removeprefix(prefix) for file in files if file.startswith(prefix)]


def download(file: Address) -> Path:
    """Where the file is in the cache."""
    bar = ReportingBar if progress.has_listener() else None
    with _explained(file):
        try:
            return Path(hf_hub_download(file.repo, file.path, revision=file.revision, tqdm_class=bar))
        except errors.EntryNotFoundError:
            # The library raises this for a lost connection too; the listing tells the two apart.
            files = list_repo_files(file.repo, revision=file.revision)
            if file.path in files:
                raise
    models = [name for name in files if name.endswith(".onnx")]
    others = f"its models are {listed(models)}" if models else "it has no .onnx file at all"
    raise InvalidModelError(f"cannot download {file}: the repository has no such file; {others}")


def download_model(model: Address) -> Path:
    """With its external data, from the same commit."""
    path = download(model)
    commit = path.parents[model.path.count("/")].name
    folder = Address(model.repo, commit, posixpath.dirname(model.path))
    for location in external_locations(path):
        # The reader refuses any other, and says why.
        if location and not location.startswith("/") and ".." not in Path(location).parts:
            download(folder / location)
    return path


@contextmanager
def _explained(address: Address) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # those of the library and of its HTTP client have no narrower base
        known = (text for kind, text in EXPLANATIONS.items() if isinstance(error, kind))
        cause = next(known, printable(" ".join(str(error).split()))[:300])
        raise InvalidModelError(f"cannot download {address}: {cause}") from error
