"""Element-wise arithmetic, comparisons and logic."""

import functools
from collections.abc import Callable

import numpy as np

from pyburnonnx.algebra import pointwise as each
from pyburnonnx.algebra.homes import apply, device, known
from pyburnonnx.algebra.movement import along, reshape, with_rank
from pyburnonnx.algebra.pointwise import Unary, cast, where, widened
from pyburnonnx.frontend.opsets import LEGACY
from pyburnonnx.ir.dtypes import F32, F64
from pyburnonnx.ir.ops import Binary, HalfPower, OneSidedClip
from pyburnonnx.ir.values import Tensor, Value
from pyburnonnx.ops import check
from pyburnonnx.ops.registry import one_of, operator

LARGEST_POWER_BY_PRODUCTS = 4

ELEMENTWISE: dict[str, Callable[..., Value]] = {
    "Add": each.add,
    "Sub": each.sub,
    "Mul": each.mul,
    "Div": each.div,
    "Neg": each.negate,
    "Less": each.lower,
    "LessOrEqual": each.lower_equal,
    "Greater": each.greater,
    "GreaterOrEqual": each.greater_equal,
    "Equal": each.equal,
    "And": each.logical_and,
    "Or": each.logical_or,
    "Xor": each.logical_xor,
    "Not": each.logical_not,
    "BitwiseAnd": each.bitwise_and,
    "BitwiseOr": each.bitwise_or,
    "BitwiseXor": each.bitwise_xor,
    "BitwiseNot": Unary("bitwise_not", np.invert),
    "Floor": each.floor,
    "Ceil": each.ceil,
    "Round": each.round_even,
    "Reciprocal": each.reciprocal,
    "Sqrt": each.sqrt,
    "Exp": each.exp,
    "Log": each.log,
    "Log1p": each.log1p,
    "Sin": each.sin,
    "Cos": each.cos,
    "Tan": Unary("tan", np.tan),
    "Asin": Unary("asin", np.arcsin),
    "Acos": Unary("acos", np.arccos),
    "Atan": Unary("atan", np.arctan),
    "Sinh": Unary("sinh", np.sinh),
    "Cosh": Unary("cosh", np.cosh),
    "Tanh": each.tanh,
    "Asinh": Unary("asinh", np.arcsinh),
    "Acosh": Unary("acosh", np.arccosh),
    "Atanh": Unary("atanh", np.arctanh),
    "Sigmoid": each.sigmoid,
    "IsNaN": each.is_nan,
}
for _name, _function in ELEMENTWISE.items():
    operator(_name)(_function)


@operator("BroadcastFromAxis", domain=LEGACY)
def broadcast_from_axis(a: Value, b: Value, *, op: str, axis: int) -> Value:
    """Before opset 7, `axis` says where the axes of `b` meet those of `a`."""
    function = power if op == "Pow" else ELEMENTWISE[op]
    if b.size == 1:
        return function(a, reshape(b, ()))
    check.least_rank("first input", a, a.axis(axis) + b.rank)
    return function(a, along(b, a.axis(axis), a.rank))


@operator("Abs")
def absolute(x: Value) -> Value:
    return x if x.dtype.is_unsigned else each.absolute(x)


@operator("Sign")
def sign(x: Value) -> Value:
    if x.dtype.is_unsigned:
        return each.minimum(x, 1)
    return where(each.is_nan(x), x, each.sign(x)) if x.dtype.is_float else each.sign(x)


@operator("Erf")
def erf(x: Value) -> Value:
    return each.erf(x) if x.dtype.is_float else cast(each.erf(cast(x, F64)), x.dtype)


@operator("Expm1", precise=True)
def expm1(x: Value) -> Value:
    # `exp(x) - 1` loses the digits of a small result; this identity keeps them.
    return each.tanh(x / 2) * (each.exp(x) + 1)


@operator("IsInf")
def is_inf(x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    x = cast(x, x.dtype.on_device)
    if detect_negative and detect_positive:
        return each.is_inf(x)
    if detect_negative or detect_positive:
        return each.equal(x, np.inf if detect_positive else -np.inf)
    return x > np.inf


@operator("Pow")
def power(base: Value, exponent: Value) -> Value:
    rank = max(base.rank, exponent.rank)
    if (array := known(exponent)) is not None and array.size == 1:
        fixed = float(array.item())
        if fixed in range(1, LARGEST_POWER_BY_PRODUCTS + 1):
            return with_rank(_by_products(base, int(fixed)), rank)
        if fixed == 0.5 and base.dtype.is_float:
            return with_rank(_half_power(base), rank)
    wide = widened(base) if base.dtype.is_float else cast(base, F64)
    return cast(each.powf(wide, cast(exponent, wide.dtype)), base.dtype)


def _half_power(x: Value) -> Value:
    if known(x) is None:
        return apply(HalfPower("sqrt", device(x)), x)
    return Unary("half_power", lambda a: np.where(a == -np.inf, -a, np.sqrt(a)))(x)


def _by_products(x: Value, exponent: int) -> Value:
    if exponent == 1:
        return x
    return _by_products(x, exponent - 1) * x if exponent % 2 else each.square(_by_products(x, exponent // 2))


@operator("Mod")
def modulo(a: Value, b: Value, *, fmod: int = 0) -> Value:
    if not fmod:
        return each.remainder(a, b)
    if a.dtype.is_int:
        return a - a / b * b
    # Burn's own `fmod` rounds the quotient, which is wrong for large ones.
    magnitude = each.remainder(each.absolute(a), each.absolute(b))
    return where(a < 0, -magnitude, magnitude)


@operator("BitShift")
def bit_shift(x: Value, count: Value, *, direction: str) -> Value:
    shift: each.Binary = one_of("direction", direction, {"LEFT": each.shift_left, "RIGHT": each.shift_right})
    beyond = (count >= x.dtype.bits) | (count < 0)
    if direction == "RIGHT" and not x.dtype.is_unsigned:
        return shift(x, where(beyond, x.dtype.bits - 1, count))
    return where(beyond, 0, shift(x, where(beyond, 0, count)))


@operator("Sum", precise=True)
def add_all(*terms: Value) -> Value:
    return functools.reduce(each.add, terms)


@operator("Mean", precise=True)
def average(*terms: Value) -> Value:
    return add_all(*terms) / len(terms)


@operator("Max")
def greatest(*values: Value) -> Value:
    return functools.reduce(each.maximum, values)


@operator("Min")
def least(*values: Value) -> Value:
    return functools.reduce(each.minimum, values)


@operator("Clip")
def clip(x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    check.count("min", low, 1)
    check.count("max", high, 1)
    low, high = (None if limit is None else cast(reshape(limit, ()), x.dtype) for limit in (low, high))
    limits_are_known = all(limit is None or known(limit) is not None for limit in (low, high))
    takes_one_step = x.dtype in (F32, F64) and limits_are_known and (isinstance(x, Tensor) or known(x) is not None)
    # A missing limit is the last finite number, so it clips an infinity.
    if takes_one_step or (x.dtype.is_half and low is None and high is None):
        lowest, highest = x.dtype.limits
        return each.clip(x, lowest if low is None else low, highest if high is None else high)
    y = each.clip(x, low, high)
    if (
        x.dtype.is_float
        and (low is None) != (high is None)
        and isinstance(y, Tensor)
        and isinstance(step := y.op, Binary)
    ):
        return apply(OneSidedClip(step.function, step.left, step.right), y)
    return y


@operator("Where")
def choose(condition: Value, if_true: Value, if_false: Value) -> Value:
    return where(condition, if_true, if_false)
