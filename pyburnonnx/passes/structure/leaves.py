"""Takes an operation apart into the values in it, and puts one together from other values."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np

from pyburnonnx.ir.control import Loop
from pyburnonnx.ir.dtypes import F32
from pyburnonnx.ir.graph import Argument, Op
from pyburnonnx.ir.layers import Conv
from pyburnonnx.ir.ops import (
    Binary,
    Clamp,
    Crop,
    Helper,
    IntegerLinear,
    Interpolate,
    QuantizedLinear,
    ReshapeTo,
    ResizeNearest,
    Source,
)
from pyburnonnx.ir.scalars import Native, Scalar, Size, polynomial
from pyburnonnx.ir.values import Maps, Option, SequenceType, ShapeArray, Tensor, Vector

# The fields in which every target takes a variable as well as a literal, and what such a number is called.
SIZES: dict[type[Op], dict[str, str]] = {
    Conv: {"strides": "stride", "pads": "padding", "dilations": "dilation", "groups": "groups"},
    Crop: {"start": "start", "stop": "stop"},
    IntegerLinear: {"exact_terms": "exact_terms"},
    QuantizedLinear: {"exact_terms": "exact_terms"},
    Interpolate: {"size": "size"},
    Loop: {"count": "steps"},
    ReshapeTo: {"shape": "size"},
    ResizeNearest: {"length": "length"},
}
HELPERS_WITH_SHAPES = {"empty", "expanded", "full", "ones", "zeros"}
FLOATS = {"add": "offset", "sub": "offset", "mul": "scale", "div": "scale"}
CAUTIONS = {"may_add_zero", "may_broadcast_to_empty"}  # code that heeds them is right also where they are false


@dataclass(frozen=True)
class Leaf:
    value: Argument
    role: str = ""  # of a number that may differ among instances, or of a caution


def leaves_of(op: Op, is_fixed: bool) -> Iterator[Leaf]:
    """The numbers of an operation that `is_fixed` must be literals, as in what the kernels compute only once."""
    for name, argument in vars(op).items():
        if name in CAUTIONS:
            yield Leaf(argument, name)
        elif isinstance(argument, np.float32):
            yield Leaf(argument, _float_role(op, name) if np.isfinite(argument) and not is_fixed else "")
        elif isinstance(op, Helper) and name == "inputs":
            yield Leaf(len(op.inputs))
            for x in op.inputs:
                is_shape = op.function in HELPERS_WITH_SHAPES and isinstance(x, tuple)
                role = "heads" if op.function == "split_heads" else "size" * is_shape
                yield from leaves_in(x, "" if is_fixed else role)
        else:
            yield from leaves_in(argument, "" if is_fixed else SIZES.get(type(op), {}).get(name, ""))


def _float_role(op: Op, name: str) -> str:
    if isinstance(op, Binary) and op.left.dtype is F32:
        return FLOATS.get(op.function, "")
    return name if isinstance(op, Clamp) and op.x.dtype is F32 else ""


def leaves_in(argument: Argument, role: str = "") -> Iterator[Leaf]:
    match argument:
        case tuple():
            yield Leaf(len(argument))
            for part in argument:
                yield from leaves_in(part, role)
        case Native(element, dtype):
            yield from (Leaf(dtype.name), *leaves_in(element))
        case Source(mapping, numbers):
            yield from (Leaf(mapping), *leaves_in(numbers))
        case Size():
            yield Leaf(united(argument), role)
        case _:
            yield Leaf(argument, role if type(argument) is int and argument >= 0 else "")


def rebuilt(argument: Argument, values: Iterator[Argument]) -> Argument:
    """`argument` with the next of `values` in the place of each of its leaves."""
    first = next(values)
    match argument:
        case tuple():
            return tuple(rebuilt(part, values) for part in argument)
        case Native(_, dtype):
            element = next(values)
            assert isinstance(element, int | float | np.generic | Size | Scalar)
            return Native(element, dtype)
        case Source(mapping, numbers):
            parts = rebuilt(numbers, values)
            assert isinstance(parts, tuple)
            return Source(mapping, tuple(part for part in parts if isinstance(part, Native)))
    return first


def united(size: Size) -> Size:
    """`size` in terms of the first of each set of input axes that must be equal."""
    result = polynomial((tuple(x.same_as for x in monomial), factor) for monomial, factor in size.terms)
    return result if isinstance(result, Size) else size


def type_of(x: Argument) -> Hashable:
    """Equal for variables that one variable of Rust could hold."""
    match x:
        case Tensor():
            return x.dtype, x.rank
        case Scalar():
            return x.type
        case Vector():
            return "list", x.type.dtype, len(x.type.shape or ())
        case Option():
            content = x.type.content
            return "option", isinstance(content, SequenceType), content.dtype, len(content.shape or ())
        case ShapeArray():
            return x.length
        case Maps():
            return "maps", x.dtype
    return None
