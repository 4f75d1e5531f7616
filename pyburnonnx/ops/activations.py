"""Activation functions."""

import math

import numpy as np

from pyburnonnx.algebra import network, pointwise
from pyburnonnx.algebra.creation import positions
from pyburnonnx.algebra.homes import apply, call, constant, device, item
from pyburnonnx.algebra.movement import along, flatten, reshape, with_rank
from pyburnonnx.algebra.pointwise import (
    absolute,
    cast,
    clip,
    equal,
    exp,
    log,
    log1p,
    maximum,
    sigmoid,
    tanh,
    where,
)
from pyburnonnx.algebra.reduction import arg_extreme, greatest, total
from pyburnonnx.frontend.bodies import OWN
from pyburnonnx.frontend.opsets import LEGACY
from pyburnonnx.ir import sizes
from pyburnonnx.ir.dtypes import F64, I64
from pyburnonnx.ir.ops import LeakyRelu
from pyburnonnx.ir.values import Value
from pyburnonnx.ops import check
from pyburnonnx.ops.registry import one_of, operator


@operator("Relu")
def relu(x: Value) -> Value:
    return pointwise.relu(x) if x.dtype.is_float else maximum(x, 0)


@operator("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    return apply(LeakyRelu(device(x), np.float32(alpha)), x)


@operator("PRelu")
def prelu(x: Value, slope: Value) -> Value:
    sizes_fit = all(1 in pair or not check.differ(*pair) for pair in zip(x.shape[::-1], slope.shape[::-1]))
    check.that(sizes_fit, "its slope does not broadcast to its input")
    per_channel = x.rank > 1 and slope.size in (1, with_rank(slope, x.rank).shape[1])
    if per_channel and x.dtype.is_float and network.is_weight(slope) and slope.size in (1, x.shape[1]):
        return network.prelu(x, flatten(slope))
    return where(x < 0, x * slope, x)


@operator("PRelu", domain=LEGACY)
def prelu_per_channel(x: Value, slope: Value) -> Value:
    return prelu(x, along(slope, 1, x.rank) if slope.rank == 1 and x.rank > 1 else slope)


@operator("ThresholdedRelu")
def thresholded_relu(x: Value, *, alpha: float = 1.0) -> Value:
    return where(x > alpha, x, 0)


@operator("Shrink", domain=OWN)
def shrink(x: Value, lambd: Value, bias: Value, zero: Value) -> Value:
    """The attributes are real numbers, whatever the type of `x`."""
    limit, shift, middle = item(lambd), item(bias), cast(zero, x.dtype)
    if x.dtype.is_int:
        low, high = x.dtype.limits
        if not (0 <= limit <= high and shift.is_integer() and low <= shift <= high):
            return cast(cast(shrink(cast(x, F64), lambd, bias, zero), I64), x.dtype)
        limit, shift = math.floor(limit), int(shift)
    elif x.dtype.is_half and item(rounded := constant(limit, x.dtype)) > limit:
        limit = float(np.nextafter(rounded.array, constant(-math.inf, x.dtype).array))
    if x.dtype.is_unsigned:
        return where(x > limit, x - shift, middle)
    below, raised, lowered = x < -limit, x + shift, x - shift
    return where(below, raised, where(x > limit, lowered, middle))


@operator("Elu", precise=True)
def elu(x: Value, *, alpha: float = 1.0) -> Value:
    return call("elu", x, np.float32(alpha))


@operator("Selu", precise=True)
def selu(x: Value, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Value:
    return elu(x, alpha=alpha) * gamma


@operator("Celu", precise=True)
def celu(x: Value, *, alpha: float = 1.0) -> Value:
    return elu(x / alpha) * alpha if alpha > 0 else where(x > 0, x, (exp(x / alpha) - 1) * alpha)


@operator("HardSigmoid", precise=True)
def hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return clip(x * alpha + beta, 0, 1)


@operator("HardSwish", precise=True)
def hard_swish(x: Value) -> Value:
    return pointwise.hard_swish(x)


@operator("Swish", precise=True)
def swish(x: Value, *, alpha: float = 1.0) -> Value:
    return pointwise.silu(x) if alpha == 1 else x * sigmoid(x * alpha)


@operator("Softplus", precise=True)
def softplus(x: Value) -> Value:
    return relu(x) + log1p(exp(-absolute(x)))


@operator("Softsign", precise=True)
def softsign(x: Value) -> Value:
    return x / (absolute(x) + 1)


@operator("Mish", precise=True)
def mish(x: Value) -> Value:
    return x * tanh(softplus(x))


@operator("Gelu", precise=True)
def gelu(x: Value, *, approximate: str = "none") -> Value:
    return network.gelu(x, one_of("approximate", approximate, {"none": False, "tanh": True}))


@operator("Softmax", precise=True)
def softmax(x: Value, *, axis: int = -1) -> Value:
    return network.softmax(x, axis)


@operator("LogSoftmax", precise=True)
def log_softmax(x: Value, *, axis: int = -1) -> Value:
    if not sizes.nonnegative(x.shape[x.axis(axis)] - 1):  # Burn's panics on an empty axis
        shifted = x - greatest(x, [axis])
        return shifted - log(total(exp(shifted), [axis]))
    return call("log_softmax", x, x.axis(axis))


@operator("Hardmax")
def hardmax(x: Value, *, axis: int = -1) -> Value:
    axis = x.axis(axis)
    places = positions(x, axis)
    if isinstance(x.shape[axis], int):
        best = arg_extreme("argmax", x, axis)
    else:
        best = call("argmax_or_zero", x, axis, shape=x.shape_with(axis, 1), dtype=I64)
    return cast(equal(places, best), x.dtype)


@operator("OverFlattenedAxes", domain=LEGACY, precise=True)
def over_flattened_axes(x: Value, *, op: str, axis: int = 1) -> Value:
    """Before opset 13, these operators take all axes from `axis` on as one."""
    merged = flatten(x, *range(1, x.axis(axis) + 1))
    function = {"Softmax": softmax, "LogSoftmax": log_softmax, "Hardmax": hardmax}[op]
    return reshape(function(merged), x.shape)
