"""Moves the code that uses a struct's weights into its methods. No key depends on this."""

from collections import defaultdict
from collections.abc import Hashable

from pyburnonnx.ir.control import Loop
from pyburnonnx.ir.graph import Node, Origin
from pyburnonnx.ir.modules import IfPresent
from pyburnonnx.ir.values import Stored
from pyburnonnx.passes.structure.loops import fold_calls
from pyburnonnx.passes.structure.members import Layout, Member, Struct
from pyburnonnx.passes.structure.merging import Merger
from pyburnonnx.passes.structure.optional import align_optional_layers
from pyburnonnx.passes.structure.outline import Outline
from pyburnonnx.passes.structure.regions import Region, divisions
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


def structs_inside_forests(layout: Layout) -> set[Struct]:
    """A forest with many kinds of test has a table for each, and those look like repeated blocks."""
    loops = (node for node in layout.body.walk() if isinstance(node.op, Loop) and node.op.purpose == ("forest",))
    tables = [layout.homes[x] for loop in loops for x in loop.blocks[0].uses() if isinstance(x, Stored)]
    return {struct for struct in layout.structs[:-1] if any(table.within(struct) for table in tables)}
