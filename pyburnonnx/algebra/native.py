"""Element-wise operations on native scalars, so that shape arithmetic never touches the device."""

from collections.abc import Callable
from typing import Any

from pyburnonnx.ir import sizes
from pyburnonnx.ir.dtypes import BOOL, F32, F64, I32, I64, DType
from pyburnonnx.ir.scalars import Dim, Native, Scalar, Size, bounds, compute

# Longer polynomials get a name, so that a chain of products cannot grow without bound.
MOST_TERMS = 6


def _compact(dim: Dim) -> Dim:
    large = isinstance(dim, Size) and max(len(dim.terms), len(dim.terms[0][0])) > MOST_TERMS
    return sizes.named(dim) if large else dim


INTEGER: dict[str, Callable[..., Any]] = {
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
FLOAT = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "div": "{} / {}",
    "neg": "-{}",
    "abs": "{}.abs()",
    "floor": "floor({}.into()) as _",
    "ceil": "ceil({}.into()) as _",
    "equal": "{} == {}",
    "lower": "{} < {}",
    "lower_equal": "{} <= {}",
    "greater": "{} > {}",
    "greater_equal": "{} >= {}",
}
LOGIC = {"and": "{} && {}", "or": "{} || {}", "xor": "{} != {}", "not": "!{}"}


def operation(op: str, dtype: DType, result: DType) -> Callable[..., Any] | None:
    """The function of elements that performs `op`, if the host has one for this type."""
    if dtype in (I64, I32):
        return INTEGER.get(op)
    template = {F32: FLOAT, F64: FLOAT, BOOL: LOGIC}.get(dtype, {}).get(op)
    if template is None:
        return None
    spelling = template.replace(".into()) as _", ".into()) as f32" if dtype is F32 else ")")
    return lambda *operands: (
        _logic(op, *operands) if dtype is BOOL else _compute(op, spelling, dtype, result, *operands)
    )


def _compute(op: str, template: str, dtype: DType, result: DType, *operands: Any) -> Scalar:
    return compute(op, template, *(Native(operand, dtype) for operand in operands), rust=result.rust)


def _logic(op: str, a: Any, b: Any = None) -> Any:
    if op == "not":
        return not a if isinstance(a, bool) else compute(op, LOGIC[op], a, rust="bool")
    if a is b:
        return False if op == "xor" else a
    if isinstance(a, bool) or isinstance(b, bool):
        certain, other = (a, b) if isinstance(a, bool) else (b, a)
        if op == "xor":
            return _logic("not", other) if certain else other
        return other if certain == (op == "and") else certain
    return compute(op, LOGIC[op], a, b, rust="bool")


def choose(dtype: DType, condition: Any, a: Any, b: Any) -> Any:
    if dtype.is_int and dtype is not DType.U64:
        return sizes.select(condition, a, b)
    if isinstance(condition, bool) or a == b:
        return a if condition else b
    if dtype is BOOL:
        return _logic("or", _logic("and", condition, a), _logic("and", _logic("not", condition), b))
    return compute(
        "chosen", "if {} {{ {} }} else {{ {} }}", condition, Native(a, dtype), Native(b, dtype), rust=dtype.rust
    )


CONVERTIBLE = (BOOL, I32, I64, F32, F64)


def convert(element: Any, source: DType, target: DType) -> Any:
    """A cast between two `CONVERTIBLE` types."""
    if not isinstance(element, Size | Scalar):
        return target.numpy.type(source.numpy.type(element)).item()
    if source is BOOL:
        return choose(target, element, *((1, 0) if target.is_int else (1.0, 0.0)))
    if target is BOOL:
        zero = (
            sizes.equal(element, 0)
            if isinstance(element, Size)
            else _compute("equal", "{} == {}", source, BOOL, element, 0.0)
        )
        return _logic("not", zero)
    if isinstance(element, Size) and target.is_int:
        # Exporters narrow shapes to i32, which is safe for every tensor that they can hold.
        of_sizes = all(scalar.rust == "usize" for scalar in element.parts())
        if target is I64 or of_sizes or max(map(abs, bounds(element))) < 2**31:
            return element
    scalar = compute(
        "cast", f"{{}} as {target.rust}", Native(element, I64 if source.is_int else source), rust=target.rust
    )
    return Size.of(scalar) if target.is_int else scalar
