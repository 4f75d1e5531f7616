"""Arithmetic on sizes beyond sums and products. What bounds or algebra can decide emits no code."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from pyburnonnx.errors import Refusal
from pyburnonnx.ir.builder import builder
from pyburnonnx.ir.dtypes import I64
from pyburnonnx.ir.scalars import (
    I64_RANGE,
    Bounds,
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
    return all(bounds(dim)[0] >= 0 for dim in dims)


def _integer(op: str, template: str, *args: Any, rust: str, within: Bounds) -> Size:
    low, high = max(within[0], 0 if rust == "usize" else I64_RANGE[0]), min(within[1], I64_RANGE[1])
    return Size.of(compute(op, template, *args, rust=rust, within=(low, high)))


def _alike(*dims: Dim) -> tuple[str, list[Any]]:
    """One Rust type that holds all of `dims`, and the dims as arguments of that type."""
    return ("usize", list(dims)) if nonnegative(*dims) else ("i64", [Native(dim, I64) for dim in dims])


def _made_by(op: str, dim: Dim) -> tuple[Any, ...]:
    """The operands, if `dim` is the result of `op`."""
    node = dim.scalar.producer if isinstance(dim, Size) and dim.scalar else None
    if node is None or node.op != op:
        return ()
    return tuple(arg.element if isinstance(arg, Native) else arg for arg in node.args)


def _split(dim: Dim) -> tuple[Dim, Dim]:
    """`(p, n)` with `dim == p - n`, and no negative coefficient in either."""
    positive = polynomial(term for term in terms(dim) if term[1] > 0)
    return positive, positive - dim


def named(dim: Dim) -> Dim:
    """`dim` as a single variable."""
    rust, args = _alike(dim)
    return _integer("size", "{}", *args, rust=rust, within=bounds(dim)) if isinstance(dim, Size) else dim


def total(dims: Iterable[Dim]) -> Dim:
    """The sum. A long one gets a name, so that each step of a chain of sums costs the same."""
    result = polynomial(term for dim in dims for term in terms(dim))
    return named(result) if len(terms(result)) > LONGEST_SUM else result


def as_size(dim: Dim) -> Dim:
    """`dim`, which the caller knows not to be negative."""
    if isinstance(dim, int) or nonnegative(dim):
        return dim
    return _integer("size", "{}", dim, rust="usize", within=bounds(dim))


def minimum(a: Dim, b: Dim) -> Dim:
    low, high = bounds(a - b)
    if high <= 0 or b in _made_by("min", a):
        return a
    if low >= 0 or a in _made_by("min", b):
        return b
    rust, args = _alike(*((b, a) if isinstance(a, int) else (a, b)))
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    return _integer("min", "{}.min({})", *args, rust=rust, within=(min(a_low, b_low), min(a_high, b_high)))


def maximum(a: Dim, b: Dim) -> Dim:
    low, high = bounds(a - b)
    if low >= 0 or high <= 0:
        return a if low >= 0 else b
    a, b = (b, a) if isinstance(a, int) else (a, b)
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    within = max(a_low, b_low), max(a_high, b_high)
    if b == 0 and nonnegative(*_split(a)):
        return _integer("excess", "usize::saturating_sub({}, {})", *_split(a), rust="usize", within=within)
    rust, args = _alike(a, b)
    return _integer("max", "{}.max({})", *args, rust=rust, within=within)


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
    return _integer("quotient", "{} / {}", a if isinstance(b, int) else named(a), b, rust="usize", within=within)


def ceil_div(a: Dim, b: Dim) -> Dim:
    """`a / b` rounded up, for operands that the caller knows not to be negative."""
    if b == 0 or (isinstance(a, int) and isinstance(b, int)):
        return floor_div(a + b - 1, b)
    if (exact := exact_quotient(a, b)) is not None:
        return exact
    if inner := _made_by("ceiling", a):
        return ceil_div(inner[0], inner[1] * b)
    template = "usize::div_ceil({}, {})" if isinstance(a, int) else "{}.div_ceil({})"
    return _integer("ceiling", template, a, b, rust="usize", within=(min(bounds(a)[0], 1), bounds(a)[1]))


def truncated_div(a: Dim, b: Dim) -> Dim:
    if nonnegative(a, b):
        return floor_div(a, b)
    if (exact := exact_quotient(a, b)) is not None:
        return exact
    return _integer("quotient", "{} / {}", Native(named(a), I64), Native(b, I64), rust="i64", within=I64_RANGE)


def modulo(a: Dim, b: Dim) -> Dim:
    """The remainder with the sign of `b`."""
    if b == 0:
        raise Refusal("it divides a size by zero")
    if exact_quotient(a, b) is not None:
        return 0
    if isinstance(a, int) and isinstance(b, int):
        return a % b
    if nonnegative(b):
        rust, args = _alike(a, b)
        template = "{} % {}" if rust == "usize" else "{}.rem_euclid({})"
        return _integer("remainder", template, *args, rust=rust, within=(0, bounds(b)[1] - 1))
    rest = a - truncated_div(a, b) * b
    return select(less(rest * (select(less(b, 0), -1, 1)), 0), rest + b, rest)


def less(a: Dim, b: Dim) -> Condition:
    low, high = bounds(a - b)
    if high < 0 or low >= 0:
        return high < 0
    return compute("less", "{} < {}", *_alike(*_split(a - b))[1], rust="bool")


def equal(a: Dim, b: Dim) -> Condition:
    low, high = bounds(a - b)
    if low > 0 or high < 0 or low == high:
        return low == high == 0
    return compute("equal", "{} == {}", *_alike(*_split(a - b))[1], rust="bool")


def select(condition: Condition, a: Dim, b: Dim) -> Dim:
    if isinstance(condition, bool) or a == b:
        return a if condition else b
    rust, args = _alike(a, b)
    typed = [f"{arg}_usize" if isinstance(arg, int) else arg for arg in args]
    ends = (*bounds(a), *bounds(b))
    return _integer(
        "chosen", "if {} {{ {} }} else {{ {} }}", condition, *typed, rust=rust, within=(min(ends), max(ends))
    )


def wrapped(index: Dim, size: Dim) -> Dim:
    """A position that counts from the end if it is negative."""
    return select(less(index, 0), index + size, index)


def broadcast(a: Dim, b: Dim) -> Dim:
    """The size of an axis on which operands of sizes `a` and `b` meet."""
    if a == b or b == 1 or a == 1:
        return b if a == 1 else a
    if isinstance(a, int) and isinstance(b, int):
        raise Refusal(f"sizes {a} and {b} do not broadcast, so the model is invalid")
    if isinstance(a, int) or isinstance(b, int):
        return a if isinstance(a, int) else b
    if a.scalar and b.scalar and a.scalar.label and a.scalar.label == b.scalar.label:
        return _unite(a.scalar, b.scalar)
    for whole, part in ((a, b), (b, a)):
        source, *limit = _made_by("min", part) or (None,)
        cropped = source == whole and bounds(limit[0])[0] > 1  # as position tables are, to the input's length
        if cropped or _sources(part) <= _sources(whole):
            return whole
    result = _integer("size", "broadcast_size({}, {})", a, b, rust="usize", within=(0, max(a.bounds[1], b.bounds[1])))
    builder().known["sources", result] = _sources(a) | _sources(b)
    return result


def _sources(size: Size) -> frozenset[Size]:
    """The sizes that were broadcast to give `size`."""
    return builder().known.get(("sources", size), frozenset([size]))  # type: ignore[no-any-return]


def _unite(a: Scalar, b: Scalar) -> Size:
    """Input axes of one name that meet in an operator are equal.

    A name alone proves nothing: some exporters give one name to axes of different lengths.
    """
    first, second = sorted((a.same_as, b.same_as), key=lambda scalar: scalar.serial)
    if first is not second:
        followers = builder().known.maps[-1].setdefault("followers", {})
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
    return b if isinstance(b, int) else a
