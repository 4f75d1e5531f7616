"""GroupQueryAttention: several heads of queries share each head of keys and values."""

import math

from pyburnonnx.algebra import network
from pyburnonnx.algebra.creation import arange, pad
from pyburnonnx.algebra.homes import item, named, on_host
from pyburnonnx.algebra.movement import (
    along,
    concat,
    crop,
    expand,
    flatten,
    repeat,
    reshape,
    split,
    swap_axes,
)
from pyburnonnx.algebra.pointwise import as_indices, as_value, cast, equal, minimum, tanh, where, widened
from pyburnonnx.errors import Refusal
from pyburnonnx.ir import assumptions, sizes
from pyburnonnx.ir.scalars import Dim
from pyburnonnx.ir.values import Value
from pyburnonnx.ops import check
from pyburnonnx.ops.indexing import take_along
from pyburnonnx.ops.microsoft import caches
from pyburnonnx.ops.microsoft.checks import (
    check_ranks,
    check_shapes,
    check_together,
    declared_equal,
    may_equal,
    refuse_any,
    unsupported,
)
from pyburnonnx.ops.microsoft.heads import check_attention_bias, merge_heads, score_scale, split_heads
from pyburnonnx.ops.microsoft.rotary import check_tables, rotated
from pyburnonnx.ops.registry import MICROSOFT, one_of, operator

BEFORE_SOFTMAX, AFTER_SOFTMAX = 1, 2  # values of `qk_output`


@operator("GroupQueryAttention", domain=MICROSOFT, precise=True, large=("past_key", "past_value", "cos", "sin"))
def group_query_attention(
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_places: Value,
    total_length: Value,
    cos: Value | None = None,
    sin: Value | None = None,
    places: Value | None = None,
    attention_bias: Value | None = None,
    sink: Value | None = None,
    key_scale: Value | None = None,
    value_scale: Value | None = None,
    query_norm: Value | None = None,
    key_norm: Value | None = None,
    query_lengths: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    local_window_size: int = -1,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = -1,
    softcap: float = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float | None = None,
    k_norm_epsilon: float | None = None,
) -> list[Value]:
    if kv_cache_bit_width or {k_quant_type, v_quant_type} != {"NONE"}:
        raise unsupported("a quantised cache")
    refuse_any(k_scale=key_scale is not None, v_scale=value_scale is not None, query_seqlens=query_lengths is not None)
    if one_of("sliding_window_cache", sliding_window_cache, [0, 1]) and qk_output:
        raise unsupported("qk_output with a sliding cache")
    one_of("qk_output", qk_output, [0, BEFORE_SOFTMAX, AFTER_SOFTMAX])
    check.that(
        one_of("causal", causal, [0, 1]) == 1 or local_window_size < 0, "it has a local window but is not causal"
    )
    check_together(past_key=past_key, past_value=past_value)
    check_together(q_norm_weight=query_norm, k_norm_weight=key_norm)
    check_ranks(4, past_key=past_key, past_value=past_value)
    check_shapes(num_heads, head_sink=sink)
    query, key, value = _in_heads(query, key, value, num_heads, kv_num_heads)
    if query_norm is not None and key_norm is not None:
        check_shapes(query.shape[3], q_norm_weight=query_norm, k_norm_weight=key_norm)
        query = network.rms_norm(query, query_norm, q_norm_epsilon or qk_norm_epsilon)
        key = network.rms_norm(key, key_norm, k_norm_epsilon or qk_norm_epsilon)
    check_attention_bias(attention_bias, query)
    check.that(may_equal(last_places.size, query.shape[0]), "its seqlens_k does not have one number for each row")

    length, longest = query.shape[2], sizes.as_size(item(total_length))
    ends = named(along(as_indices(flatten(last_places)) + 1, 0, 4), "lengths")
    own = named(_starts(ends, length, longest) + along(arange(length), 2, 4), "places")
    # A layer that shares another's cache has no new keys.
    new_keys = length if declared_equal(key.shape[2], length) else key.shape[2]
    check.that(new_keys == 0 or may_equal(new_keys, length), "it has neither one new key for each query nor none")
    _note_lengths(query, key, past_key, past_value, last_places, longest, bool(sliding_window_cache))
    if do_rotary == 1:
        check.that(cos is not None and sin is not None, "it has do_rotary without the tables")
    if do_rotary == 1 and cos is not None and sin is not None:
        check_tables(cos, sin)
        assumptions.at_most(longest, cos.shape[0])
        places = flatten(own, 1) if places is None else _given_places(places, query.shape[0], length, longest)
        query = rotated(query, places, cos, sin, rotary_interleaved, 2 * cos.shape[1])
        key_places = places if new_keys == length else crop(places, 1, 0, new_keys)
        key = rotated(key, key_places, cos, sin, rotary_interleaved, 2 * cos.shape[1])
    starts = _starts(ends, new_keys, longest)

    def entries(past: Value | None, new: Value) -> caches.Entries:
        new = new if past is None else cast(new, past.dtype)
        if not sliding_window_cache:
            return caches.whole_text(past, new, starts, longest)
        if past is None or local_window_size <= 0 or new_keys == 0:
            raise Refusal("its sliding cache lacks a past, a window or new keys, so the model is invalid")
        return caches.sliding(past, new, starts, ends, longest, local_window_size)

    key_entries, value_entries = entries(past_key, key), entries(past_value, value)
    key, value, present = key_entries.seen, value_entries.seen, [key_entries.kept, value_entries.kept]

    has_sink = sink is not None or smooth_softmax == 1
    is_plain = softcap <= 0 and not has_sink and not qk_output
    check.that(is_plain or local_window_size != 0, "its local window is empty")
    place = arange(key.shape[2]) + key_entries.first
    # onnxruntime's two kernels differ on where the window of a query in the padding ends.
    if is_plain or length == 1 or not causal:
        newest = own
        visible = (place < ends) & (place <= own) if causal else place < ends
    else:
        newest = minimum(own, ends - 1)
        visible = place <= newest
    if local_window_size >= 0:
        visible &= place > newest - local_window_size
    given = 0 if attention_bias is None else _columns(attention_bias, place)
    bias = where(visible, given, as_value(-math.inf, query.dtype))
    keys, values = (widened(repeat(x, 1, num_heads // kv_num_heads, each=True)) for x in (key, value))
    scale = score_scale(scale, query)
    if is_plain:
        mixed = network.attention(query, keys, values, bias, scale, guarded=local_window_size >= 0)
        return [merge_heads(mixed), *present]

    scores = network.matmul(query, swap_axes(keys)) * scale
    scores = (tanh(scores / softcap) * softcap if softcap > 0 else scores) + bias
    weights = crop(network.softmax(_with_sink(scores, sink) if has_sink else scores, 3), 3, 0, key.shape[2])
    outputs = [merge_heads(network.matmul(weights, values)), *present]
    if qk_output:
        outputs.append(crop(weights if qk_output == AFTER_SOFTMAX else where(visible, scores, 0), 3, 0, longest))
    return outputs


def _in_heads(query: Value, key: Value | None, value: Value | None, heads: int, key_heads: int) -> list[Value]:
    """The query, the key and the value, which may all be in `query`."""
    check.that(
        key_heads > 0 and heads > 0 and heads % key_heads == 0, "its num_heads is no multiple of its kv_num_heads"
    )
    check_together(key=key, value=value)
    check_ranks(3, query=query, key=key, value=value)
    if key is None or value is None:
        return split(split_heads(query, heads + 2 * key_heads), 1, [heads, key_heads, key_heads])
    query, key, value = split_heads(query, heads), split_heads(key, key_heads), split_heads(value, key_heads)
    check_shapes(query.shape[0], key_heads, key.shape[2], query.shape[3], key=key, value=value)
    return [query, key, value]


def _note_lengths(
    query: Value,
    key: Value,
    past_key: Value | None,
    past_value: Value | None,
    last_places: Value,
    longest: Dim,
    slides: bool,
) -> None:
    """What onnxruntime checks when it runs."""
    batch, length, new_keys = query.shape[0], query.shape[2], key.shape[2]
    capacity, other_capacity = (0 if x is None else x.shape[2] for x in (past_key, past_value))
    for size in (batch, length, longest):
        assumptions.at_most(1, size)
    assumptions.equal(last_places.size, batch)
    assumptions.equal(capacity, other_capacity)
    for past in (past_key, past_value):
        check.shape("past", past, batch, key.shape[1], None, key.shape[3])
    if slides:
        assumptions.equal(new_keys, length)
    else:
        assumptions.one_of((new_keys, length), (new_keys, 0))
        # The cache grows by the new keys, or has room for them.
        assumptions.one_of((longest, capacity + new_keys), ordered=((longest, capacity),))
    assumptions.at_most(new_keys, longest)
    assumptions.tokens_first(last_places, 0 if slides else capacity + new_keys - length, length)
    assumptions.within(last_places, 0, (longest if slides else capacity + new_keys) - 1)


def _starts(ends: Value, length: Dim, longest: Dim) -> Value:
    """Where `length` new tokens begin. A first prompt may be padded on the right; others follow each row's past."""
    return named(where(equal(on_host(longest), length), 0, ends - length), "starts")


def _given_places(places: Value, batch: Dim, length: Dim, longest: Dim) -> Value:
    """The positions as onnxruntime reads them: a first prompt counts on from the first one."""
    check_ranks(2, position_ids=places)
    listed = flatten(places)
    counted = crop(listed, 0, 0, 1) + arange(length)
    return where(equal(on_host(longest), length), counted, reshape(crop(listed, 0, 0, batch * length), (batch, length)))


def _columns(bias: Value, places: Value) -> Value:
    """Those at the keys' `places`. Without a sliding cache these are a vector, which counts from 0."""
    if places.rank == 1:
        return pad(bias, [(0, places.size - bias.shape[3])])
    front = sizes.broadcast_shapes(bias.shape[:3], places.shape[:3])
    within = expand(minimum(places, bias.shape[3] - 1), (*front, places.shape[3]))
    return take_along(expand(bias, (*front, bias.shape[3])), 3, within)


def _with_sink(scores: Value, sink: Value | None) -> Value:
    """`scores` and one more for each head, by default 0, which takes its share of the weight."""
    extra = as_value(0, scores.dtype) if sink is None else along(sink, 1, 4)
    return concat([scores, expand(extra, scores.shape_with(3, 1))], 3)
