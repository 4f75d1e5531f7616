"""Arithmetic on sizes beyond sums and products. What bounds or algebra can decide emits no code."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence

from pyburnonnx.errors import Refusal
from pyburnonnx.ir import assumptions
from pyburnonnx.ir.builder import builder
from pyburnonnx.ir.dtypes import BOOL, I64
from pyburnonnx.ir.scalars import (
    I64_RANGE,
    Bounds,
    Calculate,
    Dim,
    Native,
    Scalar,
    Shape,
    Size,
    bounds,
    compute,
    polynomial,
    terms,
)

Condition = bool | Scalar
LONGEST_SUM = 256  # terms


def nonnegative(*dims: Dim) -> bool:
    """Whether the bounds prove it; false means only that it is not known."""
    return all(bounds(dim)[0] >= 0 for dim in dims)


def positive(*dims: Dim) -> bool:
    """Whether none of these sizes can be 0."""
    return all(bounds(dim)[0] > 0 for dim in dims)


def _integer(function: str, *operands: Dim | Scalar, signed: bool, within: Bounds) -> Size:
    """The result of `function`: an i64 if `signed`, or else a size."""
    low, high = max(within[0], I64_RANGE[0] if signed else 0), min(within[1], I64_RANGE[1])
    result = Scalar(I64 if signed else None, (low, high))
    return Size.of(compute(Calculate(function, _typed(operands, signed)), result))


def _comparison(function: str, difference: Dim) -> Scalar:
    sides = _split(difference)
    return compute(Calculate(function, _typed(sides, signed=not nonnegative(*sides))), Scalar(BOOL))


def _typed(operands: Sequence[Dim | Scalar], signed: bool) -> tuple[Dim | Scalar | Native, ...]:
    return tuple(Native(x, I64) if signed and not isinstance(x, Scalar) else x for x in operands)


def _made_by(function: str, dim: Dim) -> list[Dim]:
    """The operands, if `dim` is the result of `function`."""
    op = dim.scalar.op if isinstance(dim, Size) and dim.scalar else None
    if not isinstance(op, Calculate) or op.function != function:
        return []
    elements = (x.element if isinstance(x, Native) else x for x in op.inputs)
    return [x for x in elements if isinstance(x, int | Size)]


def _split(dim: Dim) -> tuple[Dim, Dim]:
    """`(p, n)` with `dim == p - n`, and no negative coefficient in either."""
    positive = polynomial(term for term in terms(dim) if term[1] > 0)
    return positive, positive - dim


def named(dim: Dim) -> Dim:
    """`dim` as a single variable."""
    return _integer("size", dim, signed=not nonnegative(dim), within=bounds(dim)) if isinstance(dim, Size) else dim


def total(dims: Iterable[Dim]) -> Dim:
    """The sum. A long one gets a name, so that each step of a chain of sums costs the same."""
    result = polynomial(term for dim in dims for term in terms(dim))
    return named(result) if len(terms(result)) > LONGEST_SUM else result


def as_size(dim: Dim) -> Dim:
    """`dim`, which the caller knows not to be negative."""
    if isinstance(dim, int) or nonnegative(dim):
        return dim
    return _integer("size", dim, signed=False, within=bounds(dim))


def minimum(a: Dim, b: Dim) -> Dim:
    low, high = bounds(a - b)
    if high <= 0 or b in _made_by("min", a):
        return a
    if low >= 0 or a in _made_by("min", b):
        return b
    a, b = (b, a) if isinstance(a, int) else (a, b)
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    return _integer("min", a, b, signed=not nonnegative(a, b), within=(min(a_low, b_low), min(a_high, b_high)))


def maximum(a: Dim, b: Dim) -> Dim:
    low, high = bounds(a - b)
    if low >= 0 or high <= 0:
        return a if low >= 0 else b
    a, b = (b, a) if isinstance(a, int) else (a, b)
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    within = max(a_low, b_low), max(a_high, b_high)
    if b == 0 and nonnegative(*_split(a)):
        return _integer("excess", *_split(a), signed=False, within=within)
    return _integer("max", a, b, signed=not nonnegative(a, b), within=within)


def clamp(dim: Dim, low: Dim, high: Dim) -> Dim:
    """`dim` within `low..=high`; `high` wins if they cross."""
    if nonnegative(dim - low):
        return minimum(dim, high)
    return maximum(dim, low) if nonnegative(high - dim, high - low) else minimum(maximum(dim, low), high)


def exact_quotient(a: Dim, b: Dim) -> Dim | None:
    """`a / b`, if `b` is a single term that divides every term of `a`."""
    (divisor, factor), *others = terms(b)
    if others or not factor or any(n % factor or Counter(divisor) - Counter(m) for m, n in terms(a)):
        return None
    return polynomial((tuple((Counter(m) - Counter(divisor)).elements()), n // factor) for m, n in terms(a))


def floor_div(a: Dim, b: Dim) -> Dim:
    """`a / b` rounded down, for operands that the caller knows not to be negative."""
    if b == 0:
        raise Refusal("it divides a size by zero")
    if isinstance(a, int) and isinstance(b, int):
        return a // b
    offset = dict(terms(a)).get((), 0)
    if (exact := exact_quotient(a, b)) is not None:
        return exact
    if isinstance(b, int):
        if (exact := exact_quotient(a - offset, b)) is not None:
            return exact + offset // b
        if (offset + 1) % b == 0 and nonnegative(a - offset):
            return ceil_div(a - offset, b) + (offset + 1) // b - 1
    divisor = bounds(b)
    within = bounds(a)[0] // max(divisor[1], 1), bounds(a)[1] // max(divisor[0], 1)
    return _integer("quotient", a if isinstance(b, int) else named(a), b, signed=False, within=within)


def ceil_div(a: Dim, b: Dim) -> Dim:
    """`a / b` rounded up, for operands that the caller knows not to be negative."""
    if b == 0 or (isinstance(a, int) and isinstance(b, int)):
        return floor_div(a + b - 1, b)
    if (exact := exact_quotient(a, b)) is not None:
        return exact
    if inner := _made_by("ceiling", a):
        return ceil_div(inner[0], inner[1] * b)
    return _integer("ceiling", a, b, signed=False, within=(min(bounds(a)[0], 1), bounds(a)[1]))


def truncated_div(a: Dim, b: Dim) -> Dim:
    if nonnegative(a, b):
        return floor_div(a, b)
    if (exact := exact_quotient(a, b)) is not None:
        return exact
    return _integer("quotient", named(a), b, signed=True, within=I64_RANGE)


def modulo(a: Dim, b: Dim) -> Dim:
    """The remainder with the sign of `b`."""
    if b == 0:
        raise Refusal("it divides a size by zero")
    if exact_quotient(a, b) is not None:
        return 0
    if isinstance(a, int) and isinstance(b, int):
        return a % b
    if nonnegative(b):
        return _integer("remainder", a, b, signed=not nonnegative(a), within=(0, bounds(b)[1] - 1))
    rest = a - truncated_div(a, b) * b
    return select(less(rest * (select(less(b, 0), -1, 1)), 0), rest + b, rest)


def less(a: Dim, b: Dim) -> Condition:
    low, high = bounds(a - b)
    if high < 0 or low >= 0:
        return high < 0
    return _comparison("less", a - b)


def equal(a: Dim, b: Dim) -> Condition:
    low, high = bounds(a - b)
    if low > 0 or high < 0 or low == high:
        return low == high == 0
    return _comparison("equal", a - b)


def select(condition: Condition, a: Dim, b: Dim) -> Dim:
    if isinstance(condition, bool) or a == b:
        return a if condition else b
    ends = (*bounds(a), *bounds(b))
    return _integer("chosen", condition, a, b, signed=not nonnegative(a, b), within=(min(ends), max(ends)))


def wrapped(index: Dim, size: Dim) -> Dim:
    """A position that counts from the end if it is negative."""
    return select(less(index, 0), index + size, index)


def broadcast(a: Dim, b: Dim) -> Dim:
    """The size of an axis on which operands of sizes `a` and `b` meet."""
    if a == b or b == 1 or a == 1:
        return b if a == 1 else a
    if isinstance(a, int) and isinstance(b, int):
        raise Refusal(f"sizes {a} and {b} do not broadcast, so the model is invalid")
    assumptions.broadcast(a, b)
    if isinstance(a, int) or isinstance(b, int):
        return a if isinstance(a, int) else b
    if a.scalar and b.scalar and a.scalar.label and a.scalar.label == b.scalar.label:
        return _unite(a.scalar, b.scalar)
    for whole, part in ((a, b), (b, a)):
        if _is_cropped(part, whole) or _sources(part) <= _sources(whole):
            return whole
    result = _integer("broadcast", a, b, signed=False, within=(0, max(a.bounds[1], b.bounds[1])))
    builder().learn(("sources", result), _sources(a) | _sources(b))
    return result


def _is_cropped(part: Size, whole: Size) -> bool:
    """Whether `part` is `whole` up to a limit above 1, as when a table of positions is cut to the input's length."""
    operands = _made_by("min", part)
    return bool(operands) and operands[0] == whole and bounds(operands[1])[0] > 1


def _sources(size: Size) -> frozenset[Size]:
    """The sizes that were broadcast to give `size`."""
    return builder().recall(("sources", size), frozenset([size]))


def _unite(a: Scalar, b: Scalar) -> Size:
    """Input axes of one name that meet in an operator are equal.

    A name alone proves nothing: some exporters give one name to axes of different lengths.
    """
    first, second = sorted((a.same_as, b.same_as), key=lambda scalar: scalar.serial)
    if first is not second:
        followers = builder().cached("followers", dict[Scalar, list[Scalar]], everywhere=True)
        for axis in (second, *followers.pop(second, ())):
            axis.same_as = first
            followers.setdefault(first, []).append(axis)
    return Size.of(first)


def broadcast_shapes(*shapes: Sequence[Dim]) -> Shape:
    result: list[Dim] = []
    for dims in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        size: Dim = 1
        for dim in dims:
            size = broadcast(size, dim)
        result.append(size)
    return tuple(reversed(result))


def agree(a: Dim, b: Dim) -> Dim:
    """The better known of two sizes that the operator needs to be equal."""
    if isinstance(a, int) and isinstance(b, int) and a != b:
        raise Refusal(f"sizes {a} and {b} must be equal, so the model is invalid")
    assumptions.equal(a, b)
    return b if isinstance(b, int) else a
