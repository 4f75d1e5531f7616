"""Finds the ONNX files that a user means by a file, a folder or an address on the hub."""

import os
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePath, PurePosixPath
from typing import TypeVar

from onnx import ModelProto

from pyburnonnx.errors import InvalidModelError, UsageError, printable
from pyburnonnx.frontend.exports import graphs_among, listed
from pyburnonnx.frontend.load import ModelSource
from pyburnonnx.progress import note

AnyPath = TypeVar("AnyPath", bound=PurePath)
DEEPEST_MODEL = 3  # levels of folders

Source = TypeVar("Source", bound=ModelSource)


def is_on_hub(location: Path) -> bool:
    """As a `Path`, `hf://` has lost a slash."""
    return location.parts[:1] == ("hf:",) and not location.exists()


def local_file(location: Path) -> Path:
    """Downloads a file that is on the hub."""
    if not is_on_hub(location):
        return location
    from pyburnonnx.frontend import hub

    return hub.download(hub.Address.parsed(location))


def graphs_of(source: ModelSource) -> list[ModelSource]:
    """Downloads those that are on the hub."""
    if isinstance(source, ModelProto) or not (is_on_hub(Path(source)) or Path(source).is_dir()):
        return [source]
    location = Path(source)
    if not is_on_hub(location):
        chosen = _chosen(str(location), _files_in(location), lambda name: (location / name).read_bytes())
        return [location / name for name in chosen]
    from pyburnonnx.frontend import hub

    address = hub.Address.parsed(location)
    files = [] if address.path_in_repo.endswith(".onnx") else hub.files_in(address)
    if address.path_in_repo and not files:
        return [hub.download_model(address)]
    chosen = _chosen(str(address), files, lambda name: hub.download(address / name).read_bytes())
    return list(hub.download_models(address, chosen))


def pinned(source: Source, download: ModelSource) -> Source | Path:
    """An address on the hub, with the commit that a file was downloaded from. Any other source stays as it is."""
    if isinstance(source, ModelProto) or isinstance(download, ModelProto) or not is_on_hub(Path(source)):
        return source
    from pyburnonnx.frontend import hub

    return Path(str(hub.Address.parsed(Path(source)).at_commit_of(Path(download))))


def download_beside(model: ModelSource, names: Collection[str]) -> None:
    """Those of these files that a model on the hub has in its folder, or above a folder `onnx`. It can do without."""
    if isinstance(model, ModelProto) or not is_on_hub(Path(model)):
        return
    from pyburnonnx.frontend import hub

    address = hub.Address.parsed(Path(model))
    path = PurePosixPath(address.path_in_repo)
    root = replace(address, path_in_repo="")
    wanted = {str(x / name) for x in export_folders(path.parent if path.suffix == ".onnx" else path) for name in names}
    with suppress(InvalidModelError):
        for file in sorted(wanted.intersection(hub.files_in(root))):
            hub.download(root / file)


def export_folders(folder: AnyPath) -> list[AnyPath]:
    """Those that may hold the configuration of the graphs in `folder`, the nearest last."""
    return [folder.parent, folder] if folder.name == "onnx" else [folder]


def only_graph_of(source: ModelSource) -> ModelSource:
    """For a command that takes one graph."""
    graph, *others = graphs = graphs_of(source)
    if others:
        names = [Path(file).name for file in graphs if not isinstance(file, ModelProto)]
        raise UsageError(f"the folder has several graphs, and this takes one; name one of {listed(names)}")
    return graph


def _files_in(folder: Path) -> list[str]:
    files: list[str] = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        inner = Path(parent).relative_to(folder)
        files += [(inner / name).as_posix() for name in names]
        folders[:] = [name for name in folders if not name.startswith(".") and len(inner.parts) < DEEPEST_MODEL]
    return files


def _chosen(folder: str, files: Collection[str], read: Callable[[str], bytes]) -> list[str]:
    try:
        chosen = graphs_among(files, read)
    except (InvalidModelError, OSError) as error:
        raise InvalidModelError(f"cannot read {printable(folder)}: {error}") from error
    others = sorted(file for file in files if file.endswith(".onnx") and file not in chosen)
    note(f"chose {listed(chosen)}" + (f", and left out {listed(others)}" if others else ""))
    return chosen
