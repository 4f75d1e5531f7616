"""Rules that recognise a layer which an exporter took apart. Constants must match exactly."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from pyburnonnx.algebra import network
from pyburnonnx.algebra.homes import call, constant, static
from pyburnonnx.algebra.movement import made_by, swap_axes
from pyburnonnx.algebra.pointwise import as_value, where
from pyburnonnx.errors import quoted
from pyburnonnx.ir.graph import Block, Node
from pyburnonnx.ir.values import Tensor, Value
from pyburnonnx.passes.rewriting import Rewriter, Rules, applied, both_orders, is_number, rule

RULES: Rules = {}
HEADS: Rules = {}  # once attention has been found
LARGEST_SCALE = 1e12  # of the queries, the keys and the scores; their product must be an f32


def _operand(x: Any, op: str) -> Any:
    return node.args[0] if (node := made_by(x, op)) else None


def _factors(x: Any, depth: int = 3) -> list[Any]:
    """The factors of a product, however it is bracketed."""
    if depth and (node := made_by(x, "mul", "square")):
        return [factor for arg in (node.args * 2)[:2] for factor in _factors(arg, depth - 1)]
    return [x]


def _is_product(x: Any, *expected: Any) -> bool:
    """Whether `x` is the product of these tensors and numbers."""

    def matches(y: Any, wanted: list[Any]) -> bool:
        if len(wanted) == 1:
            return y is wanted[0] or (isinstance(wanted[0], float) and is_number(y, wanted[0]))
        if not (node := made_by(y, "mul", "square")):
            return False
        a, b = (node.args * 2)[:2]
        splits = (
            ([w for k, w in enumerate(wanted) if bits >> k & 1], [w for k, w in enumerate(wanted) if not bits >> k & 1])
            for bits in range(1, 2 ** len(wanted) - 1)
        )
        return any(matches(a, left) and matches(b, right) for left, right in splits)

    return matches(x, list(expected))


def _erf_argument(gate: Any) -> Any:
    scaled = _operand(applied(gate, "add", 1), "erf")
    x = applied(scaled, "div", math.sqrt(2))
    return applied(scaled, "mul", math.sqrt(0.5)) if x is None else x


def _tanh_argument(gate: Any) -> Any:
    polynomial = made_by(applied(_operand(applied(gate, "add", 1), "tanh"), "mul", math.sqrt(2 / math.pi)), "add")
    pairs = both_orders(polynomial) if polynomial else []
    return next((x for x, cubic in pairs if _is_product(cubic, x, x, x, 0.044715)), None)


@rule(RULES, "mul")
def gelu(graph: Rewriter, node: Node) -> Value | None:
    """`0.5 * x * (1 + erf(x / √2))`, or its approximation by tanh."""
    for gate in _factors(node.output, depth=2):
        for x, approximate in ((_erf_argument(gate), False), (_tanh_argument(gate), True)):
            if x is not None and not x.dtype.is_half and _is_product(node.output, x, gate, 0.5):
                return network.gelu(x, approximate)
    return None


@rule(RULES, "mul")
def silu(graph: Rewriter, node: Node) -> Value | None:
    return next((call("silu({})", x) for x, gate in both_orders(node) if _operand(gate, "sigmoid") is x), None)


def _clamped(x: Any, high: float) -> Any:
    node = made_by(x, "clamp")
    return node.args[0] if node and is_number(node.args[1], 0) and is_number(node.args[2], high) else None


@rule(RULES, "mul", "div")
def hard_swish(graph: Rewriter, node: Node) -> Value | None:
    """`x * clamp(x / 6 + 0.5, 0, 1)`, or `x * clamp(x + 3, 0, 6) / 6`."""
    sixfold = made_by(applied(node.output, node.op, 6 if node.op == "div" else 1 / 6), "mul")
    for x, gate in both_orders(sixfold) if sixfold else []:
        if applied(_clamped(gate, 6), "add", 3) is x:
            return call("hard_swish({})", x)
    for x, gate in both_orders(node) if node.op == "mul" else []:
        if applied(applied(_clamped(gate, 1), "add", 0.5), "mul", 1 / 6) is x:
            return call("hard_swish({})", x)
    return None


@rule(RULES, "cast")
def quantise_and_back(graph: Rewriter, node: Node) -> Value | None:
    """Whole numbers that an integer type holds need not pass through it."""
    narrowing = made_by(node.args[0], "cast")
    clamp = narrowing and node.args[0].dtype.is_int and made_by(narrowing.args[0], "clamp")
    if not clamp or clamp.output.dtype is not node.output.dtype:
        return None
    (steps, *numbers), (least, most) = clamp.args, node.args[0].dtype.limits
    if shifted := made_by(steps, "add"):
        steps, numbers = shifted.args[0], [*numbers, shifted.args[1]]
    whole = all(isinstance(x, np.floating) and x.is_integer() and least <= float(x) <= most for x in numbers)
    return clamp.output if whole and made_by(steps, "round") else None


def _mean_over_last_axis(x: Any) -> Any:
    node = made_by(x, "mean")
    return node.args[0] if node and node.args[1] == [x.rank - 1] else None


def _divisor(node: Node) -> tuple[Any, Any]:
    """The two sides of a quotient, or of a product with a reciprocal."""
    if node.op == "div":
        return node.args
    return next(
        ((x, d) for x, factor in both_orders(node) if (d := _operand(factor, "recip")) is not None), (None, None)
    )


@rule(RULES, "div", "mul")
def normalisation(graph: Rewriter, node: Node) -> Value | None:
    """`x / sqrt(mean(x²) + epsilon)` is an RMS norm, and a layer norm if `x` was centred. Weights join it later."""
    x, divisor = _divisor(node)
    shifted = made_by(_operand(divisor, "sqrt"), "add")
    if shifted is None or not isinstance(epsilon := shifted.args[1], float | np.floating) or not math.isfinite(epsilon):
        return None
    if x.dtype.is_half or not _is_product(_mean_over_last_axis(shifted.args[0]), x, x):
        return None
    centring = made_by(x, "sub")
    source = centring.args[0] if centring and _mean_over_last_axis(centring.args[1]) is centring.args[0] else None
    if not static(x.shape[-1]):
        return None if source is None else call("standardize({}, {})", source, epsilon)
    ones, epsilon = constant(np.ones(x.shape[-1]), x.dtype), float(epsilon)
    return network.rms_norm(x, ones, epsilon) if source is None else network.layer_norm(source, ones, None, epsilon)


@rule(RULES, "add")
def rotary(graph: Rewriter, node: Node) -> Value | None:
    """`x * cos + cat(-second half of x, first half of x) * sin`"""
    for plain, turned in both_orders(node):
        straight, crossed = made_by(plain, "mul"), made_by(turned, "mul")
        for x, cos in both_orders(straight) if straight and crossed else []:
            for halves, sin in both_orders(crossed):  # type: ignore[arg-type]
                if all(isinstance(y, Tensor) for y in (x, cos, sin)) and _swaps_halves(made_by(halves, "cat"), x):
                    return network.rotary(x, cos, sin) if x.shape == node.output.shape else None
    return None


def _swaps_halves(joined: Node | None, x: Value) -> bool:
    if (
        joined is None
        or len(joined.args[0]) != 2
        or joined.args[1] != x.rank - 1
        or not isinstance(size := x.shape[-1], int)
    ):
        return False
    second, first = made_by(_operand(joined.args[0][0], "neg"), "slice_dim"), made_by(joined.args[0][1], "slice_dim")
    spans = ((first, 0, size // 2), (second, size // 2, size))
    return size % 2 == 0 and all(
        part and part.args[0] is x and part.args[1:] == (x.rank - 1, a, b, 1) for part, a, b in spans
    )


def _unscaled(graph: Rewriter, x: Any) -> tuple[Any, float]:
    """`x` as a tensor times a number."""
    scale = 1.0
    while (node := graph.sole(x, "mul", "div")) and isinstance(number := node.args[1], np.floating) and number != 0:
        factor = float(number) ** (1 if node.op == "mul" else -1)
        if not 1 / LARGEST_SCALE < abs(scale * factor) < LARGEST_SCALE:
            break
        x, scale = node.args[0], scale * factor
    return x, scale


def _masked_scores(graph: Rewriter, x: Any, depth: int = 3) -> tuple[Node, float, list[Value], bool] | None:
    """The product of queries and keys behind `x`, its scale, its biases, and whether one of them replaces scores."""
    x, scale = _unscaled(graph, x)
    if product := graph.sole(x, "matmul"):
        return product, scale, [], False
    node = graph.sole(x, "add", "mask_fill") if depth and scale == 1 else None
    if (
        node
        and node.op == "mask_fill"
        and isinstance(node.args[2], np.floating)
        and node.args[2] <= network.HIDING_BIAS
    ):
        found = _masked_scores(graph, node.args[0], depth - 1)
        bias = where(node.args[1], as_value(float(node.args[2]), x.dtype), 0)
        return found and (*found[:2], [*found[2], bias], True)
    for scores, bias in both_orders(node) if node and node.op == "add" else []:
        if isinstance(bias, Tensor) and (found := _masked_scores(graph, scores, depth - 1)):
            return *found[:2], [*found[2], bias], found[3]
    return None


@rule(RULES, "matmul")
def attention(graph: Rewriter, node: Node) -> Value | None:
    """`softmax(scale * query @ keyᵀ + bias) @ value`, where the weights that are NaN may be set to 0."""
    weights, value = node.args
    guard = graph.sole(weights, "mask_fill")
    guarded = bool(guard and is_number(guard.args[2], 0) and _operand(guard.args[1], "is_nan") is guard.args[0])
    weights = guard.args[0] if guard and guarded else weights
    softmax = made_by(weights, "softmax")
    if softmax is None or weights.rank != 4 or softmax.args[1] != 3 or graph.uses[weights] != 1 + guarded:
        return None
    if (found := _masked_scores(graph, softmax.args[0])) is None:
        return None
    product, scale, biases, selects = found
    (query, query_scale), (key, key_scale) = (_unscaled(graph, x) for x in product.args)
    if product.output.shape[2] == 1 != weights.shape[2] or product.output.shape[:2].count(1) > weights.shape[:2].count(
        1
    ):
        return None  # the bias broadcasts the scores
    bias = sum(biases[1:], biases[0]) if biases else None
    if isinstance(bias, Tensor):
        bias.hint = bias.hint or "mask"
    return network.attention(query, swap_axes(key), value, bias, scale * query_scale * key_scale, guarded, selects)


@rule(HEADS, "permute")
def split_heads(graph: Rewriter, node: Node) -> Value | None:
    split = graph.sole(node.args[0], "reshape")
    if split is None or node.args[1] != [0, 2, 1, 3] or not static(heads := split.output.shape[2]):
        return None
    x, size = split.args[0], split.output.shape[3]
    whole = (*split.output.shape[:2], heads * size)
    return call("split_heads({}, {})", x, heads, shape=node.output.shape) if x.shape == whole and heads else None


@rule(HEADS, "reshape")
def merge_heads(graph: Rewriter, node: Node) -> Value | None:
    swap = graph.sole(node.args[0], "permute")
    if swap is None or swap.args[1] != [0, 2, 1, 3]:
        return None
    batch, length, heads, size = swap.output.shape
    return (
        call("merge_heads({})", swap.args[0], shape=node.output.shape)
        if node.output.shape == (batch, length, heads * size)
        else None
    )


def near_misses(body: Block) -> Iterator[str]:
    """What is left of a pattern that no rule took."""
    for node in body.walk():
        first = node.args[0] if node.args else None
        if node.op == "erf" and made_by(first, "mul", "div"):
            cause = "GELU: its constants are not exactly 0.5, 1 and the root of 2, or it is in half precision"
        elif node.op == "matmul" and made_by(first, "softmax"):
            cause = "attention: its rank is not 4, its weights have another use, or its scores take a further step"
        elif node.op == "sqrt" and (shifted := made_by(first, "add")) and made_by(shifted.args[0], "mean"):
            cause = "a normalisation: its axis is not the last, its variance is spelt otherwise, or it is 16-bit"
        elif node.op == "batch_norm" and made_by(first, "conv", "conv_transpose", "linear"):
            cause = (
                "BatchNorm into its layer: the layer's result has another use, or its weights are not plain constants"
            )
        else:
            continue
        yield f"{cause}, at {quoted(node.origin.name or node.origin.outputs[0])}" if node.origin else cause
