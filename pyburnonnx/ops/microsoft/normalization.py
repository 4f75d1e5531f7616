"""Normalisation, fused with the sum before it or the gate after it."""

from pyburnonnx.algebra import network
from pyburnonnx.algebra.creation import arange, full
from pyburnonnx.algebra.homes import device
from pyburnonnx.algebra.movement import reshape, take
from pyburnonnx.algebra.pointwise import cast, equal, sigmoid, silu
from pyburnonnx.algebra.reduction import total
from pyburnonnx.ir import sizes
from pyburnonnx.ir.dtypes import F32, I32
from pyburnonnx.ir.values import Value
from pyburnonnx.ops import check
from pyburnonnx.ops.microsoft.checks import check_ranks, check_shapes, check_together
from pyburnonnx.ops.normalization import layer_norm, rms_norm
from pyburnonnx.ops.outputs import Output
from pyburnonnx.ops.quantization import dequantize
from pyburnonnx.ops.registry import MICROSOFT, one_of, operator


def _summed(x: Value, skip: Value, bias: Value | None, **parameters: Value | None) -> Value:
    check_ranks(2, 3, input=x, skip=skip)
    check_shapes(x.shape[-1], bias=bias, **parameters)
    return (x if bias is None else x + bias) + skip


@operator("GatedRMSNorm", domain=MICROSOFT, precise=True)
def gated_rms_norm(x: Value, gamma: Value, gate: Value, *, activation: str = "silu", epsilon: float = 1e-5) -> Value:
    """Over each run of the last axis that is as long as `gamma`."""
    function = one_of("activation", activation, {"silu": silu, "swish": silu, "sigmoid": sigmoid})
    check.least_rank("X", x, 1)
    check_ranks(1, scale=gamma)
    check_shapes(*x.shape, gate=gate)
    check.divides("length of scale", gamma.size, x.shape[-1])
    heads = reshape(x, x.shape_with(-1, sizes.floor_div(x.shape[-1], gamma.size), gamma.size))
    return reshape(network.rms_norm(heads, gamma, epsilon), x.shape) * function(gate)


@operator("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_norm(
    x: Value, skip: Value, gamma: Value, beta: Value | None = None, bias: Value | None = None, *, epsilon: float = 1e-12
) -> list[Output]:
    summed = _summed(x, skip, bias, gamma=gamma, beta=beta)
    return [*layer_norm(summed, gamma, beta, epsilon=epsilon), summed]


@operator("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_rms_norm(
    x: Value, skip: Value, gamma: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> list[Output]:
    summed = _summed(x, skip, bias, gamma=gamma)
    y, inverse_spread = rms_norm(summed, gamma, epsilon=epsilon)
    return [y, lambda: full(summed.shape_with(-1, 1), 0, F32), inverse_spread, summed]


def _check_ids(tokens: Value, segments: Value | None, segment_table: Value | None, mask: Value | None) -> None:
    check_ranks(2, input_ids=tokens)
    check_shapes(*tokens.shape, segment_ids=segments, mask=mask)
    check_together(segment_ids=segments, segment_embedding=segment_table)


def _check_tables(gamma: Value, beta: Value, **tables: Value | None) -> None:
    check_shapes(gamma.size, gamma=gamma, beta=beta)
    check_ranks(2, **tables)
    for name, table in tables.items():
        if table is not None:
            check_shapes(table.shape[0], gamma.size, **{name: table})


def _lengths(tokens: Value, mask: Value | None) -> Value:
    return full(tokens.shape[:1], 0, I32) if mask is None else total(cast(equal(mask, 1), I32), [1], keep=False)


@operator("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_norm(
    tokens: Value,
    segments: Value | None,
    token_table: Value,
    position_table: Value,
    segment_table: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None = None,
    positions: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,  # says only whether the node has that output
) -> list[Output]:
    _check_ids(tokens, segments, segment_table, mask)
    _check_tables(gamma, beta, word_embedding=token_table, position_embedding=position_table, segments=segment_table)
    check_ranks(2, position_ids=positions)
    summed = take(token_table, 0, tokens)
    summed += take(position_table, 0, arange(tokens.shape[1]) if positions is None else positions)
    if segments is not None and segment_table is not None:
        summed += take(segment_table, 0, segments)
    lengths = _lengths(tokens, mask)
    return [layer_norm(summed, gamma, beta, epsilon=epsilon)[0], lengths, summed]


@operator("QEmbedLayerNormalization", domain=MICROSOFT)
def quantized_embed_layer_norm(
    tokens: Value,
    segments: Value | None,
    token_table: Value,
    position_table: Value,
    segment_table: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None,
    token_scale: Value,
    position_scale: Value,
    segment_scale: Value | None,
    gamma_scale: Value,
    beta_scale: Value,
    token_zero: Value,
    position_zero: Value,
    segment_zero: Value | None,
    gamma_zero: Value,
    beta_zero: Value,
    *,
    epsilon: float = 1e-12,
) -> list[Output]:
    _check_ids(tokens, segments, segment_table, mask)
    _check_tables(gamma, beta, word_embedding=token_table, position_embedding=position_table, segments=segment_table)
    check_together(segment_ids=segments, segment_embedding_scale=segment_scale)
    summed = dequantize(take(device(token_table), 0, tokens), token_scale, token_zero)
    summed += dequantize(take(device(position_table), 0, arange(tokens.shape[1])), position_scale, position_zero)
    if segments is not None and segment_table is not None and segment_scale is not None:
        summed += dequantize(take(device(segment_table), 0, segments), segment_scale, segment_zero)
    gamma, beta = dequantize(gamma, gamma_scale, gamma_zero), dequantize(beta, beta_scale, beta_zero)
    return [layer_norm(summed, gamma, beta, epsilon=epsilon)[0], _lengths(tokens, mask)]
