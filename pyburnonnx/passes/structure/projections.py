"""A large matrix is held as `[outputs, inputs]`, which is twice as fast on a few rows.

Burn's `LinearLayout::Col` does that too, but such a layer cannot load weights a second time. So it gets a struct.
"""

from collections.abc import Hashable
from dataclasses import replace

from pyburnonnx.ir.graph import Block, Node
from pyburnonnx.ir.layers import Linear
from pyburnonnx.ir.ops import Permute
from pyburnonnx.ir.values import Constant, Stored, Tensor
from pyburnonnx.passes.structure.members import Instance, Layout, Member, Path, Struct, Unit, Use

LARGE_MATRIX, HUGE_MATRIX = 2**18, 2**26  # elements


def store_by_column(body: Block) -> None:
    """On a few rows of input, a large matrix is then twice as fast. A huge one streams in the order of its source."""
    for node in body.walk():
        if isinstance(node.op, Linear) and isinstance(node.op.weight, Stored):
            matrix = node.op.weight.constant.array
            if matrix.size >= LARGE_MATRIX and (matrix.size < HUGE_MATRIX or matrix.flags.f_contiguous):
                node.op = replace(node.op, by_column=True)


def make_projections(layout: Layout) -> None:
    """A field becomes one in every instance, if its matrix is large in any."""
    structs, projections = dict[Hashable, Struct](), dict[Member, Instance]()
    for struct in layout.structs:
        for path in struct.fields.values():
            units = {x: unit for x in struct.instances if isinstance(unit := x.members.get(path), Unit)}
            layers = {x: unit.content for x, unit in units.items() if isinstance(unit.content, Linear)}
            for holder, layer in layers.items() if any(layer.by_column for layer in layers.values()) else ():
                unit = units[holder]
                projection = _projection(
                    layer, structs.setdefault(unit.kind, Struct("Projection", is_matrix=True)), layout
                )
                projection.owner, projection.step, projection.is_optional = holder, unit.step, unit.is_optional
                projections[unit] = holder.members[path] = projection
    layout.structs[:0] = structs.values()
    for block in [layout.body, *(block for node in layout.body.walk() for block in node.blocks)]:
        nodes, block.nodes = block.nodes, []
        for node in nodes:
            if node in layout.targets and (found := projections.get(layout.targets[node])):
                block.nodes.append(_transposing(node, found))
                layout.products[node] = layout.products[block.nodes[-1]] = Use(found)
                del layout.targets[node]
            block.nodes.append(node)


def _projection(layer: Linear, struct: Struct, layout: Layout) -> Instance:
    members: dict[Path, Member] = {}
    for name, weight in layer.weights.items():
        assert weight.constant is not None
        stored = Constant(weight.constant.array.T, learned=True).stored
        members[(name,)] = layout.homes[stored] = unit = Unit(stored)
        unit.step, struct.fields[name] = name, (name,)
    struct.is_one_product = True
    return Instance(struct, members)


def _transposing(node: Node, projection: Instance) -> Node:
    """Make `node` use the projection's weights, and give the step that must come before it."""
    units = (member for member in projection.members.values() if isinstance(member, Unit))
    weight, *bias = (unit.content for unit in units if isinstance(unit.content, Stored))
    matrix = Tensor(weight.dtype, weight.shape[::-1])
    matrix.producer = Node(Permute(weight, (1, 0)), [matrix], origin=node.origin)
    assert isinstance(node.op, Linear)
    node.op = replace(node.op, weight=matrix, bias=bias[0] if bias else None, by_column=False)
    return matrix.producer
