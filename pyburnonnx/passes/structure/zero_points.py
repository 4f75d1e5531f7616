"""Rules that make quantised layers alike, whatever their zero points are."""

from dataclasses import replace

import numpy as np

from pyburnonnx.algebra.homes import apply, device
from pyburnonnx.ir.dtypes import F32
from pyburnonnx.ir.layers import Linear
from pyburnonnx.ir.ops import Binary, Clamp, Unary
from pyburnonnx.ir.values import Tensor, Value
from pyburnonnx.passes.matching import made_by, operand_pairs
from pyburnonnx.passes.rewriting import Rewriter, Rules, rule
from pyburnonnx.passes.structure.weights import bias_for, take_origin

RULES: Rules = {}
LARGEST_STEP = 2**22  # sums of two such whole numbers are exact in f32


@rule(RULES, "sub")
def zero_point_in_limits(graph: Rewriter, y: Tensor) -> Value | None:
    """Quantising adds a zero point and dequantising takes it away, which only moves the limits between them."""
    match y.op:
        case Binary(_, Tensor(op=Clamp(Tensor(op=Binary("add", steps, added)), low, high)) as limited, zero):
            numbers = [x for x in (added, zero, low, high) if isinstance(x, np.float32) and _is_small_and_whole(x)]
            is_rounded = isinstance(steps.op, Unary) and steps.op.function == "round"
            if y.dtype is F32 and is_rounded and len(numbers) == 4 and added == zero and graph.can_absorb(limited):
                return apply(Clamp(steps, numbers[2] - numbers[0], numbers[3] - numbers[0]), y)
    return None


def _is_small_and_whole(number: np.float32) -> bool:
    return bool(abs(number) < LARGEST_STEP and number == np.round(number))


@rule(RULES, "add")
def dequantised_linear_with_bias(graph: Rewriter, y: Tensor) -> Value | None:
    for x, operand in operand_pairs(y, "add"):
        layer = made_by(x, Linear) if graph.can_absorb(x) and x.shape == y.shape else None
        if layer and layer.bias is None and (bias := bias_for(x, operand)) is not None:
            take_origin(x)
            return apply(replace(layer, bias=device(bias)), x)
    return None
