"""Cuts a long function into private methods, where few values cross."""

import itertools
from collections import Counter

from pyburnonnx.ir.control import Dims, Push
from pyburnonnx.ir.graph import Block, Node, Variable, variables
from pyburnonnx.ir.modules import Call, Method, Setting
from pyburnonnx.ir.values import Stored
from pyburnonnx.passes.structure.members import Layout, Struct
from pyburnonnx.passes.structure.uses import outer_uses

LONG_BLOCK = 200  # nodes
SHORTEST_PART, LONGEST_PART = 64, 160


def split_long_functions(struct: Struct, layout: Layout) -> None:
    """Rustc is slow on long functions."""
    bodies = [method.body for method in struct.methods]
    if struct is layout.model.struct and not layout.is_wrapper:
        bodies.append(layout.body)
    for body in bodies:
        for block in reversed([body, *(block for node in body.walk() for block in node.blocks)]):
            # Cutting does not make the checks of the inputs fewer.
            if sum(not (node.op.effect.must_run or isinstance(node.op, Dims)) for node in block.nodes) >= LONG_BLOCK:
                uses = Counter(body.uses())
                parts = [block.nodes[start:stop] for start, stop in itertools.pairwise(_cuts(block))]
                block.nodes = [node for part in parts for node in _as_method(part, uses, struct, layout)]


def _as_method(part: list[Node], uses: Counter[Variable], struct: Struct, layout: Layout) -> list[Node]:
    used = Counter(x for node in part for x in outer_uses(node))
    made = dict.fromkeys(x for node in part for x in node.defined)
    inputs = [x for x in used if x not in made and not isinstance(x, Stored | Method | Setting)]
    outputs = [x for x in made if uses[x] > used[x]]
    if not outputs or any(isinstance(node.op, Push) for node in part):
        return part
    number = 1 + sum(method.name.startswith("part") for method in struct.methods)
    struct.methods.append(method := Method(struct.name, f"part_{number}", Block(inputs, part, [*outputs])))
    call = Node(Call(method, tuple(inputs)), [*outputs])
    layout.targets[call] = struct.instances[0]
    return [call]


def _cuts(block: Block) -> list[int]:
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
