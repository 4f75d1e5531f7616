"""Calls of the user's own Rust functions, in place of operators."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from pyburnonnx.algebra.homes import emit, on_device
from pyburnonnx.errors import Refusal, UsageError, quoted
from pyburnonnx.frontend.model import Operation
from pyburnonnx.frontend.reader import domain_name
from pyburnonnx.ir.builder import builder
from pyburnonnx.ir.dtypes import F32, I64, DType
from pyburnonnx.ir.graph import Node
from pyburnonnx.ir.scalars import Native
from pyburnonnx.ir.values import Constant, OpenShape, Value
from pyburnonnx.settings import CustomOp


class UnknownOperator(Refusal):
    """No built-in operator has this name."""


def custom_op_for(operation: Operation) -> CustomOp | None:
    domain, op = operation.spelling
    for custom in reversed(builder().settings.custom_ops):
        if (
            custom.op == op
            and custom.node in (None, operation.name)
            and (custom.domain is None or domain_name(custom.domain) == domain)
        ):
            return custom
    return None


def apply_custom(
    custom: CustomOp, operation: Operation, inputs: list[Any], built_in: Callable[[], Callable[[list[Any]], list[Any]]]
) -> list[Any]:
    """The function takes the node's inputs as tensors, then its attributes in the order of their names."""
    if not re.fullmatch(r"\w+(::\w+)*", custom.function, re.ASCII) or re.search(r"\b\d", custom.function):
        raise UsageError(f"{quoted(custom.function)} is not the path of a Rust function")
    tensors = [x for x, name in zip(inputs, operation.inputs) if x is not None and isinstance(name, str)]
    if not all(isinstance(x, Value) for x in tensors):
        raise Refusal("a custom operator takes only tensors")
    attributes = [_attribute(name, value) for name, value in sorted(operation.spelt_attributes.items())]
    holes = ["{}"] * len(tensors) + [hole for hole, _ in attributes]
    args = on_device((*tensors, *(value for _, value in attributes)))
    types = list(map(_declared, custom.outputs)) or _inferred(operation, inputs, built_in)
    if len(types) != len(present := list(filter(None, operation.outputs))):
        raise Refusal(f"the node has {len(present)} outputs, but its custom operator declares {len(types)}")
    results = emit(
        Node("custom", f"{custom.function}({', '.join(holes)})", args, [], annotated=True), types, random=True
    )
    return [results[present.index(name)] if name else None for name in operation.outputs]


def _attribute(name: str, value: Any) -> tuple[str, Any]:
    def scalar(x: Any) -> Any:
        if not isinstance(x, int | float | str):
            raise Refusal(f"attribute {quoted(name)} is of a kind that a custom operator cannot take")
        return x if isinstance(x, str) else Native(x, I64 if isinstance(x, int) else F32)

    if isinstance(value, np.ndarray):
        return "{}", Constant(value)
    return ("&{:text}", list(map(scalar, value))) if isinstance(value, list) else ("{:text}", scalar(value))


def _declared(text: str) -> tuple[DType, OpenShape]:
    name, _, rank = text.partition(":")
    dtypes = {
        spelling: dtype for dtype in DType if dtype is dtype.held_as for spelling in (str(dtype), dtype.name.lower())
    }
    if name not in dtypes or not re.fullmatch("[0-9]{1,2}", rank):
        raise UsageError(f"{quoted(text)} is not a type and a rank, such as float32:2")
    return dtypes[name], (None,) * int(rank)


def _inferred(
    operation: Operation, inputs: list[Any], built_in: Callable[[], Callable[[list[Any]], list[Any]]]
) -> list[tuple[DType, OpenShape]]:
    try:
        return [(x.dtype, x.shape) for x in built_in()(list(inputs)) if x is not None]
    except UnknownOperator:
        if not inputs or inputs[0] is None:
            raise Refusal("its custom operator must declare the types of its outputs") from None
        return [(inputs[0].dtype, (None,) * inputs[0].rank) for name in operation.outputs if name]
