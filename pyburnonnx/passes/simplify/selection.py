"""With the kernels, choosing and gathering elements leaves out the steps that only Burn's operations need."""

from dataclasses import replace

from pyburnonnx.ir.dtypes import F32
from pyburnonnx.ir.graph import Argument, Block, Node
from pyburnonnx.ir.ops import Binary, Helper, Reduce, Unary
from pyburnonnx.ir.scalars import Dim, Native
from pyburnonnx.ir.values import Tensor
from pyburnonnx.passes.simplify.dead_code import remove_dead_code
from pyburnonnx.passes.simplify.wiring import Wiring

RISING = {"sigmoid", "tanh", "exp", "relu"}
PARTIAL_SORTS = {"sort_descending": "top_k", "sort_ascending": "bottom_k"}


def shorten_selections(block: Block) -> None:
    wiring, before = Wiring(block), [node.op for node in block.nodes]
    for node in block.nodes:
        match node.op:
            case Helper("stable_prefix", [ranked, _, axis, count]):
                match wiring.op(ranked):
                    case Helper(sort, [Tensor() as x, _]) if x.dtype is F32:
                        node.op = Helper(PARTIAL_SORTS[sort], (x, axis, count))
            case Helper("gather_elements", [Tensor() as x, int(axis), indices]):
                if (signed := _before_wrapping(indices, x.shape[axis], wiring)) is not None:
                    node.op = Helper("gather_signed_elements", (x, axis, signed))
            case Reduce("max" | "min", x, _, None) if x.dtype is F32 and wiring.only_user(x):
                _reduce_first(wiring.producers.get(x), node)
    if before != [node.op for node in block.nodes]:
        remove_dead_code(block)


def _before_wrapping(indices: Argument, size: Dim, wiring: Wiring) -> Argument:
    """The kernel counts a negative index from the end by itself. None if it might do so a second time."""
    match wiring.op(indices):
        case Helper("mask_where", [signed, is_negative, wrapped]):
            match wiring.op(is_negative), wiring.op(wrapped):
                case Binary("lower", a, 0), Binary("add", b, added) if a is signed and b is signed:
                    return signed if (added.element if isinstance(added, Native) else added) == size else None
            return None
    return indices


def _reduce_first(step: Node | None, reduction: Node) -> None:
    """The extreme of a rising function is the function of the extreme."""
    match step, reduction:
        case Node(Unary(function, x)), Node(Reduce() as extreme, [Tensor() as result]) if step and function in RISING:
            reduced = Tensor(F32, result.shape)
            step.op, step.outputs = replace(extreme, x=x), [reduced]
            reduction.op = Unary(function, reduced)
