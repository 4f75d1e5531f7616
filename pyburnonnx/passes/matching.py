"""Questions that rules ask about how a value was computed. Each takes any argument, and may answer None."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import numpy as np

from pyburnonnx.algebra.homes import static
from pyburnonnx.algebra.movement import reshape
from pyburnonnx.ir.graph import Argument, Block, Op
from pyburnonnx.ir.ops import Binary, Reshape, Unary
from pyburnonnx.ir.values import Constant, Tensor, Value

Kind = TypeVar("Kind", bound=Op)


def made_by(x: Argument, kind: type[Kind]) -> Kind | None:
    """The operation that gave the tensor `x`, if it is of this kind."""
    return op if isinstance(x, Tensor) and isinstance(op := x.op, kind) else None


def argument_of(x: Argument, function: str) -> Tensor | None:
    """`y`, if `x` is `function(y)`."""
    op = made_by(x, Unary)
    return op.x if op and op.function == function else None


def binary(x: Argument, *functions: str) -> Binary | None:
    """The operation that gave `x`, if it is one of these functions of two operands."""
    op = made_by(x, Binary)
    return op if op and op.function in functions else None


def operand_pairs(x: Argument, *functions: str) -> list[tuple[Tensor, Argument]]:
    """The operands of the function that gave `x`, in each order that gives the same and starts with a tensor."""
    if not (op := binary(x, *functions)):
        return []
    if op.function in ("add", "mul") and isinstance(op.right, Tensor):
        return [(op.left, op.right), (op.right, op.left)]
    return [(op.left, op.right)]


def is_number(x: Argument, value: float) -> bool:
    """Whether an operand is this number, exactly as f32 has it."""
    return isinstance(x, float | np.floating) and bool(np.float32(x) == np.float32(value))


def applied(x: Argument, function: str, number: float) -> Tensor | None:
    """`y`, if `x` is `function(y, number)`."""
    op = binary(x, function)
    return op.left if op and is_number(op.right, number) else None


def unshaped(x: Argument) -> Argument:
    """What `x` was before it was reshaped, if it was."""
    return op.x if (op := made_by(x, Reshape)) else x


def constant_of(x: Argument, like: Value) -> Constant | None:
    """The value of an operand, if it is a number or a constant that has at most been reshaped."""
    if isinstance(x, int | float | np.number):
        return Constant(np.asarray(x, like.dtype.numpy))
    source = unshaped(x)
    if not (isinstance(x, Tensor) and isinstance(source, Tensor) and static(*x.shape)) or source.constant is None:
        return None
    value = reshape(source.constant, x.shape)
    return value if isinstance(value, Constant) else None


@contextmanager
def in_isolation(block: Block) -> Iterator[None]:
    """Let patterns look back at the nodes of this block, and no further."""
    producers = {x: x.producer for x in block.uses()}
    for x in producers:
        x.producer = None
    for node in block.nodes:
        for x in node.defined:
            x.producer = node
    yield
    for x in producers.keys() - {x for node in block.nodes for x in node.defined}:
        x.producer = producers[x]
