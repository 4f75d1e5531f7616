"""Activations, and layers that are fused with them."""

from collections.abc import Callable
from typing import Unpack

from pyburnonnx.algebra import network
from pyburnonnx.algebra.movement import flatten, move_axis, repeat, reshape, swap_axes
from pyburnonnx.algebra.pointwise import clip, sigmoid, tanh
from pyburnonnx.ir import sizes
from pyburnonnx.ir.values import Value
from pyburnonnx.ops import activations, check
from pyburnonnx.ops.convolution import Geometry, conv
from pyburnonnx.ops.matrices import gemm
from pyburnonnx.ops.microsoft.checks import check_shapes, may_equal
from pyburnonnx.ops.registry import MICROSOFT, one_of, operator

Activations = dict[str, tuple[Callable[..., Value], list[str]]]  # each function, and the names of its parameters

AFTER_ANY_LAYER: Activations = {
    "": (lambda x: x, []),
    "HardSigmoid": (activations.hard_sigmoid, ["alpha", "beta"]),
    "LeakyRelu": (activations.leaky_relu, ["alpha"]),
    "Relu": (activations.relu, []),
    "Sigmoid": (sigmoid, []),
    "Tanh": (tanh, []),
}
AFTER_CONV: Activations = AFTER_ANY_LAYER | {
    "Clip": (clip, ["low", "high"]),
    "HardSwish": (activations.hard_swish, []),
}
AFTER_GEMM: Activations = AFTER_ANY_LAYER | {
    "Celu": (activations.celu, ["alpha"]),
    "Elu": (activations.elu, ["alpha"]),
    "ParametricSoftplus": (lambda x, alpha, beta: activations.softplus(x * beta) * alpha, ["alpha", "beta"]),
    "ScaledTanh": (lambda x, alpha, beta: tanh(x * beta) * alpha, ["alpha", "beta"]),
    "Selu": (activations.selu, ["alpha", "gamma"]),
    "Softplus": (activations.softplus, []),
    "Softsign": (activations.softsign, []),
    "ThresholdedRelu": (activations.thresholded_relu, ["alpha"]),
}


def _biased(x: Value, bias: Value | None) -> Value:
    check_shapes(*x.shape[-1:], bias=bias)
    return x if bias is None else x + bias


@operator("Gelu", "BiasGelu", domain=MICROSOFT, precise=True)
def gelu(x: Value, bias: Value | None = None) -> Value:
    return network.gelu(_biased(x, bias))


@operator("FastGelu", domain=MICROSOFT, precise=True)
def fast_gelu(x: Value, bias: Value | None = None) -> Value:
    return network.gelu(_biased(x, bias), approximate=True)


@operator("QuickGelu", domain=MICROSOFT, precise=True)
def quick_gelu(x: Value, *, alpha: float = 1.702) -> Value:
    return activations.swish(x, alpha=alpha)


@operator("BiasSoftmax", domain=MICROSOFT, precise=True)
def bias_softmax(x: Value, bias: Value, *, is_inner_broadcast: int, axis: int = 1) -> Value:
    rows = flatten(x, x.axis(axis))
    biases = reshape(bias, (sizes.floor_div(bias.size, rows.shape[1]), rows.shape[1]))
    count = sizes.floor_div(rows.shape[0], biases.shape[0])
    check.that(may_equal(count * biases.shape[0], rows.shape[0]), "its bias does not repeat to fill its input")
    return reshape(network.softmax(rows + repeat(biases, 0, count, each=bool(is_inner_broadcast)), 1), x.shape)


@operator("FusedMatMul", "TransposeMatMul", domain=MICROSOFT)
def fused_matmul(
    a: Value,
    b: Value,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def arranged(x: Value, transposed: int, batch_behind: int) -> Value:
        x = move_axis(x, 0, -2) if batch_behind else x
        return swap_axes(x) if transposed and x.rank > 1 else x

    if transBatchA or transBatchB:
        check.that(a.rank == b.rank > 2, "it transposes the batch of operands that have none, or differ in rank")
    return network.matmul(arranged(a, transA, transBatchA), arranged(b, transB, transBatchB)) * alpha


@operator("FusedConv", domain=MICROSOFT)
def fused_conv(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    residual: Value | None = None,
    *,
    activation: str = "",
    activation_params: list[float] | None = None,
    group: int = 1,
    **geometry: Unpack[Geometry],
) -> Value:
    function, names = one_of("activation", activation, AFTER_CONV)
    parameters = dict(zip(names, activation_params or []))
    check.that(len(parameters) == len(names), f"its activation needs {len(names)} activation_params")
    y = conv(x, weight, bias, group=group, **geometry)
    check_shapes(*y.shape, summand=residual)
    activated: Value = function(y if residual is None else y + residual, **parameters)
    return activated


@operator("FusedGemm", domain=MICROSOFT)
def fused_gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    function, names = one_of("activation", activation, AFTER_GEMM)
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    for name in names:
        check.that(given[name] is not None, f"its activation needs activation_{name}")
    y = gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    activated: Value = function(y, **{name: given[name] for name in names})
    return activated
