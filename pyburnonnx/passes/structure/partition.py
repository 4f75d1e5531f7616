"""Cuts a long block into submodules where few values cross, because rustc is slow on long functions."""

import itertools

from pyburnonnx.ir.control import Push
from pyburnonnx.ir.graph import Block, Node, variables
from pyburnonnx.ir.modules import Call, Submodule, callee
from pyburnonnx.ir.values import Stored
from pyburnonnx.passes.structure.layout import LONG_BLOCK, LONGEST_PART, MOST_LEVELS, SHORTEST_PART
from pyburnonnx.passes.structure.modules import Modules, outer_uses


def partition(block: Block, modules: Modules, seen: set[Submodule] | None = None) -> None:
    seen = set() if seen is None else seen
    for node in block.nodes:
        for inner in node.blocks:
            partition(inner, modules, seen)
        if (submodule := callee(node)) and submodule not in seen:
            seen.add(submodule)
            partition(submodule.body, modules.within(submodule.body), seen)
    for _ in range(MOST_LEVELS):
        if len(nodes := block.nodes) < LONG_BLOCK:
            break
        parts = [nodes[start:stop] for start, stop in itertools.pairwise(cuts(block))]
        block.nodes = [node for part in parts for node in _as_submodule(part, modules)]
        if len(block.nodes) == len(nodes):
            break


def _as_submodule(part: list[Node], modules: Modules) -> list[Node]:
    """The call that replaces `part`, or else `part` itself."""
    inputs, _, outputs = modules.boundary(part)
    # A loop's variable or a field cannot move into one part.
    stays = any(isinstance(node.op, Push) for node in part) or any(isinstance(x, Submodule) for x in inputs)
    if stays or not outputs:
        return part
    name = modules.type_name("Submodule", numbered=True)
    submodule = Submodule(name, Block(inputs, part, [*outputs]), [{}], name)
    call = Node(Call(submodule, 0, tuple(inputs)), [*outputs])
    modules.moved(part, call)
    return [call]


def cuts(block: Block) -> list[int]:
    count = len(block.nodes)
    born = {x: k for k, node in enumerate(block.nodes) for x in node.defined}
    last_use = {x: k for k, node in enumerate(block.nodes) for x in outer_uses(node) if not isinstance(x, Stored)}
    changes = [0] * (count + 2)
    for x, end in (last_use | dict.fromkeys(variables(block.results), count)).items():
        changes[born.get(x, -1) + 1] += 1
        changes[end + 1] -= 1
    crossing, cuts = list(itertools.accumulate(changes)), [0]
    while count - cuts[-1] > LONGEST_PART:
        candidates = range(min(cuts[-1] + LONGEST_PART, count - SHORTEST_PART), cuts[-1] + SHORTEST_PART - 1, -1)
        cuts.append(min(candidates, key=crossing.__getitem__))
    return [*cuts, count]
