"""A region as a pattern, which is equal for regions that one method can stand for, and the values that fill it."""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from pyburnonnx.ir.graph import Block, Node, Variable, fingerprint
from pyburnonnx.ir.layers import GroupNorm, Layer
from pyburnonnx.ir.modules import Method
from pyburnonnx.ir.scalars import Size
from pyburnonnx.ir.values import Stored
from pyburnonnx.passes.structure.leaves import CAUTIONS, Leaf, leaves_in, leaves_of, type_of
from pyburnonnx.passes.structure.members import Layout, Unit
from pyburnonnx.passes.structure.regions import Region
from pyburnonnx.passes.structure.uses import outer_uses


class Outline:
    """The `skipped` nodes count as if they gave their input."""

    def __init__(self, region: Region, layout: Layout, skipped: Sequence[Node] = ()) -> None:
        self.region, self._layout, self._struct = region, layout, region.instance.struct
        self._aliases = {node.defined[0]: tensor_input(node) for node in skipped}
        self.nodes = self._in_order([node for node in region.nodes if node not in skipped])
        self.leaves: dict[Node | Block, list[Leaf]] = {}
        self.defined: dict[Variable, int] = {}
        self.from_weights: set[Variable] = set()  # what is computed from weights alone
        self.pattern = tuple(map(self._node, self.nodes))

    def _in_order(self, nodes: list[Node]) -> list[Node]:
        """An order that depends only on how the nodes are wired, where that is possible."""
        producers = {x: node for node in nodes for x in node.defined}
        used = {node: [self._aliases.get(x, x) for x in outer_uses(node)] for node in nodes}
        sources = {node: [producers[x] for x in used[node] if x in producers] for node in nodes}
        inner = {source for found in sources.values() for source in found}

        def field_before(node: Node) -> str:
            while True:
                if target := next(filter(None, map(self._layout.targets.get, Block(nodes=[node]).walk())), None):
                    return str(target.route(self._struct))
                if not sources[node]:
                    return ""
                node = sources[node][0]

        ends = sorted((node for node in nodes if node not in inner), key=lambda x: (x.op.name, field_before(x)))
        pending, ordered = ends[::-1], dict[Node, None]()
        while pending:
            if missing := [source for source in sources[pending[-1]] if source not in ordered]:
                pending += missing[::-1]
            else:
                ordered[pending.pop()] = None
        return list(ordered)

    def _node(self, node: Node) -> Hashable:
        op, target = node.op, self._layout.targets.get(node)
        only_weights = bool(op.operands()) and all(
            isinstance(x, Stored) or x in self.from_weights for x in op.operands()
        )
        if isinstance(op, Layer) and isinstance(target, Unit):
            self.leaves[node] = [Leaf(op.x), Leaf(op.groups if isinstance(op, GroupNorm) else None)]
        else:
            self.leaves[node] = list(leaves_of(op, is_fixed=only_weights))
        arguments = tuple(map(self._leaf, self.leaves[node]))
        blocks = tuple(map(self._block, node.blocks))
        self.from_weights.update(node.defined if only_weights else ())
        route = target.route(self._struct) if target else None
        return type(op).__name__, route, arguments, blocks, self._define(node.outputs)

    def _block(self, block: Block) -> Hashable:
        parameters, nodes = self._define(block.parameters), tuple(map(self._node, block.nodes))
        self.leaves[block] = list(leaves_in(tuple(block.results)))
        return parameters, nodes, tuple(map(self._leaf, self.leaves[block]))

    def _define(self, outputs: Iterable[Variable | None]) -> Hashable:
        for x in outputs:
            if x is not None:
                self.defined[x] = len(self.defined)
        return tuple(map(type_of, outputs))

    def is_field(self, x: Variable) -> bool:
        return isinstance(x, Stored) and self._layout.homes[x].within(self._struct) is not None

    def is_given(self, size: Size) -> bool:
        """Whether a size can be handed to the method whole."""
        return size.bounds[0] >= 0 and self.defined.keys().isdisjoint(size.parts())

    def _leaf(self, leaf: Leaf) -> Hashable:
        match x := leaf.value:
            case Method():
                return x
            case Variable():
                return self._variable(self._aliases.get(x, x))
            case Size() if self.is_given(x):
                return "size"
            case Size():
                terms = ((tuple(self._variable(s.same_as) for s in monomial), factor) for monomial, factor in x.terms)
                return "sum", x.bounds[0] >= 0, *terms
        if leaf.role:
            return "caution" if leaf.role in CAUTIONS else "float" if isinstance(x, np.float32) else "size"
        return "literal", fingerprint(x)

    def _variable(self, x: Variable) -> Hashable:
        if isinstance(x, Stored) and self.is_field(x):
            return "field", self._layout.homes[x].route(self._struct)
        return self.defined[x] if x in self.defined else ("input", type_of(x))


def tensor_input(node: Node) -> Variable:
    """What a call of a layer or of a method works on."""
    return next(x for x in node.op.operands() if not isinstance(x, Method))
