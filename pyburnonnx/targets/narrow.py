"""Integers of 8 and 16 bits on Burn 0.22. A device that lacks them computes in i32, which does not wrap by itself."""

from dataclasses import replace

from pyburnonnx.ir import ops
from pyburnonnx.ir.dtypes import BOOL, I32, DType
from pyburnonnx.ir.graph import Argument, Op
from pyburnonnx.ir.modules import Call
from pyburnonnx.ir.values import Tensor
from pyburnonnx.targets.expression import Expression, Outputs, rust

# These give only values that they were given.
MOVES = (ops.Reshape, ops.Permute, ops.Crop, ops.Concat, ops.Gather, ops.MaskFill, ops.Clamp, Call)
SELECTIONS = {"max", "min", "expand", "flip", "gather_elements", "mask_where", "select", "decode", "item", "content"}


def is_narrow(dtype: DType) -> bool:
    return dtype.is_int and dtype.bits < I32.bits


def dtype_of(x: Argument) -> str | None:
    """The Rust for the type of a tensor of narrow integers."""
    return f"$DType::{x.dtype.on_device.name}" if isinstance(x, Tensor) and is_narrow(x.dtype) else None


def spell(op: Op, outputs: Outputs) -> Expression | None:
    match op, outputs:
        case ops.Cast(x), [Tensor() as y] if (dtype := dtype_of(y)) and x.dtype.on_device is not y.dtype.on_device:
            source = "{}.cast($IntDType::I32)" if x.dtype is BOOL else "{}"
            return rust(f"{'$narrowed' if x.dtype.is_float else '$wrapped'}({source}, {dtype})", x)
        case ops.Helper("reinterpret", [x]), [y] if dtype_of(x) or dtype_of(y):
            source = f"$converted({{}}, {dtype_of(x)})" if dtype_of(x) else "{}"
            bits = f"$reinterpret({source}, {{dtype}})"
            return rust(f"$admitted({bits})" if dtype_of(y) else bits, x, annotated=True)
    return None


def call_layer(op: Op, field: str) -> Expression | None:
    """No layer takes integers."""
    return None


def wrapping(expression: Expression, op: Op, outputs: Outputs) -> Expression:
    """`expression`, with a result that may have left its type's range brought back."""
    dtype = dtype_of(outputs[0]) if len(outputs) == 1 else None
    stays = isinstance(op, (*MOVES, ops.Cast)) or getattr(op, "function", "") in SELECTIONS
    if dtype is None or stays or "{options}" in expression.template:
        return expression
    call = rust(f"$wrapped({expression.template}, {dtype})")
    return replace(expression, template=call.template, needs=expression.needs + call.needs)
