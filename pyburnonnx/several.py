"""Converts the graphs of one model with one set of settings."""

from collections.abc import Sequence
from dataclasses import replace

from pyburnonnx.compiler import Conversion, convert
from pyburnonnx.errors import UsageError, quoted
from pyburnonnx.frontend.load import Model, ModelSource, load
from pyburnonnx.settings import Settings
from pyburnonnx.trace.size_names import size_names


def convert_each(sources: Sequence[ModelSource], settings: Settings) -> list[Conversion]:
    """A setting that names an input or a size applies to the graphs that have it."""
    if len(sources) == 1:
        return [convert(sources[0], settings)]
    models = list(map(load, sources))
    narrowed = [_settings_for(model, settings) for model in models]
    used = {name for own in narrowed for name in (*own.shapes, *own.dims, *own.state)}
    for name in (name for name in (*settings.shapes, *settings.dims, *settings.state) if name not in used):
        raise UsageError(f"no graph has an input or a size {quoted(name)} that fits the setting")
    return list(map(convert, models, narrowed))


def _settings_for(model: Model, settings: Settings) -> Settings:
    inputs = {port.name for port in model.graph.inputs}
    shapes = {name: shape for name, shape in settings.shapes.items() if name in inputs}
    sizes = size_names(model.graph, shapes)
    dims = {name: size for name, size in settings.dims.items() if name in sizes}
    outputs = {port.name for port in model.graph.outputs}
    state = {input: output for input, output in settings.state.items() if input in inputs and output in outputs}
    return replace(settings, shapes=shapes, dims=dims, state=state)
