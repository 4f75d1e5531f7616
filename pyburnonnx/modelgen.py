"""The builder that converts models, with the methods of burn-onnx's `ModelGen`."""

import os
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Any, Self

from pyburnonnx.compiler import convert
from pyburnonnx.errors import UsageError, quoted
from pyburnonnx.files import Content, write_files
from pyburnonnx.frontend.load import ModelSource, file_name
from pyburnonnx.settings import BurnVersion, LoadStrategy, Settings


class ModelGen:
    """Writes `<stem>.rs` and `<stem>.bpk` for each input. Setters return the builder."""

    def __init__(self, settings: Settings | None = None) -> None:
        self.settings = settings or Settings()
        self._inputs: list[ModelSource] = []
        self._out_dir: Path | None = None

    def input(self, model: ModelSource) -> Self:
        """Add a model: a path, or a `ModelProto`, whose stem is `model`."""
        self._inputs.append(model)
        return self

    def out_dir(self, folder: str | os.PathLike[str]) -> Self:
        self._out_dir = Path(folder)
        return self

    def development(self, enabled: bool) -> Self:
        """Also write the graph as text, as it was read and as it was compiled."""
        return self._set(development=enabled)

    def load_strategy(self, strategy: LoadStrategy | str) -> Self:
        return self._set(load_strategy=_choice(LoadStrategy, strategy))

    def simplify(self, enabled: bool) -> Self:
        """Fuse operators, recover repeated blocks, and name fields after the model's own modules."""
        return self._set(simplify=enabled)

    def partition(self, enabled: bool) -> Self:
        """Split a large graph into submodules."""
        return self._set(partition=enabled)

    def burn_version(self, version: BurnVersion | str) -> Self:
        return self._set(burn=_choice(BurnVersion, version))

    def dim(self, name: str, size: int) -> Self:
        """Fix a named size of the inputs."""
        return self._set(dims={**self.settings.dims, name: size})

    def shape(self, name: str, shape: tuple[int | str, ...]) -> Self:
        """Give an input this shape, of numbers and names, in place of the one that the file declares."""
        return self._set(shapes={**self.settings.shapes, name: tuple(shape)})

    def run_from_cli(self) -> list[Path]:
        """Convert into `out_dir`, and return the files. Nothing is written unless every model converts."""
        return self._run(Path())

    def run_from_script(self) -> list[Path]:
        """Convert into `$OUT_DIR/<out_dir>`."""
        if "OUT_DIR" not in os.environ:
            raise UsageError("OUT_DIR is not set; outside a build script, use run_from_cli()")
        return self._run(Path(os.environ["OUT_DIR"]))

    def _set(self, **changes: Any) -> Self:
        self.settings = replace(self.settings, **changes)
        return self

    def _run(self, base: Path) -> list[Path]:
        if self._out_dir is None or not self._inputs:
            raise UsageError("call input() and out_dir() first")
        stems = [Path(file_name(model)).stem for model in self._inputs]
        for stem in (stem for stem in stems if stems.count(stem) > 1):
            raise UsageError(f"two inputs are named {quoted(stem)}, so one would overwrite the other")
        contents: dict[Path, Content] = {}
        for model in self._inputs:
            contents |= convert(model, self.settings).files(base / self._out_dir)
        write_files(contents)
        return list(contents)


def _choice(choices: type[StrEnum], value: str) -> StrEnum:
    try:
        return choices(str(value).lower())
    except ValueError:
        raise UsageError(f"{quoted(value)} is none of {', '.join(choices)}") from None
