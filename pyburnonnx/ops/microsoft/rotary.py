"""Rotary embeddings of positions."""

from pyburnonnx.algebra import network
from pyburnonnx.algebra.creation import arange
from pyburnonnx.algebra.movement import concat, crop, pick, reshape, stack, take, unsqueeze
from pyburnonnx.ir import sizes
from pyburnonnx.ir.scalars import Dim
from pyburnonnx.ir.values import Value
from pyburnonnx.ops import check
from pyburnonnx.ops.microsoft.checks import check_ranks, check_shapes, may_equal
from pyburnonnx.ops.microsoft.heads import merge_heads, split_heads
from pyburnonnx.ops.registry import MICROSOFT, operator


def check_tables(cos: Value, sin: Value) -> None:
    check_ranks(2, cos_cache=cos)
    check_shapes(*cos.shape, sin_cache=sin)


def rotated(x: Value, places: Value, cos: Value, sin: Value, interleaved: int, width: Dim) -> Value:
    """`x` with the first `width` elements of each head turned by the angles at `places`, `[batch, length]`."""
    half = sizes.floor_div(width, 2)
    cos, sin = (unsqueeze(crop(take(table, 0, places), 2, 0, half), 1) for table in (cos, sin))
    turning = crop(x, 3, 0, width)
    if interleaved == 1:
        even, odd = (pick(reshape(turning, x.shape_with(3, half, 2)), 4, k) for k in range(2))
        turned = reshape(stack([even * cos - odd * sin, odd * cos + even * sin], 4), turning.shape)
    else:
        turned = network.rotary(turning, concat([cos, cos], 3), concat([sin, sin], 3))
    return concat([turned, crop(x, 3, width, x.shape[3])], 3)


@operator("RotaryEmbedding", domain=MICROSOFT, precise=True)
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
    check_ranks(3, 4, input=x)
    check_ranks(0, 1, 2, position_ids=places)
    check_tables(cos, sin)
    check.that(
        rotary_embedding_dim >= 0 and rotary_embedding_dim % 2 == 0, "its rotary_embedding_dim is odd or negative"
    )
    width = rotary_embedding_dim or 2 * cos.shape[1]
    heads = x if x.rank == 4 else split_heads(x, num_heads or sizes.floor_div(x.shape[2], width))
    check.that(
        bool(rotary_embedding_dim) or may_equal(width, heads.shape[3]), "its tables are not half as wide as a head"
    )
    if places.rank < 2:
        places = unsqueeze(arange(heads.shape[2]) + reshape(places, ()), 0)
    else:
        check_shapes(heads.shape[0], heads.shape[2], position_ids=places)
    turned = rotated(heads, places, cos, sin, interleaved, width)
    return turned if x.rank == 4 else merge_heads(turned)
