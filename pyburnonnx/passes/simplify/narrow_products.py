"""A product takes a cache or a weight of 16 bits as it is, so that no step casts all of it to f32."""

from dataclasses import replace

import numpy as np

from pyburnonnx.algebra.homes import apply, device
from pyburnonnx.algebra.movement import permute, swap_axes
from pyburnonnx.algebra.network import softmax
from pyburnonnx.algebra.pointwise import is_nan
from pyburnonnx.ir.builder import builder
from pyburnonnx.ir.dtypes import F32
from pyburnonnx.ir.graph import Block
from pyburnonnx.ir.layers import Linear
from pyburnonnx.ir.ops import Attention, Binary, Cast, MaskFill, MatMul, Permute
from pyburnonnx.ir.values import Stored, Tensor, Value
from pyburnonnx.passes.matching import binary, in_isolation, made_by, unshaped
from pyburnonnx.passes.rewriting import Findings, Rewriter, Rules, rule
from pyburnonnx.passes.simplify.aliases import remove_aliases
from pyburnonnx.passes.simplify.attention import unscaled
from pyburnonnx.passes.simplify.dead_code import remove_dead_code
from pyburnonnx.passes.simplify.halves import is_models_cast

RULES: Rules = {}


def keep_operands_narrow(block: Block) -> None:
    if any(isinstance(node.op, Cast) and node.op.x.dtype.is_half for node in block.nodes):
        with in_isolation(block):
            Rewriter(block, RULES, Findings(), descends=False)
        remove_aliases(block, merge=False)
        remove_dead_code(block)


def _narrow(x: Tensor) -> Tensor | None:
    """`x` in 16 bits, if it has only been widened and transposed since."""
    match x.op:
        case Cast(source) if x.dtype is F32 and source.dtype.is_half and x.producer and not is_models_cast(x.producer):
            return source
        case Permute(inner, order) if (narrow := _narrow(inner)) is not None:
            return device(permute(narrow, order))
    return None


def _product(left: Value, right: Value, like: Value) -> Value:
    return apply(MatMul(device(left), device(right), may_broadcast_to_empty=True), like)


@rule(RULES, "matmul")
def narrow_matrix(graph: Rewriter, y: Tensor) -> Value | None:
    op = y.op
    assert isinstance(op, MatMul)
    if op.right.dtype is not F32:
        return None
    if (weight := _narrow(op.left)) is not None and isinstance(unshaped(weight), Stored):
        transposed = Tensor(F32, (*y.shape[:-2], y.shape[-1], y.shape[-2]))
        turned = replace(op, left=device(swap_axes(op.right)), right=device(swap_axes(weight)))
        return swap_axes(apply(turned, transposed))
    right, scale = unscaled(graph, op.right)
    narrow = _narrow(right)
    return None if narrow is None else apply(replace(op, left=device(op.left * scale), right=narrow), y)


@rule(RULES, "linear")
def narrow_weight(graph: Rewriter, y: Tensor) -> Value | None:
    """For an operator that widens its own weights, such as Microsoft's Attention."""
    op = y.op
    assert isinstance(op, Linear)
    if not isinstance(weight := _narrow(op.weight), Stored):
        return None
    product = apply(replace(op, weight=weight, bias=None), y)
    return product if op.bias is None else product + op.bias


@rule(RULES, "mul", "div")
def scale_before_product(graph: Rewriter, y: Tensor) -> Value | None:
    """A GPU rounds such a product, so its scale must not come too late to keep it in range."""
    step = binary(y, "mul", "div")
    product = made_by(step.left, MatMul) if step and graph.can_absorb(step.left) else None
    if not (step and product and product.right.dtype.is_half and isinstance(step.right, np.floating)):
        return None
    size = abs(float(step.right))
    if not (0 < size < 1 if step.function == "mul" else 1 < size < np.inf):
        return None
    return apply(replace(product, left=device(apply(replace(step, left=product.left), product.left))), y)


@rule(RULES, "attention")
def narrow_keys_and_values(graph: Rewriter, y: Tensor) -> Value | None:
    op = y.op
    assert isinstance(op, Attention)
    key, value = _narrow(op.key), _narrow(op.value)
    if key is None and value is None:
        return None
    op = replace(op, key=op.key if key is None else key, value=op.value if value is None else value)
    return apply(op, y) if builder().settings.kernels else _in_steps(op, y)


def _in_steps(op: Attention, y: Tensor) -> Value:
    """Burn's own attention takes one type."""
    scores = _product(op.query * float(op.scale), swap_axes(op.key), Tensor(F32, (*y.shape[:3], op.key.shape[2])))
    if op.bias is not None:
        scores = apply(Binary("hide" if op.selects else "add", device(scores), op.bias), scores)
    weights = softmax(scores, 3)
    if op.guarded:
        weights = apply(MaskFill(device(weights), device(is_nan(weights)), np.float32(0)), weights)
    return _product(weights, op.value, y)
