"""The least and the greatest element of a tensor of indices, where they can be told exactly."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from pyburnonnx.ir import ops, sizes
from pyburnonnx.ir.dtypes import DType
from pyburnonnx.ir.graph import Argument, Node, Variable
from pyburnonnx.ir.scalars import Dim, Element, Native, Size
from pyburnonnx.ir.values import Constant, Tensor, Value


@dataclass(frozen=True)
class Span:
    """Of a tensor that is not empty. With a `source`, they are what is added to that input's least and greatest."""

    least: Dim
    greatest: Dim
    axes: frozenset[int]  # along which the elements may differ
    source: Tensor | None = None


class Spans:
    """Nodes must be shown to it in order."""

    def __init__(self, parameters: list[Variable]) -> None:
        inputs = (x for x in parameters if isinstance(x, Tensor) and x.dtype.is_int and x.dtype is not DType.U64)
        self._spans = {x: Span(0, 0, _long_axes(x), x) for x in inputs}

    def of(self, x: Argument | Value) -> Span | None:
        match x:
            case Constant() as constant:
                return _of_constant(constant)
            case Tensor(constant=Constant() as constant):
                return _of_constant(constant)
            case Tensor():
                return self._spans.get(x)
            case Native(element):
                return self.of(element)
            case int() | Size():
                return Span(x, x, frozenset())
        return None

    def learn(self, node: Node) -> None:
        match node.outputs:
            case [Tensor() as y] if y.dtype.is_int and y.dtype.bits >= 32 and (span := self._result(node, y)):
                self._spans[y] = span

    def _result(self, node: Node, y: Tensor) -> Span | None:
        match node.op:
            case ops.Helper("arange", [int() | Size() as start, int() | Size() as stop]):
                return Span(start, stop - 1, _long_axes(y))
            case ops.Helper("zeros" | "ones" as function):
                return self.of(int(function == "ones"))
            case ops.Helper("full", [_, fill]):
                return self.of(fill)
            case ops.Helper("vector" | "shaped", [tuple(listed), *_]):
                return _of_ordered([x.element for x in listed if isinstance(x, Native)], y)
            case ops.Cast(x) if not y.dtype.is_unsigned:
                return self.of(x)
            case ops.Helper("expand" | "expanded", [x, _]):
                return self.of(x)
            case ops.Reshape(x) if span := self.of(x):
                return replace(span, axes=_reshaped(span.axes, x, y))
            case ops.Permute(x, order) if span := self.of(x):
                return replace(span, axes=frozenset(map(order.index, span.axes)))
            case ops.Crop() as crop:
                return self._cropped(crop, y)
            case ops.Binary(function, left, right) if (a := self.of(left)) and (b := self.of(right)):
                return _combined(function, a, b)
        return None

    def _cropped(self, crop: ops.Crop, y: Tensor) -> Span | None:
        x, axis, length = crop.x, crop.axis, y.shape[crop.axis]
        if isinstance(x.op, ops.Concat) and x.op.axis == axis and crop.step == 1:
            start: Dim = 0
            for part in x.op.parts:
                if (start, part.shape[axis]) == (crop.start, length):
                    return self.of(part)
                start += part.shape[axis]
        span = self.of(x)
        if span is None or axis not in span.axes:
            return span
        if span.axes == {axis} and _counts_up(x):
            first = span.least + crop.start
            return Span(first, first + (length - 1) * crop.step, span.axes)
        return None


def _of_constant(x: Constant) -> Span | None:
    if not x.dtype.is_int or not x.array.size:
        return None
    least, greatest = int(x.array.min()), int(x.array.max())
    return Span(least, greatest, _long_axes(x) if least < greatest else frozenset())


def _of_ordered(elements: list[Element], y: Tensor) -> Span | None:
    dims = [x for x in elements if isinstance(x, int | Size)]
    is_ordered = len(dims) == len(elements) and sizes.nonnegative(*(b - a for a, b in pairwise(dims)))
    return Span(dims[0], dims[-1], _long_axes(y)) if dims and is_ordered else None


def _counts_up(x: Tensor) -> bool:
    """Whether each element is one more than the one before."""
    while isinstance(x.op, ops.Reshape):
        x = x.op.x
    if x.constant is not None:
        return bool((np.diff(x.constant.array.reshape(-1)) == 1).all())
    return isinstance(x.op, ops.Helper) and x.op.function == "arange"


def _long_axes(x: Value) -> frozenset[int]:
    return frozenset(axis for axis, size in enumerate(x.shape) if size != 1)


def _reshaped(axes: frozenset[int], x: Tensor, y: Tensor) -> frozenset[int]:
    before, after = sorted(_long_axes(x)), sorted(_long_axes(y))
    if [x.shape[axis] for axis in before] == [y.shape[axis] for axis in after]:
        return frozenset(new for old, new in zip(before, after) if old in axes)
    return _long_axes(y) if axes else axes


def _combined(function: str, a: Span, b: Span) -> Span | None:
    # Otherwise the extremes of the two need not meet.
    if a.axes & b.axes or (a.source is not None and b.source is not None):
        return None
    axes = a.axes | b.axes
    match function:
        case "add":
            return Span(a.least + b.least, a.greatest + b.greatest, axes, b.source if a.source is None else a.source)
        case "sub" if b.source is None:
            return Span(a.least - b.greatest, a.greatest - b.least, axes, a.source)
        case "mul" if a.source is None and b.source is None and b.least == b.greatest and sizes.nonnegative(b.least):
            return Span(a.least * b.least, a.greatest * b.least, axes)
    return None
