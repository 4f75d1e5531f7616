"""The checks of inputs that are strings, whose `Vec`s may be ragged."""

from collections.abc import Iterator

from pyburnonnx.emit.interface.fields import Fields
from pyburnonnx.ir.scalars import Dim, Size
from pyburnonnx.ir.values import NestedStrings, Tensor


def same_size(dim: Dim) -> object:
    """Equal for sizes that `forward` checks against each other."""
    return dim.scalar.same_as if isinstance(dim, Size) and dim.scalar else dim


def string_checks(fields: Fields) -> list[str]:
    """At most one statement: a block, so that its names hide no others."""
    statements = "".join(_checks(fields))
    return [f"{{ {statements} }}"] if statements else []


def _checks(fields: Fields) -> Iterator[str]:
    known: dict[object, str] = {}  # for each size that varies, where to read it
    for field in fields.parameters.values():
        for axis, dim in enumerate(field.value.shape if isinstance(field.value, Tensor) else ()):
            known.setdefault(same_size(dim), f"{field.place}.dims()[{axis}]")
    for position, field in fields.parameters.items():
        if not isinstance(field.value, NestedStrings) or not field.value.shape:
            continue
        shape, name = field.value.shape, f"shape_{position}"
        if_empty = [dim if isinstance(dim, int) else 0 for dim in shape]
        needed = [
            str(dim) if isinstance(dim, int) else known.setdefault(same_size(dim), f"{name}[{axis}]")
            for axis, dim in enumerate(shape)
        ]
        yield f"let {name} = measure_strings({field.label}, &{field.place}, {if_empty})?;"
        yield f"check_strings({field.label}, {name}, [{', '.join(needed)}])?;"
