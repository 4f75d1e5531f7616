"""Layer normalisation, fused with the sum before it."""

from typing import Any

from pyburnonnx.algebra.creation import arange, full
from pyburnonnx.algebra.movement import take
from pyburnonnx.algebra.pointwise import cast, equal
from pyburnonnx.algebra.reduction import total
from pyburnonnx.ir.dtypes import F32, I32
from pyburnonnx.ir.values import Value
from pyburnonnx.ops.normalization import layer_norm, rms_norm
from pyburnonnx.ops.registry import MICROSOFT, operator


@operator("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_norm(
    x: Value, skip: Value, gamma: Value, beta: Value | None = None, bias: Value | None = None, *, epsilon: float = 1e-12
) -> list[Any]:
    summed = (x if bias is None else x + bias) + skip
    return [*layer_norm(summed, gamma, beta, epsilon=epsilon), summed]


@operator("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_rms_norm(
    x: Value, skip: Value, gamma: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> list[Any]:
    summed = (x if bias is None else x + bias) + skip
    y, inverse_spread = rms_norm(summed, gamma, epsilon=epsilon)
    return [y, lambda: full(summed.shape_with(-1, 1), 0, F32), inverse_spread, summed]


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
    mask_index_type: int = 1,
) -> list[Any]:
    summed = take(token_table, 0, tokens) + take(
        position_table, 0, arange(tokens.shape[1]) if positions is None else positions
    )
    if segments is not None and segment_table is not None:
        summed += take(segment_table, 0, segments)
    # The type of the mask's index says only whether the node has that output.
    lengths = full(tokens.shape[:1], 0, I32) if mask is None else total(cast(equal(mask, 1), I32), [1], keep=False)
    return [layer_norm(summed, gamma, beta, epsilon=epsilon)[0], lengths, summed]
