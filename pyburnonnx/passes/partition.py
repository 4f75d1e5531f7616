"""Cuts a long block into submodules where few values cross, because rustc is slow on long functions."""

import itertools

from pyburnonnx.ir.graph import Block, Submodule, Variable, variables
from pyburnonnx.ir.values import Stored
from pyburnonnx.passes.modules import Modules, call, operands

LONG_BLOCK = 200  # nodes
SHORTEST_PART, LONGEST_PART = 64, 160


def partition(block: Block, modules: Modules, seen: set[Submodule] | None = None) -> None:
    seen = set() if seen is None else seen
    for node in block.nodes:
        for inner in node.blocks:
            partition(inner, modules, seen)
        if node.submodule and node.submodule not in seen:
            seen.add(node.submodule)
            partition(node.submodule.body, modules.within(node.submodule.body), seen)
    while len(block.nodes) >= LONG_BLOCK:
        nodes, cuts, block.nodes = block.nodes, _cuts(block), []
        for start, stop in itertools.pairwise(cuts):
            part = nodes[start:stop]
            inputs, _, outputs = modules.boundary(part)
            # A field or a loop's variable cannot move into one part.
            if not outputs or any(node.op == "push" for node in part) or any(isinstance(x, Submodule) for x in inputs):
                block.nodes += part
                continue
            name = modules.type_name("Submodule", numbered=True)
            block.nodes.append(call(Submodule(name, Block(inputs, part, [*outputs]), [{}], name), 0, inputs, outputs))
            modules.moved(part, block.nodes[-1])
        if len(block.nodes) == len(nodes):
            break


def _cuts(block: Block) -> list[int]:
    count = len(block.nodes)
    born: dict[Variable | None, int] = {x: k for k, node in enumerate(block.nodes) for x in node.outputs}
    last_use = {x: k for k, node in enumerate(block.nodes) for x in operands(node) if not isinstance(x, Stored)}
    changes = [0] * (count + 2)
    for x, end in (last_use | dict.fromkeys(variables(block.results), count)).items():
        changes[born.get(x, -1) + 1] += 1
        changes[end + 1] -= 1
    crossing, cuts = list(itertools.accumulate(changes)), [0]
    while count - cuts[-1] > LONGEST_PART:
        candidates = range(min(cuts[-1] + LONGEST_PART, count - SHORTEST_PART), cuts[-1] + SHORTEST_PART - 1, -1)
        cuts.append(min(candidates, key=crossing.__getitem__))
    return [*cuts, count]
