"""Reductions, running totals and ordering."""

from collections.abc import Callable

from pyburnonnx.algebra import pointwise as each
from pyburnonnx.algebra import reduction
from pyburnonnx.algebra.creation import pad
from pyburnonnx.algebra.homes import call, call_many, ints, item, static
from pyburnonnx.algebra.movement import crop, flatten, flip, move_axis, reshape, squeeze, take, with_axis_first
from pyburnonnx.algebra.pointwise import cast, where
from pyburnonnx.algebra.reduction import Axes, arg_extreme, greatest, running_total, total
from pyburnonnx.ir import sizes
from pyburnonnx.ir.dtypes import F64, I64
from pyburnonnx.ir.values import Value
from pyburnonnx.ops import check
from pyburnonnx.ops.indexing import take_along
from pyburnonnx.ops.registry import operator

Reduce = Callable[[Value, Axes, bool], Value]


def _in_floats(function: Reduce) -> Reduce:
    return lambda x, axes, keep: cast(function(x if x.dtype.is_float else cast(x, F64), axes, keep), x.dtype)


def log_sum_exp(x: Value, axes: Axes, keep: bool) -> Value:
    peak = greatest(x, axes)
    shift = where(each.is_inf(peak), 0, peak)
    result = each.log(total(each.exp(x - shift), axes)) + shift
    return result if keep else squeeze(result, *(range(x.rank) if axes is None else axes))


REDUCTIONS: dict[str, Reduce] = {
    "Sum": total,
    "Prod": reduction.multiplied,
    "Max": greatest,
    "Min": reduction.least,
    "Mean": reduction.mean,
    "L1": lambda x, axes, keep: total(x if x.dtype.is_unsigned else each.absolute(x), axes, keep),
    "SumSquare": lambda x, axes, keep: total(each.square(x), axes, keep),
    "L2": _in_floats(lambda x, axes, keep: each.sqrt(total(each.square(x), axes, keep))),
    "LogSum": _in_floats(lambda x, axes, keep: each.log(total(x, axes, keep))),
    "LogSumExp": _in_floats(log_sum_exp),
}


def _register_reduction(name: str, function: Reduce) -> None:
    @operator(f"Reduce{name}", precise=True)
    def reduce(x: Value, axes: Value | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Value:
        if name == "Sum" and keepdims and x.rank and axes is not None and not static(axes.size):
            shape = [1 if dim == 1 else None for dim in x.shape]
            return call("sum_over_axes", x, flatten(axes), bool(noop_with_empty_axes), shape=shape)
        chosen = [] if axes is None else ints(axes)
        return function(x, chosen if chosen or noop_with_empty_axes else None, bool(keepdims))


def _register_position(name: str) -> None:
    @operator(name)
    def position(x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
        found = arg_extreme(name.lower(), flip(x, axis) if select_last_index else x, axis)
        found = -found + (x.shape[axis] - 1) if select_last_index else found
        return found if keepdims else squeeze(found, axis)


def _register_scan(name: str, neutral: int) -> None:
    @operator(name, precise=True)
    def scan(x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
        def run(x: Value, axis: int) -> Value:
            x = flip(x, axis) if reverse else x
            if exclusive:
                x = crop(pad(x, [(1, 0)] + [(0, 0)] * (x.rank - axis - 1), neutral), axis, 0, x.shape[axis])
            x = running_total(x, axis, name.lower())
            return flip(x, axis) if reverse else x

        chosen = item(axis)
        return run(x, x.axis(chosen)) if isinstance(chosen, int) else with_axis_first(x, chosen, lambda x: run(x, 0))


for _name, _function in REDUCTIONS.items():
    _register_reduction(_name, _function)
_register_position("ArgMax")
_register_position("ArgMin")
_register_scan("CumSum", 0)
_register_scan("CumProd", 1)


@operator("TopK")
def top_k(x: Value, k: Value, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Value]:
    # Sorted results are also valid where the order is left open.
    count, axis = sizes.as_size(item(k)), x.axis(axis)
    check.at_least("k", 0, count)
    check.that(not check.exceeds(count, x.shape[axis]), f"its k of {count} exceeds the size of axis {axis}")
    if count == 1:
        indices = arg_extreme("argmax" if largest else "argmin", x, axis)
    else:
        sort = "sort_descending" if largest else "sort_ascending"
        ranked, order = call_many(sort, x, axis, types=[(x.dtype, x.shape), (I64, x.shape)])
        indices = call("stable_prefix", ranked, order, axis, count, shape=x.shape_with(axis, count), dtype=I64)
    return [take_along(x, axis, indices), indices]


@operator("Unique")
def unique(x: Value, *, axis: int | None = None, sorted: int = 1) -> list[Value]:
    x, axis = (flatten(x), 0) if axis is None else (x, x.axis(axis))
    types = [(I64, (None,)), (I64, (x.shape[axis],)), (I64, (None,))]
    first, inverse, counts = call_many("unique_rows", flatten(move_axis(x, axis, 0), 1), bool(sorted), types=types)
    return [take(x, axis, first), first, inverse, reshape(counts, first.shape)]
