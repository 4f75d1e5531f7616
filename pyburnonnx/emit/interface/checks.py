"""The statements that check the inputs and the state."""

from collections.abc import Iterator

from pyburnonnx.emit.interface.fields import Field, Fields, snake_case
from pyburnonnx.ir.dtypes import BOOL
from pyburnonnx.ir.scalars import Scalar, Size
from pyburnonnx.ir.values import Tensor
from pyburnonnx.names import KEYWORDS, Unique


class Checks:
    def __init__(self, fields: Fields) -> None:
        self._names: dict[Scalar, str] = {}
        self._unique = Unique(KEYWORDS | {"inputs", "state", "item", "sizes_of", "check_tensor"})
        self.statements = [line for field in fields.parameters.values() for line in self._of(field)]

    def _of(self, field: Field) -> Iterator[str]:
        if isinstance(x := field.value, Tensor):
            axes = [dim.scalar.same_as if isinstance(dim, Size) and dim.scalar else dim for dim in x.shape]
            pattern = [self._bind(axis) if isinstance(axis, Scalar) else "_" for axis in axes]
            if set(pattern) != {"_"}:
                yield f"let [{', '.join(pattern)}] = sizes_of(&{field.place});"
            shape = [self._names[axis] if isinstance(axis, Scalar) else str(axis) for axis in axes]
            yield _check(field, f"&{field.place}", shape)

    def _bind(self, axis: Scalar) -> str:
        if axis in self._names:
            return "_"
        self._names[axis] = self._unique(snake_case(axis.hint))
        return self._names[axis]


def _check(field: Field, tensor: str, shape: list[str]) -> str:
    dtype = field.port.dtype
    wanted = f"{tensor.lstrip('&')}.dtype()" if dtype is BOOL else f"DType::{dtype.held_as.name}"
    return f"check_tensor({field.label}, {tensor}, {wanted}, [{', '.join(shape)}])?;"
