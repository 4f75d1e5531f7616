"""Layers and products that take f32 and have an operand of 16 bits, where the kernels do not read that as it is."""

from dataclasses import replace

from pyburnonnx.ir.dtypes import F32
from pyburnonnx.ir.graph import Op
from pyburnonnx.ir.layers import Conv, ConvTranspose, LayerNorm, Linear
from pyburnonnx.ir.ops import MatMul
from pyburnonnx.ir.values import Tensor
from pyburnonnx.targets.expression import Expression, Outputs, rust


def _is_mixed(x: Tensor, other: Tensor) -> bool:
    return x.dtype is F32 and other.dtype.is_half


def spell(op: Op, outputs: Outputs) -> Expression | None:
    match op:
        case Linear(x, weight, bias) if _is_mixed(x, weight):
            return rust("$half_linear({}, {}, {:some})", x, weight, bias)
        case LayerNorm(x, gamma, beta, epsilon) if _is_mixed(x, gamma):
            return rust("$half_layer_norm({}, {}, {:some}, {})", x, gamma, beta, epsilon)
        case MatMul(left, right) if _is_mixed(left, right):
            return rust("$half_matmul({}, {})", left, right)
    return None


def call_layer(op: Op, field: str) -> Expression | None:
    match op:
        case Linear(x, weight) if _is_mixed(x, weight):
            return rust("$half_project(&{}, {})", field, x)
        case LayerNorm(x, gamma, epsilon=epsilon) if _is_mixed(x, gamma):
            template = "$half_layer_norm({0}, {1}.gamma.val(), {1}.beta.as_ref().map($Param::val), {2})"
            return rust(template, x, field, epsilon)
        case Conv(x, weight) | ConvTranspose(x, weight) if _is_mixed(x, weight):
            return rust(f"$through_half({{}}, $DType::{weight.dtype.name}, |x| {{}}.forward(x))", x, field)
    return None


def wrapping(expression: Expression, op: Op) -> Expression:
    """The call of one of Burn's convolutions, whose first argument must have the type of its weight."""
    if not (isinstance(op, Conv | ConvTranspose) and _is_mixed(op.x, op.weight)):
        return expression
    template = expression.template.replace("{}", f"{{}}.cast(DType::{op.weight.dtype.name})", 1)
    return replace(expression, template=f"{template}.cast(DType::F32)", needs=(*expression.needs, "DType"))
