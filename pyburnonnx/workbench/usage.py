"""A whole call of a crate's graph, for its README and its documentation."""

from dataclasses import dataclass

import numpy as np

from pyburnonnx.compiler import Conversion
from pyburnonnx.emit.interface.fields import Field, Fields
from pyburnonnx.ir.values import Tensor
from pyburnonnx.parity.values import ModelValue, Values
from pyburnonnx.targets import literals
from pyburnonnx.targets.target import Target
from pyburnonnx.workbench import stepping


@dataclass(frozen=True)
class Usage:
    inputs: dict[str, str]  # for each field of `Inputs`, an expression
    output: str | None  # the first field of `Outputs`
    batch: int | None  # of the state, if there is one


def usage_of(conversion: Conversion, inputs: Values) -> Usage:
    """`inputs` are those of a first step, and only lend their sizes."""
    fields = Fields(conversion.program, Target(conversion.settings))
    return Usage(
        {field.name: _placeholder(field, inputs.get(field.port.name)) for field in fields.inputs.values()},
        next((field.name for field in fields.outputs.values()), None),
        stepping.batch_size(conversion.program, inputs) if fields.state else None,
    )


def _placeholder(field: Field, value: ModelValue) -> str:
    """Ones suit masks and indices alike."""
    dtype = field.port.dtype
    if not isinstance(value, np.ndarray | np.generic) or not (dtype.is_float or dtype.is_int or value.dtype == bool):
        return "Default::default()"
    if not isinstance(field.value, Tensor):
        numbers = [literals.typed_number(x, dtype) for x in value.astype(dtype.on_device.numpy).flat]
        return f"[{', '.join(numbers)}]" if value.ndim else numbers[0]
    options = literals.creation_options(dtype, "&device").replace("$", "")
    return f"Tensor::ones({list(value.shape) or [1]}, {options})"
