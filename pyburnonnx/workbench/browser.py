"""What a crate needs to run in a browser: bindings for JavaScript, and a page."""

from collections.abc import Mapping
from dataclasses import dataclass

from pyburnonnx.compiler import Conversion
from pyburnonnx.emit.interface.fields import Field, Fields
from pyburnonnx.errors import UsageError, quoted
from pyburnonnx.ir.dtypes import BOOL, STRING, DType
from pyburnonnx.ir.values import ShapeArray
from pyburnonnx.names import Unique, type_name
from pyburnonnx.settings import BurnVersion, LoadStrategy, Settings
from pyburnonnx.targets.target import Target
from rust_templates import render

FILES = {
    "index.html": "index.html",
    "src/wasm.rs": "wasm.rs",
    "src/wasm/values.rs": "values.rs",
}


@dataclass
class Class:
    """One graph in JavaScript."""

    name: str
    module: str
    state: str | None  # the class of its state
    inputs: dict[str, str]  # each field, and an expression of its type
    outputs: list[str]


def check_suits_browsers(settings: Settings) -> None:
    if settings.burn is not BurnVersion.V0_22 or settings.load_strategy is LoadStrategy.NONE:
        raise UsageError("--wasm needs Burn 0.22, and a load strategy other than none")


def browser_files(crate: str, graphs: Mapping[str, Conversion]) -> dict[str, str]:
    """`graphs` are by the names of their modules."""
    unique, classes = Unique(()), []
    for module, conversion in graphs.items():
        fields = Fields(conversion.program, Target(conversion.settings))
        for field in [*fields.inputs.values(), *fields.outputs.values()]:
            if field.port.dtype is DType.BF16 and "Tensor" in field.type:
                raise UsageError(f"JavaScript has no array for the bfloat16 of {quoted(field.port.name)}; cast it")
        # The endings keep the names apart from JavaScript's own.
        stem = type_name(module) if len(graphs) > 1 else ""
        state = unique(f"{stem}State") if fields.state else None
        inputs = {field.name: _sample(field) for field in fields.inputs.values()}
        classes.append(Class(unique(f"{stem}Model"), module, state, inputs, [x.name for x in fields.outputs.values()]))
    return {file: render(f"browser/{template}.j2", name=crate, classes=classes) for file, template in FILES.items()}


def _sample(field: Field) -> str:
    """Ones, in which every size that varies is 1."""
    port = field.port
    dims = [dim if isinstance(dim, int) else 1 for dim in port.shape]
    if port.wrappers:
        return {"optional": "undefined", "sequence": "[]", "map": "new Map()"}[port.wrappers[0]]
    if isinstance(field.value, ShapeArray):
        return str([1] * field.value.length)
    if port.dtype is STRING:
        nested = '"text"'
        for size in reversed(dims):
            nested = f"Array({size}).fill({nested})"
        return nested
    if "Tensor" not in field.type:
        return "true" if port.dtype is BOOL else "1"
    element = "uint8" if port.dtype is BOOL else str(port.dtype.on_device)
    return f"ones({'Big' * element.endswith('int64')}{element.capitalize()}Array, {dims})"
