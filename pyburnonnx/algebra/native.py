"""Element-wise operations on native scalars, so that shape arithmetic never touches the device."""

from collections.abc import Callable
from functools import partial

from pyburnonnx.ir import sizes
from pyburnonnx.ir.dtypes import BOOL, F32, F64, I32, I64, DType
from pyburnonnx.ir.scalars import Calculate, Dim, Element, Native, Scalar, Size, bounds, compute

# Longer polynomials get a name, so that a chain of products cannot grow without bound.
MOST_TERMS = 6


def _compact(dim: Dim) -> Dim:
    large = isinstance(dim, Size) and max(len(dim.terms), len(dim.terms[0][0])) > MOST_TERMS
    return sizes.named(dim) if large else dim


INTEGER: dict[str, Callable[..., Element]] = {
    "add": lambda a, b: _compact(a + b),
    "sub": lambda a, b: _compact(a - b),
    "mul": lambda a, b: _compact(a * b),
    "div": sizes.truncated_div,
    "remainder": sizes.modulo,
    "neg": lambda a: -a,
    "abs": lambda a: sizes.maximum(a, -a),
    "max": sizes.maximum,
    "min": sizes.minimum,
    "equal": sizes.equal,
    "lower": sizes.less,
    "lower_equal": lambda a, b: sizes.less(a, b + 1),
    "greater": lambda a, b: sizes.less(b, a),
    "greater_equal": lambda a, b: sizes.less(b, a + 1),
}
FLOAT = {"add", "sub", "mul", "div", "neg", "abs", "floor", "ceil"}
FLOAT |= {"equal", "lower", "lower_equal", "greater", "greater_equal"}
LOGIC = {"and", "or", "xor", "not"}
CONVERTIBLE = (BOOL, I32, I64, F32, F64)


def operation(function: str, dtype: DType, result: DType) -> Callable[..., Element] | None:
    """What performs `function` on elements of this type, if the host can."""
    if dtype in (I64, I32):
        return INTEGER.get(function)
    if dtype in (F32, F64) and function in FLOAT:
        return partial(_calculated, function, dtype, result)
    return partial(_logic, function) if dtype is BOOL and function in LOGIC else None


def _calculated(function: str, dtype: DType, result: DType, *operands: Element) -> Scalar:
    return compute(Calculate(function, tuple(Native(operand, dtype) for operand in operands)), Scalar(result))


def _logic(function: str, a: Element, b: Element = False) -> Element:
    if function == "not":
        return not a if isinstance(a, bool) else compute(Calculate("not", (a,)), Scalar(BOOL))
    if a is b:
        return False if function == "xor" else a
    if isinstance(a, bool) or isinstance(b, bool):
        certain, other = (a, b) if isinstance(a, bool) else (b, a)
        if function == "xor":
            return _logic("not", other) if certain else other
        is_neutral = certain == (function == "and")
        return other if is_neutral else certain
    return compute(Calculate(function, (a, b)), Scalar(BOOL))


def choose(dtype: DType, condition: sizes.Condition, a: Element, b: Element) -> Element:
    """`a` if `condition` holds, or else `b`."""
    if dtype.is_int and dtype is not DType.U64 and isinstance(a, Dim) and isinstance(b, Dim):
        return sizes.select(condition, a, b)
    if isinstance(condition, bool) or a == b:
        return a if condition else b
    if dtype is BOOL:
        return _logic("or", _logic("and", condition, a), _logic("and", _logic("not", condition), b))
    return compute(Calculate("chosen", (condition, Native(a, dtype), Native(b, dtype))), Scalar(dtype))


def convert(element: Element, source: DType, target: DType) -> Element:
    """A cast between two `CONVERTIBLE` types."""
    if not isinstance(element, Size | Scalar):
        converted: Element = target.numpy.type(source.numpy.type(element)).item()
        return converted
    if source is BOOL and isinstance(element, Scalar):
        return choose(target, element, *((1, 0) if target.is_int else (1.0, 0.0)))
    if target is BOOL and isinstance(element, Size):
        return _logic("not", sizes.equal(element, 0))
    if target is BOOL:
        return _logic("not", _calculated("equal", source, BOOL, element, 0.0))
    if isinstance(element, Size) and target.is_int:
        # Exporters narrow shapes to i32, which is safe for every tensor that they can hold.
        of_sizes = all(scalar.is_size for scalar in element.parts())
        if target is I64 or of_sizes or max(map(abs, bounds(element))) < 2**31:
            return element
    scalar = _calculated("cast", I64 if source.is_int else source, target, element)
    return Size.of(scalar) if target.is_int else scalar
