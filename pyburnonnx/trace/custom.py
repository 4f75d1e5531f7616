"""Calls of the user's own Rust functions, in place of operators."""

import re
from collections.abc import Callable

import numpy as np

from pyburnonnx.algebra.homes import device, emit
from pyburnonnx.errors import Refusal, UsageError, quoted
from pyburnonnx.frontend.model import Operation
from pyburnonnx.frontend.reader import domain_name
from pyburnonnx.ir.builder import builder
from pyburnonnx.ir.dtypes import F32, I64, DType
from pyburnonnx.ir.graph import Argument
from pyburnonnx.ir.ops import Custom
from pyburnonnx.ir.scalars import Native
from pyburnonnx.ir.values import Constant, OpenShape, Value
from pyburnonnx.ops.registry import Values
from pyburnonnx.settings import CustomOp

Lowering = Callable[[Values], Values]  # from a node's inputs to its outputs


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


def apply_custom(custom: CustomOp, operation: Operation, inputs: Values, built_in: Callable[[], Lowering]) -> Values:
    """The function takes the node's inputs as tensors, then its attributes in the order of their names."""
    if not re.fullmatch(r"\w+(::\w+)*", custom.function, re.ASCII) or re.search(r"\b\d", custom.function):
        raise UsageError(f"{quoted(custom.function)} is not the path of a Rust function")
    arguments = [_tensor(x) for x, name in zip(inputs, operation.inputs) if x is not None and isinstance(name, str)]
    arguments += [_attribute(name, value) for name, value in sorted(operation.spelt_attributes.items())]
    types = list(map(_declared, custom.outputs)) or _inferred(operation, inputs, built_in)
    if len(types) != len(present := list(filter(None, operation.outputs))):
        raise Refusal(f"the node has {len(present)} outputs, but its custom operator declares {len(types)}")
    results = emit(Custom(custom.function, tuple(arguments)), types)
    return [results[present.index(name)] if name else None for name in operation.outputs]


def _tensor(x: object) -> Argument:
    if not isinstance(x, Value):
        raise Refusal("a custom operator takes only tensors")
    return device(x)


def _attribute(name: str, value: object) -> Argument:
    def scalar(x: object) -> Argument:
        if not isinstance(x, int | float | str):
            raise Refusal(f"attribute {quoted(name)} is of a kind that a custom operator cannot take")
        return x if isinstance(x, str) else Native(x, I64 if isinstance(x, int) else F32)

    if isinstance(value, np.ndarray):
        return device(Constant(value))
    return tuple(map(scalar, value)) if isinstance(value, list) else scalar(value)


def _declared(text: str) -> tuple[DType, OpenShape]:
    name, _, rank = text.partition(":")
    dtypes = {
        spelling: dtype for dtype in DType if dtype is dtype.on_device for spelling in (str(dtype), dtype.name.lower())
    }
    if name not in dtypes or not re.fullmatch("[0-9]{1,2}", rank):
        raise UsageError(f"{quoted(text)} is not a type and a rank, such as float32:2")
    return dtypes[name], (None,) * int(rank)


def _inferred(operation: Operation, inputs: Values, built_in: Callable[[], Lowering]) -> list[tuple[DType, OpenShape]]:
    try:
        return [(x.dtype, x.shape) for x in built_in()(list(inputs)) if isinstance(x, Value)]
    except UnknownOperator:
        if not inputs or not isinstance(first := inputs[0], Value):
            raise Refusal("its custom operator must declare the types of its outputs") from None
        return [(first.dtype, (None,) * first.rank) for name in operation.outputs if name]
