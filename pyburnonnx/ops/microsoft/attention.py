"""The attention operators of `com.microsoft`."""

import math
from typing import Any

from pyburnonnx.algebra import network
from pyburnonnx.algebra.creation import arange, pad
from pyburnonnx.algebra.homes import item, on_host, static
from pyburnonnx.algebra.movement import (
    along,
    chunks,
    concat,
    crop,
    expand,
    flatten,
    pick,
    repeat,
    reshape,
    split,
    stack,
    swap_axes,
    take,
    unsqueeze,
)
from pyburnonnx.algebra.pointwise import as_indices, as_value, cast, equal, minimum, tanh, where
from pyburnonnx.errors import Refusal
from pyburnonnx.ir import sizes
from pyburnonnx.ir.scalars import Dim
from pyburnonnx.ir.values import Value
from pyburnonnx.ops.indexing import take_along
from pyburnonnx.ops.quantization import matmul_integer
from pyburnonnx.ops.registry import MICROSOFT, operator


def _heads(x: Value, count: Dim) -> Value:
    """From `[batch, length, heads * size]` to `[batch, heads, length, size]`."""
    return swap_axes(reshape(x, (*x.shape[:2], count, sizes.floor_div(x.shape[2], count))), 1, 2)


def _merged(x: Value) -> Value:
    return flatten(swap_axes(x, 1, 2), 1, 2)


def _scale(given: float, query: Value) -> float:
    if not (given or static(query.shape[3])):
        raise Refusal("the size of its heads must be known at conversion; fix it with --dim")
    return given or 1 / math.sqrt(query.shape[3])  # type: ignore[arg-type]


def _unsupported(**features: Any) -> None:
    for name, given in features.items():
        if isinstance(given, Value) or given:
            raise Refusal(f"{name} is not supported; export the model without it")


def _visible(mask: Value, batch: Dim, length: Dim, keys: Dim) -> Value:
    """Which keys each query may see, from a mask in any of onnxruntime's forms."""
    if mask.rank > 1:
        _unsupported(**{"a mask of rank 4": mask.rank > 3})
        return unsqueeze(mask, *range(1, 5 - mask.rank)) > 0
    place = arange(keys, mask.dtype)
    ends = along(crop(mask, 0, 0, batch), 0, 4)
    # A second number for each row is where its keys start.
    has_starts = sizes.equal(mask.size, 2 * batch) if static(mask.size, batch) or mask.size == 2 * batch else False
    return (
        (place < ends) & (place >= along(crop(mask, 0, batch, 2 * batch), 0, 4)) if has_starts is True else place < ends
    )


def _attend(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    bias: Value | None,
    *,
    scale: float = 0,
    mask_filter_value: float = -10000,
    unidirectional: int = 0,
) -> Value:
    batch, _, length, _ = query.shape
    keys, dtype = key.shape[2], query.dtype
    terms = [] if bias is None else [bias]
    if mask is not None:
        terms.append(where(_visible(mask, batch, length, keys), as_value(0, dtype), mask_filter_value))
    if unidirectional:
        future = arange(keys) > unsqueeze(arange(length, start=keys - length), 1)
        terms.append(where(future, as_value(dtype.limits[0], dtype), 0))
    added = sum(terms[1:], terms[0]) if terms else None
    return _merged(network.attention(query, key, value, added, _scale(scale, query)))


def _self_attention(
    projected: Value,
    mask: Value | None,
    past: Value | None,
    bias: Value | None,
    *,
    num_heads: int,
    qkv_hidden_sizes: list[int] | None = None,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
    **options: Any,
) -> list[Any]:
    _unsupported(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    parts = split(projected, 2, qkv_hidden_sizes) if qkv_hidden_sizes else chunks(projected, 2, 3)
    query, key, value = (_heads(part, num_heads) for part in parts)
    if past is not None:
        key, value = (concat([pick(past, 0, k), new], 2) for k, new in enumerate((key, value)))
    return [_attend(query, key, value, mask, bias, **options), lambda: stack([key, value], 0)]


@operator("Attention", domain=MICROSOFT, precise=True)
def attention(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    **options: Any,
) -> list[Any]:
    return _self_attention(network.linear(x, weights, bias), mask, past, attention_bias, **options)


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
    **options: Any,
) -> list[Any]:
    projected = cast(matmul_integer(x, weights, x_zero, weight_zero), bias.dtype) * (x_scale * weight_scale) + bias
    return _self_attention(projected, mask, past, None, **options)


@operator("MultiHeadAttention", domain=MICROSOFT, precise=True)
def multi_head_attention(
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    *shared_cache: Value | None,
    num_heads: int,
    **options: Any,
) -> list[Value]:
    _unsupported(**{"a cache that past and present share": bool(shared_cache)})
    if key is None:
        query, key, value = (flatten(pick(query, 3, k), 1, 2) for k in range(3))
    elif value is None:
        key, value = (flatten(pick(key, 3, k), 1, 2) for k in range(2))
    parts = [query, key, value]
    if bias is not None:
        biases = split(bias, 0, [query.shape[2], query.shape[2], bias.size - 2 * query.shape[2]])
        parts = [x + part if x.rank == 3 else x for x, part in zip(parts, biases)]
    query, key, value = (_heads(x, num_heads) if x.rank == 3 else x for x in parts)
    if past_key is not None and past_value is not None:
        key, value = concat([past_key, key], 2), concat([past_value, value], 2)
    return [_attend(query, key, value, mask, attention_bias, **options), key, value]


def _rotated(x: Value, places: Value, cos: Value, sin: Value, interleaved: int, width: Dim) -> Value:
    """`x` is `[batch, heads, length, size]`, and `places` is `[batch, length]`."""
    half = sizes.floor_div(width, 2)
    cos, sin = (unsqueeze(crop(take(table, 0, places), 2, 0, half), 1) for table in (cos, sin))
    turning = crop(x, 3, 0, width)
    if interleaved:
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
    _unsupported(is_packed_batching=is_packed_batching, scale=scale != 1)
    width = rotary_embedding_dim or 2 * cos.shape[1]
    heads = x if x.rank == 4 else _heads(x, num_heads or sizes.floor_div(x.shape[2], width))
    if places.rank < 2:
        places = unsqueeze(arange(heads.shape[2]) + reshape(places, ()), 0)
    turned = _rotated(heads, places, cos, sin, interleaved, width)
    return turned if x.rank == 4 else _merged(turned)


@operator("GroupQueryAttention", domain=MICROSOFT, precise=True)
def group_query_attention(
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_places: Value,
    longest: Value,
    cos: Value | None = None,
    sin: Value | None = None,
    places: Value | None = None,
    attention_bias: Value | None = None,
    sink: Value | None = None,
    *further: Value | None,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    local_window_size: int = -1,
    rotary_interleaved: int = 0,
    scale: float = 0,
    smooth_softmax: int = -1,
    softcap: float = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    sliding_window_cache: int = 0,
) -> list[Value]:
    _unsupported(
        **{"a quantised cache or normalised queries": bool(further) or {k_quant_type, v_quant_type} != {"NONE"}}
    )
    _unsupported(qk_output=qk_output, sliding_window_cache=sliding_window_cache)
    if key is None or value is None:
        query, key, value = split(
            _heads(query, num_heads + 2 * kv_num_heads), 1, [num_heads, kv_num_heads, kv_num_heads]
        )
    else:
        query, key, value = _heads(query, num_heads), _heads(key, kv_num_heads), _heads(value, kv_num_heads)
    length, longest_length = query.shape[2], sizes.as_size(item(longest))
    # A first prompt may be padded on the right; later tokens follow each row's own past.
    ends = along(as_indices(flatten(last_places)) + 1, 0, 4)
    starts = where(equal(on_host(longest_length), length), 0, ends - length)
    own = starts + along(arange(length), 2, 4)
    if do_rotary and cos is not None and sin is not None:
        places = flatten(own, 1) if places is None else places
        query, key = (_rotated(x, places, cos, sin, rotary_interleaved, 2 * cos.shape[1]) for x in (query, key))
    key, value = (_cached(past, new, starts, longest_length) for past, new in ((past_key, key), (past_value, value)))
    place = arange(key.shape[2])
    visible = (place < ends) & (place <= own) if causal else place < ends
    if local_window_size >= 0:
        visible &= place > own - local_window_size
    bias = where(
        visible,
        0 if attention_bias is None else pad(attention_bias, [(0, key.shape[2] - attention_bias.shape[3])]),
        as_value(-math.inf, query.dtype),
    )
    keys, values = (repeat(x, 1, num_heads // kv_num_heads, each=True) for x in (key, value))
    if not softcap and sink is None and smooth_softmax != 1:
        return [
            _merged(network.attention(query, keys, values, bias, _scale(scale, query), guarded=local_window_size >= 0)),
            key,
            value,
        ]
    scores = network.matmul(query, swap_axes(keys)) * _scale(scale, query)
    scores = (tanh(scores / softcap) * softcap if softcap else scores) + bias
    if sink is not None or smooth_softmax == 1:
        scores = concat(
            [scores, expand(as_value(0, query.dtype) if sink is None else along(sink, 1, 4), scores.shape_with(3, 1))],
            3,
        )
    return [_merged(network.matmul(crop(network.softmax(scores, 3), 3, 0, key.shape[2]), values)), key, value]


def _cached(past: Value | None, new: Value, starts: Value, longest: Dim) -> Value:
    """The cache, with each row's new entries from `starts` on and zeros after them."""
    if past is None:
        return new
    held, length = past.shape[2], new.shape[2]
    shape = new.shape_with(2, sizes.maximum(longest, held))
    place = along(arange(shape[2]), 2, 4)
    source = where(place < starts, place, minimum(place - starts, length) + held)
    return take_along(pad(concat([past, new], 2), [(0, 1), (0, 0)]), 2, expand(source, shape))
