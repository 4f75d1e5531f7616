"""The one place where a value moves between its homes: constant, host and device."""

import math
import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from pyburnonnx.errors import Refusal
from pyburnonnx.ir.builder import builder, fingerprint
from pyburnonnx.ir.dtypes import BOOL, I64, Array, DType
from pyburnonnx.ir.graph import Layer, Node, mapped
from pyburnonnx.ir.scalars import Dim, Native, Scalar, Shape, Size, compute, compute_array
from pyburnonnx.ir.values import Constant, Host, OpenShape, Tensor, Value

MOST_ON_HOST = 32  # elements
MOST_IN_A_LITERAL = 8  # elements
FOLDING_ALLOWANCE = 2**18  # bytes that a folded constant may take even if its operands are smaller


def static(*dims: Any) -> bool:
    return all(isinstance(dim, int) for dim in dims)


def held(shape: Sequence[Dim]) -> list[Dim]:
    """A shape as Burn holds it."""
    return list(shape) or [1]


def constant(values: Any, dtype: DType) -> Constant:
    with np.errstate(all="ignore"):
        return Constant(np.asarray(values).astype(dtype.numpy))


def on_host(values: Any, dtype: DType = I64) -> Value:
    """A value with these elements: one, a list, or an array of objects."""
    array = np.array(values, object)
    if any(isinstance(element, Size | Scalar) for element in array.flat):
        return Host(array, dtype)
    return constant(np.array(array.tolist(), object).reshape(array.shape), dtype)


def element_of(scalar: Scalar, dtype: DType) -> Size | Scalar:
    return Size.of(scalar) if dtype.is_int and dtype is not DType.U64 else scalar


def known(x: Value | None) -> Array | None:
    return x.array if isinstance(x, Constant) else None


def fixed(x: Value, what: str) -> Array:
    """The elements of a value that decides what code is written."""
    if not isinstance(x, Constant):
        raise Refusal(f"{what} must be known at conversion; store it in the model as a constant")
    return x.array


def _count(shape: Sequence[Any]) -> float:
    """The number of elements; infinite if it varies."""
    return math.prod(shape) if static(*shape) else math.inf


def fits_on_host(*values: Value, shape: Sequence[Dim]) -> bool:
    """Whether a result of `shape` can be computed from `values` without the device."""
    sizes = [_count(dims) for dims in (shape, *(x.shape for x in values))]
    return not any(isinstance(x, Tensor) for x in values) and max(sizes) <= MOST_ON_HOST


def elements(x: Value) -> Array:
    """The elements as native scalars. A tensor is read back, which waits for the device."""
    if isinstance(x, Constant):
        return x.array.astype(np.float32 if x.dtype.is_half else x.dtype.held_as.numpy).astype(object)
    if isinstance(x, Host):
        return x.elements
    if not isinstance(x.size, int) or x.size > 2 * MOST_ON_HOST:
        raise Refusal("the number of values in a parameter must be small and known at conversion; fix it with --dim")
    rust = x.dtype.rust
    if x.size == 1:
        scalars = [compute("read", f"{{}}.into_scalar::<{rust}>()", x, rust=rust)]
    else:
        scalars = compute_array("read", f"read_values::<{rust}, {x.size}>({{}})", _vector(x), rust=rust, count=x.size)
    return np.array([element_of(scalar, x.dtype) for scalar in scalars], object).reshape(x.shape)  # type: ignore[arg-type]


def _vector(x: Value) -> Value:
    return x if x.rank == 1 else call("{}.reshape({})", x, [x.size], shape=[x.size])


def ints(x: Value) -> list[Dim]:
    """The elements of an integer value, in a flat list."""
    return [] if x.size == 0 else list(elements(x).flat)


def item(x: Value) -> Any:
    """The only element."""
    if isinstance(x.size, int) and x.size != 1:
        raise Refusal(f"a parameter has {x.size} values where one is needed, so the model is invalid")
    return elements(x if x.size == 1 else call("{}.reshape({})", x, [1], shape=())).item()


def scalar_argument(x: Value) -> Any:
    """`x` as an argument of Burn's `_scalar` functions, or None if it is not a single native value."""
    if isinstance(x, Tensor) or x.size != 1:
        return None
    element = elements(x).item()
    if isinstance(x, Host):
        return Native(element, x.dtype)
    return np.float32(element) if x.dtype.is_float and x.dtype is not DType.F64 else element


def fold(
    key: Hashable, evaluate: Callable[..., Any], *values: Value, shape: Sequence[Dim], dtype: DType
) -> Constant | None:
    """`evaluate` of the arrays, unless an operand is not constant or the result would swell the weights."""
    constants = [x for x in values if isinstance(x, Constant)]
    if len(constants) < len(values) or not static(*shape):
        return None
    if _count(shape) * dtype.bits > max(8 * FOLDING_ALLOWANCE, sum(x.array.size * x.dtype.bits for x in constants)):
        return None
    memo = (key, *constants)
    if memo not in builder().known:
        with np.errstate(all="ignore"):
            array = np.asarray(evaluate(*(x.array for x in constants))).astype(dtype.numpy, copy=False)
        builder().known[memo] = derived(array, *constants)
    return builder().known[memo]  # type: ignore[no-any-return]


def derived(array: Array, *sources: Constant) -> Constant:
    """A constant that was computed from others. It inherits from the first weight among them."""
    weight = next((x for x in sources if x.learned and x.size != 1), None)
    return Constant(array) if weight is None else Constant(array, learned=True, number=weight.number, name=weight.name)


def device(x: Value) -> Tensor:
    if isinstance(x, Tensor):
        return x
    tensor = _uploaded(x)
    if isinstance(x, Constant):
        tensor.constant = x
    return tensor


def _uploaded(x: Value) -> Tensor:
    if x.size == 0:
        return _tensor("{Tensor}::empty({}, {options})", held(x.shape), like=x)
    if isinstance(x, Constant) and (x.learned or x.array.size > MOST_IN_A_LITERAL) and x.rank:
        if x.learned or any(x.array.strides):
            return x.stored if x.dtype is x.dtype.held_as else _decoded(x)
        return device_full(x.shape, Constant(x.array.flat[0]))
    if x.size == 1:
        return device_full(x.shape, x)
    listed = [Native(element, x.dtype) for element in elements(x).flat]
    if x.rank == 1:
        return _tensor("{Tensor}::from_data({}, {options})", listed, like=x)
    return _tensor("{Tensor}::from_data(TensorData::new(vec!{}, {}), {options})", listed, held(x.shape), like=x)


def device_full(shape: Shape, value: Value) -> Tensor:
    """A tensor filled with one native value."""
    fill, like = scalar_argument(value), Tensor(value.dtype, shape)
    if not isinstance(fill, Native) and fill in (0, 1) and not np.signbit(fill):
        return _tensor(f"{{Tensor}}::{'ones' if fill else 'zeros'}({{}}, {{options}})", held(shape), like=like)
    return _tensor("{Tensor}::full({}, {}, {options})", held(shape), fill, like=like)


def _decoded(x: Constant) -> Tensor:
    """A constant of a type that Burn lacks. The file keeps it packed, with the values of each possible byte."""
    if ("packed", x) not in builder().known:
        bits, per_byte = x.dtype.bits, 8 // x.dtype.bits
        shifts, mask = np.arange(per_byte, dtype=np.uint8) * bits, np.uint8(2**bits - 1)
        codes = np.pad(x.array.reshape(-1).view(np.uint8) & mask, (0, -x.array.size % per_byte))
        packed = np.bitwise_or.reduce(codes.reshape(-1, per_byte) << shifts, axis=1)
        table = (np.arange(256, dtype=np.uint8)[:, None] >> shifts & mask).view(x.dtype.numpy)
        root = builder().known.maps[-1]
        root.setdefault(("table", x.dtype), constant(table, x.dtype.held_as))
        root["packed", x] = Constant(packed, number=x.number, name=x.name)
    table, packed = builder().known["table", x.dtype], builder().known["packed", x]
    return _tensor("decode({}, {}, {})", table.stored, packed.stored, held(x.shape), like=x)


def _tensor(template: str, *args: Any, like: Value) -> Tensor:
    node = Node(_op_name(template), template, args, [])
    return emit(node, [(like.dtype, like.shape)])[0]


def _op_name(template: str) -> str:
    """The first function that a template calls."""
    called = re.search(r"(\w+)(::<[^(]*>)?\(", template)
    return called[1] if called else ""


def measured(tensors: Sequence[Tensor]) -> None:
    """Give a variable to each size of these new tensors that only the run can tell."""
    for tensor in tensors:
        if None in tensor.shape:
            sizes = [Scalar("usize") if dim is None else None for dim in tensor.shape]
            builder().append(Node("dims", "{:ref}.dims()", (tensor,), [*sizes], unpack="array"))
            tensor.shape = tuple(Size.of(size) if size else dim for size, dim in zip(sizes, tensor.shape))


def emit(node: Node, types: Sequence[tuple[DType, OpenShape]], random: bool = False) -> list[Tensor]:
    """Append `node` with new tensors as its outputs, or find the same computation."""
    key = (node.template, fingerprint(node.args), tuple(types))
    if random or key not in builder().known:
        tensors = [Tensor(dtype, shape) for dtype, shape in types]  # type: ignore[arg-type]
        node.outputs = [*tensors]
        builder().append(node)
        measured(tensors)
        builder().known[key] = tensors
    return builder().known[key]  # type: ignore[no-any-return]


def on_device(arg: Any) -> Any:
    return mapped(lambda part: device(part) if isinstance(part, Value) else part, arg)


def call(
    template: str,
    *args: Any,
    op: str = "",
    shape: Sequence[Dim | None] | None = None,
    dtype: DType | None = None,
    layer: Layer | None = None,
    annotated: bool = False,
    random: bool = False,
) -> Value:
    """The tensor that a Rust expression gives. Its shape and dtype default to those of the first argument."""
    shape, dtype = tuple(args[0].shape if shape is None else shape), dtype or args[0].dtype
    if 0 in shape and static(*shape):
        return Constant(np.zeros(shape, dtype.numpy))
    if layer:
        weights = layer.weights.values()
        args = tuple(arg.stored if k in weights and isinstance(arg, Constant) else arg for k, arg in enumerate(args))
    node = Node(op or _op_name(template), template, on_device(args), [], layer=layer, annotated=annotated)
    return emit(node, [(dtype, shape)], random)[0]


def call_many(template: str, *args: Any, types: Sequence[tuple[DType, OpenShape]]) -> list[Tensor]:
    """The tensors in the tuple that a Rust expression gives."""
    return emit(Node(_op_name(template), template, on_device(args), []), types)


def require(condition: bool | Scalar, message: str) -> None:
    """Make the model panic unless `condition` holds. `message` must not hold text from the model."""
    if condition is False:
        raise Refusal(message)
    if condition is not True and ("require", condition) not in builder().known:
        builder().known["require", condition] = True
        builder().append(Node("assert", f'assert!({{}}, "{message}")', (Native(condition, BOOL),), []))
