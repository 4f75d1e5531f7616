"""Rotary embeddings of positions."""

import numpy as np

from pyburnonnx.algebra import network
from pyburnonnx.algebra.creation import arange
from pyburnonnx.algebra.homes import constant
from pyburnonnx.algebra.movement import concat, crop, pick, reshape, stack, take, unsqueeze
from pyburnonnx.algebra.pointwise import where, widened
from pyburnonnx.ir import sizes
from pyburnonnx.ir.dtypes import BOOL
from pyburnonnx.ir.scalars import Dim
from pyburnonnx.ir.values import Value
from pyburnonnx.ops import check
from pyburnonnx.ops.microsoft.checks import check_ranks, check_shapes, may_equal
from pyburnonnx.ops.microsoft.heads import merge_heads, split_heads
from pyburnonnx.ops.registry import MICROSOFT, one_of, operator


def check_tables(cos: Value, sin: Value) -> None:
    check_ranks(2, cos_cache=cos)
    check_shapes(*cos.shape, sin_cache=sin)


def rotated(x: Value, places: Value, cos: Value, sin: Value, interleaved: int, width: Dim) -> Value:
    """`x` with the first `width` elements of each head turned by the angles at `places`, `[batch, length]`."""
    cos, sin = (_rows(table, places, width) for table in (cos, sin))
    return _turned(x, cos, sin, interleaved, width)


def _rows(table: Value, places: Value, width: Dim) -> Value:
    """`[batch, 1, length, width / 2]`"""
    return unsqueeze(crop(widened(take(table, 0, places)), 2, 0, sizes.floor_div(width, 2)), 1)


def _turned(x: Value, cos: Value, sin: Value, interleaved: int, width: Dim) -> Value:
    turning, half = crop(x, 3, 0, width), sizes.floor_div(width, 2)
    if interleaved == 1:
        even, odd = (pick(reshape(turning, x.shape_with(3, half, 2)), 4, k) for k in range(2))
        turned = reshape(stack([even * cos - odd * sin, odd * cos + even * sin], 4), turning.shape)
    else:
        turned = network.rotary(turning, concat([cos, cos], 3), concat([sin, sin], 3))
    return concat([turned, crop(x, 3, width, x.shape[3])], 3)


@operator("RotaryEmbedding", domain=MICROSOFT, precise=True, large=("cos", "sin"))
def rotary_embedding(
    x: Value,
    places: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1,
) -> Value:
    # `scale` is part of the tables already, and `is_packed_batching` only lets the input be longer than they are.
    check_ranks(0, 1, 2, position_ids=places)
    heads, width = _heads_and_width(x, cos, sin, num_heads, rotary_embedding_dim)
    if places.rank < 2:
        places = unsqueeze(arange(heads.shape[2]) + reshape(places, ()), 0)
    else:
        check_shapes(heads.shape[0], heads.shape[2], position_ids=places)
    turned = rotated(heads, places, cos, sin, interleaved, width)
    return turned if x.rank == 4 else merge_heads(turned)


@operator("MRotaryEmbedding", domain=MICROSOFT, precise=True, large=("cos", "sin"))
def multimodal_rotary_embedding(
    x: Value,
    places: Value,
    cos: Value,
    sin: Value,
    *,
    mrope_section: list[int],
    interleaved: int = 0,
    is_packed_batching: int = 0,  # only lets the input be longer than the tables
    mrope_layout: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1,
) -> Value:
    """A token has a place in time, in height and in width. Each gives some of its angles."""
    heads, width = _heads_and_width(x, cos, sin, num_heads, rotary_embedding_dim)
    check_shapes(3, heads.shape[0], heads.shape[2], position_ids=places)
    check.count("mrope_section", mrope_section, 3)
    check.at_least("mrope_section", 0, *mrope_section)
    check.that(may_equal(2 * sum(mrope_section), width), "its mrope_section does not add up to the number of angles")
    owners = np.repeat(range(3), mrope_section)
    if one_of("mrope_layout", mrope_layout, [0, 1]):
        turn, owner = np.divmod(range(len(owners)), 3)
        owners = np.where(turn < np.take(mrope_section, owner), owner, 0)

    def mixed(table: Value) -> Value:
        time, height, breadth = (_rows(table, pick(places, 0, k), width) for k in range(3))
        return where(constant(owners == 1, BOOL), height, where(constant(owners == 2, BOOL), breadth, time)) * scale

    turned = _turned(heads, mixed(cos), mixed(sin), interleaved, width)
    return turned if x.rank == 4 else merge_heads(turned)


def _heads_and_width(x: Value, cos: Value, sin: Value, heads: int, given_width: int) -> tuple[Value, Dim]:
    """`x` in heads, and how many elements of each are turned."""
    check_ranks(3, 4, input=x)
    check_tables(cos, sin)
    check.that(given_width >= 0 and given_width % 2 == 0, "its rotary_embedding_dim is odd or negative")
    width = given_width or 2 * cos.shape[1]
    x = x if x.rank == 4 else split_heads(x, heads or sizes.floor_div(x.shape[2], width))
    check.that(bool(given_width) or may_equal(width, x.shape[3]), "its tables are not half as wide as a head")
    return x, width
