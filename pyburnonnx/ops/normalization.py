"""Normalisations."""

from typing import Any

import numpy as np

from pyburnonnx.algebra import network
from pyburnonnx.algebra.creation import pad
from pyburnonnx.algebra.homes import call
from pyburnonnx.algebra.movement import along, expand, flatten, repeat, reshape, windows
from pyburnonnx.algebra.pointwise import absolute, cast, equal, powf, reciprocal, sqrt, square, where
from pyburnonnx.algebra.reduction import mean, total
from pyburnonnx.ir import sizes
from pyburnonnx.ir.dtypes import F32, DType
from pyburnonnx.ir.graph import Layer
from pyburnonnx.ir.values import Value
from pyburnonnx.ops.registry import Site, one_of, operator


def _moments(x: Value, axes: Any) -> tuple[Value, Value]:
    centre = mean(x, axes)
    return centre, mean(square(x - centre), axes)


def _standardised(x: Value, axes: Any, epsilon: float) -> Value:
    centre, variance = _moments(x, axes)
    return (x - centre) / sqrt(variance + epsilon)


def _stashed(x: Value, stash_type: int) -> Value:
    """`x` in the precision that statistics are computed in, unless it is already higher."""
    stash = DType.from_code(stash_type)
    return cast(x, stash) if stash.bits > x.dtype.bits else x


@operator("BatchNormalization", precise=True)
def batch_norm(
    x: Value,
    scale: Value,
    bias: Value,
    centre: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> list[Value]:
    parameters = [cast(part, x.dtype) for part in (scale, bias, centre, variance)]
    if not training_mode and scale.rank == 1 and x.rank > 1:
        sizes.agree(x.shape[1], scale.size)
        weights = {"gamma": 1, "beta": 2, "running_mean": 3, "running_var": 4}
        layer = Layer(
            "batchnormalization",
            "BatchNorm",
            "BatchNormConfig::new({})" + network.epsilon_option(epsilon),
            (scale.size,),
            weights,
        )
        return [call("batch_norm({}, {}, {}, {}, {}, {})", x, *parameters, np.float32(epsilon), layer=layer)]
    gamma, beta, *statistics = (along(part, 1, x.rank) for part in parameters)
    running: list[Value] = []
    if training_mode:
        statistics = list(_moments(x, [0, *range(2, x.rank)]))
        pairs = zip((centre, variance), statistics)
        running = [old * momentum + cast(flatten(new), old.dtype) * (1 - momentum) for old, new in pairs]
    return [(x - statistics[0]) / sqrt(statistics[1] + epsilon) * gamma + beta, *running]


@operator("InstanceNormalization", precise=True)
def instance_norm(x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    config = "InstanceNormConfig::new({})" + network.epsilon_option(epsilon)
    layer = Layer("instancenormalization", "InstanceNorm", config, (scale.size,), {"gamma": 1, "beta": 2})
    return call(
        "group_norm({}, {}, {}, {}, {})",
        x,
        scale,
        bias,
        sizes.agree(x.shape[1], scale.size),
        np.float32(epsilon),
        layer=layer,
    )


@operator("GroupNormalization", precise=True)
def group_norm(
    x: Value,
    scale: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = F32.value,
    site: Site,
) -> Value:
    if site.opset < 21 and scale.size != x.shape[1]:
        scale, bias = (repeat(part, 0, sizes.floor_div(x.shape[1], num_groups), each=True) for part in (scale, bias))
    wide, scale, bias = (_stashed(part, stash_type) for part in (x, scale, bias))
    config = "GroupNormConfig::new({}, {})" + network.epsilon_option(epsilon)
    layer = Layer("groupnormalization", "GroupNorm", config, (num_groups, scale.size), {"gamma": 1, "beta": 2})
    return cast(
        call("group_norm({}, {}, {}, {}, {})", wide, scale, bias, num_groups, np.float32(epsilon), layer=layer), x.dtype
    )


@operator("LayerNormalization")
def layer_norm(
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = F32.value,
) -> list[Any]:
    axis, wide = x.axis(axis), _stashed(x, stash_type)
    axes, inner = range(axis, x.rank), x.shape[axis:]
    if wide.dtype.bits <= max(x.dtype.bits, 32) and all(
        part is None or part.rank <= len(inner) for part in (scale, bias)
    ):
        gamma, beta = (
            part
            if part is None
            else flatten(part if part.rank == len(inner) == 1 and part.size != 1 else expand(part, inner))
            for part in (scale, bias)
        )
        y = reshape(network.layer_norm(flatten(x, *range(1, axis + 1)), gamma, beta, epsilon), x.shape)  # type: ignore[arg-type]
    else:
        y = cast(_standardised(wide, axes, epsilon), x.dtype) * scale + (0 if bias is None else bias)
    stash = DType.from_code(stash_type)
    return [
        y,
        lambda: cast(mean(wide, axes), stash),
        lambda: cast(reciprocal(sqrt(_moments(wide, axes)[1] + epsilon)), stash),
    ]


@operator("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(
    x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = F32.value
) -> list[Any]:
    wide = _stashed(x, stash_type)
    spread = sqrt(mean(square(wide), range(x.axis(axis), x.rank)) + epsilon)
    if x.axis(axis) == x.rank - 1 and scale.shape == x.shape[-1:] and wide.dtype is scale.dtype:
        return [network.rms_norm(wide, scale, epsilon), lambda: reciprocal(spread)]
    return [cast(wide / spread, scale.dtype) * scale, lambda: reciprocal(spread)]


@operator("LpNormalization", precise=True)
def lp_normalization(x: Value, *, axis: int = -1, p: int = 2) -> Value:
    norm = sqrt(total(square(x), [axis])) if one_of("p", p, [1, 2]) == 2 else total(absolute(x), [axis])
    return x / where(equal(norm, 0), 1, norm)


@operator("LRN", precise=True)
def local_response(x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1) -> Value:
    padded = pad(square(x), [((size - 1) // 2, size // 2)] + [(0, 0)] * (x.rank - 2))
    return x / powf(mean(windows(padded, 1, size, 1), [-1], keep=False) * alpha + bias, beta)
