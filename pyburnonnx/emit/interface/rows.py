"""`Row`, `Prediction` and `Model::predict`, for a model whose inputs are the columns of a table."""

from dataclasses import dataclass

from pyburnonnx.emit.interface.fields import Field, Fields
from pyburnonnx.emit.interface.strings import same_size
from pyburnonnx.ir.dtypes import BOOL, F32, F64, I32, I64, STRING
from pyburnonnx.ir.scalars import Shape
from pyburnonnx.ir.values import Maps, NestedStrings, Tensor
from pyburnonnx.targets import literals
from pyburnonnx.targets.target import Target
from rust_templates import render

CELL_TYPES = (BOOL, F32, F64, I32, I64, STRING)


@dataclass(frozen=True)
class Cell:
    """A field of `Row` or of `Prediction`."""

    field: Field
    type: str
    conversion: str  # from `rows` to the input, or from the output to an iterator with an item for each row


def rows_code(fields: Fields, target: Target) -> str:
    """Empty for any other model."""
    inputs, outputs = list(fields.inputs.values()), list(fields.outputs.values())
    if fields.state or not inputs or not outputs or not all(map(_is_column, inputs)):
        return ""
    row_counts = {same_size(_shape(field)[0]) for field in inputs}
    if not all(_has_rows(field, row_counts) for field in outputs):
        return ""
    return render(
        "rows.rs.j2",
        generic=target.generic,
        columns=[_column(field, target) for field in inputs],
        results=[_result(field, target) for field in outputs],
        needs_device=any(field.port.dtype is not STRING for field in inputs),
        Vec=target.text("$Vec"),
    )


def _shape(field: Field) -> Shape:
    """Empty for a value that cannot be a column."""
    if isinstance(field.value, Tensor | NestedStrings) and field.port.dtype in CELL_TYPES:
        return field.value.shape
    return ()


def _is_column(field: Field) -> bool:
    """A vector of numbers is as likely to be a signal."""
    shape = _shape(field)
    is_single = shape[1:] == (1,) or (len(shape) == 1 and field.port.dtype is STRING)
    return is_single and not isinstance(shape[0], int)


def _has_rows(field: Field, row_counts: set[object]) -> bool:
    shape = (field.value.rows,) if isinstance(field.value, Maps) else _shape(field)
    return len(shape) in (1, 2) and same_size(shape[0]) in row_counts


def _column(field: Field, target: Target) -> Cell:
    dtype, cell = field.port.dtype, f"row.{field.name}"
    if dtype is STRING:
        item = f"{cell}.clone()" if len(_shape(field)) == 1 else target.text(f"$vec![{cell}.clone()]")
        return Cell(field, "String", f"rows.iter().map(|row| {item}).collect()")
    values, options = f"rows.iter().map(|row| {cell}).collect()", literals.creation_options(dtype, "&device")
    conversion = target.text(f"$tensor_of_values({values}, [rows.len(), 1], {options})")
    return Cell(field, literals.scalar_type(dtype), conversion)


def _result(field: Field, target: Target) -> Cell:
    shape, place = _shape(field), field.place
    if isinstance(field.value, Maps) or (field.port.dtype is STRING and shape[1:] != (1,)):
        return Cell(field, field.type.removeprefix("Vec<").removesuffix(">"), f"{place}.into_iter()")
    if field.port.dtype is STRING:
        return Cell(field, "String", f"{place}.into_iter().flatten()")
    number = literals.scalar_type(field.port.dtype)
    if shape[1:] in ((), (1,)):
        return Cell(field, number, target.text(f"$read_all({place}).into_iter()"))
    return Cell(field, f"Vec<{number}>", target.text(f"$rows_of_tensor({place})"))
