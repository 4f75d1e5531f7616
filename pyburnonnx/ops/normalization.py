"""Normalisations."""

from collections.abc import Sequence

from pyburnonnx.algebra import network
from pyburnonnx.algebra.creation import pad
from pyburnonnx.algebra.movement import along, expand, flatten, repeat, reshape, windows
from pyburnonnx.algebra.pointwise import absolute, cast, equal, powf, reciprocal, sqrt, square, where
from pyburnonnx.algebra.reduction import mean, total
from pyburnonnx.ir import sizes
from pyburnonnx.ir.dtypes import F32, DType
from pyburnonnx.ir.scalars import Shape
from pyburnonnx.ir.values import Value
from pyburnonnx.ops import check
from pyburnonnx.ops.outputs import Output
from pyburnonnx.ops.registry import Site, one_of, operator


def _moments(x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    centre = mean(x, axes)
    return centre, mean(square(x - centre), axes)


def _standardised(x: Value, axes: Sequence[int], epsilon: float) -> Value:
    centre, variance = _moments(x, axes)
    return (x - centre) / sqrt(variance + epsilon)


def _stashed(x: Value, stash_type: int) -> Value:
    """`x` in the precision that statistics are computed in, unless it is already higher."""
    stash = DType.from_code(stash_type)
    return cast(x, stash) if stash.bits > x.dtype.bits else x


def _check_per_channel(x: Value, **parameters: Value) -> None:
    check.least_rank("input", x, 2)
    for name, parameter in parameters.items():
        check.shape(name, parameter, x.shape[1])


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
    site: Site,
) -> list[Output]:
    check.least_rank("input", x, 1)
    # With spatial=0 of the old opsets, the parameters have a value for each position.
    wanted = x.shape[1:] if scale.rank > 1 else x.shape[1:2] or (1,)
    for name, part in {"scale": scale, "bias": bias, "mean": centre, "variance": variance}.items():
        check.shape(name, part, *wanted)
    parameters = [cast(part, x.dtype) for part in (scale, bias, centre, variance)]
    if not training_mode and scale.rank == 1 and x.rank > 1:
        gamma, beta, centre, variance = parameters
        return [network.batch_norm(x, gamma, beta, centre, variance, epsilon)]
    gamma, beta, *statistics = (along(part, 1, x.rank) for part in parameters)
    if not training_mode:
        return [(x - statistics[0]) / sqrt(statistics[1] + epsilon) * gamma + beta]
    seen_mean, seen_variance = _moments(x, [0, *range(2, x.rank)] if scale.rank == 1 else [0])
    outputs: list[Output] = [
        old * momentum + cast(reshape(new, old.shape), old.dtype) * (1 - momentum)
        for old, new in ((centre, seen_mean), (variance, seen_variance))
    ]
    centred, deviation = x - seen_mean, sqrt(seen_variance + epsilon)
    if site.opset < 14:
        # The "saved variance" is what a gradient needs: as in onnxruntime, the inverse of the deviation.
        outputs += [lambda: reshape(seen_mean, centre.shape), lambda: reshape(reciprocal(deviation), variance.shape)]
    return [centred / deviation * gamma + beta, *outputs]


@operator("InstanceNormalization", precise=True)
def instance_norm(x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    _check_per_channel(x, scale=scale, bias=bias)
    return network.instance_norm(x, scale, bias, epsilon)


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
    check.least_rank("input", x, 2)
    check.divides("num_groups", num_groups, x.shape[1])
    if site.opset < 21 and scale.size != x.shape[1]:
        check.shape("scale", scale, num_groups)
        check.shape("bias", bias, num_groups)
        scale, bias = (repeat(part, 0, sizes.floor_div(x.shape[1], num_groups), each=True) for part in (scale, bias))
    _check_per_channel(x, scale=scale, bias=bias)
    wide, scale, bias = (_stashed(part, stash_type) for part in (x, scale, bias))
    return cast(network.group_norm(wide, scale, bias, num_groups, epsilon), x.dtype)


def _as_vector(parameter: Value, shape: Shape) -> Value:
    """A scale or a bias, with one value for each element of `shape`."""
    is_vector = parameter.rank == len(shape) == 1 and parameter.size != 1
    return parameter if is_vector else flatten(expand(parameter, shape))


@operator("LayerNormalization")
def layer_norm(
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = F32.value,
) -> list[Output]:
    axis, wide = x.axis(axis), _stashed(x, stash_type)
    axes, inner = range(axis, x.rank), x.shape[axis:]
    check.broadcasts("scale", scale, x.shape)
    check.broadcasts("bias", bias, x.shape)
    is_precise_enough = wide.dtype.bits <= max(x.dtype.bits, 32)
    if is_precise_enough and all(part is None or part.rank <= len(inner) for part in (scale, bias)):
        gamma, beta = _as_vector(scale, inner), None if bias is None else _as_vector(bias, inner)
        y = reshape(network.layer_norm(flatten(x, *range(1, axis + 1)), gamma, beta, epsilon), x.shape)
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
) -> list[Output]:
    check.broadcasts("scale", scale, x.shape)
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
    check.least_rank("input", x, 2)
    check.at_least("size", 1, size)
    spare = sizes.maximum(1 - x.shape[1], 0)  # so that one window fits although there is no channel
    padded = pad(square(x), [((size - 1) // 2, size // 2 + spare)] + [(0, 0)] * (x.rank - 2))
    return x / powf(mean(windows(padded, 1, size, 1), [-1], keep=False) * alpha + bias, beta)
