"""Attention, QAttention and MultiHeadAttention."""

from dataclasses import dataclass

from pyburnonnx.algebra import network
from pyburnonnx.algebra.creation import arange
from pyburnonnx.algebra.homes import item, require
from pyburnonnx.algebra.movement import (
    along,
    chunks,
    concat,
    crop,
    expand,
    flatten,
    narrow,
    pick,
    reshape,
    split,
    stack,
    swap_axes,
    unsqueeze,
)
from pyburnonnx.algebra.pointwise import as_indices, as_value, cast, where, widened
from pyburnonnx.ir import assumptions, sizes
from pyburnonnx.ir.scalars import Dim
from pyburnonnx.ir.values import Value
from pyburnonnx.ops import check
from pyburnonnx.ops.indexing import take_along
from pyburnonnx.ops.microsoft.checks import (
    check_ranks,
    check_shapes,
    check_together,
    declared_equal,
    may_equal,
    unsupported,
)
from pyburnonnx.ops.microsoft.heads import check_attention_bias, merge_heads, score_scale, split_heads
from pyburnonnx.ops.outputs import Output
from pyburnonnx.ops.quantization import matmul_integer
from pyburnonnx.ops.registry import MICROSOFT, operator


@dataclass(frozen=True)
class Scoring:
    """How a node weighs its keys."""

    mask: Value | None
    bias: Value | None
    scale: float
    mask_filter_value: float
    unidirectional: int

    def attend(self, query: Value, key: Value, value: Value, new_keys: Dim) -> Value:
        """All but the last `new_keys` keys are from the past."""
        batch, heads, _, size = query.shape
        check_shapes(batch, heads, key.shape[2], size, key=key)
        check_shapes(batch, heads, key.shape[2], value.shape[3], value=value)
        added = self._added(query, key.shape[2], new_keys)
        return merge_heads(
            network.attention(query, widened(key), widened(value), added, score_scale(self.scale, query))
        )

    def scores(self, query: Value, key: Value, new_keys: Dim) -> Value:
        """What the softmax takes."""
        products = network.matmul(query, swap_axes(widened(key))) * score_scale(self.scale, query)
        added = self._added(query, key.shape[2], new_keys)
        return products if added is None else products + added

    def _added(self, query: Value, keys: Dim, new_keys: Dim) -> Value | None:
        batch, _, length, _ = query.shape
        check_attention_bias(self.bias, query)
        terms = []
        if self.bias is not None:
            check.that(may_equal(self.bias.shape[3], keys), "its attention_bias does not fit its keys")
            terms.append(self.bias)
        if self.mask is not None:
            visible = _visible(self.mask, batch, length, keys)
            terms.append(where(visible, as_value(0, query.dtype), self.mask_filter_value))
        if self.unidirectional == 1:
            terms.append(where(_future(length, keys, new_keys), as_value(query.dtype.limits[0], query.dtype), 0))
        return sum(terms[1:], terms[0]) if terms else None


def _visible(mask: Value, batch: Dim, length: Dim, keys: Dim) -> Value:
    """Which keys each query may see, from a mask in any of onnxruntime's forms."""
    if mask.rank == 4:
        raise unsupported("a mask of rank 4")
    check_ranks(1, 2, 3, mask=mask)
    if mask.rank == 1:
        return _within_ranges(mask, batch, keys)
    visible = unsqueeze(mask, *range(1, 5 - mask.rank)) > 0
    fits = all(size == 1 or may_equal(size, needed) for size, needed in zip(visible.shape, (batch, 1, length, keys)))
    check.that(fits, "its mask does not fit its queries and keys")
    return visible


def _within_ranges(mask: Value, batch: Dim, keys: Dim) -> Value:
    """`mask` begins with where each row's keys end. If it has two numbers for each row, their starts follow."""
    is_valid = any(may_equal(mask.size, size) for size in (batch, 2 * batch, 3 * batch + 2))
    check.that(is_valid, f"its mask has {mask.size} numbers for a batch of {batch}")
    assumptions.tokens_first(mask, 0, keys)
    place = arange(keys, mask.dtype)
    ends = along(crop(mask, 0, 0, batch), 0, 4)
    has_starts = not declared_equal(mask.size, batch) and sizes.equal(mask.size, 2 * batch)
    if has_starts is False:
        return place < ends
    factor = sizes.select(has_starts, 1, 0)
    return (place < ends) & (place >= along(narrow(mask, 0, batch * factor, batch), 0, 4) * factor)


def _future(length: Dim, keys: Dim, new_keys: Dim) -> Value:
    """The keys after each query. The first query lies at the first new key, and the last query sees them all."""
    if declared_equal(length, new_keys):
        return arange(keys) > unsqueeze(arange(length, start=keys - length), 1)
    query = unsqueeze(arange(length), 1)
    return (arange(keys) > query + (keys - new_keys)) & (query < length - 1)


def _self_attention(
    projected: Value, past: Value | None, heads: int, widths: list[int], scoring: Scoring
) -> list[Output]:
    """`widths` are those of the query, the key and the value in `projected`, unless they are all equal."""
    if widths:
        is_valid = len(widths) == 3 and min(widths) > 0 and may_equal(sum(widths), projected.shape[2])
    else:
        is_valid = not isinstance(projected.shape[2], int) or projected.shape[2] % 3 == 0
    check.that(is_valid, "its weights do not split into those of a query, a key and a value")
    parts = split(projected, 2, widths) if widths else chunks(projected, 2, 3)
    query, key, value = (split_heads(part, heads) for part in parts)
    if past is not None:
        check_ranks(5, past=past)
        check_shapes(2, *key.shape_with(2, past.shape[3]), past=past)
        key, value = (_joined(pick(past, 0, k), new) for k, new in enumerate((key, value)))
    return [scoring.attend(query, key, value, query.shape[2]), lambda: stack([key, value], 0)]


def _check_projection(x: Value, weights: Value, bias: Value | None, do_rotary: int, shares_buffer: int) -> None:
    check_ranks(3, input=x)
    check_ranks(2, weights=weights)
    check_shapes(weights.shape[1], bias=bias)
    if do_rotary or shares_buffer:
        # onnxruntime has these only for GPUs.
        raise unsupported("do_rotary" if do_rotary else "past_present_share_buffer")


@operator("Attention", domain=MICROSOFT, precise=True, large=("past",))
def attention(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    past_length: Value | None = None,  # only for a shared buffer
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: list[int] | None = None,
    rotary_embedding_dim: int = 0,  # only for `do_rotary`
    scale: float = 0,
    unidirectional: int = 0,
) -> list[Output]:
    _check_projection(x, weights, bias, do_rotary, past_present_share_buffer)
    scoring = Scoring(mask, attention_bias, scale, mask_filter_value, unidirectional)
    return _self_attention(network.linear(x, weights, bias), past, num_heads, qkv_hidden_sizes or [], scoring)


@operator("QAttention", domain=MICROSOFT)
def quantized_attention(
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    mask: Value | None = None,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
    past: Value | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: list[int] | None = None,
    scale: float = 0,
    unidirectional: int = 0,
) -> list[Output]:
    _check_projection(x, weights, bias, do_rotary, past_present_share_buffer)
    projected = cast(matmul_integer(x, weights, x_zero, weight_zero), bias.dtype) * (x_scale * weight_scale) + bias
    scoring = Scoring(mask, None, scale, mask_filter_value, unidirectional)
    return _self_attention(projected, past, num_heads, qkv_hidden_sizes or [], scoring)


@operator("MultiHeadAttention", domain=MICROSOFT, precise=True, large=("key", "value", "past_key", "past_value"))
def multi_head_attention(
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_length: Value | None = None,
    beams: Value | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000,
    scale: float = 0,
    unidirectional: int = 0,
) -> list[Output]:
    check_together(past_key=past_key, past_value=past_value)
    check_ranks(4, past_key=past_key, past_value=past_value)
    parts = _with_biases(_unpacked(query, key, value), bias)
    query, key, value = (split_heads(x, num_heads) if x.rank == 3 else x for x in parts)
    new_keys = key.shape[2]
    if past_key is None or past_value is None:
        present = key, value
    elif past_length is None:
        present = key, value = _joined(past_key, key), _joined(past_value, value)
    else:
        filled = sizes.as_size(item(past_length))
        require(sizes.less(filled + new_keys, past_key.shape[2] + 1), "the cache has no room for the new keys")
        present = _overwritten(past_key, key, filled), _overwritten(past_value, value, filled)
        key = _joined(_of_beams(crop(past_key, 2, 0, filled), beams), key)
        value = _joined(_of_beams(crop(past_value, 2, 0, filled), beams), value)
    scoring = Scoring(mask, attention_bias, scale, mask_filter_value, unidirectional)
    return [scoring.attend(query, key, value, new_keys), *present, lambda: scoring.scores(query, key, new_keys)]


def _unpacked(query: Value, key: Value | None, value: Value | None) -> list[Value]:
    """The query, the key and the value, of which one input may have two or all."""
    if key is None:
        check.that(value is None and query.rank == 5 and may_equal(query.shape[3], 3), "it has no key")
        return [flatten(pick(query, 3, k), 1, 2) for k in range(3)]
    check_ranks(3, query=query)
    if value is None:
        check.that(key.rank == 5 and may_equal(key.shape[3], 2), "it has no value")
        return [query, *(flatten(pick(key, 3, k), 1, 2) for k in range(2))]
    check_ranks(3, 4, key=key)
    check_ranks(key.rank, value=value)
    return [query, key, value]


def _with_biases(parts: list[Value], bias: Value | None) -> list[Value]:
    """Keys and values that come split into heads are from a cache, and have their bias already."""
    if bias is None:
        return parts
    check_ranks(1, bias=bias)
    width = parts[0].shape[2]
    biases = split(bias, 0, [width, width, bias.size - 2 * width])
    return [widened(x) + part if x.rank == 3 else x for x, part in zip(parts, biases)]


def _joined(past: Value, new: Value) -> Value:
    return concat([past, cast(new, past.dtype)], 2)


def _overwritten(cache: Value, new: Value, start: Dim) -> Value:
    new = cast(new, cache.dtype)
    return concat([crop(cache, 2, 0, start), new, crop(cache, 2, start + new.shape[2], cache.shape[2])], 2)


def _of_beams(past: Value, beams: Value | None) -> Value:
    """`past`, with each entry from the beam that `beams`, `[batch, beams, length]`, names for it."""
    check_ranks(3, cache_indirection=beams)
    if beams is None or beams.shape[1] == 1:
        return past
    grouped = reshape(past, past.shape_with(0, *beams.shape[:2]))
    sources = unsqueeze(as_indices(crop(beams, 2, 0, past.shape[2])), 2, 4)
    return reshape(take_along(grouped, 1, expand(sources, grouped.shape)), past.shape)
