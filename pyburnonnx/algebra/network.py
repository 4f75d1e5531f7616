"""Matrix products, and the layers that both operators and fusions produce."""

import numpy as np

from pyburnonnx.algebra.creation import full
from pyburnonnx.algebra.homes import apply, call, device, device_or_none, fold, named
from pyburnonnx.algebra.movement import reshape, unsqueeze, with_rank
from pyburnonnx.algebra.pointwise import Unary, cast, widened
from pyburnonnx.errors import Refusal
from pyburnonnx.ir import sizes
from pyburnonnx.ir.dtypes import I32, I64
from pyburnonnx.ir.graph import Variable
from pyburnonnx.ir.layers import BatchNorm, GroupNorm, InstanceNorm, LayerNorm, Linear, Prelu
from pyburnonnx.ir.ops import Attention, MatMul, RmsNorm, Softmax
from pyburnonnx.ir.scalars import Dim
from pyburnonnx.ir.values import Constant, Stored, Tensor, Value

HIDING_BIAS = -1e30  # an ordinary score added to this leaves it unchanged in f32


def is_weight(x: Value | Variable | None) -> bool:
    return isinstance(x, Constant | Stored)


def parameter(x: Value) -> Tensor:
    """A layer's weight. A constant is stored however small it is, so that it can be trained."""
    return x.stored if isinstance(x, Constant) else device(x)


def parameter_or_none(x: Value | None) -> Tensor | None:
    return None if x is None else parameter(x)


def _comes_from_weights(x: Value | Variable, steps: int = 8) -> bool:
    """Whether a few steps at most make it of weights alone, as dequantisation does."""
    if not (steps and isinstance(x, Tensor) and x.producer) or x.producer.blocks:
        return is_weight(x)
    operands = set(x.producer.op.operands())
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
    left, right = (device(with_rank(device(x), len(shape))) for x in (a, b))
    may_be_empty = any(m != n and not sizes.positive(m, n) for m, n in zip(left.shape[:-2], right.shape[:-2]))
    return apply(MatMul(left, right, may_be_empty), left, shape)


def linear(x: Value, weight: Value, bias: Value | None = None) -> Value:
    """`x @ weight + bias`, with a weight of shape `[in, out]`."""
    sizes.agree(x.shape[-1], weight.shape[0])
    return apply(Linear(device(x), parameter(weight), parameter_or_none(bias)), x, x.shape_with(-1, weight.shape[1]))


def _finite(epsilon: float) -> np.float32:
    if not np.isfinite(epsilon):
        raise Refusal("its epsilon is not finite, so the model is invalid")
    return np.float32(epsilon)


def layer_norm(x: Value, gamma: Value, beta: Value | None, epsilon: float) -> Value:
    """Over the last axis, whose size is that of `gamma` and `beta`."""
    sizes.agree(x.shape[-1], gamma.size)
    if x.dtype.is_half and not all(is_weight(part) for part in (gamma, beta) if part is not None):
        # The module widens by itself; the function does not.
        return cast(layer_norm(widened(x), widened(gamma), None if beta is None else widened(beta), epsilon), x.dtype)
    return apply(LayerNorm(device(x), parameter(gamma), parameter_or_none(beta), _finite(epsilon)), x)


def batch_norm(x: Value, gamma: Value, beta: Value, mean: Value, variance: Value, epsilon: float) -> Value:
    """With the statistics that training left, for each channel on axis 1."""
    op = BatchNorm(device(x), parameter(gamma), parameter(beta), parameter(mean), parameter(variance), _finite(epsilon))
    return apply(op, x)


def group_norm(x: Value, gamma: Value, beta: Value, groups: Dim, epsilon: float) -> Value:
    return apply(GroupNorm(device(x), parameter(gamma), parameter(beta), groups, _finite(epsilon)), x)


def instance_norm(x: Value, gamma: Value, beta: Value, epsilon: float) -> Value:
    channels = sizes.agree(x.shape[1], gamma.size)
    return apply(InstanceNorm(device(x), parameter(gamma), parameter(beta), channels, _finite(epsilon)), x)


def rms_norm(x: Value, gamma: Value, epsilon: float) -> Value:
    """Over the last axis."""
    return apply(RmsNorm(device(x), device(gamma), np.float32(epsilon)), x)


def prelu(x: Value, slopes: Value) -> Value:
    """With one slope, or one for each channel on axis 1."""
    return apply(Prelu(device(x), parameter(slopes)), x)


def softmax(x: Value, axis: int) -> Value:
    return apply(Softmax(device(x), x.axis(axis)), x)


def gelu(x: Value, approximate: bool = False) -> Value:
    return Unary("gelu_tanh" if approximate else "gelu")(x)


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
    op = Attention(device(query), device(key), device(value), device_or_none(bias), np.float32(scale), guarded, selects)
    return apply(op, query, shape)


def rotary(x: Value, cos: Value, sin: Value) -> Value:
    """Turns each pair of an element in the first half of the last axis and its fellow in the second half."""
    cos, sin = (with_rank(device(table), x.rank) for table in (cos, sin))
    return call("rotary", x, named(cos, "cos"), named(sin, "sin"))
