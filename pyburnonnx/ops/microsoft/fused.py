"""The fused operators of `com.microsoft`, in terms of the operators that they were made from."""

from typing import Any

from pyburnonnx.algebra import network
from pyburnonnx.algebra.movement import flatten, move_axis, repeat, reshape, swap_axes
from pyburnonnx.algebra.pointwise import clip
from pyburnonnx.ir import sizes
from pyburnonnx.ir.values import Value
from pyburnonnx.ops.activations import swish
from pyburnonnx.ops.convolution import conv
from pyburnonnx.ops.matrices import gemm
from pyburnonnx.ops.recurrent import activations_named
from pyburnonnx.ops.registry import MICROSOFT, OPERATORS, one_of, operator


@operator("Gelu", "BiasGelu", domain=MICROSOFT, precise=True)
def gelu(x: Value, bias: Value | None = None) -> Value:
    return network.gelu(x if bias is None else x + bias)


@operator("FastGelu", domain=MICROSOFT, precise=True)
def fast_gelu(x: Value, bias: Value | None = None) -> Value:
    return network.gelu(x if bias is None else x + bias, approximate=True)


@operator("QuickGelu", domain=MICROSOFT, precise=True)
def quick_gelu(x: Value, *, alpha: float = 1.702) -> Value:
    return swish(x, alpha=alpha)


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

    return network.matmul(arranged(a, transA, transBatchA), arranged(b, transB, transBatchB)) * alpha


def _activated(x: Value, activation: str, parameters: list[float]) -> Value:
    if activation == "Clip":
        return clip(x, *parameters)
    return next(activations_named([activation], parameters[:1], parameters[1:]))(x) if activation else x


@operator("FusedConv", domain=MICROSOFT)
def fused_conv(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    residual: Value | None = None,
    *,
    activation: str = "",
    activation_params: list[float] | None = None,
    **geometry: Any,
) -> Value:
    y = conv(x, weight, bias, **geometry)
    return _activated(y if residual is None else y + residual, activation, activation_params or [])


@operator("FusedGemm", domain=MICROSOFT)
def fused_gemm(*operands: Value, activation: str = "", **options: Any) -> Value:
    own = {
        name.removeprefix("activation_"): options.pop(name) for name in list(options) if name.startswith("activation_")
    }
    y = gemm(*operands, **options)
    return one_of("activation", ("", activation), OPERATORS).function(y, **own) if activation else y


@operator("BiasSoftmax", domain=MICROSOFT, precise=True)
def bias_softmax(x: Value, bias: Value, *, is_inner_broadcast: int, axis: int = 1) -> Value:
    rows = flatten(x, x.axis(axis))
    biases = reshape(bias, (sizes.floor_div(bias.size, rows.shape[1]), rows.shape[1]))
    repeated = repeat(biases, 0, sizes.floor_div(rows.shape[0], biases.shape[0]), each=bool(is_inner_broadcast))
    return reshape(network.softmax(rows + repeated, 1), x.shape)
