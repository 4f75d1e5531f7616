"""Finds, for the kernels, the attention that could not be fused before the keys were fixed, and its causal masks."""

import math
from dataclasses import replace

from pyburnonnx.algebra.homes import apply, device
from pyburnonnx.ir.builder import builder
from pyburnonnx.ir.dtypes import F32, I64
from pyburnonnx.ir.graph import Argument, Block, Node, Variable
from pyburnonnx.ir.ops import Attention, AttentionBefore, Binary, Helper, MaskFill, MatMul, ReshapeTo, Softmax
from pyburnonnx.ir.values import Tensor, Value
from pyburnonnx.passes.matching import binary, in_isolation, is_number, made_by
from pyburnonnx.passes.rewriting import Findings, Rewriter
from pyburnonnx.passes.simplify import attention
from pyburnonnx.passes.simplify.aliases import remove_aliases
from pyburnonnx.passes.simplify.dead_code import remove_dead_code


def fuse_attention(block: Block) -> None:
    """That of ONNX's Attention operator, and of models in half precision."""
    if not any(isinstance(node.op, Softmax) for node in block.nodes):
        return
    first_use = {x: k for k, node in reversed(list(enumerate(block.nodes))) for x in (*node.uses(), *node.defined)}

    def rule(graph: Rewriter, y: Tensor) -> Value | None:
        found = attention.attention(graph, y) if y.dtype is F32 else None
        # The sizes in a module's shapes need not be at hand there.
        sizes = (x for x in builder().block.uses() if not isinstance(x, Tensor))
        return found if all(first_use.get(x, math.inf) <= first_use.get(y, -1) for x in sizes) else None

    with in_isolation(block):
        Rewriter(block, {"matmul": [_zero_rows_afterwards, rule]}, Findings(), descends=False)
    remove_aliases(block, merge=False)
    remove_dead_code(block)


def _zero_rows_afterwards(graph: Rewriter, y: Tensor) -> Value | None:
    """Weights that are set to 0 by whole rows give such rows of the result."""
    assert isinstance(y.op, MatMul)
    guard = made_by(y.op.left, MaskFill) if graph.can_absorb(y.op.left) else None
    if not (guard and is_number(guard.fill, 0) and guard.mask.shape[-1] == 1 and made_by(guard.x, Softmax)):
        return None
    return apply(replace(guard, x=device(apply(replace(y.op, left=guard.x), y))), y)


def drop_causal_masks(block: Block) -> None:
    """Where each query sees the keys up to some place, give attention that place instead of a bias."""
    if not any(isinstance(node.op, Attention) for node in block.nodes):
        return
    nodes: list[Node] = []
    with in_isolation(block):
        for node in block.nodes:
            if isinstance(op := node.op, Attention) and op.query.dtype is F32 and not (op.guarded or op.selects):
                steps = list[Node]()
                if (ends := _ends(_visible(op.bias), steps)) is not None:
                    nodes += [replace(step, origin=node.origin) for step in steps]
                    node.op = AttentionBefore(op.query, op.key, op.value, ends, op.scale)
            nodes.append(node)
        block.nodes = nodes
    remove_dead_code(block)


def _visible(bias: Argument) -> Tensor | None:
    """The mask, if `bias` is 0 there and minus infinity elsewhere."""
    match made_by(bias, MaskFill):
        case MaskFill(Tensor(op=Helper("full", [_, low])), mask, fill) if is_number(low, -math.inf):
            return mask if is_number(fill, 0) else None
    return None


def _ends(visible: Argument, steps: list[Node]) -> Tensor | None:
    """The places from which `visible` is false, for each query. The nodes that compute them go to `steps`."""

    def computed(op: Binary) -> Tensor:
        ends = Tensor(I64, op.left.shape, "ends")
        steps.append(Node(op, [ends]))
        return ends

    match binary(visible, "and", "lower", "lower_equal"):
        case Binary("and", a, b):
            first, second = _ends(a, steps), _ends(b, steps)
            return None if first is None or second is None else computed(Binary("min", first, second))
        case Binary(function, places, Tensor() as limit) if _counts_keys(places) and limit.shape[3] == 1:
            return limit if function == "lower" else computed(Binary("add", limit, 1))
    return None


def _counts_keys(x: Variable) -> bool:
    match x.op:
        case ReshapeTo(Tensor(op=Helper("arange", [0, _])) as places, [1, 1, 1, _]):
            return places.dtype is I64
    return False
