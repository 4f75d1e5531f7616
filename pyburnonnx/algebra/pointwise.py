"""Element-wise operations, with NumPy's broadcasting. A Python number takes the type of the other operand."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pyburnonnx.algebra import native
from pyburnonnx.algebra.homes import (
    call,
    constant,
    device,
    elements,
    fits_on_host,
    fold,
    known,
    on_host,
    scalar_argument,
)
from pyburnonnx.algebra.movement import expand, made_by, with_rank
from pyburnonnx.errors import Refusal
from pyburnonnx.ir.dtypes import BOOL, F32, I64, Array, DType
from pyburnonnx.ir.scalars import Size
from pyburnonnx.ir.sizes import broadcast_shapes
from pyburnonnx.ir.values import Operand, Value


def as_value(x: Operand, dtype: DType) -> Value:
    if isinstance(x, Value):
        return x
    return cast(on_host(x), dtype) if isinstance(x, Size) else constant(x, dtype)


def _alike(a: Operand, b: Operand) -> tuple[Value, Value]:
    dtype = next(x.dtype for x in (a, b) if isinstance(x, Value))
    a, b = as_value(a, dtype), as_value(b, dtype)
    if a.dtype is not b.dtype:
        raise Refusal(f"it combines {a.dtype} with {b.dtype}, so the model is invalid")
    return a, b


def _off_device(op: str, evaluate: Callable[..., Any] | None, dtype: DType, *operands: Value) -> Value | None:
    shape = broadcast_shapes(*(x.shape for x in operands))
    if evaluate and (folded := fold(op, evaluate, *operands, shape=shape, dtype=dtype)) is not None:
        return folded
    function = native.operation(op, operands[0].dtype, dtype)
    if function and fits_on_host(*operands, shape=shape):
        return _each(function, dtype, *operands)
    return None


def _each(function: Callable[..., Any], dtype: DType, *operands: Value) -> Value:
    with np.errstate(all="ignore"):
        return on_host(np.frompyfunc(function, len(operands), 1)(*map(elements, operands)), dtype)


def _aligned(x: Value, rank: int) -> Value:
    """On the device first, so that the file keeps a weight in its own shape."""
    return with_rank(device(x), rank)


@dataclass(frozen=True)
class Unary:
    op: str
    evaluate: Callable[[Array], Any] | None
    template: str = ""  # by default a method named `op`
    dtype: DType | None = None

    def __call__(self, x: Value) -> Value:
        result = _off_device(self.op, self.evaluate, self.dtype or x.dtype, x)
        return call(self.template or f"{{}}.{self.op}()", x, op=self.op, dtype=self.dtype) if result is None else result


@dataclass(frozen=True)
class Binary:
    op: str
    evaluate: Callable[[Array, Array], Any]
    template: str
    with_scalar: str = ""  # the template for a native right operand
    mirror: str = ""  # the operation that gives the same with its operands swapped
    neutral: float | None = None  # the right operand that changes nothing
    dtype: DType | None = None

    def __post_init__(self) -> None:
        Value.operators.setdefault(self.op, self)

    def __call__(self, left: Operand, right: Operand) -> Value:
        a, b = _alike(left, right)
        if (result := _off_device(self.op, self.evaluate, self.dtype or a.dtype, a, b)) is not None:
            return result
        shape = broadcast_shapes(a.shape, b.shape)
        rank, scalar = len(shape), scalar_argument(b)
        if scalar is None and scalar_argument(a) is not None:
            if self.mirror:
                return Value.operators[self.mirror](b, a)
            if self.op == "sub" and a.dtype.is_float:
                return -b + a
            if self.op == "div" and a.dtype.is_float and scalar_argument(a) == 1:
                return reciprocal(with_rank(b, rank))
        if scalar is not None and scalar == self.neutral:
            return with_rank(a, rank)
        if scalar is not None and self.with_scalar and a.dtype is not BOOL and scalar == scalar:
            return call(self.with_scalar, _aligned(a, rank), scalar, op=self.op, dtype=self.dtype)
        return call(self.template, _aligned(a, rank), _aligned(b, rank), op=self.op, shape=shape, dtype=self.dtype)


def _divide(a: Array, b: Array) -> Any:
    return (a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b


def _comparison(op: str, evaluate: Callable[[Array, Array], Any], mirror: str) -> Binary:
    return Binary(op, evaluate, f"{{}}.{op}({{}})", f"{{}}.{op}_elem({{}})", mirror, dtype=BOOL)


def _bitwise(name: str, evaluate: Callable[[Array, Array], Any]) -> Binary:
    op = f"bitwise_{name}"
    return Binary(op, evaluate, f"{{}}.{op}({{}})", f"{{}}.{op}_scalar({{}})", "" if "shift" in name else op)


add = Binary("add", np.add, "{} + {}", "{} + {}", "add", neutral=0)
sub = Binary("sub", np.subtract, "{} - {}", "{} - {}", neutral=0)
mul = Binary("mul", np.multiply, "{} * {}", "{} * {}", "mul", neutral=1)
div = Binary("div", _divide, "{} / {}", "{} / {}", neutral=1)
remainder = Binary("remainder", np.mod, "{}.remainder({})")
powf = Binary("powf", np.power, "{}.powf({})", "{}.powf_scalar({})", neutral=1)
equal = _comparison("equal", np.equal, "equal")
lower = _comparison("lower", np.less, "greater")
lower_equal = _comparison("lower_equal", np.less_equal, "greater_equal")
greater = _comparison("greater", np.greater, "lower")
greater_equal = _comparison("greater_equal", np.greater_equal, "lower_equal")
logical_and = Binary("and", np.logical_and, "{}.bool_and({})", mirror="and", neutral=True)
logical_or = Binary("or", np.logical_or, "{}.bool_or({})", mirror="or", neutral=False)
logical_xor = Binary("xor", np.logical_xor, "{}.bool_xor({})", mirror="xor", neutral=False)
bitwise_and = _bitwise("and", np.bitwise_and)
bitwise_or = _bitwise("or", np.bitwise_or)
bitwise_xor = _bitwise("xor", np.bitwise_xor)
shift_left = _bitwise("left_shift", np.left_shift)
shift_right = _bitwise("right_shift", np.right_shift)
# Burn's `max_pair` and `min_pair` lose a NaN on the right.
_float_max = Binary("max", np.maximum, "maximum({}, {})", "{}.clamp_min({})", "max")
_float_min = Binary("min", np.minimum, "minimum({}, {})", "{}.clamp_max({})", "min")
_int_max = Binary("max", np.maximum, "{}.max_pair({})", "{}.clamp_min({})", "max")
_int_min = Binary("min", np.minimum, "{}.min_pair({})", "{}.clamp_max({})", "min")

negate = Unary("neg", np.negative, "-{}")
_not = Unary("not", np.logical_not, "{}.bool_not()")
absolute = Unary("abs", np.abs)
sign = Unary("sign", np.sign)
floor = Unary("floor", np.floor)
ceil = Unary("ceil", np.ceil)
round_even = Unary("round", np.rint)
reciprocal = Unary("recip", np.reciprocal)
sqrt = Unary("sqrt", np.sqrt)
exp = Unary("exp", np.exp)
log = Unary("log", np.log)
log1p = Unary("log1p", np.log1p)
sin = Unary("sin", np.sin)
cos = Unary("cos", np.cos)
tanh = Unary("tanh", np.tanh)
erf = Unary("erf", None)
sigmoid = Unary("sigmoid", lambda a: 1 / (1 + np.exp(-a)), "sigmoid({})")
is_nan = Unary("is_nan", np.isnan, dtype=BOOL)
is_inf = Unary("is_inf", np.isinf, dtype=BOOL)


def logical_not(x: Value) -> Value:
    return node.args[0] if (node := made_by(x, "not")) else _not(x)


Value.operators.update({"neg": negate, "not": logical_not})


def _extreme(of_floats: Binary, of_ints: Binary, left: Operand, right: Operand) -> Value:
    a, b = _alike(left, right)
    a, b = (b, a) if scalar_argument(b) is None and scalar_argument(a) is not None else (a, b)
    return (of_floats if a.dtype.is_float else of_ints)(a, b)


maximum = partial(_extreme, _float_max, _int_max)
minimum = partial(_extreme, _float_min, _int_min)
Value.operators.update({"max": maximum, "min": minimum})


def square(x: Value) -> Value:
    return Unary("square", np.square)(x) if x.dtype.is_float else x * x


def clip(x: Value, low: Operand | None, high: Operand | None) -> Value:
    """`high` wins if the limits cross."""
    if low is not None and high is not None:
        ends = [known(as_value(limit, x.dtype)) for limit in (low, high)]
        plain = all(end is not None and end.ndim == 0 for end in ends) and ends[0] <= ends[1]  # type: ignore[operator]
        if plain and known(x) is None and not fits_on_host(x, shape=x.shape):
            return call("{}.clamp({}, {})", x, *(scalar_argument(as_value(limit, x.dtype)) for limit in (low, high)))
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def where(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    a, b = _alike(if_true, if_false)
    shape = broadcast_shapes(condition.shape, a.shape, b.shape)
    if (folded := fold("where", np.where, condition, a, b, shape=shape, dtype=a.dtype)) is not None:
        return folded
    if fits_on_host(condition, a, b, shape=shape):
        return _each(partial(native.choose, a.dtype), a.dtype, condition, a, b)
    if (mask := known(condition)) is not None and (mask.all() or not mask.any()):
        return expand(a if mask.all() else b, shape)
    if scalar_argument(a) is None and scalar_argument(b) is not None:
        condition, a, b = ~condition, b, a
    base, hidden = expand(b, shape), _aligned(condition, len(shape))
    if (fill := scalar_argument(a)) is not None:
        return call("{}.mask_fill({}, {})", base, hidden, fill)
    return call("{}.mask_where({}, {})", base, hidden, _aligned(a, len(shape)))


def cast(x: Value, dtype: DType) -> Value:
    """`x` as `dtype`. To a type that Burn lacks, the values must already be ones that the type has."""
    source, target = x.dtype.held_as, dtype.held_as
    if x.dtype is dtype:
        return x
    if (folded := fold(("cast", dtype), lambda a: a.astype(source.numpy), x, shape=x.shape, dtype=dtype)) is not None:
        return folded
    if x.dtype in native.CONVERTIBLE and dtype in native.CONVERTIBLE and fits_on_host(x, shape=x.shape):
        return _each(lambda element: native.convert(element, source, target), dtype, x)
    if (node := made_by(x, "cast")) and _holds(x.dtype, node.args[0].dtype):
        return cast(node.args[0], dtype)
    if source is target:
        template = "{}"
    elif target is BOOL:
        template = "{}.bool()"
    else:
        template = f"{{}}.cast({target.kind * (source.kind != target.kind)}DType::{target.name})"
    return call(template, x, op="cast", dtype=dtype)


def _holds(wide: DType, narrow: DType) -> bool:
    """Whether a cast from `narrow` to `wide` loses nothing, and a further cast cannot tell that it was made."""
    if narrow is BOOL:
        return wide is wide.held_as
    if wide.kind != narrow.kind or wide is not wide.held_as or narrow is not narrow.held_as:
        return False
    return wide.bits > narrow.bits and (narrow.is_unsigned or not wide.is_unsigned)


def widened(x: Value) -> Value:
    """`x` in a type that can accumulate: half precision becomes f32."""
    return cast(x, F32) if x.dtype.is_half else x


def as_indices(x: Value) -> Value:
    return cast(x, I64)
