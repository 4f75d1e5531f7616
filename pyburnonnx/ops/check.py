"""Refuses operands whose sizes are known to be wrong. A size that only the run can tell passes, and emits no code."""

from collections.abc import Sequence, Sized

from pyburnonnx.errors import Refusal
from pyburnonnx.ir import assumptions
from pyburnonnx.ir.scalars import Dim
from pyburnonnx.ir.values import Value


def that(holds: object, fault: str) -> None:
    """Refuse with `fault` unless `holds` is true."""
    if not holds:
        raise Refusal(f"{fault}, so the model is invalid")


def differ(a: Dim | None, b: Dim | None) -> bool:
    """Whether both sizes are known, and unequal."""
    return isinstance(a, int) and isinstance(b, int) and a != b


def exceeds(a: Dim, b: Dim) -> bool:
    """Whether both sizes are known, and `a` is the greater."""
    return isinstance(a, int) and isinstance(b, int) and a > b


def rank(name: str, x: Value, *allowed: int) -> None:
    that(x.rank in allowed, f"its {name} has rank {x.rank} where {' or '.join(map(str, allowed))} is needed")


def least_rank(name: str, x: Value, least: int) -> None:
    that(x.rank >= least, f"its {name} has rank {x.rank} where at least {least} is needed")


def shape(name: str, x: Value | None, *wanted: Dim | None) -> None:
    """`x`, if it is given, has this shape. None stands for any size."""
    if x is not None:
        fits = x.rank == len(wanted) and not any(map(differ, x.shape, wanted))
        that(fits, f"its {name} has shape {_written(x.shape)} where {_written(wanted)} is needed")
        for own, size in zip(x.shape, wanted):
            assumptions.equal(own, own if size is None else size)


def broadcasts(name: str, x: Value | None, target: Sequence[Dim]) -> None:
    """`x`, if it is given, broadcasts to `target` without enlarging it."""
    if x is not None:
        pairs = zip(reversed(x.shape), reversed(target))
        fits = x.rank <= len(target) and not any(own != 1 and differ(own, wanted) for own, wanted in pairs)
        that(fits, f"its {name} of shape {_written(x.shape)} does not broadcast to {_written(target)}")
        for own, wanted in zip(reversed(x.shape), reversed(target)):
            assumptions.broadcasts_to(own, wanted)


def count(name: str, values: Value | Sized | None, *allowed: Dim) -> None:
    """A tensor or a list, if it is given, has one of these numbers of elements."""
    if values is not None:
        found = values.size if isinstance(values, Value) else len(values)
        choices = " or ".join(map(_size, dict.fromkeys(allowed)))
        fits = not all(differ(found, wanted) for wanted in allowed)
        that(fits, f"the number of values in its {name} is {_size(found)} where {choices} is needed")


def at_least(name: str, least: int, *values: Dim) -> None:
    for value in values:
        that(not exceeds(least, value), f"its {name} has the value {_size(value)} where at least {least} is needed")


def divides(name: str, parts: Dim, size: Dim) -> None:
    """An axis of `size` falls into this many equal parts."""
    at_least(name, 1, parts)
    if isinstance(size, int) and isinstance(parts, int):
        that(size % parts == 0, f"its {name} of {parts} does not divide a size of {size}")


def same_type(*operands: Value | None) -> None:
    names = dict.fromkeys(str(x.dtype) for x in operands if x is not None)
    that(len(names) <= 1, f"it combines {' with '.join(names)}")


def distinct_axes(x: Value, axes: Sequence[Dim], extra: int = 0) -> None:
    """No axis is named twice, among those of `x` and `extra` more."""
    positions = [x.axis(axis, extra) for axis in axes if isinstance(axis, int)]
    that(len(set(positions)) == len(positions), "it names an axis twice")


def _size(dim: Dim | None) -> str:
    return str(dim) if isinstance(dim, int) else "?"


def _written(dims: Sequence[Dim | None]) -> str:
    return f"[{', '.join(map(_size, dims))}]"
