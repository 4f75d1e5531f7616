"""Moves the code that uses a struct's weights into its methods. No key depends on this."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable

from pyburnonnx.ir.control import Dims, Loop, Push
from pyburnonnx.ir.graph import Block, Node, Origin, Variable
from pyburnonnx.ir.modules import Call, IfPresent, Method, Setting
from pyburnonnx.ir.values import Stored
from pyburnonnx.passes.structure.layout import LONG_BLOCK
from pyburnonnx.passes.structure.layout_2.loops import fold_calls
from pyburnonnx.passes.structure.layout_2.members import Layout, Member, Struct
from pyburnonnx.passes.structure.layout_2.merging import Merger
from pyburnonnx.passes.structure.layout_2.optional import align_optional_layers
from pyburnonnx.passes.structure.layout_2.outline import Outline
from pyburnonnx.passes.structure.layout_2.regions import Region, divisions
from pyburnonnx.passes.structure.modules import outer_uses
from pyburnonnx.passes.structure.partition import cuts
from pyburnonnx.passes.structure.schedule import schedule

SHORTEST_METHOD = 3  # nodes, if it is called only once


def make_methods(struct: Struct, layout: Layout) -> None:
    schedule(layout.body)
    found = list(divisions(layout.body, struct, layout))
    regions = [region for division in found for region in division.regions]
    align_optional_layers(regions, layout)
    groups = defaultdict[Hashable, list[Outline]](list)
    for region in regions:
        outline = Outline(region, layout)
        groups[outline.pattern].append(outline)
    calls: dict[Region, list[Node]] = {}
    for outlines in sorted(groups.values(), key=len, reverse=True):
        nodes = outlines[0].nodes
        if len(outlines) > 1 or len(nodes) >= SHORTEST_METHOD or any(isinstance(x.op, IfPresent) for x in nodes):
            number = len(struct.methods) + 1
            merger = Merger(outlines, layout, "forward" if number == 1 else f"forward_{number}")
            struct.methods.append(merger.method)
            calls.update(merger.calls())
    for division in found:
        division.replace(calls)
        fold_calls(division.block, {calls[region][-1] for region in division.regions if region in calls}, layout)


def structs_of_one_direction(layout: Layout) -> set[Struct]:
    """Those that have one instance for each direction of a recurrent layer."""
    members = defaultdict[Origin | None, list[Member]](list)
    for loop in (node for node in layout.body.walk() if isinstance(node.op, Loop) and node.op.purpose):
        for node in loop.blocks[0].nodes:
            if member := layout.products[node].member if node in layout.products else layout.targets.get(node):
                members[loop.origin].append(member)
    return {
        struct
        for struct in layout.structs
        if any(len({member.within(struct) for member in layer}) > 1 for layer in members.values())
    }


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
                parts = [block.nodes[start:stop] for start, stop in itertools.pairwise(cuts(block))]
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
    call = Node(Call(method, 0, tuple(inputs)), [*outputs])
    layout.targets[call] = struct.instances[0]
    return [call]
