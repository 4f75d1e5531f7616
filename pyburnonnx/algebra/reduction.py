"""Reductions over axes."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pyburnonnx.algebra.creation import full
from pyburnonnx.algebra.homes import apply, call, device, fits_on_host, fold, is_static
from pyburnonnx.algebra.movement import chunks, position_of, squeeze
from pyburnonnx.algebra.pointwise import add, cast, maximum, minimum, mul, widened
from pyburnonnx.ir import sizes
from pyburnonnx.ir.dtypes import BOOL, I32, I64, DType
from pyburnonnx.ir.ops import Reduce
from pyburnonnx.ir.scalars import Dim
from pyburnonnx.ir.values import Value

Axes = Iterable[Dim] | None


def extreme_values(dtype: DType) -> tuple[float, float]:
    """The least and the greatest value, infinities included."""
    return (-math.inf, math.inf) if dtype.is_float else dtype.limits


@dataclass(frozen=True)
class Reduction:
    function: str
    evaluate: Callable[..., ArrayLike]
    combine: Callable[[Value, Value], Value]
    of_nothing: Callable[[DType], float]

    def __call__(self, x: Value, axes: Axes = None, keep: bool = True) -> Value:
        """Over all axes by default."""
        axes = range(x.rank) if axes is None else axes
        chosen = list(dict.fromkeys(position_of(x, axis) for axis in axes))
        if x.dtype is BOOL:
            return self(cast(x, I32), chosen, keep) > 0
        if is_static(chosen):
            result = self._keeping_axes(x, sorted(axis for axis in chosen if x.shape[axis] != 1))
        else:
            result = self._checking_for_nothing(x, chosen, [1 if dim == 1 else None for dim in x.shape])
        return result if keep else squeeze(result, *chosen)

    def _checking_for_nothing(self, x: Value, axes: Sequence[Dim], shape: Sequence[Dim | None]) -> Value:
        return apply(Reduce(self.function, device(x), tuple(axes), self.of_nothing(x.dtype)), x, shape)

    def _keeping_axes(self, x: Value, axes: list[int]) -> Value:
        shape = [1 if axis in axes else dim for axis, dim in enumerate(x.shape)]
        if not axes:
            return x
        if x.size == 0:
            return full(shape, self.of_nothing(x.dtype), x.dtype)
        evaluate = functools.partial(self.evaluate, axis=tuple(axes), keepdims=True)
        if (folded := fold((self.function, *axes), evaluate, widened(x), shape=shape, dtype=x.dtype)) is not None:
            return folded
        if x.dtype in (I64, I32) and fits_on_host(x, shape=shape) and is_static(lengths := x.shape):
            for axis in axes:
                x = functools.reduce(self.combine, chunks(x, axis, lengths[axis]))
            return x
        if self.function in ("max", "min") and not sizes.positive(*(x.shape[axis] for axis in axes)):
            # Burn panics on the extreme of nothing.
            return self._checking_for_nothing(x, axes, shape)
        return apply(Reduce(self.function, device(x), tuple(axes)), x, shape)


total = Reduction("sum", np.sum, add, lambda _: 0)
multiplied = Reduction("prod", np.prod, mul, lambda _: 1)
greatest = Reduction("max", np.max, maximum, lambda dtype: extreme_values(dtype)[0])
least = Reduction("min", np.min, minimum, lambda dtype: extreme_values(dtype)[1])
_mean = Reduction("mean", np.mean, add, lambda _: math.nan)


def mean(x: Value, axes: Axes = None, keep: bool = True) -> Value:
    if x.dtype.is_float:
        return _mean(x, axes, keep)
    sums = total(x, axes, keep)
    return sums / sizes.maximum(sizes.floor_div(x.size, sizes.maximum(sums.size, 1)), 1)


def arg_extreme(op: str, x: Value, axis: int) -> Value:
    """`argmax` or `argmin`: the first position of the extreme, with the axis kept."""
    axis = x.axis(axis)
    shape = x.shape_with(axis, 1)
    if x.size == 0:
        return full(shape, 0, I64)
    evaluate = functools.partial(getattr(np, op), axis=axis, keepdims=True)
    if (folded := fold((op, axis), evaluate, x, shape=shape, dtype=I64)) is not None:
        return folded
    return call(op, x, axis, shape=shape, dtype=I64)


def running_total(x: Value, axis: int, op: str = "cumsum") -> Value:
    """`cumsum` or `cumprod`."""
    axis = x.axis(axis)
    folded = fold((op, axis), lambda a: getattr(np, op)(a, axis), x, shape=x.shape, dtype=x.dtype)
    return call(op, x, axis) if folded is None else folded
