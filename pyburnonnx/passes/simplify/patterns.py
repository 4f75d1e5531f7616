"""Rules that recognise an activation or a normalisation which an exporter took apart. Constants must match exactly."""

import math
from collections.abc import Sequence

import numpy as np

from pyburnonnx.algebra import network, pointwise
from pyburnonnx.algebra.homes import apply, constant
from pyburnonnx.ir.graph import Argument
from pyburnonnx.ir.ops import Cast, Clamp, Reduce, Standardize
from pyburnonnx.ir.values import Tensor, Value
from pyburnonnx.passes.matching import applied, argument_of, binary, is_number, made_by, operand_pairs
from pyburnonnx.passes.rewriting import Rewriter, Rules, rule

RULES: Rules = {}


def _two_factors(x: Argument) -> tuple[Tensor, Argument] | None:
    if (root := argument_of(x, "square")) is not None:
        return root, root
    return (product.left, product.right) if (product := binary(x, "mul")) else None


def _factors(x: Argument, depth: int) -> list[Argument]:
    """The factors of a product, however it is bracketed."""
    if depth and (pair := _two_factors(x)):
        return [factor for side in pair for factor in _factors(side, depth - 1)]
    return [x]


def _is_product(x: Argument, factors: Sequence[Tensor | float]) -> bool:
    """Whether `x` is the product of these tensors and numbers."""
    if len(factors) == 1:
        return is_number(x, factors[0]) if isinstance(factors[0], float) else x is factors[0]
    if not (pair := _two_factors(x)):
        return False
    # Each bit says on which side of the product a factor stands.
    for bits in range(1, 2 ** len(factors) - 1):
        left = [factor for k, factor in enumerate(factors) if bits >> k & 1]
        right = [factor for k, factor in enumerate(factors) if not bits >> k & 1]
        if _is_product(pair[0], left) and _is_product(pair[1], right):
            return True
    return False


def _erf_argument(gate: Argument) -> Tensor | None:
    """`x`, if `gate` is `1 + erf(x / √2)`."""
    scaled = argument_of(applied(gate, "add", 1), "erf")
    x = applied(scaled, "div", math.sqrt(2))
    return applied(scaled, "mul", math.sqrt(0.5)) if x is None else x


def _tanh_argument(gate: Argument) -> Tensor | None:
    """`x`, if `gate` is `1 + tanh(√(2 / π) * (x + 0.044715 * x³))`."""
    polynomial = applied(argument_of(applied(gate, "add", 1), "tanh"), "mul", math.sqrt(2 / math.pi))
    return next((x for x, cubic in operand_pairs(polynomial, "add") if _is_product(cubic, [x, x, x, 0.044715])), None)


@rule(RULES, "mul")
def gelu(graph: Rewriter, y: Tensor) -> Value | None:
    """`0.5 * x * (1 + erf(x / √2))`, or its approximation by tanh."""
    for gate in (factor for factor in _factors(y, depth=2) if isinstance(factor, Tensor)):
        for x, approximate in ((_erf_argument(gate), False), (_tanh_argument(gate), True)):
            if x is not None and not x.dtype.is_half and _is_product(y, [x, gate, 0.5]):
                return network.gelu(x, approximate)
    return None


@rule(RULES, "mul")
def silu(graph: Rewriter, y: Tensor) -> Value | None:
    """`x * sigmoid(x)`"""
    return next((pointwise.silu(x) for x, gate in operand_pairs(y, "mul") if argument_of(gate, "sigmoid") is x), None)


def _clamped(x: Argument, high: float) -> Tensor | None:
    clamp = made_by(x, Clamp)
    return clamp.x if clamp and is_number(clamp.low, 0) and is_number(clamp.high, high) else None


@rule(RULES, "mul", "div")
def hard_swish(graph: Rewriter, y: Tensor) -> Value | None:
    """`x * clamp(x + 3, 0, 6) / 6`, or `x * clamp(x / 6 + 0.5, 0, 1)`."""
    sixfold = applied(y, "div", 6) if binary(y, "div") else applied(y, "mul", 1 / 6)
    for x, gate in operand_pairs(sixfold, "mul"):
        if applied(_clamped(gate, 6), "add", 3) is x:
            return pointwise.hard_swish(x)
    for x, gate in operand_pairs(y, "mul"):
        if applied(applied(_clamped(gate, 1), "add", 0.5), "mul", 1 / 6) is x:
            return pointwise.hard_swish(x)
    return None


@rule(RULES, "cast")
def quantise_and_back(graph: Rewriter, y: Tensor) -> Value | None:
    """Whole numbers that an integer type holds need not pass through it."""
    match y.op:
        case Cast(Tensor(op=Cast(Tensor(op=Clamp(steps, low, high)) as clamped)) as integers):
            if not integers.dtype.is_int or clamped.dtype is not y.dtype:
                return None
        case _:
            return None
    numbers: list[Argument] = [low, high]
    if shifted := binary(steps, "add"):
        steps, numbers = shifted.left, [*numbers, shifted.right]
    least, most = integers.dtype.limits
    whole = all(isinstance(x, np.floating) and x.is_integer() and least <= float(x) <= most for x in numbers)
    return clamped if whole and argument_of(steps, "round") is not None else None


def _averaged_over_last_axis(mean: Argument) -> Tensor | None:
    op = made_by(mean, Reduce)
    return op.x if op and op.function == "mean" and op.axes == (op.x.rank - 1,) else None


def _quotient(y: Tensor) -> tuple[Tensor, Argument] | None:
    """The two sides of a quotient, or of a product with a reciprocal."""
    if division := binary(y, "div"):
        return division.left, division.right
    for x, factor in operand_pairs(y, "mul"):
        if (divisor := argument_of(factor, "recip")) is not None:
            return x, divisor
    return None


@rule(RULES, "div", "mul")
def normalisation(graph: Rewriter, y: Tensor) -> Value | None:
    """`x / sqrt(mean(x²) + epsilon)` is an RMS norm, and a layer norm if `x` was centred. Weights join it later."""
    if not (sides := _quotient(y)) or not (shifted := binary(argument_of(sides[1], "sqrt"), "add")):
        return None
    x, epsilon = sides[0], shifted.right
    if not isinstance(epsilon, float | np.floating) or not math.isfinite(epsilon):
        return None
    if x.dtype.is_half or not _is_product(_averaged_over_last_axis(shifted.left), [x, x]):
        return None
    centring = binary(x, "sub")
    source = centring.left if centring and _averaged_over_last_axis(centring.right) is centring.left else None
    if not isinstance(width := x.shape[-1], int):
        return None if source is None else apply(Standardize(source, epsilon), source)
    ones = constant(np.ones(width), x.dtype)
    if source is None:
        return network.rms_norm(x, ones, float(epsilon))
    return network.layer_norm(source, ones, None, float(epsilon))
