"""Reductions over axes."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pyburnonnx.algebra.creation import full
from pyburnonnx.algebra.homes import call, fits_on_host, fold, static
from pyburnonnx.algebra.movement import chunks, position_of, squeeze
from pyburnonnx.algebra.pointwise import add, cast, maximum, minimum, mul, widened
from pyburnonnx.ir import sizes
from pyburnonnx.ir.dtypes import BOOL, I32, I64, DType
from pyburnonnx.ir.scalars import Dim, bounds
from pyburnonnx.ir.values import Value

Axes = Iterable[Dim] | None


def extreme_values(dtype: DType) -> tuple[Any, Any]:
    return (-math.inf, math.inf) if dtype.is_float else dtype.limits


@dataclass(frozen=True)
class Reduction:
    op: str
    evaluate: Callable[..., Any]
    combine: Callable[[Value, Value], Value]
    of_nothing: Callable[[DType], Any]

    def __call__(self, x: Value, axes: Axes = None, keep: bool = True) -> Value:
        """Over all axes by default."""
        chosen: list[Any] = list(
            dict.fromkeys(position_of(x, axis) for axis in (range(x.rank) if axes is None else axes))
        )
        if x.dtype is BOOL:
            return self(cast(x, I32), chosen, keep) > 0
        if static(*chosen):
            result = self._keeping_axes(x, sorted(axis for axis in chosen if x.shape[axis] != 1))
        else:
            result = self._checking_for_nothing(x, chosen, [1 if dim == 1 else None for dim in x.shape])
        return result if keep else squeeze(result, *chosen)

    def _checking_for_nothing(self, x: Value, axes: list[Dim], shape: Sequence[Dim | None]) -> Value:
        template = f"reduce_or({{}}, &{{}}, {{}}, Tensor::{self.op}_dim)"
        return call(template, x, axes, self.of_nothing(x.dtype), op=self.op, shape=shape)

    def _keeping_axes(self, x: Value, axes: list[Any]) -> Value:
        shape = [1 if axis in axes else dim for axis, dim in enumerate(x.shape)]
        if not axes:
            return x
        if x.size == 0:
            return full(shape, self.of_nothing(x.dtype), x.dtype)
        evaluate = functools.partial(self.evaluate, axis=tuple(axes), keepdims=True)
        if (folded := fold((self.op, *axes), evaluate, widened(x), shape=shape, dtype=x.dtype)) is not None:
            return folded
        if x.dtype in (I64, I32) and fits_on_host(x, shape=shape):
            for axis in axes:
                x = functools.reduce(self.combine, chunks(x, axis, x.shape[axis]))
            return x
        if self.op in ("max", "min") and any(bounds(x.shape[axis])[0] <= 0 for axis in axes):
            # Burn panics on the extreme of nothing.
            return self._checking_for_nothing(x, axes, shape)
        return call(_spelling(self.op, axes), x, axes, op=self.op, shape=shape)


def _spelling(op: str, axes: list[int]) -> str:
    return f"{{}}.{op}_dim({axes[0]})" if len(axes) == 1 else f"{{}}.{op}_dims(&{{}})"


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
    return call(f"{{}}.{op}({{}}).cast(DType::I64)", x, axis, shape=shape, dtype=I64)


def running_total(x: Value, axis: int, op: str = "cumsum") -> Value:
    axis = x.axis(axis)
    folded = fold((op, axis), lambda a: getattr(np, op)(a, axis), x, shape=x.shape, dtype=x.dtype)
    return call(f"{{}}.{op}({{}})", x, axis) if folded is None else folded
