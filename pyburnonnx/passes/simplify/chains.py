"""Fuses element-wise steps on f32 with each other and with the layer before them, for the kernels.

No node comes, goes or moves: each becomes a link of a chain.
"""

from collections import Counter, defaultdict

from pyburnonnx.ir.control import Link
from pyburnonnx.ir.dtypes import F32
from pyburnonnx.ir.graph import Block, Node, Op, Variable, variables
from pyburnonnx.ir.layers import Conv, ConvTranspose, GroupNorm, Linear
from pyburnonnx.ir.levels import Quantize
from pyburnonnx.ir.ops import Binary, Clamp, LeakyRelu, PackedLinear, Pool, QuantizedLinear, Standardize, Unary
from pyburnonnx.ir.scalars import Scalar
from pyburnonnx.ir.values import Tensor

LONGEST_CHAIN = 48  # steps
FEWEST_ELEMENTS = 64  # below this, setting up a chain takes longer than Burn does

UNARY_STEPS = {"neg", "abs", "cos", "erf", "exp", "log", "recip", "round", "sin", "sqrt", "square"}
UNARY_STEPS |= {"gelu", "gelu_tanh", "hard_swish", "relu", "sigmoid", "silu", "tanh"}


def fuse_chains(block: Block) -> None:
    results = {node: result for node in block.nodes if (result := _f32_result(node)) is not None}
    steps = {node for node, result in results.items() if _is_step(node.op) and not _is_tiny(result)}
    steps |= {node for node in results if isinstance(node.op, Quantize)}
    links = {node: result for node, result in results.items() if node in steps or _can_start_chain(node.op)}
    unstored = _unstored(block, links, steps)
    for node, result in links.items():
        node.op = Link(node.op, is_first=node.op.operands()[0] not in unstored, is_last=result not in unstored)


def _f32_result(node: Node) -> Tensor | None:
    match node.outputs:
        case [Tensor() as result] if result.dtype is F32:
            return result
    return None


def _is_tiny(x: Tensor) -> bool:
    return isinstance(size := x.size, int) and size < FEWEST_ELEMENTS


def _is_step(op: Op) -> bool:
    if any(isinstance(x, Scalar) and x.dtype.is_half for x in op.operands()):
        return False  # a chain takes only f32
    match op:
        case Unary(function):
            return function in UNARY_STEPS
        case Binary("max" | "min", _, limit):
            return not isinstance(limit, Tensor)
        case Binary(function):
            return function in ("add", "sub", "mul", "div")
    return isinstance(op, Clamp | LeakyRelu)


def _can_start_chain(op: Op) -> bool:
    if isinstance(op, ConvTranspose):
        return len(op.strides) < 3
    return isinstance(op, Linear | QuantizedLinear | PackedLinear | Standardize | GroupNorm | Conv | Pool)


def _unstored(block: Block, links: dict[Node, Tensor], steps: set[Node]) -> set[Tensor]:
    """The values that only the steps of one chain use."""
    users = defaultdict[Variable, set[Node]](set)
    for node in block.nodes:
        for x in node.uses():
            users[x].add(node)
    results, unstored = set(variables(block.results)), set()
    ends: dict[Node, Node] = {}  # of the chain that a step belongs to
    lengths: Counter[Node] = Counter()
    for node, x in reversed(links.items()):
        end, *others = {ends.get(user) for user in users[x]} or {None}
        if end and not (others or x in results or isinstance(node.op, Quantize)) and lengths[end] < LONGEST_CHAIN:
            unstored.add(x)
        else:
            end = node
        if node in steps:
            ends[node] = end
            lengths[end] += 1
    return unstored
