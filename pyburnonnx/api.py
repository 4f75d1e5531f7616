"""The commands as functions. Each takes a model as `ModelGen.input` does, and `ModelGen`'s settings by name."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias, Unpack

from onnx import ModelProto

from pyburnonnx.arguments import Location, NamedSettings
from pyburnonnx.compiler import convert
from pyburnonnx.errors import UsageError, stage
from pyburnonnx.frontend.load import ModelSource
from pyburnonnx.frontend.sources import graphs_of, local_file, only_graph_of
from pyburnonnx.migration.advice import announce_new_layout
from pyburnonnx.migration.files import Migration, migrate_file
from pyburnonnx.modelgen import choice, settings_from
from pyburnonnx.parity.compare import Tolerance
from pyburnonnx.parity.compiled import CompiledModel, compile_one
from pyburnonnx.parity.given import GivenInputs
from pyburnonnx.settings import Backend, BurnVersion, Settings
from pyburnonnx.workbench import benchmark, crates, inspection, verification
from pyburnonnx.workbench.project.recipe import RECIPE, Recipe, read_recipe

Inputs: TypeAlias = Location | Mapping[str, Any] | None  # arrays by name, a NumPy file, or ONNX test data


def _given(inputs: Inputs) -> GivenInputs:
    if isinstance(inputs, Mapping):
        return dict(inputs)
    return None if inputs is None else local_file(Path(inputs))


def _prepared(model: ModelSource, options: NamedSettings) -> tuple[ModelSource, Settings]:
    settings = settings_from(options)
    return only_graph_of(model), settings


@stage("building the model")
def compile(model: ModelSource, *, backend: str = "flex", **settings: Unpack[NamedSettings]) -> CompiledModel:
    """Convert and build a model; `run({...})` calls it."""
    return compile_one(convert(*_prepared(model, settings)), choice(Backend, backend), optimised=True)


@stage("verifying the model")
def verify(
    model: ModelSource,
    *,
    inputs: Inputs = None,
    backend: str = "flex",
    rtol: float | None = None,
    atol: float | None = None,
    reproducer: Location | None = None,
    **settings: Unpack[NamedSettings],
) -> verification.Verification:
    """Compare with onnxruntime, with and without the kernels unless `kernels` chooses.

    `model` may be a crate's folder, which gives the models, the settings and the inputs. If a node differs, a small
    model that shows it is written to `reproducer`.
    """
    tolerance = None if rtol is None and atol is None else Tolerance(rtol or 0, 0, atol or 0)
    folder = None if reproducer is None else Path(reproducer)
    kernels = settings.get("kernels")
    if not isinstance(model, ModelProto) and (Path(model) / RECIPE).is_file():
        if settings_from({**settings, "kernels": None}) != Settings():
            raise UsageError(f"a crate is verified with its own settings; change them in its {RECIPE}")
        recipe = read_recipe(Path(model))
        if not recipe.models:
            raise UsageError("the crate records no file of its model; name the model in place of the crate")
        choices = [recipe.settings.kernels]
    else:
        recipe = Recipe([model], settings_from(settings), None)
        choices = [False, True] if recipe.settings.burn is BurnVersion.V0_22 else [False]
    _, graphs, given = replace(recipe, inputs=recipe.inputs if inputs is None else _recorded(inputs)).downloaded()
    choices = choices if kernels is None else [kernels]
    return verification.verify(graphs, recipe.settings, choices, given, choice(Backend, backend), tolerance, folder)


@stage("timing the model")
def bench(
    model: ModelSource,
    *,
    inputs: Inputs = None,
    backend: str = "flex",
    seconds: float = 3,
    profile: bool = False,
    **settings: Unpack[NamedSettings],
) -> benchmark.Benchmark:
    """Time a model beside onnxruntime."""
    return benchmark.bench(*_prepared(model, settings), _given(inputs), choice(Backend, backend), seconds, profile)


@stage("inspecting the model")
def inspect(model: ModelSource, **settings: Unpack[NamedSettings]) -> inspection.Inspection:
    """Describe a model and what it becomes. This needs no cargo."""
    return inspection.inspect(*_prepared(model, settings))


@stage("writing the crate")
def crate(
    model: ModelSource | Sequence[ModelSource],
    folder: Location,
    *,
    inputs: Inputs = None,
    name: str | None = None,
    force: bool = False,
    wasm: bool = False,
    **settings: Unpack[NamedSettings],
) -> crates.Crate:
    """Write a Cargo crate, with a module for each graph if there are several.

    It has the kernels unless `kernels=False`, or Burn is 0.21. With `force`, it overwrites files that were edited.
    With `wasm`, it has bindings for JavaScript, and a page.
    """
    if settings.get("kernels") is None:
        settings["kernels"] = settings_from(settings).burn is BurnVersion.V0_22
    if not (models := _listed(model)):
        raise UsageError("a crate needs at least one model")
    recipe = Recipe(models, settings_from(settings), _recorded(inputs), wasm)
    return crates.write_crate(recipe, Path(folder), name, force)


@stage("updating the crate")
def update(
    folder: Location,
    model: ModelSource | Sequence[ModelSource] = (),
    *,
    inputs: Inputs = None,
    force: bool = False,
) -> crates.Crate:
    """Generate a crate again with the settings that it has recorded. `model` and `inputs` replace the recorded ones."""
    recipe = read_recipe(Path(folder))
    recipe = replace(recipe, models=_listed(model) or recipe.models, inputs=_recorded(inputs) or recipe.inputs)
    if not recipe.models:
        raise UsageError("the crate records no file of its model; name one after the folder")
    if recipe.has_older_layout:
        announce_new_layout(Path(folder), recipe, force)
    return crates.write_crate(recipe, Path(folder), force=force)


@stage("migrating the weights")
def migrate(
    old: Location,
    model: Location | Sequence[Location],
    new: Location,
    *,
    old_converter: str | None = None,
    **settings: Unpack[NamedSettings],
) -> Migration:
    """Rewrite a stored weights file for the code that this version generates from `model` with these settings.

    `old_converter` is the command that wrote the file's keys. It is run with a model and a folder appended.
    """
    models = _listed(model)
    if not models or any(isinstance(x, ModelProto) for x in models):
        raise UsageError("migrate needs the model's files, since the old converter must read them")
    files = [Path(graph) for x in models for graph in graphs_of(x) if not isinstance(graph, ModelProto)]
    return migrate_file(Path(old), files, Path(new), old_converter, settings_from(settings))


def _listed(model: ModelSource | Sequence[ModelSource]) -> list[ModelSource]:
    return list(model) if isinstance(model, Sequence) and not isinstance(model, str) else [model]


def _recorded(inputs: Inputs) -> Path | Mapping[str, Any] | None:
    return inputs if inputs is None or isinstance(inputs, Mapping) else Path(inputs)
