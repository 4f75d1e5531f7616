"""What the attention operators share."""

import math

from pyburnonnx.algebra.movement import flatten, reshape, swap_axes
from pyburnonnx.errors import Refusal
from pyburnonnx.ir import sizes
from pyburnonnx.ir.scalars import Dim
from pyburnonnx.ir.values import Value
from pyburnonnx.ops import check
from pyburnonnx.ops.microsoft.checks import check_ranks, may_equal


def split_heads(x: Value, count: Dim) -> Value:
    """From `[batch, length, heads * size]` to `[batch, heads, length, size]`."""
    check.that(not isinstance(count, int) or count > 0, "it has no heads")
    size = sizes.floor_div(x.shape[2], count)
    check.that(may_equal(size * count, x.shape[2]), f"{count} heads do not divide a width of {x.shape[2]}")
    return swap_axes(reshape(x, (*x.shape[:2], count, size)), 1, 2)


def merge_heads(x: Value) -> Value:
    """From `[batch, heads, length, size]` to `[batch, length, heads * size]`."""
    return flatten(swap_axes(x, 1, 2), 1, 2)


def score_scale(given: float, query: Value) -> float:
    """The attribute `scale`, or if that is 0, the usual one for heads of this size."""
    size = query.shape[3]
    if given:
        return given
    if not isinstance(size, int):
        raise Refusal("the size of its heads must be known at conversion; fix it with --dim")
    check.that(size > 0, "its heads are empty")
    return 1 / math.sqrt(size)


def check_attention_bias(bias: Value | None, query: Value) -> None:
    check_ranks(4, attention_bias=bias)
    if bias is not None:
        fits = all(size == 1 or may_equal(size, needed) for size, needed in zip(bias.shape[:3], query.shape))
        check.that(fits, "its attention_bias does not fit its queries")
