"""Adds the steps that only an infinite operand needs. They come after the modules are formed, so they move no key."""

import math

from pyburnonnx.algebra.homes import apply
from pyburnonnx.algebra.pointwise import equal, maximum, minimum, sqrt, where
from pyburnonnx.ir.graph import Argument, Block
from pyburnonnx.ir.ops import Binary, HalfPower, OneSidedClip, Reduce, Reshape, Unary
from pyburnonnx.ir.values import Tensor, Value
from pyburnonnx.passes.rewriting import Findings, Rewriter, Rules, rule

RULES: Rules = {}


def spell_out_infinities(block: Block) -> None:
    if any(isinstance(node.op, HalfPower | OneSidedClip) for node in block.nodes):
        Rewriter(block, RULES, Findings(), descends=False)


@rule(RULES, "sqrt")
def half_power(graph: Rewriter, y: Tensor) -> Value | None:
    if not isinstance(y.op, HalfPower):
        return None
    x = y.op.x
    return sqrt(x if _sums_squares(x) else where(equal(x, -math.inf), math.inf, x))


def _sums_squares(x: Argument, depth: int = 4) -> bool:
    """Then it is never -∞."""
    match x.op if isinstance(x, Tensor) and depth else None:
        case Unary("square"):
            return True
        case Reshape(inner) | Reduce("sum" | "mean", inner):
            return _sums_squares(inner, depth - 1)
        case Binary("add", left, right):
            return _sums_squares(left, depth - 1) and (not isinstance(right, Tensor) or _sums_squares(right, depth - 1))
    return False


@rule(RULES, "max", "min")
def one_sided_clip(graph: Rewriter, y: Tensor) -> Value | None:
    if not isinstance(op := y.op, OneSidedClip):
        return None
    limited, (lowest, highest) = apply(Binary(op.function, op.left, op.right), y), y.dtype.limits
    return minimum(limited, highest) if op.function == "max" else maximum(limited, lowest)
