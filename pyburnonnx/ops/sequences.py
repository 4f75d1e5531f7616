"""Sequences and optionals. What is known item by item at conversion needs no `Vec`."""

from dataclasses import replace

from onnx import TypeProto

from pyburnonnx.algebra import movement
from pyburnonnx.algebra.control import loop, stacked
from pyburnonnx.algebra.forms import as_vector, create, form_of, join
from pyburnonnx.algebra.homes import (
    constant,
    device,
    generate,
    ints,
    item,
    on_host,
    static,
)
from pyburnonnx.algebra.pointwise import as_indices
from pyburnonnx.errors import Refusal
from pyburnonnx.ir import sizes
from pyburnonnx.ir.dtypes import BOOL, F32, STRING, DType
from pyburnonnx.ir.ops import Helper
from pyburnonnx.ir.scalars import Dim, Scalar, Size, compute
from pyburnonnx.ir.values import (
    Absent,
    AnyValue,
    Listed,
    Option,
    OptionalType,
    SequenceType,
    Tensor,
    TensorType,
    Value,
    Vector,
)
from pyburnonnx.ops import check
from pyburnonnx.ops.registry import Subgraph, operator

MOST_LISTED = 256  # items that are written out one by one
Items = Listed | Vector


def _length(sequence: Items) -> Dim:
    if isinstance(sequence, Listed):
        return len(sequence.items)
    return Size.of(compute(Helper("len", (sequence,)), Scalar()))


def _position(sequence: Items, position: Value | None, default: Dim) -> Dim:
    index = default if position is None else sizes.wrapped(item(as_indices(position)), _length(sequence))
    if isinstance(index, int) and isinstance(sequence, Listed) and not sizes.nonnegative(index, default - index):
        raise Refusal(f"position {index} is out of range for {len(sequence.items)} items, so the model is invalid")
    return sizes.as_size(index)


def _at(sequence: Items, index: Dim) -> Value:
    if isinstance(sequence, Listed) and isinstance(index, int):
        return sequence.items[index]
    vector = as_vector(sequence)
    if vector.type.shape is None:
        raise Refusal("it reads from a sequence that is empty")
    return create(TensorType(vector.type.dtype, vector.type.shape), "item", vector, index)


@operator("SequenceEmpty")
def empty(*, dtype: int = F32.value) -> Listed:
    return Listed(DType.from_code(dtype))


@operator("SequenceConstruct")
def construct(*items: Value) -> Listed:
    check.same_type(*items)
    return Listed(items[0].dtype, items)


@operator("SequenceLength")
def length(sequence: Items) -> Value:
    return on_host(_length(sequence))


@operator("SequenceAt")
def at(sequence: Items, position: Value) -> Value:
    return _at(sequence, _position(sequence, position, _length(sequence) - 1))


@operator("SequenceInsert")
def insert(sequence: Items, x: Value, position: Value | None = None) -> Items:
    if isinstance(sequence, Listed):
        index = _position(sequence, position, len(sequence.items))
        if isinstance(index, int):
            return replace(sequence, items=(*sequence.items[:index], x, *sequence.items[index:]))
    form = join(form_of(sequence), SequenceType(x.dtype, x.shape))
    assert isinstance(form, SequenceType)
    if position is None:
        return create(form, "appended", as_vector(sequence), device(x))
    index = _position(sequence, position, _length(sequence))
    return create(form, "inserted", as_vector(sequence), index, device(x))


@operator("SequenceErase")
def erase(sequence: Items, position: Value | None = None) -> Items:
    index = _position(sequence, position, _length(sequence) - 1)
    if isinstance(sequence, Listed) and isinstance(index, int):
        return replace(sequence, items=sequence.items[:index] + sequence.items[index + 1 :])
    vector = as_vector(sequence)
    return create(vector.type, "erased", vector, index)


@operator("SplitToSequence")
def split_to_sequence(x: Value, split: Value | None = None, *, axis: int = 0, keepdims: int = 1) -> Items:
    axis = x.axis(axis)
    size = x.shape[axis]
    if split is not None and split.rank:
        if static(split.size):
            lengths = list(map(sizes.as_size, ints(split)))
            sizes.agree(size, sum(lengths))
            return Listed(x.dtype, tuple(movement.split(x, axis, lengths)))
        if x.dtype is STRING:
            raise Refusal("for strings, the number of parts must be known at conversion; fix it with --dim")
        form = SequenceType(x.dtype, (*x.shape[:axis], _common_length(split), *x.shape[axis + 1 :]))
        return create(form, "split_at_lengths", device(x), axis, device(split))
    step = 1 if split is None else sizes.as_size(item(split))
    check.at_least("split", 1, step)
    count = sizes.ceil_div(size, step)

    def part(k: Dim) -> Value:
        if split is None:
            return movement.narrow(x, axis, k, 1) if keepdims else movement.pick(x, axis, k)
        return movement.crop(x, axis, k * step, sizes.minimum(k * step + step, size))

    if isinstance(count, int) and count <= MOST_LISTED:
        return Listed(x.dtype, tuple(map(part, range(count))))
    return loop(count, [], lambda k, _: ([], [part(k)]))[1][0]


def _common_length(lengths: Value) -> int | None:
    """If it is known although their number is not, as in TorchScript's `repeat_interleave`."""
    match lengths:
        case Tensor(op=Helper("ones")):
            return 1
        case Tensor(op=Helper("full", [_, int(length)])) if length >= 0:
            return length
    return None


@operator("ConcatFromSequence")
def concat_from_sequence(sequence: Items, *, axis: int, new_axis: int = 0) -> Value:
    if isinstance(sequence, Listed):
        check.that(sequence.items, "it joins a sequence that is empty")
        return (movement.stack if new_axis else movement.concat)(sequence.items, axis)
    if new_axis:
        return stacked(sequence, axis)
    shape = list(sequence.type.shape or ())
    check.that(-len(shape) <= axis < len(shape), f"axis {axis} is out of range for rank {len(shape)}")
    shape[axis] = None
    return generate("join", sequence, axis % len(shape), shape=shape, dtype=sequence.type.dtype)


@operator("SequenceMap")
def sequence_map(first: Items, *others: Items | Value, body: Subgraph) -> list[Items]:
    def apply(k: Dim) -> list[Value]:
        return body(*(x if isinstance(x, Value) else _at(x, k) for x in (first, *others)))

    if isinstance(first, Listed) and first.items:
        return [Listed(items[0].dtype, items) for items in zip(*map(apply, range(len(first.items))))]
    _, collected = loop(_length(first), [], lambda k, _: ([], apply(k)))
    return [*collected]


@operator("Optional")
def optional(content: AnyValue | None = None, *, type: TypeProto | None = None) -> AnyValue:
    if content is not None:
        return content
    if type is None:
        raise Refusal("it has neither a value nor a type, so the model is invalid")
    is_sequence = type.HasField("sequence_type")
    tensor = (type.sequence_type.elem_type if is_sequence else type).tensor_type
    shape = tuple(dim.dim_value if dim.HasField("dim_value") else None for dim in tensor.shape.dim)
    return Absent(OptionalType((SequenceType if is_sequence else TensorType)(DType.from_code(tensor.elem_type), shape)))


@operator("OptionalHasElement")
def has_element(x: AnyValue | None = None) -> Value:
    if isinstance(x, Option):
        return on_host(compute(Helper("is_filled", (x,)), Scalar(BOOL)), BOOL)
    return constant(not (x is None or isinstance(x, Absent)), BOOL)


@operator("OptionalGetElement")
def get_element(x: AnyValue) -> AnyValue:
    if isinstance(x, Absent):
        raise Refusal("it reads an optional that is empty")
    return create(x.type.content, "content", x) if isinstance(x, Option) else x
