"""With the kernels, what a model quantises stays in 8 bits, and the layers between sum in integers.

Tracing spells quantised operators in floats, and the keys rest on that. This finds them again, inside each block.
Values keep their types, so they pass between blocks as before; a layer sees at run time whether it was given bytes.
"""

from collections import Counter
from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from pyburnonnx.ir.dtypes import F32, I8, I32, U8, DType
from pyburnonnx.ir.graph import Argument, Block, Node, Op, Origin, Variable, fingerprint
from pyburnonnx.ir.layers import Conv, Linear
from pyburnonnx.ir.levels import Coefficient, Dequantize, Quantize, QuantizedWeight
from pyburnonnx.ir.ops import (
    Alias,
    Binary,
    Cast,
    Clamp,
    Concat,
    Crop,
    Fill,
    Helper,
    IntegerLinear,
    Permute,
    Pool,
    Reduce,
    Reshape,
    Unary,
)
from pyburnonnx.ir.values import Stored, Tensor
from pyburnonnx.passes.simplify.aliases import remove_aliases
from pyburnonnx.passes.simplify.dead_code import remove_dead_code

Kind = TypeVar("Kind", bound=Op)
ZERO, ONE = np.float32(0), np.float32(1)
BYTES = I8, U8
QUANTISED = {"QuantizeLinear", "DequantizeLinear", "QGemm", "ConvInteger", "MaxPool"}  # and each QLinear one


def keep_integers(blocks: Sequence[Block]) -> None:
    """If only the weights are quantised, nothing changes."""
    for block in blocks:
        _rewrite(block, _pool, BYTES)
    activations = [_rewrite(block, rule) for block in blocks for rule in (_round_trip, _sums, _quantize, _dequantize)]
    for block in blocks if any(activations) else ():
        _rewrite(block, _weight)


class _Graph:
    """Answers only about the nodes of one block, since its parameters are computed elsewhere."""

    def __init__(self, block: Block) -> None:
        self.uses = Counter(block.uses())
        self.nodes: dict[Variable, Node] = {x: node for node in block.nodes for x in node.defined}
        self._users = {x: node.op for node in block.nodes for x in node.op.operands()}
        self.new: list[Node] = []

    def made_by(self, x: Argument, kind: type[Kind]) -> Kind | None:
        node = self.nodes.get(x) if isinstance(x, Tensor) else None
        return node.op if node and isinstance(node.op, kind) else None

    def binary(self, x: Argument, function: str) -> Binary | None:
        op = self.made_by(x, Binary)
        return op if op and op.function == function else None

    def only_user(self, x: Variable) -> Op | None:
        return self._users.get(x) if self.uses[x] == 1 else None

    def is_quantised(self, x: Tensor) -> bool:
        """Whether it comes from one of the model's quantised operators. Elsewhere, rounding must keep a NaN."""
        name = origin.op if (origin := self.nodes[x].origin) else ""
        return name.startswith("QLinear") or name in QUANTISED

    def add(self, op: Op, like: Tensor, origin: Origin | None = None) -> Tensor:
        """A new node with a result of f32, before the one that is being rewritten."""
        result = Tensor(F32, like.shape, "weight" if isinstance(op, QuantizedWeight) else "")
        result.producer = self.nodes[result] = Node(op, [result], origin=origin)
        self.new.append(result.producer)
        return result


def _rewrite(block: Block, rule: Callable[[_Graph, Op, Tensor], Op | None], dtypes: Container[DType] = (F32,)) -> bool:
    """A rule may give another operation for a node whose result has one of these types."""
    graph, changed = _Graph(block), False
    for node in block.nodes:
        match node.outputs:
            case [Tensor() as y] if y.dtype.on_device in dtypes and (op := rule(graph, node.op, y)):
                node.op, y.producer, changed = op, node, True
        graph.new.append(node)
    if changed:
        block.nodes = graph.new
        remove_aliases(block, merge=False)
        remove_dead_code(block)
    return changed


def _number(op: Op | None, function: str) -> Fill | None:
    """The right operand of this function, unless it is a tensor."""
    match op:
        case Binary(name, _, number) if name == function and not isinstance(number, Tensor):
            return number
    return None


def _steps(graph: _Graph, y: Tensor) -> tuple[Tensor, Fill, Fill] | None:
    """`x` and the limits, if `y` is a quantiser's `clamp(round(x), low, high)`, with or without a zero point."""
    centring = graph.binary(y, "sub")
    if not (clamp := graph.made_by(centring.left if centring else y, Clamp)):
        return None
    rounded, low, high = clamp.x, clamp.low, clamp.high
    if centring:
        shift, zero = graph.binary(rounded, "add"), centring.right
        if not (isinstance(zero, np.float32) and isinstance(low, np.float32) and isinstance(high, np.float32)):
            return None
        if not (shift and zero.is_integer() and fingerprint(shift.right) == fingerprint(zero)):
            return None
        rounded, low, high = shift.left, low - zero, high - zero
    rounding = graph.made_by(rounded, Unary)
    if not (rounding and rounding.function == "round" and graph.is_quantised(rounded)):
        return None
    is_wide = isinstance(low, np.float32) and isinstance(high, np.float32) and not high - 255 <= low <= 0 <= high
    return None if is_wide else (rounding.x, low, high)


def _quantize(graph: _Graph, op: Op, y: Tensor) -> Op | None:
    """A quantiser, with the scale that follows it."""
    step: Fill = ONE
    whole = y
    if isinstance(op, Binary) and (scale := _number(op, "mul")) is not None and graph.uses[op.left] == 1:
        step, whole = scale, op.left
    elif _number(graph.only_user(y), "mul") is not None:
        return None
    if not (found := _steps(graph, whole)):
        return None
    x, low, high = found
    if (division := graph.binary(x, "div")) and fingerprint(division.right) == fingerprint(step):
        return Quantize(division.left, step, low, high, divides=True)
    return Quantize(x, step, low, high, divides=False)


def _decoding(graph: _Graph, y: Tensor, fits: Callable[[Tensor], bool]) -> tuple[Dequantize, Tensor] | None:
    """How `y` is computed from 8 bits, by numbers or by tensors that fit; and those bits as floats."""
    coefficients: dict[str, Coefficient] = {"mul": ONE, "sub": ZERO}
    for function in coefficients:
        if (op := graph.binary(y, function)) and (not isinstance(op.right, Tensor) or fits(op.right)):
            y, coefficients[function] = op.left, op.right
    cast = graph.made_by(y, Cast)
    if not (cast and cast.x.dtype.on_device in BYTES):
        return None
    return Dequantize(cast.x, coefficients["sub"], coefficients["mul"]), y


def _dequantize(graph: _Graph, op: Op, y: Tensor) -> Op | None:
    """Integers that are no weight, with the zero point and the scale that follow them."""

    def is_single(x: Tensor) -> bool:
        return x.size == 1

    match graph.only_user(y), op:
        case (Binary("sub", left, right), Cast()) | (Binary("mul", left, right), Cast() | Binary("sub")):
            if left is y and (not isinstance(right, Tensor) or is_single(right)):
                return None
    found = _decoding(graph, y, is_single)
    return found[0] if found and graph.is_quantised(found[1]) and not isinstance(found[0].x, Stored) else None


def _weight(graph: _Graph, op: Op, y: Tensor) -> Op | None:
    """A layer whose weight is stored in 8 bits."""

    def is_stored(x: Tensor) -> bool:
        return isinstance(view.x if (view := graph.made_by(x, Reshape)) else x, Stored)

    if not isinstance(op, Conv | Linear):
        return None
    swap = graph.made_by(op.weight, Permute) if isinstance(op, Linear) else None
    if not (found := _decoding(graph, swap.x if swap else op.weight, is_stored)) or not is_stored(found[0].x):
        return None
    weight = QuantizedWeight(found[0].x, found[0].zero, found[0].scale, transposed=swap is not None)
    return replace(op, weight=graph.add(weight, op.weight))


def _sums(graph: _Graph, op: Op, y: Tensor) -> Op | None:
    """The sums of an integer operator, if they and their bias are only wanted as floats."""
    if not (isinstance(op, Cast) and op.x.dtype is I32 and graph.uses[op.x] == 1):
        return None
    if (product := _product(graph, op.x)) is not None:
        return Alias(product)
    addition = graph.binary(op.x, "add")
    if not (addition and isinstance(bias := addition.right, Tensor) and graph.uses[addition.left] == 1):
        return None
    product = _product(graph, addition.left)
    return None if product is None else Binary("add", product, graph.add(Cast(bias), bias))


def _product(graph: _Graph, sums: Tensor) -> Tensor | None:
    """These sums as floats."""
    if not (op := graph.made_by(sums, IntegerLinear)):
        return _convolution(graph, sums)
    x = graph.add(Dequantize(op.x, op.x_zero, ONE), op.x)
    weight = graph.add(QuantizedWeight(op.weight, ZERO if op.zero is None else op.zero, ONE), op.weight)
    return graph.add(Linear(x, weight, None), sums)


def _convolution(graph: _Graph, sums: Tensor) -> Tensor | None:
    """One convolution, also in place of several over a few channels each, whose sums f32 holds exactly."""
    parts: list[Argument] = []
    while addition := graph.binary(sums, "add"):
        sums, parts = addition.left, [addition.right, *parts]
    casts = [graph.made_by(part, Cast) for part in (sums, *parts)]
    results = [cast.x for cast in casts if cast and graph.made_by(cast.x, Conv) and graph.is_quantised(cast.x)]
    if len(results) < len(casts) or len({graph.nodes[x].origin for x in results}) != 1:
        return None
    first, last = graph.made_by(results[0], Conv), graph.made_by(results[-1], Conv)
    assert first and last
    if not parts:
        return results[0]
    channels, start, end = graph.made_by(first.x, Reshape), *(graph.made_by(x.weight, Crop) for x in (first, last))
    some = channels and graph.made_by(channels.x, Crop)
    grouped = some and graph.made_by(some.x, Reshape)
    if not (grouped and start and end and (start.start, end.stop) == (0, None) and grouped.x.rank == first.x.rank):
        return None
    return graph.add(replace(first, x=grouped.x, weight=start.x), results[0])


def _round_trip(graph: _Graph, op: Op, y: Tensor) -> Op | None:
    """What a quantised operator casts to bytes is whole, and within their range."""
    cast = graph.made_by(op.x, Cast) if isinstance(op, Cast) and op.x.dtype.on_device in BYTES else None
    return Alias(cast.x) if isinstance(op, Cast) and cast and cast.x.dtype is F32 and graph.is_quantised(op.x) else None


def _pool(graph: _Graph, op: Op, y: Tensor) -> Op | None:
    """The greatest of each window of an image in bytes, which tracing takes side by side."""
    x, kernel, strides, padding = y, list[int](), list[int](), list[int]()
    for side in (3, 2):
        squeeze = graph.made_by(x, Reshape)
        reduce = squeeze and graph.made_by(squeeze.x, Reduce)
        match reduce, reduce and graph.made_by(reduce.x, Helper):
            case Reduce("max", _, (4,)), Helper("unfold", (Tensor() as x, axis, int(size), int(step))) if axis == side:
                kernel, strides = [size, *kernel], [step, *strides]
            case _:
                return None
    if not (x.rank == y.rank == 4 and (origin := graph.nodes[y].origin) and origin.op == "MaxPool"):
        return None
    for side in (3, 2):
        match graph.made_by(x, Concat):
            case Concat((before, inner, after), axis) if axis == side and graph.nodes[x].origin == origin:
                if isinstance(gap := before.shape[side], int) and after.shape[side] == gap < kernel[side - 2]:
                    x, padding = inner, [gap, *padding]
                    continue
        padding = [0, *padding]
    floats = graph.add(Cast(x), x, origin)
    return Cast(graph.add(Pool("max", floats, (*kernel,), (*strides,), (*padding,), (1, 1)), y))
