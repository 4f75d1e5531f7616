"""Operators that ONNX retired with opset 10, and meanings that the newest opset cannot spell."""

from pyburnonnx.algebra.homes import constant
from pyburnonnx.algebra.movement import along, crop
from pyburnonnx.algebra.pointwise import sqrt, square, tanh
from pyburnonnx.algebra.reduction import mean
from pyburnonnx.frontend.opsets import LEGACY
from pyburnonnx.ir import sizes
from pyburnonnx.ir.values import Value
from pyburnonnx.ops import check
from pyburnonnx.ops.activations import softplus
from pyburnonnx.ops.indexing import slice_
from pyburnonnx.ops.registry import operator


@operator("Affine", precise=True)
def affine(x: Value, *, alpha: float = 1, beta: float = 0) -> Value:
    return x * alpha + beta


@operator("Scale", precise=True)
def scaled(x: Value, *, scale: float = 1) -> Value:
    return x * scale


@operator("ScaledTanh", precise=True)
def scaled_tanh(x: Value, *, alpha: float, beta: float) -> Value:
    return tanh(x * beta) * alpha


@operator("ParametricSoftplus", precise=True)
def parametric_softplus(x: Value, *, alpha: float, beta: float) -> Value:
    return softplus(x * beta) * alpha


@operator("ImageScaler", precise=True)
def image_scaler(x: Value, *, bias: list[float] | None = None, scale: float = 1) -> Value:
    check.rank("input", x, 4)
    if not bias:
        return x * scale
    check.count("bias", bias, x.shape[1])
    return x * scale + along(constant(bias, x.dtype), 1, x.rank)


@operator("Crop")
def crop_image(x: Value, *, border: list[int], scale: list[int] | None = None) -> Value:
    """`scale`, despite its name, is the height and the width to keep. It overrides the right and bottom borders."""
    check.rank("input", x, 4)
    check.count("border", border, 4)
    check.count("scale", scale, 0, 2)
    check.at_least("border", 0, *border)
    left, top, right, bottom = border
    for axis, start, margin in ((2, top, bottom), (3, left, right)):
        x = crop(x, axis, start, start + scale[axis - 2] if scale else sizes.as_size(x.shape[axis] - margin))
    return x


@operator("DynamicSlice")
def dynamic_slice(x: Value, starts: Value, ends: Value, axes: Value | None = None) -> Value:
    return slice_(x, starts, ends, axes)


@operator("MeanVarianceNormalization", domain=LEGACY, precise=True)
def mean_variance_norm(x: Value, *, across_channels: int = 0, normalize_variance: int = 1) -> Value:
    check.least_rank("input", x, 2)
    axes = [axis for axis in range(x.rank) if across_channels or axis != 1]
    centred = x - mean(x, axes)
    return centred / sqrt(mean(square(centred), axes)) if normalize_variance else centred
