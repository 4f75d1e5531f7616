"""Calls of the helpers that take or give strings."""

from pyburnonnx.ir.dtypes import STRING
from pyburnonnx.ir.graph import Argument
from pyburnonnx.ir.ops import OnStrings
from pyburnonnx.ir.values import NestedStrings, Tensor
from pyburnonnx.targets.expression import Expression, Outputs, arrays, rust

TEMPLATES = {
    "listed_strings": "$StringTensor::new({:text}, {})",
    "string_positions": "$string_positions(&{:ref}, {}, {options})",
    "string_keys": "$strings_of_items({:ref}.keys())",
    "string_values": "$strings_of_items({:ref}.values())",
    "number_keys": "$tensor_of_items({:ref}.keys().copied().collect(), {options})",
    "number_values": "$tensor_of_items({:ref}.values().copied().collect(), {options})",
}


def spell(op: OnStrings, outputs: Outputs) -> Expression:
    """A helper whose first result is for the device takes the options for that last."""
    first = outputs[0]
    uploads = isinstance(first, Tensor) and first.dtype is not STRING
    parameters = [*map(_hole, op.inputs), *["{options}"] * uploads]
    template = TEMPLATES.get(op.function) or f"${op.function}({', '.join(parameters)})"
    return rust(template, *arrays(op.inputs), annotated=uploads or isinstance(first, NestedStrings))


def _hole(x: Argument) -> str:
    is_text = isinstance(x, str) or (isinstance(x, tuple) and any(isinstance(part, str) for part in x))
    return "{:text}" if is_text else "{}"
