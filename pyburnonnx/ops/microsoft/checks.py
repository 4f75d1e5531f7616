"""Checks of operands. ONNX has no schemas for these operators, so nothing else makes them."""

from pyburnonnx.errors import Refusal
from pyburnonnx.ir import assumptions
from pyburnonnx.ir.scalars import Dim, Size
from pyburnonnx.ir.values import Value
from pyburnonnx.ops import check


def check_ranks(*ranks: int, **operands: Value | None) -> None:
    """Each operand that is present has one of these ranks."""
    for name, x in operands.items():
        if x is not None:
            check.that(x.rank in ranks, f"its {name} has rank {x.rank} and not {' or '.join(map(str, ranks))}")


def check_shapes(*shape: Dim, **operands: Value | None) -> None:
    """No operand that is present is known to have another shape."""
    check_ranks(len(shape), **operands)
    for name, x in operands.items():
        for axis, (size, needed) in enumerate(zip(() if x is None else x.shape, shape)):
            check.that(may_equal(size, needed), f"axis {axis} of its {name} has size {size} and not {needed}")
            assumptions.equal(size, needed)


def check_together(**operands: Value | None) -> None:
    """All of these optional operands are present, or none."""
    check.that(len({x is None for x in operands.values()}) == 1, f"it has only some of {', '.join(operands)}")


def unsupported(feature: str) -> Refusal:
    return Refusal(f"{feature} is not supported; export the model without it")


def refuse_any(**is_used: bool) -> None:
    """Refuse the first of these inputs and attributes that the node uses."""
    if name := next(filter(is_used.get, is_used), None):
        raise unsupported(name)


def may_equal(a: Dim, b: Dim) -> bool:
    return a == b or isinstance(a, Size) or isinstance(b, Size)


def declared_equal(a: Dim, b: Dim) -> bool:
    """Whether two sizes are the same, or are axes of inputs that the model gives one name."""
    first, second = (size.scalar.label if isinstance(size, Size) and size.scalar else None for size in (a, b))
    return a == b or (bool(first) and first == second)
