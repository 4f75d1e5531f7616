"""How strings, which stay on the host, get there and go through the operations that move a tensor's elements."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from pyburnonnx.errors import Refusal
from pyburnonnx.ir.builder import builder
from pyburnonnx.ir.dtypes import I64, STRING, DType
from pyburnonnx.ir.graph import Argument, Op, Variable
from pyburnonnx.ir.ops import Binary, Concat, Crop, Gather, Helper, OnStrings, Permute, Reshape
from pyburnonnx.ir.scalars import Dim, Shape
from pyburnonnx.ir.values import Constant, OpenShape, Tensor

Types: TypeAlias = Sequence[tuple[DType, OpenShape]]
Emit: TypeAlias = Callable[[Op, Types], list[Tensor]]

# These decide which strings are stored, so they are part of the weights layout.
MOST_STRINGS_IN_CODE = 32
MOST_BYTES_IN_CODE = 1024
MOVING_HELPERS = {"expand", "expanded", "flip", "gather_elements", "mask_where", "reshape_inferring", "select"}
MOVING_HELPERS |= {"slice_axis", "with_axes", "without_axes"}
NOT_FOR_STRINGS = "it is not supported for strings; keep that step outside the model"


def involves_strings(op: Op, types: Types) -> bool:
    """Whether `op` was written for numbers, but takes or gives strings."""
    return not isinstance(op, OnStrings) and (any(dtype is STRING for dtype, _ in types) or bool(_strings_of(op)))


def _strings_of(op: Op) -> list[Tensor]:
    return list(dict.fromkeys(x for x in op.operands() if isinstance(x, Tensor) and x.dtype is STRING))


def for_strings(op: Op, types: Types, emit: Emit) -> list[Tensor]:
    """What takes the place of such an operation."""

    def call(function: str, *inputs: Argument) -> list[Tensor]:
        return emit(OnStrings(function, inputs), types)

    match op:
        case Reshape(Tensor(op=OnStrings("reshape_strings", [x, _]))) | Reshape(x):
            return call("reshape_strings", x, tuple(types[0][1]) or (1,))
        case Binary("equal", left, right):
            return call("equal_strings", left, right)
        case Gather(x, _, indices, zero_outside=False) if x.rank == 1:
            return call("pick_strings", x, indices)
        case Helper("stack_items", inputs):
            return call("stack_strings", *inputs)
        case Permute() | Crop() | Concat() | Gather(zero_outside=False) | Helper("update_rows", [*_, "assign"]):
            return call("pick_strings", *_moved_positions(op, types[0][1], emit))
        case Helper(function) if function in MOVING_HELPERS:
            return call("pick_strings", *_moved_positions(op, types[0][1], emit))
    raise Refusal(NOT_FOR_STRINGS)


def _moved_positions(op: Op, shape: OpenShape, emit: Emit) -> tuple[Tensor, Tensor]:
    """All strings that `op` takes, and what it makes of their positions among those."""
    sources = _strings_of(op)
    positions: dict[Variable, Variable] = {}
    pool = sources[0]
    count: Dim = 0
    for x in sources:
        (positions[x],) = emit(OnStrings("string_positions", (x, count)), [(I64, x.shape)])
        count += x.size
        if x is not sources[0]:
            (pool,) = emit(OnStrings("chain_strings", (pool, x)), [(STRING, (count,))])
    return pool, emit(op.replacing(lambda x: positions.get(x, x)), [(I64, shape)])[0]


def written(x: Constant, shape: Shape) -> Op:
    """What makes constant strings at run time. A few are in the code, and more in the weights file."""
    items: list[str] = x.array.ravel().tolist()
    if not any(items):
        return OnStrings("repeat_string", ("", shape))
    if len(items) <= MOST_STRINGS_IN_CODE and sum(len(item.encode()) for item in items) <= MOST_BYTES_IN_CODE:
        return OnStrings("listed_strings", (tuple(items), shape))

    def stored() -> tuple[Tensor, Tensor]:
        encoded = [item.encode() for item in items]
        text, ends = np.frombuffer(b"".join(encoded), np.uint8), np.cumsum(list(map(len, encoded)), dtype=np.int64)
        name = x.name or "strings"
        return Constant(text, name=f"{name}_text").stored, Constant(ends, name=f"{name}_ends").stored

    return OnStrings("stored_strings", (*builder().cached(("strings", *items), stored, everywhere=True), shape))
