"""The commands as functions. Each takes a model as `ModelGen.input` does, and `ModelGen`'s settings by name."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias, Unpack

from pyburnonnx.arguments import Location, NamedSettings
from pyburnonnx.compiler import convert
from pyburnonnx.errors import UsageError, stage
from pyburnonnx.frontend.load import ModelSource
from pyburnonnx.frontend.sources import graphs_of, local_file, only_graph_of
from pyburnonnx.modelgen import choice, generator_from, settings_from
from pyburnonnx.parity.compare import Tolerance
from pyburnonnx.parity.compiled import CompiledModel, compile_one
from pyburnonnx.settings import Backend, BurnVersion, Settings
from pyburnonnx.workbench import benchmark, crates, inspection, verification

Inputs: TypeAlias = Location | Mapping[str, Any] | None  # arrays by name, a `.npz` file, or a folder of ONNX test data


def _given(inputs: Inputs) -> verification.GivenInputs:
    if isinstance(inputs, Mapping):
        return dict(inputs)
    return None if inputs is None else local_file(Path(inputs))


def _prepared(model: ModelSource, options: NamedSettings) -> tuple[ModelSource, Settings]:
    settings = generator_from(options).settings_for(model)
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
    """Compare with onnxruntime. If a node differs, a small model that shows it is written to `reproducer`."""
    tolerance = None if rtol is None and atol is None else Tolerance(rtol or 0, 0, atol or 0)
    folder = None if reproducer is None else Path(reproducer)
    return verification.verify(*_prepared(model, settings), _given(inputs), choice(Backend, backend), tolerance, folder)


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
    **settings: Unpack[NamedSettings],
) -> crates.Crate:
    """Write a Cargo crate, with a module for each graph if there are several.

    It has the kernels unless `kernels=False`, or Burn is 0.21.
    """
    if settings.get("kernels") is None:
        settings["kernels"] = settings_from(settings).burn is BurnVersion.V0_22
    models = list(model) if isinstance(model, Sequence) and not isinstance(model, str) else [model]
    if not models:
        raise UsageError("a crate needs at least one model")
    chosen = generator_from(settings).settings_for(*models)
    graphs = [graph for model in models for graph in graphs_of(model)]
    advise = settings.get("weights_layout") is None
    return crates.write_crate(graphs, Path(folder), chosen, _given(inputs), advise)
