"""Rules that recognise attention, its heads and its rotary embedding."""

from dataclasses import dataclass, replace

import numpy as np

from pyburnonnx.algebra import network
from pyburnonnx.algebra.homes import call
from pyburnonnx.algebra.movement import swap_axes
from pyburnonnx.algebra.pointwise import Binary, as_value, where
from pyburnonnx.ir.graph import Argument
from pyburnonnx.ir.ops import Concat, Crop, MaskFill, MatMul, Permute, Reshape, Softmax
from pyburnonnx.ir.values import Tensor, Value
from pyburnonnx.passes.matching import argument_of, binary, is_number, made_by, operand_pairs
from pyburnonnx.passes.rewriting import Rewriter, Rules, rule
from pyburnonnx.passes.simplify.patterns import RULES

HEADS: Rules = {}  # once attention has been found
LARGEST_SCALE = 1e12  # of the queries, the keys and the scores; their product must be an f32
MOST_BIASES = 3
HEADS_FIRST = (0, 2, 1, 3)

hide = Binary("hide", lambda bias, mask: np.where(mask <= network.HIDING_BIAS, mask, bias + mask), takes_scalar=False)


@rule(RULES, "add")
def rotary(graph: Rewriter, y: Tensor) -> Value | None:
    """`x * cos + cat(-second half of x, first half of x) * sin`"""
    for straight, crossed in operand_pairs(y, "add"):
        for x, cos in operand_pairs(straight, "mul"):
            for halves, sin in operand_pairs(crossed, "mul"):
                if isinstance(cos, Tensor) and isinstance(sin, Tensor) and _swaps_halves(halves, x):
                    return network.rotary(x, cos, sin) if x.shape == y.shape else None
    return None


def _swaps_halves(halves: Tensor, x: Tensor) -> bool:
    joined, last, size = made_by(halves, Concat), x.rank - 1, x.shape[-1] if x.rank else None
    if not (joined and len(joined.parts) == 2 and joined.axis == last and isinstance(size, int) and size % 2 == 0):
        return False

    def is_span(part: Argument, start: int, stop: int | None) -> bool:
        crop = made_by(part, Crop)
        return bool(crop and crop.x is x and (crop.axis, crop.start, crop.stop, crop.step) == (last, start, stop, 1))

    negated, plain = joined.parts
    return is_span(plain, 0, size // 2) and is_span(argument_of(negated, "neg"), size // 2, None)


@dataclass(frozen=True)
class Scores:
    """The product of queries and keys, scaled, and then with biases."""

    product: Tensor
    query: Tensor
    key: Tensor  # transposed
    scale: float
    biases: tuple[tuple[Value, bool], ...] = ()  # each with whether it replaces the scores that it hides

    def bias(self) -> Value | None:
        """All biases as one."""
        total = None
        for bias, selects in self.biases:
            total = bias if total is None else hide(total, bias) if selects else total + bias
        return total


def unscaled(graph: Rewriter, x: Tensor) -> tuple[Tensor, float]:
    """`x` as a tensor times a number."""
    scale = 1.0
    while graph.can_absorb(x) and (step := binary(x, "mul", "div")):
        if not isinstance(step.right, np.floating) or step.right == 0:
            break
        factor = float(step.right) ** (1 if step.function == "mul" else -1)
        if not 1 / LARGEST_SCALE < abs(scale * factor) < LARGEST_SCALE:
            break
        x, scale = step.left, scale * factor
    return x, scale


def _scores(graph: Rewriter, x: Tensor, biases: int = MOST_BIASES) -> Scores | None:
    x, scale = unscaled(graph, x)
    if not graph.can_absorb(x):
        return None
    if isinstance(x.op, MatMul):
        return Scores(x, x.op.left, x.op.right, scale)
    if not biases or scale != 1:
        return None
    match x.op:
        case MaskFill(unmasked, mask, np.floating() as fill) if fill <= network.HIDING_BIAS:
            found = _scores(graph, unmasked, biases - 1)
            hiding = where(mask, as_value(float(fill), x.dtype), 0)
            return found and replace(found, biases=(*found.biases, (hiding, True)))
    for unbiased, bias in operand_pairs(x, "add"):
        if isinstance(bias, Tensor) and (found := _scores(graph, unbiased, biases - 1)):
            return replace(found, biases=(*found.biases, (bias, False)))
    return None


def _without_guard(graph: Rewriter, weights: Tensor) -> Tensor:
    """The weights before those that are NaN were set to 0, if they were."""
    guard = made_by(weights, MaskFill) if graph.can_absorb(weights) else None
    return guard.x if guard and is_number(guard.fill, 0) and argument_of(guard.mask, "is_nan") is guard.x else weights


@rule(RULES, "matmul")
def attention(graph: Rewriter, y: Tensor) -> Value | None:
    """`softmax(scale * query @ keyᵀ + bias) @ value`, where the weights that are NaN may be set to 0."""
    assert isinstance(y.op, MatMul)
    weights, value = _without_guard(graph, y.op.left), y.op.right
    guarded, softmax = weights is not y.op.left, made_by(weights, Softmax)
    if softmax is None or weights.rank != 4 or softmax.axis != 3 or graph.uses[weights] != 1 + guarded:
        return None
    if (scores := _scores(graph, softmax.x)) is None or _is_broadcast(scores.product, weights):
        return None
    (query, query_scale), (key, key_scale) = unscaled(graph, scores.query), unscaled(graph, scores.key)
    bias = scores.bias()
    if isinstance(bias, Tensor):
        bias.hint = bias.hint or "mask"
    scale = scores.scale * query_scale * key_scale
    selects = any(selects for _, selects in scores.biases)
    return network.attention(query, swap_axes(key), value, bias, scale, guarded, selects)


def _is_broadcast(product: Tensor, weights: Tensor) -> bool:
    """Whether a bias gave the weights more queries, heads or batches than the product has."""
    return product.shape[2] == 1 != weights.shape[2] or product.shape[:2].count(1) > weights.shape[:2].count(1)


@rule(HEADS, "permute")
def split_heads(graph: Rewriter, y: Tensor) -> Value | None:
    match y.op:
        case Permute(Tensor(op=Reshape(x)) as split, order) if order == HEADS_FIRST and graph.can_absorb(split):
            batch, length, heads, size = split.shape
            if isinstance(heads, int) and heads and x.shape == (batch, length, heads * size):
                return call("split_heads", x, heads, shape=y.shape)
    return None


@rule(HEADS, "reshape")
def merge_heads(graph: Rewriter, y: Tensor) -> Value | None:
    match y.op:
        case Reshape(Tensor(op=Permute(x, order)) as swapped) if order == HEADS_FIRST and graph.can_absorb(swapped):
            batch, length, heads, size = swapped.shape
            if y.shape == (batch, length, heads * size):
                return call("merge_heads", x, shape=y.shape)
    return None
