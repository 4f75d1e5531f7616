"""Orders nodes as a person would: the checks, then the main path, with each side computation just before its use.

Some tools sort a graph by level, which interleaves its branches and hides that blocks repeat.
"""

from collections.abc import Iterable

from pyburnonnx.ir.graph import Block, Node, Variable, variables


def schedule(block: Block) -> None:
    producers: dict[Variable, Node] = {}
    sources: dict[Node, list[Node]] = {}
    depth: dict[Node, int] = {}

    def deepest_first(used: Iterable[Variable]) -> list[Node]:
        return sorted(dict.fromkeys(producers[x] for x in used if x in producers), key=lambda node: -depth[node])

    for node in block.nodes:
        for inner in node.blocks:
            schedule(inner)
        sources[node] = deepest_first(node.uses())
        depth[node] = depth[sources[node][0]] + 1 if sources[node] else 0
        producers.update(dict.fromkeys(node.defined, node))
    checks = [node for node in block.nodes if node.op.effect.must_run]
    pending, ordered = [*checks, *deepest_first(variables(block.results))][::-1], dict[Node, None]()
    while pending:
        if missing := [source for source in sources[pending[-1]] if source not in ordered]:
            pending += missing[::-1]
        else:
            ordered[pending.pop()] = None
    block.nodes = list(ordered)
