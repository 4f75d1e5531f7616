"""Layers with a state of fixed size: linear attention, its gates, and the causal convolution before it."""

from pyburnonnx.algebra import network
from pyburnonnx.algebra.control import loop, stacked
from pyburnonnx.algebra.creation import full
from pyburnonnx.algebra.movement import (
    concat,
    flatten,
    move_axis,
    narrow,
    pick,
    repeat,
    reshape,
    swap_axes,
    unsqueeze,
)
from pyburnonnx.algebra.pointwise import exp, sigmoid, silu
from pyburnonnx.algebra.windows import Window, convolve
from pyburnonnx.errors import Refusal
from pyburnonnx.ir import sizes
from pyburnonnx.ir.scalars import Dim, product
from pyburnonnx.ir.values import Value
from pyburnonnx.ops import check
from pyburnonnx.ops.activations import softplus
from pyburnonnx.ops.microsoft.checks import check_ranks, check_shapes, refuse_any, unsupported
from pyburnonnx.ops.microsoft.heads import score_scale, split_heads
from pyburnonnx.ops.outputs import Output
from pyburnonnx.ops.registry import MICROSOFT, one_of, operator

# Whether the state decays, and whether a value is first reduced by what the state already gives for its key.
UPDATE_RULES = {"linear": (False, False), "gated": (True, False), "delta": (False, True), "gated_delta": (True, True)}


@operator("CausalConvWithState", domain=MICROSOFT)
def causal_conv(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    past: Value | None = None,
    *,
    activation: str = "none",
    channels_last: int = 0,
    dilation: int = 1,
    ndim: int = 1,
    state_window: int = 0,
    state_channels_last: int = -1,
    state_length: int = 0,
    state_update_capacity: int = 0,
    input_channel_offset: int = 0,
    input_channels: int = 0,
) -> list[Value]:
    # These serve speculative decoding, and onnxruntime has them only for CUDA.
    refuse_any(
        state_window=state_window != 0,
        state_channels_last=state_channels_last != -1,
        state_length=state_length != 0,
        state_update_capacity=state_update_capacity != 0,
        input_channel_offset=input_channel_offset != 0,
        input_channels=input_channels != 0,
    )
    if ndim != 1:
        raise unsupported("an ndim other than 1")
    has_silu = one_of("activation", activation, {"none": False, "silu": True, "swish": True})
    check.same_type(x, weight, bias, past)
    check.least_rank("input", x, 3)
    check_ranks(3, weight=weight, input=None if one_of("channels_last", channels_last, [0, 1]) else x)
    window, time = Window.of(weight.shape[2:], None, [dilation], None), 1 if channels_last else 2
    channels, kept = sizes.agree(product(x.shape_with(time)[1:]), weight.shape[0]), window.extents[0] - 1
    if not isinstance(channels, int):
        raise Refusal("the number of its channels must be known at conversion; fix it with --dim")
    check_shapes(channels, 1, weight.shape[2], weight=weight)
    check_shapes(channels, bias=bias)
    check_shapes(*x.shape_with(time, kept), past_state=past)

    joined = concat([full(x.shape_with(time, kept), 0, x.dtype) if past is None else past, x], time)
    y = convolve(flatten(move_axis(joined, time, -1), 1, x.rank - 1), weight, bias, window, channels)
    y = move_axis(reshape(silu(y) if has_silu else y, (*x.shape_with(time), x.shape[time])), -1, time)
    return [y, narrow(joined, time, x.shape[time], kept)]


@operator("LinearAttention", domain=MICROSOFT, precise=True)
def linear_attention(
    query: Value,
    key: Value,
    value: Value,
    past: Value | None = None,
    decay: Value | None = None,
    rate: Value | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    update_rule: str = "gated_delta",
    scale: float = 0,
    chunk_size: int = 64,  # a hint for speed
    state_window: int = 0,
) -> list[Value]:
    """Each head keeps a matrix from keys to values, which every token updates and then reads."""
    refuse_any(state_window=state_window != 0)
    decays, corrects = one_of("update_rule", update_rule, UPDATE_RULES)
    check.that(decay is not None or not decays, "its update_rule needs a decay")
    check.that(rate is not None or not corrects, "its update_rule needs a beta")
    check_ranks(3, query=query, key=key, value=value, decay=decay, beta=rate)
    batch, length, heads = *query.shape[:2], kv_num_heads
    for name, x in {"key": key, "value": value, "decay": decay, "beta": rate}.items():
        check.shape(name, x, batch, length, None)
    query, value = split_heads(query, q_num_heads), split_heads(value, heads)
    depth, width = query.shape[3], value.shape[3]
    query = _for_each_head(query * score_scale(scale, query), max(heads, q_num_heads), "queries")
    check.divides("kv_num_heads", heads, query.shape[1])
    queries = reshape(query, (batch, heads, sizes.floor_div(query.shape[1], heads), length, depth))
    key = _for_each_head(split_heads(key, sizes.floor_div(key.shape[2], depth)), heads, "keys")
    check_shapes(batch, heads, length, depth, key=key)
    shape = batch, heads, depth, width
    check_shapes(*shape, past_state=past)
    factors = swap_axes(exp(split_heads(decay, heads))) if decays and decay is not None else None
    rates = unsqueeze(swap_axes(rate), 3) if corrects and rate is not None else None
    check.broadcasts("decay", factors, (batch, heads, depth, length))
    check.broadcasts("beta", rates, (batch, heads, length, 1))

    def step(place: Dim, state: list[Value]) -> tuple[list[Value], list[Value]]:
        matrix = state[0] if factors is None else state[0] * narrow(factors, 3, place, 1)
        address, change = narrow(key, 2, place, 1), narrow(value, 2, place, 1)
        if rates is not None:
            change = (change - network.matmul(address, matrix)) * narrow(rates, 2, place, 1)
        matrix = reshape(matrix + swap_axes(address) * change, shape)
        return [matrix], [network.matmul(pick(queries, 3, place), matrix)]

    (present,), (answers,) = loop(length, [full(shape, 0, query.dtype) if past is None else reshape(past, shape)], step)
    return [flatten(stacked(answers, 1, length), 1, 2), present]


def _for_each_head(x: Value, heads: int, name: str) -> Value:
    """`x`, of which each head serves several in a row."""
    check.divides(f"number of heads of {name}", x.shape[1], heads)
    return repeat(x, 1, sizes.floor_div(heads, x.shape[1]), each=True)


@operator("LinearAttentionGate", domain=MICROSOFT, precise=True)
def gates(x: Value, bias: Value, decay_scale: Value, rate: Value | None = None) -> list[Output]:
    check.least_rank("a", x, 1)
    check_shapes(x.shape[-1], dt_bias=bias, decay_scale=decay_scale)
    check_shapes(*x.shape, b=rate)
    decay = softplus(x + bias) * decay_scale
    return [decay] if rate is None else [decay, sigmoid(rate)]
