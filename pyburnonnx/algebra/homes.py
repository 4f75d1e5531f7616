"""The one place where a value moves between its homes: constant, host and device."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from pyburnonnx.algebra import string_moves
from pyburnonnx.algebra.folding import Budget
from pyburnonnx.errors import Refusal
from pyburnonnx.ir.builder import builder
from pyburnonnx.ir.control import Dims, Require
from pyburnonnx.ir.dtypes import I64, STRING, Array, DType
from pyburnonnx.ir.graph import Argument, Effect, Node, Op
from pyburnonnx.ir.ops import Fill, Helper, OnStrings, ReshapeTo
from pyburnonnx.ir.scalars import Dim, Native, Scalar, Shape, Size, compute_many
from pyburnonnx.ir.values import Constant, Host, OpenShape, Tensor, Value

Input: TypeAlias = Argument | Value | Sequence["Input"]  # of a helper

# These decide which constants are stored, so they are part of the weights layout.
MOST_ON_HOST = 32  # elements
MOST_IN_A_LITERAL = 8  # elements
FOLDING_ALLOWANCE = 2**18  # bytes that a folded constant may take even if its operands are smaller


def static(*dims: object) -> bool:
    """Whether all of these sizes are known at conversion."""
    return all(isinstance(dim, int) for dim in dims)


def is_static(shape: Sequence[Dim | None]) -> TypeGuard[Sequence[int]]:
    return static(*shape)


def device_shape(shape: Sequence[Dim]) -> Shape:
    """Burn has no rank 0, so such a tensor has the shape `[1]` there."""
    return tuple(shape) or (1,)


def constant(values: object, dtype: DType) -> Constant:
    if dtype is STRING:  # NumPy's own strings would lose a NUL at their end
        return Constant(np.array("" if values == 0 else values, object))
    with np.errstate(all="ignore"):
        return Constant(np.asarray(values).astype(dtype.numpy))


def on_host(values: object, dtype: DType = I64) -> Value:
    """A value with these elements: one, a list, or an array of objects."""
    array = np.array(values, object)
    if any(isinstance(element, Size | Scalar) for element in array.flat):
        return Host(array, dtype)
    return constant(np.array(array.tolist(), object).reshape(array.shape), dtype)


def element_of(scalar: Scalar, dtype: DType) -> Size | Scalar:
    """An integer takes part in polynomials, unless it may not fit an i64."""
    return Size.of(scalar) if dtype.is_int and dtype is not DType.U64 else scalar


def known(x: Value | None) -> Array | None:
    """The elements, if they are known at conversion."""
    return x.array if isinstance(x, Constant) else None


def fixed(x: Value, what: str) -> Array:
    """The elements of a value that decides what code is written."""
    if not isinstance(x, Constant):
        raise Refusal(f"{what} must be known at conversion; store it in the model as a constant")
    return x.array


def _count(shape: Sequence[Dim]) -> float:
    """The number of elements; infinite if it varies."""
    return math.prod(shape) if is_static(shape) else math.inf


def fits_on_host(*values: Value, shape: Sequence[Dim]) -> bool:
    """Whether a result of `shape` can be computed from `values` without the device."""
    sizes = [_count(dims) for dims in (shape, *(x.shape for x in values))]
    return not any(isinstance(x, Tensor) or x.dtype is STRING for x in values) and max(sizes) <= MOST_ON_HOST


def elements(x: Value) -> Array:
    """The elements as native scalars. A tensor is read back, which waits for the device."""
    if x.dtype is STRING:
        raise Refusal(string_moves.NOT_FOR_STRINGS)
    if isinstance(x, Constant):
        return x.array.astype(np.float32 if x.dtype.is_half else x.dtype.on_device.numpy).astype(object)
    if isinstance(x, Host):
        return x.elements
    if not isinstance(x.size, int) or x.size > 2 * MOST_ON_HOST:
        raise Refusal("the number of values in a parameter must be small and known at conversion; fix it with --dim")
    if x.size == 1:
        read = Helper("read_scalar", (device(x),))
    else:
        read = Helper("read_values", (device(x) if x.rank == 1 else _reshaped(x, (x.size,)),))
    scalars = compute_many(read, [Scalar(x.dtype) for _ in range(x.size)])
    elements = np.array([element_of(scalar, x.dtype) for scalar in scalars], object)
    return elements.reshape([dim for dim in x.shape if isinstance(dim, int)])


def _reshaped(x: Value, shape: Shape) -> Tensor:
    return emit(ReshapeTo(device(x), device_shape(shape)), [(x.dtype, shape)])[0]


def ints(x: Value) -> list[Dim]:
    """The elements of an integer value, in a flat list."""
    return [] if x.size == 0 else list(elements(x).flat)


def item(x: Value) -> Any:
    """The only element."""
    if isinstance(x.size, int) and x.size != 1:
        raise Refusal(f"a parameter has {x.size} values where one is needed, so the model is invalid")
    return elements(x if x.size == 1 else _reshaped(x, ())).item()


def scalar_argument(x: Value) -> Fill | None:
    """`x` as one value for every element of a tensor, or None if it is not a single native value."""
    if isinstance(x, Tensor) or x.size != 1 or x.dtype is STRING:
        return None
    element = elements(x).item()
    if isinstance(x, Host):
        return Native(element, x.dtype)
    return np.float32(element) if x.dtype.is_float and x.dtype is not DType.F64 else element


def fold(
    key: Hashable, evaluate: Callable[..., ArrayLike], *values: Value, shape: Sequence[Dim], dtype: DType
) -> Constant | None:
    """`evaluate` of the arrays, unless an operand is not constant or the result would swell the weights."""
    constants = [x for x in values if isinstance(x, Constant)]
    if len(constants) < len(values) or not static(*shape):
        return None
    bits, budget = _count(shape) * dtype.bits, builder().cached(Budget, Budget, everywhere=True)
    if bits > max(8 * FOLDING_ALLOWANCE, sum(x.array.size * x.dtype.bits for x in constants)):
        return None

    def evaluated() -> Constant | None:
        if not budget.allows(bits / 8, constants):
            return None
        with np.errstate(all="ignore"):
            result = evaluate(*(x.array for x in constants))
            array = np.asarray(result, object if dtype is STRING else None).astype(dtype.numpy, copy=False)
        budget.spend(folded := derived(array, *constants), constants)
        return folded

    return builder().cached((key, *constants), evaluated)


def derived(array: Array, *sources: Constant) -> Constant:
    """A constant that was computed from others. It inherits from the first weight among them."""
    weight = next((x for x in sources if x.learned and x.size != 1), None)
    return Constant(array) if weight is None else Constant(array, learned=True, number=weight.number, name=weight.name)


def device(x: Value) -> Tensor:
    """`x` as a tensor. A small constant is written into the code, and a larger one is stored."""
    if isinstance(x, Tensor):
        return x
    tensor = _uploaded(x)
    if isinstance(x, Constant):
        tensor.constant = x
    return tensor


def named(x: Value, hint: str) -> Value:
    """`x`, whose variable gets this name if it is a computed tensor that has none."""
    if isinstance(x, Tensor) and x.producer:
        x.hint = x.hint or hint
    return x


def device_or_none(x: Value | None) -> Tensor | None:
    return None if x is None else device(x)


def _uploaded(x: Value) -> Tensor:
    if isinstance(x, Constant) and x.dtype is STRING:
        return emit(string_moves.written(x, device_shape(x.shape)), [(STRING, x.shape)])[0]
    if x.size == 0:
        return _created("empty", device_shape(x.shape), like=x)
    if isinstance(x, Constant) and (x.learned or x.array.size > MOST_IN_A_LITERAL) and x.rank:
        if x.learned or any(x.array.strides):
            return x.stored if x.dtype is x.dtype.on_device else _decoded(x)
        return device_full(x.shape, Constant(x.array.flat[0]))
    if x.size == 1:
        return device_full(x.shape, x)
    listed = tuple(Native(element, x.dtype) for element in elements(x).flat)
    return _created("vector", listed, like=x) if x.rank == 1 else _created("shaped", listed, x.shape, like=x)


def device_full(shape: Shape, value: Value) -> Tensor:
    """A tensor filled with one native value."""
    if isinstance(value, Constant) and value.dtype is STRING:
        return emit(OnStrings("repeat_string", (value.array.item(), device_shape(shape))), [(STRING, shape)])[0]
    fill, like = scalar_argument(value), Tensor(value.dtype, shape)
    if fill is not None and not isinstance(fill, Native) and fill in (0, 1) and not np.signbit(fill):
        return _created("ones" if fill else "zeros", device_shape(shape), like=like)
    return _created("full", device_shape(shape), fill, like=like)


def _decoded(x: Constant) -> Tensor:
    """A constant of a type that Burn lacks. The file keeps it packed, with the values of each possible byte."""
    bits, per_byte = x.dtype.bits, 8 // x.dtype.bits
    shifts, mask = np.arange(per_byte, dtype=np.uint8) * bits, np.uint8(2**bits - 1)

    def make_table() -> Constant:
        codes = np.arange(256, dtype=np.uint8)[:, None] >> shifts & mask
        return constant(codes.view(x.dtype.numpy), x.dtype.on_device)

    def pack() -> Constant:
        codes = np.pad(x.array.reshape(-1).view(np.uint8) & mask, (0, -x.array.size % per_byte))
        packed = np.bitwise_or.reduce(codes.reshape(-1, per_byte) << shifts, axis=1)
        return Constant(packed, number=x.number, name=x.name)

    table = builder().cached(("table", x.dtype), make_table, everywhere=True)
    packed = builder().cached(("packed", x), pack, everywhere=True)
    return _created("decode", table.stored, packed.stored, device_shape(x.shape), like=x)


def _created(function: str, *inputs: Argument, like: Value) -> Tensor:
    return emit(Helper(function, inputs), [(like.dtype, like.shape)])[0]


def measure(tensor: Tensor, shape: OpenShape) -> None:
    """Give a tensor that was just defined its shape, with a variable for each size that only the run can tell."""
    sizes = [Scalar() if dim is None else dim for dim in shape]
    tensor.shape = tuple(Size.of(size) if isinstance(size, Scalar) else size for size in sizes)
    if None in shape:
        builder().append(Node(Dims(tensor), [size if isinstance(size, Scalar) else None for size in sizes]))


def emit(op: Op, types: Sequence[tuple[DType, OpenShape]]) -> list[Tensor]:
    """Append `op` with new tensors as its outputs, or find the same computation."""
    if string_moves.involves_strings(op, types):
        return string_moves.for_strings(op, types, emit)

    def append() -> list[Tensor]:
        tensors = [Tensor(dtype, ()) for dtype, _ in types]
        builder().append(Node(op, [*tensors]))
        for tensor, (_, shape) in zip(tensors, types):
            measure(tensor, shape)
        return tensors

    return builder().cached((op.fingerprint, *types), append) if op.effect is Effect.PURE else append()


def apply(op: Op, like: Value, shape: Sequence[Dim | None] | None = None, dtype: DType | None = None) -> Value:
    """The tensor that `op` gives. Its shape and dtype default to those of `like`."""
    shape, dtype = tuple(like.shape if shape is None else shape), dtype or like.dtype
    if 0 in shape and is_static(shape):
        return Constant(np.zeros(shape, dtype.numpy))
    return emit(op, [(dtype, shape)])[0]


def on_device(x: Input) -> Argument:
    """An argument in which each value is a tensor."""
    if isinstance(x, Value):
        return device(x)
    return tuple(map(on_device, x)) if isinstance(x, Sequence) and not isinstance(x, str) else x


def call(
    function: str, x: Value, *others: Input, shape: Sequence[Dim | None] | None = None, dtype: DType | None = None
) -> Value:
    """The tensor that a helper gives. Its shape and dtype default to those of `x`."""
    return apply(Helper(function, tuple(map(on_device, (x, *others)))), x, shape, dtype)


def call_many(function: str, *inputs: Input, types: Sequence[tuple[DType, OpenShape]]) -> list[Tensor]:
    """The tensors that a helper gives."""
    return emit(Helper(function, tuple(map(on_device, inputs))), types)


def generate(
    function: str, *inputs: Input, shape: Sequence[Dim | None], dtype: DType, effect: Effect = Effect.PURE
) -> Value:
    """The tensor that a helper makes of other things than tensors."""
    return apply(Helper(function, tuple(map(on_device, inputs)), effect), Tensor(dtype, ()), shape)


def require(condition: bool | Scalar, message: str) -> None:
    """Make the model panic unless `condition` holds. `message` must not hold text from the model."""
    if condition is False:
        raise Refusal(message)
    if isinstance(condition, Scalar) and not builder().recall(("required", condition), False):
        builder().learn(("required", condition), True)
        builder().append(Node(Require(condition, message), []))
