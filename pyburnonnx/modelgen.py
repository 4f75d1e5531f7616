"""The builder that converts models, with the methods of burn-onnx's `ModelGen`."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Any, Self, TypeVar

from pyburnonnx.compiler import Conversion
from pyburnonnx.emit.seals import Changes
from pyburnonnx.errors import UsageError, quoted
from pyburnonnx.frontend.load import ModelSource, file_name
from pyburnonnx.frontend.sources import graphs_of
from pyburnonnx.settings import WEIGHTS_LAYOUT, BurnVersion, CustomOp, LoadStrategy, Settings, WeightType
from pyburnonnx.several import convert_each

SETTERS = (
    "burn_version",
    "development",
    "kernels",
    "load_strategy",
    "partition",
    "simplify",
    "weights",
    "weights_layout",
)
Choice = TypeVar("Choice", bound=StrEnum)


class ModelGen:
    """Writes `<stem>.rs` and `<stem>.bpk` for each input. Setters return the builder."""

    def __init__(self, settings: Settings | None = None) -> None:
        self.settings = settings or Settings()
        self._inputs: list[ModelSource] = []
        self._stems: dict[int, str] = {}  # by the position of the input
        self._force = False
        self._out_dir: Path | None = None
        self.models: list[ModelSource] = []  # the graphs of the last run, on this machine
        self.conversions: list[Conversion] = []  # one for each of those

    def input(self, model: ModelSource) -> Self:
        """Add a file, an export's folder, an `hf://` address of either, or a `ModelProto`, whose stem is `model`."""
        self._inputs.append(model)
        return self

    def name(self, stem: str) -> Self:
        """Give the files of the latest input this stem, in place of its own."""
        if not stem.strip(".") or not stem.isprintable() or {"/", "\\"} & set(stem):
            raise UsageError(f"{quoted(stem)} cannot be the stem of a file")
        self._stems[max(len(self._inputs) - 1, 0)] = stem
        return self

    def force(self, enabled: bool) -> Self:
        """Overwrite Rust that was edited or written by hand, and weights that were fine-tuned."""
        self._force = enabled
        return self

    def out_dir(self, folder: str | os.PathLike[str]) -> Self:
        self._out_dir = Path(folder)
        return self

    def development(self, enabled: bool) -> Self:
        """Also write the graph as text, as it was read and as it was compiled."""
        return self._set(development=enabled)

    def load_strategy(self, strategy: LoadStrategy | str) -> Self:
        return self._set(load_strategy=choice(LoadStrategy, strategy))

    def simplify(self, enabled: bool) -> Self:
        """Fuse operators, recover repeated blocks, and name fields after the model's own modules."""
        return self._set(simplify=enabled)

    def partition(self, enabled: bool) -> Self:
        """Cut a long function into private methods."""
        return self._set(partition=enabled)

    def burn_version(self, version: BurnVersion | str) -> Self:
        return self._set(burn=choice(BurnVersion, version))

    def kernels(self, enabled: bool) -> Self:
        """Call the crate `pyburnonnx-kernels`, which is faster on CPUs."""
        return self._set(kernels=enabled)

    def weights(self, type: WeightType | str) -> Self:
        """Store f32 weights as "f16" or "bf16", which halves the file."""
        return self._set(weights=choice(WeightType, type))

    def weights_layout(self, number: int) -> Self:
        """Fail unless this version writes that layout, so that an upgrade cannot strand stored files unseen."""
        if number != WEIGHTS_LAYOUT:
            problem = f"this version writes weights layout {WEIGHTS_LAYOUT}, and not {number}"
            raise UsageError(f"{problem}; `pyburnonnx migrate` carries the files of an earlier layout over")
        return self

    def custom_op(
        self, op: str, function: str, *, domain: str | None = None, node: str | None = None, outputs: Sequence[str] = ()
    ) -> Self:
        """Call the Rust `function` for an operator, whether it is unknown or built in."""
        return self._set(custom_ops=(*self.settings.custom_ops, CustomOp(op, function, domain, node, tuple(outputs))))

    def include(self, rust_file: str | os.PathLike[str]) -> Self:
        """Copy a Rust file into the generated one, as a module named after it."""
        return self._set(includes=(*self.settings.includes, Path(rust_file)))

    def dim(self, name: str, size: int) -> Self:
        """Fix a named size of the inputs."""
        return self._set(dims={**self.settings.dims, name: size})

    def shape(self, name: str, shape: tuple[int | str, ...]) -> Self:
        """Give an input this shape, of numbers and names, in place of the one that the file declares."""
        return self._set(shapes={**self.settings.shapes, name: tuple(shape)})

    def state(self, input: str, output: str) -> Self:
        """Keep this output in the `State`, to be this input of the next step."""
        return self._set(state={**self.settings.state, input: output})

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
        graphs = [graphs_of(model) for model in self._inputs]
        self.models = [graph for own in graphs for graph in own]
        if any(len(graphs[position]) > 1 for position in self._stems):
            raise UsageError("a name fits one graph, and the folder has several; convert its files one by one")
        stems = [self._stems.get(k) or Path(file_name(model)).stem for k, own in enumerate(graphs) for model in own]
        repeats = Counter(stem.casefold() for stem in stems)  # some file systems ignore case
        for stem in (stem for stem in stems if repeats[stem.casefold()] > 1):
            raise UsageError(f"two inputs are named {quoted(stem)}, so one would overwrite the other; set a name")
        self.conversions = []
        for own in graphs:
            self.conversions += convert_each(own, self.settings)
        changes = Changes()
        for conversion, stem in zip(self.conversions, stems):
            for path, content in conversion.files(base / self._out_dir, stem).items():
                changes.replace(path, content)
        changes.apply(self._force)
        return list(changes.contents)


def settings_from(options: Mapping[str, Any]) -> Settings:
    return generator_from(options).settings


def generator_from(options: Mapping[str, Any]) -> ModelGen:
    """Keyword arguments as settings. Each is named after a setter, or is a collection for a repeatable one."""
    generator = ModelGen()
    for name, value in options.items():
        if value is None:
            continue
        if name in ("dims", "shapes", "state"):
            for pair in value.items():
                getattr(generator, name.removesuffix("s"))(*pair)
        elif name in ("custom_ops", "includes"):
            generator._set(**{name: tuple(map(Path, value) if name == "includes" else value)})
        elif name in SETTERS:
            getattr(generator, name)(value)
        else:
            raise UsageError(f"there is no setting {quoted(name)}")
    return generator


def choice(choices: type[Choice], value: str) -> Choice:
    try:
        return choices(str(value).lower())
    except ValueError:
        raise UsageError(f"{quoted(value)} is none of {', '.join(choices)}") from None
