"""Removes the nodes that only rename a tensor, and computations that rewriting has made twice."""

from collections import ChainMap
from collections.abc import Hashable
from typing import Any

from pyburnonnx.ir.builder import fingerprint
from pyburnonnx.ir.graph import Block, Variable, mapped
from pyburnonnx.ir.values import Tensor


def remove_aliases(body: Block) -> None:
    same: dict[Variable, Any] = {}

    def current(arg: Any) -> Any:
        return mapped(lambda x: same.get(x, x) if isinstance(x, Tensor) else x, arg)

    def visit(block: Block, seen: ChainMap[Hashable, Tensor]) -> None:
        for node in block.nodes:
            node.args = current(node.args)
            for inner in node.blocks:
                visit(inner, seen.new_child())
            if node.op == "alias":
                same[node.output] = node.args[0]
            elif (
                node.template
                and node.op not in ("random", "custom")
                and len(node.outputs) == 1
                and isinstance(x := node.output, Tensor)
            ):
                same[x] = seen.setdefault((node.template, fingerprint(node.args), x.dtype, x.shape), x)
            if node.outputs and (twin := same.get(node.output, node.output)) is not node.output:
                twin.labels += node.output.labels
        block.results = current(block.results)

    visit(body, ChainMap())
