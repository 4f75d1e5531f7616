"""With the kernels, weights that the file keeps in a narrow type are decoded once, and not in each call."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby

from pyburnonnx.ir.control import Once
from pyburnonnx.ir.dtypes import BOOL, F32, I32, Array
from pyburnonnx.ir.graph import Block, Effect, Node, Variable
from pyburnonnx.ir.layers import counts_as_layer
from pyburnonnx.ir.levels import QuantizedWeight
from pyburnonnx.ir.ops import PackedLinear
from pyburnonnx.ir.values import Stored, Tensor

MOST_WEIGHTS = 2**28  # elements in a model; beyond, their decoded copies would take gigabytes
MOST_SOURCES = 4  # that the kernel takes
MOST_GROWTH = 2  # two 4-bit numbers share an element


def can_keep_decoded(weights: Iterable[Array]) -> bool:
    return sum(array.size for array in weights) <= MOST_WEIGHTS


def decode_once(block: Block, keeps_all: bool) -> None:
    """Put each run of neighbouring nodes that only decodes weights into a block of its own.

    Zero points of blocks are kept in any model: they are few, and the kernel packs them.
    """
    zeros = {node.op.zeros for node in block.nodes if isinstance(node.op, PackedLinear)}
    uses, decoded, nodes = Counter(block.uses()), set[Variable](), list[Node]()

    def needs_only_weights(node: Node) -> bool:
        operands = node.op.operands()
        if not (operands and _is_plain(node) and all(isinstance(x, Stored) or x in decoded for x in operands)):
            return False
        decoded.update(node.defined)
        return True

    for only_weights, run in groupby(block.nodes, needs_only_weights):
        for group in _groups(list(run), uses) if only_weights else [list(run)]:
            is_kept = only_weights and (keeps_all or group[-1].outputs[0] in zeros)
            nodes += [once] if is_kept and (once := _once(group)) else group
    block.nodes = nodes


def _is_plain(node: Node) -> bool:
    gives_tensor = len(node.outputs) == 1 and isinstance(node.outputs[0], Tensor)
    is_layer = counts_as_layer(node.op) or isinstance(node.op, QuantizedWeight)
    return gives_tensor and node.op.effect is Effect.PURE and not node.blocks and not is_layer


def _groups(run: list[Node], uses: Counter[Variable]) -> Iterator[list[Node]]:
    """Parts of a run, of which only the last node's output is used elsewhere."""
    groups, inside = list[list[Node]](), Counter[Variable]()
    for node in reversed(run):
        (output,) = node.defined
        if not groups or inside[output] < uses[output]:
            groups.append([])
            inside.clear()
        groups[-1].append(node)
        inside.update(node.op.operands())
    return (group[::-1] for group in reversed(groups))


def _is_bias(x: Stored) -> bool:
    """A quantised layer's is too short to be worth the lines."""
    return x.dtype is I32 and x.size in x.shape


def _is_worth_keeping(weights: list[Stored], result: Tensor) -> bool:
    return (
        len(weights) <= MOST_SOURCES
        and any(x.dtype.on_device is not F32 and not _is_bias(x) for x in weights)
        and result.dtype is F32
        and isinstance(result.size, int)
        and result.size <= MOST_GROWTH * sum(x.constant.array.size for x in weights)
    )


def _once(group: list[Node]) -> Node | None:
    made = {x for node in group for x in node.defined}
    sources = dict.fromkeys(x for node in group for x in node.op.operands() if x not in made)
    weights = [x for x in sources if isinstance(x, Stored) and x.dtype is not BOOL]
    last, result = group[-1], group[-1].outputs[0]
    if len(weights) < len(sources) or not isinstance(result, Tensor) or not _is_worth_keeping(weights, result):
        return None
    parameters: dict[Variable, Variable] = {x: Tensor(x.dtype, x.shape) for x in weights}
    for node in group:
        node.op = node.op.replacing(lambda x: parameters.get(x, x))
    last.outputs = [Tensor(F32, result.shape)]
    return Node(Once(tuple(weights)), [result], (Block([*parameters.values()], group, [*last.outputs]),), last.origin)
