"""Finds a mask of which the model only counts the ones, so that it cannot see where the padding is."""

from collections.abc import Collection
from dataclasses import replace

from pyburnonnx.ir.limits import MaskLimit
from pyburnonnx.ir.ops import Binary, Cast, Reduce, Reshape
from pyburnonnx.ir.values import Tensor, Value


def counted_mask(lengths: Value) -> Tensor | None:
    """The matrix whose rows are summed to give `lengths`, or one less."""
    match _source(lengths, "sub"):
        case Tensor(op=Reduce("sum", flags, [1])) if flags.rank == 2:
            return mask if isinstance(mask := _source(flags, "equal"), Tensor) and mask.shape == flags.shape else None
    return None


def without_implied(limits: Collection[MaskLimit]) -> list[MaskLimit]:
    """One that knows the length of the past checks all that one without it does."""
    implied = {replace(limit, past=0) for limit in limits if limit.past != 0}
    return [limit for limit in limits if limit not in implied]


def _source(x: Value, function: str) -> Value:
    """`x` before casts, reshapes and this function of it and 1."""
    while True:
        match x:
            case Tensor(op=Cast(earlier) | Reshape(earlier)):
                x = earlier
            case Tensor(op=Binary(applied, earlier, 1)) if applied == function:
                x = earlier
            case _:
                return x
