"""Lets instances with and without an optional layer share a method: where the layer is missing, its input goes on."""

from collections import defaultdict
from collections.abc import Hashable

from pyburnonnx.ir.graph import Block, Node, Variable
from pyburnonnx.ir.layers import Layer
from pyburnonnx.ir.modules import Call, IfPresent
from pyburnonnx.ir.values import Stored, Tensor
from pyburnonnx.passes.structure.leaves import type_of
from pyburnonnx.passes.structure.members import Layout
from pyburnonnx.passes.structure.outline import Outline, tensor_input
from pyburnonnx.passes.structure.regions import Region


def align_optional_layers(regions: list[Region], layout: Layout) -> None:
    optional = {region: [node for node in region.nodes if _can_skip(node, region, layout)] for region in regions}
    if not any(optional.values()):
        return
    groups = defaultdict[Hashable, list[Outline]](list)
    for region, nodes in optional.items():
        outline = Outline(region, layout, skipped=nodes)
        groups[outline.pattern].append(outline)
    for outlines in groups.values():
        fullest = max(outlines, key=lambda outline: len(optional[outline.region]))
        for node in optional[fullest.region]:
            for outline in outlines:
                if outline.region.instance.field(layout.targets[node].step) is None:
                    _imitate(node, fullest, outline, layout)
    for nodes in optional.values():
        for node in nodes:
            _guard(node, layout)


def _can_skip(node: Node, region: Region, layout: Layout) -> bool:
    target = layout.targets.get(node)
    if not (target and target.owner is region.instance and target.is_optional and len(node.outputs) == 1):
        return False
    if not (isinstance(node.op, Layer) or (isinstance(node.op, Call) and len(node.op.inputs) == 1)):
        return False
    x, y = tensor_input(node), node.defined[0]
    users = region.division.users[y]
    if isinstance(x, Stored) or type_of(x) != type_of(y) or region.division.escapes(y, region) or len(users) != 1:
        return False
    after = layout.targets.get(users[0])
    return isinstance(y, Tensor) and not users[0].blocks and not (after and after.is_optional)


def _imitate(node: Node, having: Outline, lacking: Outline, layout: Layout) -> None:
    """Put a call like `node` at the same place of a region whose instance lacks the layer, so that it never runs."""
    (user,) = having.region.division.users[node.defined[0]]
    twin = lacking.nodes[having.nodes.index(user)]
    x = _tensors(twin)[_tensors(user).index(node.defined[0])]
    if not isinstance(x, Tensor) or isinstance(x, Stored):
        return
    y, source = Tensor(x.dtype, x.shape), tensor_input(node)
    copy = Node(node.op.replacing(lambda other: x if other is source else other), [y], origin=node.origin)
    twin.op = twin.op.replacing(lambda other: y if other is x else other)
    layout.targets[copy] = layout.targets[node]
    lacking.region.nodes[copy] = None
    _guard(copy, layout)


def _tensors(node: Node) -> list[Variable]:
    return [x for x in node.op.operands() if isinstance(x, Tensor)]


def _guard(node: Node, layout: Layout) -> None:
    y = node.defined[0]
    assert isinstance(y, Tensor)
    result: Variable = Tensor(y.dtype, y.shape)
    call = result.producer = Node(node.op, [result], origin=node.origin)
    result.labels, layout.targets[call] = y.labels, layout.targets[node]
    node.op, node.blocks = IfPresent(), (Block([], [call], [result]), Block([], [], [tensor_input(node)]))
