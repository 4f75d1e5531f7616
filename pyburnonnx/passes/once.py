"""With the kernels, weights that the file keeps in a narrow type are decoded once, and not in each call."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby

from pyburnonnx.ir.dtypes import BOOL, F32
from pyburnonnx.ir.graph import Block, Node, Variable, holes, mapped
from pyburnonnx.ir.values import Stored, Tensor
from pyburnonnx.passes.modules import adopting

MOST_WEIGHTS = 2**28  # elements in a model; beyond, their decoded copies would take gigabytes
MOST_SOURCES = 4  # that `kernels::once` takes
MOST_GROWTH = 2  # two 4-bit numbers share an element
IMPURE = {"random", "custom"}


def can_keep_decoded(body: Block) -> bool:
    return sum(x.constant.array.size for x in set(body.uses()) if isinstance(x, Stored)) <= MOST_WEIGHTS


def decode_once(block: Block) -> None:
    """Only neighbours are put together, so that the weights keep their order and their keys."""
    uses, decoded, nodes = Counter(block.uses()), set[Variable](), list[Node]()

    def needs_only_weights(node: Node) -> bool:
        if fits := _is_pure(node) and all(isinstance(x, Stored) or x in decoded for x in node.operands()):
            decoded.add(node.output)
        return fits

    for only_weights, run in groupby(block.nodes, needs_only_weights):
        for group in _groups(list(run), uses) if only_weights else [list(run)]:
            nodes += [_once(group)] if only_weights and _decodes(group) else group
    block.nodes = nodes


def _is_pure(node: Node) -> bool:
    creates = any(hole in ("device", "options") for _, hole, _ in holes(node.template))
    gives_tensor = len(node.outputs) == 1 and isinstance(node.output, Tensor)
    return gives_tensor and not (creates or node.blocks or node.layer or node.op in IMPURE)


def _groups(run: list[Node], uses: Counter[Variable]) -> Iterator[list[Node]]:
    """Parts of a run, of which only the last node's output is used elsewhere."""
    groups, inside = list[list[Node]](), Counter[Variable]()
    for node in reversed(run):
        if not groups or inside[node.output] < uses[node.output]:
            groups.append([])
            inside.clear()
        groups[-1].append(node)
        inside.update(node.operands())
    return (group[::-1] for group in reversed(groups))


def _sources(group: list[Node]) -> list[Variable]:
    made = {node.output for node in group}
    return list(dict.fromkeys(x for node in group for x in node.operands() if x not in made))


def _decodes(group: list[Node]) -> bool:
    sources, result = _sources(group), group[-1].output
    weights = [x.constant for x in sources if isinstance(x, Stored) and x.dtype is not BOOL]
    return (
        len(weights) == len(sources) <= MOST_SOURCES
        and any(x.dtype.held_as is not F32 for x in weights)
        and result.dtype is F32
        and isinstance(result.size, int)
        and result.size <= MOST_GROWTH * sum(x.array.size for x in weights)
    )


def _once(group: list[Node]) -> Node:
    last, sources = group[-1], _sources(group)
    inner = {x: Tensor(x.dtype, x.shape) for x in sources if isinstance(x, Tensor)}
    for node in group:
        node.args = mapped(lambda x: inner.get(x, x) if isinstance(x, Tensor) else x, node.args)
    outputs, result = last.outputs, Tensor(F32, last.output.shape)
    last.outputs = [result]
    closure = Block([*inner.values()], [*group[:-1], adopting(last)], [result])
    return adopting(Node("once", "", tuple(sources), outputs, blocks=(closure,), origin=last.origin))
