"""Orders nodes as a person would: the main path first, and each side computation just before its use.

Some tools sort a graph by level, which interleaves its branches and hides that blocks repeat.
"""

from typing import Any

from pyburnonnx.ir.graph import Block, Node, variables


def schedule(block: Block) -> None:
    producers: dict[Any, Node] = {}
    sources: dict[Node, list[Node]] = {}
    depth: dict[Node, int] = {}

    def deepest_first(used: Any) -> list[Node]:
        return sorted(dict.fromkeys(producers[x] for x in used if x in producers), key=lambda node: -depth[node])

    for node in block.nodes:
        for inner in node.blocks:
            schedule(inner)
        sources[node] = deepest_first(node.uses())
        depth[node] = depth[sources[node][0]] + 1 if sources[node] else 0
        producers.update(dict.fromkeys(node.outputs, node))
    checks = [node for node in block.nodes if not node.outputs]
    pending, ordered = [*checks, *deepest_first(variables(block.results))][::-1], dict[Node, None]()
    while pending:
        if waiting := [source for source in sources[pending[-1]] if source not in ordered]:
            pending += waiting[::-1]
        else:
            ordered[pending.pop()] = None
    block.nodes = list(ordered)
