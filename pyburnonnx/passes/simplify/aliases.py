"""Removes the nodes that only rename a tensor, and computations that rewriting has made twice."""

from collections import ChainMap
from collections.abc import Hashable

from pyburnonnx.ir.graph import Block, Effect, Node, Variable, replaced
from pyburnonnx.ir.ops import Alias
from pyburnonnx.ir.values import Tensor


def remove_aliases(body: Block, merge: bool = True) -> None:
    """Once modules are formed, equal nodes must not `merge`: they may call different fields."""
    same: dict[Variable, Variable] = {}

    def current(x: Variable) -> Variable:
        return same.get(x, x)

    def visit(block: Block, seen: ChainMap[Hashable, Tensor]) -> None:
        for node in block.nodes:
            if same and not same.keys().isdisjoint(node.op.operands()):
                node.op = node.op.replacing(current)
            for inner in node.blocks:
                visit(inner, seen.new_child())
            match node:
                case Node(Alias(twin), [Tensor() as x]):
                    pass
                case Node(op, [Tensor() as x], blocks=()) if merge and op.effect is Effect.PURE:
                    twin = seen.setdefault((op.fingerprint, x.dtype, x.shape), x)
                case _:
                    continue
            if twin is not x:
                same[x] = twin
                twin.labels += x.labels
        block.results = [replaced(current, result) for result in block.results]

    visit(body, ChainMap())
