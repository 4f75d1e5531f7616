"""`pyburnonnx.toml`: what a crate was generated from, and with which settings."""

import io
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import tomlkit
from onnx import ModelProto

from pyburnonnx.errors import UsageError, printable
from pyburnonnx.frontend.load import ModelSource
from pyburnonnx.frontend.sources import download_beside, graphs_of, is_on_hub, local_file, pinned
from pyburnonnx.modelgen import settings_from
from pyburnonnx.parity import configuration
from pyburnonnx.parity.given import GivenInputs
from pyburnonnx.progress import note
from pyburnonnx.settings import WEIGHTS_LAYOUT, CustomOp, Settings
from pyburnonnx.workbench.project.documents import Document, read_toml, table_at

RECIPE = "pyburnonnx.toml"
SAVED_INPUTS = "examples/recorded/inputs.npz"
HEADING = "# `pyburnonnx update` generates this crate again from these. Paths start at this folder.\n"
TYPES = {"models": list, "inputs": str, "settings": dict, "custom_ops": list, "includes": list, "weights_layout": int}
TYPES |= dict.fromkeys(("simplify", "partition", "kernels", "wasm"), bool) | dict.fromkeys(
    ("dims", "shapes", "state"), dict
)


@dataclass(frozen=True)
class Recipe:
    models: Sequence[ModelSource]  # as the user named them; none if they were only in memory
    settings: Settings
    inputs: Path | Mapping[str, Any] | None
    wasm: bool = False
    has_older_layout: bool = False  # the crate's weights file has, until it is generated again

    def downloaded(self) -> tuple[Self, list[ModelSource], GivenInputs]:
        """This recipe with the commit in each address on the hub; and its graphs and inputs on this machine."""
        graphs = list(map(graphs_of, self.models))
        recipe = replace(self, models=[pinned(model, own[0]) for model, own in zip(self.models, graphs)])
        for model in recipe.models:
            download_beside(model, configuration.FILES)
        sources = [graph for own in graphs for graph in own]
        if not isinstance(self.inputs, Path):
            return recipe, sources, dict(self.inputs or {})
        inputs = local_file(self.inputs)
        return replace(recipe, inputs=pinned(self.inputs, inputs)), sources, inputs

    def contents(self, folder: Path, has_saved_inputs: bool) -> bytes:
        """The user's comments in an earlier one stay."""
        files = [model for model in self.models if not isinstance(model, ModelProto)]
        values: dict[str, Any] = {"models": _relative(files, folder) if len(files) == len(self.models) else []}
        if isinstance(self.inputs, Path) or has_saved_inputs:
            values["inputs"] = _relative([self.inputs], folder)[0] if isinstance(self.inputs, Path) else SAVED_INPUTS
        settings = _named(self.settings, folder) | ({"wasm": True} if self.wasm else {})
        values["settings"] = settings
        document = Document.at(folder / RECIPE)
        if not document.text.strip():
            return (HEADING + tomlkit.dumps(values)).encode()
        earlier = table_at(document.data(), "settings")
        changed = [name for name in earlier | settings if earlier.get(name) != settings.get(name)]
        if notable := [name for name in changed if name in earlier or isinstance(settings[name], dict | list)]:
            note(f"these settings differ from last time, which `pyburnonnx update` would keep: {', '.join(notable)}")
        others = {name: value for name, value in document.data().items() if name not in TYPES}
        return document.encoded(document.holding(values | others))

    def saved_inputs(self) -> bytes | None:
        """Inputs that were given in memory, as a `.npz` file."""
        if not isinstance(self.inputs, Mapping) or not self.inputs:
            return None
        arrays = {name: x for name, x in self.inputs.items() if isinstance(x, np.ndarray | np.generic)}
        arrays = {name: x.astype(str) if x.dtype == object else x for name, x in arrays.items()}
        if len(arrays) < len(self.inputs):
            note("only arrays can be kept for `pyburnonnx update`, which will make up the other inputs")
        np.savez(file := io.BytesIO(), **arrays)  # type: ignore[arg-type]
        return file.getvalue()


def read_recipe(folder: Path) -> Recipe:
    path = folder / RECIPE
    if not path.is_file():
        raise UsageError(f"{printable(str(folder))} has no {RECIPE}; run `pyburnonnx crate` on it once, to record one")
    recorded = read_toml(path)
    try:
        _check_types(recorded)
        _check_types(named := recorded.get("settings", {}))
        wasm = named.pop("wasm", False)
        if is_older := named.get("weights_layout") in range(1, WEIGHTS_LAYOUT):
            del named["weights_layout"]
        named["custom_ops"] = [
            CustomOp(**entry | {"outputs": tuple(entry.get("outputs", ()))}) for entry in named.get("custom_ops", [])
        ]
        named["includes"] = [_located(file, folder) for file in named.get("includes", [])]
        if not all(type(size) is int and size >= 0 for size in named.get("dims", {}).values()):
            raise TypeError("each of `dims` must be a size")
        models = [_located(model, folder) for model in recorded.get("models", [])]
        inputs = _located(recorded["inputs"], folder) if "inputs" in recorded else None
        if recorded.get("inputs") == SAVED_INPUTS and inputs:
            with np.load(inputs) as archive:
                return Recipe(models, settings_from(named), dict(archive), wasm, is_older)
        return Recipe(models, settings_from(named), inputs, wasm, is_older)
    except (TypeError, ValueError) as error:
        raise UsageError(f"cannot use {printable(str(path))}: {printable(str(error))}") from error


def _check_types(table: Mapping[str, object]) -> None:
    for name in (name for name, value in table.items() if not isinstance(value, TYPES.get(name, object))):
        raise TypeError(f"`{name}` must be a {TYPES[name].__name__}")


def _named(settings: Settings, folder: Path) -> dict[str, Any]:
    """By the names of the Python API. Defaults are written too, since a later release may have others."""
    named = {
        "burn_version": settings.burn.value,
        "weights_layout": WEIGHTS_LAYOUT,
        "weights": settings.weights.value,
        "load_strategy": settings.load_strategy.value,
        "kernels": bool(settings.kernels),
        "simplify": bool(settings.simplify),
        "partition": bool(settings.partition),
        "includes": _relative(settings.includes, folder),
        "dims": {name: int(size) for name, size in settings.dims.items()},
        "shapes": {name: [x if isinstance(x, str) else int(x) for x in xs] for name, xs in settings.shapes.items()},
        "state": dict(settings.state),
        "custom_ops": [
            {key: value for key, value in asdict(x).items() if value is not None} | {"outputs": list(x.outputs)}
            for x in settings.custom_ops
        ],
    }
    return {name: value for name, value in named.items() if value not in ([], {})}


def _relative(locations: Iterable[str | os.PathLike[str]], folder: Path) -> list[str]:
    """So that a project can move as a whole. A link to a file stays one, because external data lies beside it."""
    texts = []
    for location in map(Path, locations):
        if is_on_hub(location):
            texts.append(location.as_posix().replace("hf:/", "hf://", 1))
            continue
        path = location.absolute().parent.resolve() / location.name
        with suppress(ValueError):  # on another drive
            path = Path(os.path.relpath(path, folder.resolve()))
        texts.append(path.as_posix().encode(errors="replace").decode())
    return texts


def _located(text: str, folder: Path) -> Path:
    return Path(text) if is_on_hub(Path(text)) else Path(os.path.normpath(folder.resolve() / text))
