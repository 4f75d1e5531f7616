"""Matrix products, and the layers that both operators and fusions produce."""

from typing import Any

import numpy as np

from pyburnonnx.algebra.creation import full
from pyburnonnx.algebra.homes import call, device, fold
from pyburnonnx.algebra.movement import reshape, unsqueeze, with_rank
from pyburnonnx.algebra.pointwise import cast, widened
from pyburnonnx.errors import Refusal
from pyburnonnx.ir import sizes
from pyburnonnx.ir.builder import builder
from pyburnonnx.ir.dtypes import I32, I64
from pyburnonnx.ir.graph import Layer
from pyburnonnx.ir.values import Constant, Stored, Tensor, Value

LARGE_MATRIX, HUGE_MATRIX = 2**18, 2**26  # elements
HIDING_BIAS = -1e30  # an ordinary score added to this leaves it unchanged in f32


def is_weight(x: Value | None) -> bool:
    return isinstance(x, Constant | Stored)


def _comes_from_weights(x: Any, steps: int = 8) -> bool:
    """Whether a few steps at most make it of weights alone, as dequantisation does."""
    if not (steps and isinstance(x, Tensor) and x.producer) or x.producer.blocks:
        return is_weight(x)
    operands = set(x.producer.operands())
    return bool(operands) and all(_comes_from_weights(operand, steps - 1) for operand in operands)


def matmul(a: Value, b: Value, as_layer: bool = True) -> Value:
    """NumPy's matrix product. With a stored matrix it is a `Linear`."""
    if not (a.rank and b.rank):
        raise Refusal("it multiplies a scalar as a matrix, so the model is invalid")
    if b.rank == 1:
        result = matmul(a, unsqueeze(b, 1))
        return reshape(result, result.shape[:-1])
    if a.rank == 1:
        result = matmul(unsqueeze(a, 0), b)
        return reshape(result, (*result.shape[:-2], result.shape[-1]))
    depth = sizes.agree(a.shape[-1], b.shape[-2])
    shape = (*sizes.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    if depth == 0:
        return full(shape, 0, a.dtype)
    if a.dtype.is_int and a.dtype not in (I32, I64):
        return cast(matmul(cast(a, I64), cast(b, I64)), a.dtype)
    if (folded := fold("matmul", np.matmul, a, b, shape=shape, dtype=a.dtype)) is not None:
        return folded
    if as_layer and b.rank == 2 and a.dtype.is_float and _comes_from_weights(b):
        return linear(a, b)
    a, b = (with_rank(device(x), len(shape)) for x in (a, b))
    # Burn reads out of bounds if it broadcasts against an empty batch.
    unsafe = any(m != n and not sizes.nonnegative(m - 1, n - 1) for m, n in zip(a.shape[:-2], b.shape[:-2]))
    return call("broadcast_matmul({}, {})" if unsafe else "{}.matmul({})", a, b, op="matmul", shape=shape)


def linear(x: Value, weight: Value, bias: Value | None = None) -> Value:
    """`x @ weight + bias`, with a weight of shape `[in, out]`."""
    sizes.agree(x.shape[-1], weight.shape[0])
    config = "LinearConfig::new({}, {})" + ".with_bias(false)" * (bias is None)
    by_column = _is_stored_by_column(weight)
    config += ".with_layout(LinearLayout::Col)" * by_column
    layer = Layer("linear", "Linear", config, weight.shape, {"weight": 1, "bias": 2}, by_column)
    return call("linear({}, {}, {:some})", x, weight, bias, shape=x.shape_with(-1, weight.shape[1]), layer=layer)


def _is_stored_by_column(weight: Value) -> bool:
    """On a few rows of input, a large matrix is then twice as fast. A huge one streams in the order of its source."""
    source = weight.constant if isinstance(weight, Stored) else weight
    if not (builder().settings.simplify and isinstance(source, Constant)):
        return False
    return source.array.size >= LARGE_MATRIX and (source.array.size < HUGE_MATRIX or source.array.flags.f_contiguous)


def epsilon_option(epsilon: float) -> str:
    """What the config of a normalisation needs for this epsilon."""
    if not np.isfinite(epsilon):
        raise Refusal("its epsilon is not finite, so the model is invalid")
    return "" if np.float32(epsilon) == np.float32(1e-5) else f".with_epsilon({np.float32(epsilon)!s})"


def layer_norm(x: Value, gamma: Value, beta: Value | None, epsilon: float) -> Value:
    """Over the last axis, whose size is that of `gamma` and `beta`."""
    sizes.agree(x.shape[-1], gamma.size)
    config = "LayerNormConfig::new({})" + epsilon_option(epsilon) + ".with_bias(false)" * (beta is None)
    layer = Layer("layernormalization", "LayerNorm", config, gamma.shape, {"gamma": 1, "beta": 2})
    if x.dtype.is_half and not all(is_weight(part) for part in (gamma, beta) if part is not None):
        # The module widens by itself; the function does not.
        return cast(layer_norm(widened(x), widened(gamma), None if beta is None else widened(beta), epsilon), x.dtype)
    return call("layer_norm({}, {}, {:some}, {})", x, gamma, beta, np.float32(epsilon), layer=layer)


def softmax(x: Value, axis: int) -> Value:
    return call("softmax({}, {})", x, x.axis(axis))


def gelu(x: Value, approximate: bool = False) -> Value:
    return call("gelu_tanh({})" if approximate else "gelu({})", x)


def attention(
    query: Value,
    key: Value,
    value: Value,
    bias: Value | None,
    scale: float,
    guarded: bool = False,
    selects: bool = False,
) -> Value:
    """Scaled dot products over `[batch, heads, length, size]`.

    If `guarded`, a query that sees no key gives 0. If `selects`, a bias of `HIDING_BIAS` or less replaces its score.
    """
    shape = (*sizes.broadcast_shapes(*(x.shape[:2] for x in (query, key, value))), query.shape[2], value.shape[3])
    bias = None if bias is None else with_rank(device(bias), 4)
    template = f"attend{'_masked' * selects}{'_or_zero' * guarded}({{}}, {{}}, {{}}, {{:some}}, {{}})"
    return call(template, query, key, value, bias, np.float32(scale), op="attend", shape=shape)


def rms_norm(x: Value, gamma: Value, epsilon: float) -> Value:
    """Over the last axis."""
    return call("rms_norm({}, {}, {})", x, gamma, np.float32(epsilon))


def rotary(x: Value, cos: Value, sin: Value) -> Value:
    """Turns each pair of an element in the first half of the last axis and its fellow in the second half."""
    return call("rotary({}, {}, {})", x, *(with_rank(device(table), x.rank) for table in (cos, sin)))
