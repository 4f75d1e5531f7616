"""Element-wise operations, with NumPy's broadcasting. A Python number takes the type of the other operand."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from pyburnonnx.algebra import native
from pyburnonnx.algebra.homes import (
    apply,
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
from pyburnonnx.algebra.movement import expand, with_rank
from pyburnonnx.errors import Refusal
from pyburnonnx.ir import ops
from pyburnonnx.ir.dtypes import BOOL, F32, I64, Array, DType
from pyburnonnx.ir.scalars import Element, Size
from pyburnonnx.ir.sizes import broadcast_shapes
from pyburnonnx.ir.values import Operand, Tensor, Value


def as_value(x: Operand, dtype: DType) -> Value:
    """A number or a size as a value of this type. A value stays as it is."""
    if isinstance(x, Value):
        return x
    return cast(on_host(x), dtype) if isinstance(x, Size) else constant(x, dtype)


def _alike(a: Operand, b: Operand) -> tuple[Value, Value]:
    dtype = next(x.dtype for x in (a, b) if isinstance(x, Value))
    a, b = as_value(a, dtype), as_value(b, dtype)
    if a.dtype is not b.dtype:
        raise Refusal(f"it combines {a.dtype} with {b.dtype}, so the model is invalid")
    return a, b


def _off_device(op: str, evaluate: Callable[..., ArrayLike] | None, dtype: DType, *operands: Value) -> Value | None:
    shape = broadcast_shapes(*(x.shape for x in operands))
    if evaluate and (folded := fold(op, evaluate, *operands, shape=shape, dtype=dtype)) is not None:
        return folded
    function = native.operation(op, operands[0].dtype, dtype)
    if function and fits_on_host(*operands, shape=shape):
        return _each(function, dtype, *operands)
    return None


def _each(function: Callable[..., Element], dtype: DType, *operands: Value) -> Value:
    with np.errstate(all="ignore"):
        return on_host(np.frompyfunc(function, len(operands), 1)(*map(elements, operands)), dtype)


def _aligned(x: Value, rank: int) -> Tensor:
    """On the device first, so that the file keeps a weight in its own shape."""
    return device(with_rank(device(x), rank))


@dataclass(frozen=True)
class Unary:
    function: str
    evaluate: Callable[[Array], ArrayLike] | None = None  # folds a constant
    dtype: DType | None = None  # of the result, if it is not the operand's

    def __call__(self, x: Value) -> Value:
        result = _off_device(self.function, self.evaluate, self.dtype or x.dtype, x)
        return apply(ops.Unary(self.function, device(x)), x, dtype=self.dtype) if result is None else result


@dataclass(frozen=True)
class Binary:
    function: str
    evaluate: Callable[[Array, Array], ArrayLike]
    mirror: str = ""  # the function that gives the same with its operands swapped
    neutral: float | None = None  # the right operand that changes nothing
    dtype: DType | None = None  # of the result, if it is not the operands'
    takes_scalar: bool = True  # whether its right operand may be native

    def __post_init__(self) -> None:
        Value.operators.setdefault(self.function, self)

    def __call__(self, left: Operand, right: Operand) -> Value:
        a, b = _alike(left, right)
        if (result := _off_device(self.function, self.evaluate, self.dtype or a.dtype, a, b)) is not None:
            return result
        shape = broadcast_shapes(a.shape, b.shape)
        rank, scalar = len(shape), scalar_argument(b)
        if scalar is None and scalar_argument(a) is not None:
            if self.mirror:
                return Value.operators[self.mirror](b, a)
            if self.function == "sub" and a.dtype.is_float:
                return -b + a
            if self.function == "div" and a.dtype.is_float and scalar_argument(a) == 1:
                return reciprocal(with_rank(b, rank))
        if scalar is not None and scalar == self.neutral:
            return with_rank(a, rank)
        x, is_nan = _aligned(a, rank), scalar != scalar
        if scalar is not None and self.takes_scalar and a.dtype is not BOOL and not is_nan:
            return apply(ops.Binary(self.function, x, scalar), x, dtype=self.dtype)
        return apply(ops.Binary(self.function, x, _aligned(b, rank)), x, shape, self.dtype)


def _divide(a: Array, b: Array) -> ArrayLike:
    quotient: Array = (a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b
    return quotient


add = Binary("add", np.add, mirror="add", neutral=0)
sub = Binary("sub", np.subtract, neutral=0)
mul = Binary("mul", np.multiply, mirror="mul", neutral=1)
div = Binary("div", _divide, neutral=1)
remainder = Binary("remainder", np.mod, takes_scalar=False)
powf = Binary("powf", np.power, neutral=1)
equal = Binary("equal", np.equal, mirror="equal", dtype=BOOL)
lower = Binary("lower", np.less, mirror="greater", dtype=BOOL)
lower_equal = Binary("lower_equal", np.less_equal, mirror="greater_equal", dtype=BOOL)
greater = Binary("greater", np.greater, mirror="lower", dtype=BOOL)
greater_equal = Binary("greater_equal", np.greater_equal, mirror="lower_equal", dtype=BOOL)
logical_and = Binary("and", np.logical_and, mirror="and", neutral=True)
logical_or = Binary("or", np.logical_or, mirror="or", neutral=False)
logical_xor = Binary("xor", np.logical_xor, mirror="xor", neutral=False)
bitwise_and = Binary("bitwise_and", np.bitwise_and, mirror="bitwise_and")
bitwise_or = Binary("bitwise_or", np.bitwise_or, mirror="bitwise_or")
bitwise_xor = Binary("bitwise_xor", np.bitwise_xor, mirror="bitwise_xor")
shift_left = Binary("bitwise_left_shift", np.left_shift)
shift_right = Binary("bitwise_right_shift", np.right_shift)
_max = Binary("max", np.maximum, mirror="max")
_min = Binary("min", np.minimum, mirror="min")

negate = Unary("neg", np.negative)
_not = Unary("not", np.logical_not)
absolute = Unary("abs", np.abs)
sign = Unary("sign", np.sign)
floor = Unary("floor", np.floor)
ceil = Unary("ceil", np.ceil)
round_even = Unary("round", np.rint)
reciprocal = Unary("recip", np.reciprocal)
sqrt = Unary("sqrt", np.sqrt)
_square = Unary("square", np.square)
exp = Unary("exp", np.exp)
log = Unary("log", np.log)
log1p = Unary("log1p", np.log1p)
sin = Unary("sin", np.sin)
cos = Unary("cos", np.cos)
tanh = Unary("tanh", np.tanh)
erf = Unary("erf")
sigmoid = Unary("sigmoid", lambda a: 1 / (1 + np.exp(-a)))
relu = Unary("relu")
silu = Unary("silu")
hard_swish = Unary("hard_swish")
is_nan = Unary("is_nan", np.isnan, dtype=BOOL)
is_inf = Unary("is_inf", np.isinf, dtype=BOOL)


def logical_not(x: Value) -> Value:
    match x:
        case Tensor(op=ops.Unary("not", negated)):
            return negated
    return _not(x)


Value.operators.update({"neg": negate, "not": logical_not})


def _extreme(function: Binary, left: Operand, right: Operand) -> Value:
    a, b = _alike(left, right)
    return function(b, a) if scalar_argument(b) is None and scalar_argument(a) is not None else function(a, b)


maximum = partial(_extreme, _max)
minimum = partial(_extreme, _min)
Value.operators.update({"max": maximum, "min": minimum})


def square(x: Value) -> Value:
    return _square(x) if x.dtype.is_float else x * x


def clip(x: Value, low: Operand | None, high: Operand | None) -> Value:
    """`high` wins if the limits cross."""
    if low is not None and high is not None:
        limits = as_value(low, x.dtype), as_value(high, x.dtype)
        least, most = map(known, limits)
        ordered = least is not None and most is not None and least.ndim == most.ndim == 0 and least <= most
        if ordered and known(x) is None and not fits_on_host(x, shape=x.shape):
            first, last = map(scalar_argument, limits)
            assert first is not None and last is not None
            return apply(ops.Clamp(device(x), first, last), x)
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
        return apply(ops.MaskFill(device(base), hidden, fill), base)
    return call("mask_where", base, hidden, _aligned(a, len(shape)))


def cast(x: Value, dtype: DType) -> Value:
    """`x` as `dtype`. To a type that Burn lacks, the values must already be ones that the type has."""
    source, target = x.dtype.on_device, dtype.on_device
    if x.dtype is dtype:
        return x
    if (folded := fold(("cast", dtype), lambda a: a.astype(source.numpy), x, shape=x.shape, dtype=dtype)) is not None:
        return folded
    if x.dtype in native.CONVERTIBLE and dtype in native.CONVERTIBLE and fits_on_host(x, shape=x.shape):
        return _each(lambda element: native.convert(element, source, target), dtype, x)
    if isinstance(x, Tensor) and isinstance(x.op, ops.Cast) and _holds(x.dtype, x.op.x.dtype):
        return cast(x.op.x, dtype)
    return apply(ops.Cast(device(x)), x, dtype=dtype)


def _holds(wide: DType, narrow: DType) -> bool:
    """Whether a cast from `narrow` to `wide` loses nothing, and a further cast cannot tell that it was made."""
    if narrow is BOOL:
        return wide is wide.on_device
    if wide.kind != narrow.kind or wide is not wide.on_device or narrow is not narrow.on_device:
        return False
    return wide.bits > narrow.bits and (narrow.is_unsigned or not wide.is_unsigned)


def widened(x: Value) -> Value:
    """`x` in a type that can accumulate: half precision becomes f32."""
    return cast(x, F32) if x.dtype.is_half else x


def as_indices(x: Value) -> Value:
    return cast(x, I64)
