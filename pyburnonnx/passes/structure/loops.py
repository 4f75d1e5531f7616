"""Turns calls of one method on the elements of a list, or again and again on one instance, into a loop."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import Literal, TypeAlias

from pyburnonnx.ir.graph import Block, Node, Variable
from pyburnonnx.ir.modules import Call, CallInTurn, Method, Unpack
from pyburnonnx.ir.ops import Helper
from pyburnonnx.ir.values import SequenceType, Tensor, Vector
from pyburnonnx.passes.structure.members import Layout, Member, Series
from pyburnonnx.passes.structure.merging import common_hint

Sources: TypeAlias = tuple[int | Literal["same", "each"], ...]


def list_of(items: Sequence[Variable]) -> Vector:
    """A variable for a list of these tensors."""
    first = items[0]
    assert isinstance(first, Tensor)
    return Vector(SequenceType(first.dtype, (None,) * first.rank), common_hint(items))


def fold_calls(block: Block, calls: Collection[Node], layout: Layout) -> None:
    uses, given = Counter(block.uses()), {x for x in layout.body.parameters if isinstance(x, Tensor)}
    by_holder = defaultdict[Member, list[Node]](list)
    for node in (node for node in block.nodes if node in calls):
        instance = layout.targets[node]
        by_holder[instance.owner if isinstance(instance.owner, Series) else instance].append(node)
    replacements: dict[Node, list[Node]] = {}
    for holder, nodes in by_holder.items():
        runs: list[tuple[list[Node], Sources | None]] = [([nodes[0]], None)]
        for before, node in itertools.pairwise(nodes):
            run, known = runs[-1]
            sources = _sources(before, node, uses, given) if _is_next(before, node, layout) else None
            if sources is not None and known in (None, sources):
                runs[-1] = [*run, node], sources
            else:
                runs.append(([node], None))
        for run, sources in runs:
            if sources is not None:
                replacements |= {node: [] for node in run} | {run[0]: _loop(run, sources, holder, layout)}
    block.nodes = [new for node in block.nodes for new in replacements.get(node, [node])]


def _call(node: Node) -> Call:
    assert isinstance(node.op, Call)
    return node.op


def _is_next(before: Node, node: Node, layout: Layout) -> bool:
    first, second = layout.targets[before].step, layout.targets[node].step
    return _call(before).method is _call(node).method and (isinstance(first, str) or second == first + 1)


def _sources(before: Node, node: Node, uses: Counter[Variable], given: Collection[Variable]) -> Sources | None:
    """Where a call gets each input from, if a loop can provide them all."""
    sources: list[int | Literal["same", "each"]] = []
    for earlier, x in zip(_call(before).inputs, _call(node).inputs):
        if x in before.outputs and uses[x] == 1:
            sources.append(before.outputs.index(x))
        elif x is earlier or (x in given and earlier in given):
            sources.append("same" if x is earlier else "each")
        else:
            return None
    collected = (x for k, x in enumerate(node.defined) if k not in sources)
    return tuple(sources) if all(isinstance(x, Tensor) for x in collected) else None


def _loop(run: list[Node], sources: Sources, holder: Member, layout: Layout) -> list[Node]:
    before, after, inputs, outputs = [], [], list[Variable](), list[Variable | None]()
    for source, twins in zip(sources, zip(*(_call(node).inputs for node in run))):
        inputs.append(list_of(twins) if source == "each" else twins[0])
        before += [Node(Helper("sequence", (twins,)), [inputs[-1]])] * (source == "each")
    for k, twins in enumerate(zip(*(node.defined for node in run))):
        if k in sources:
            outputs.append(twins[-1])
        else:
            outputs.append(items := list_of(twins))
            after.append(Node(Unpack(items), [*twins]))
    method, step = _call(run[0]).method, layout.targets[run[0]].step
    assert isinstance(method, Method)
    start = step if isinstance(step, int) else 0
    length = len(holder.items) if isinstance(holder, Series) else None
    loop = Node(CallInTurn(method, start, start + len(run), length, tuple(inputs), sources), outputs)
    layout.targets[loop] = holder
    nodes = [*before, loop, *after]
    for node in nodes:
        for x in node.defined:
            x.producer = node
    return nodes
