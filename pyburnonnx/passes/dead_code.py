"""Removes what no result depends on."""

from collections.abc import Callable, Iterable, Iterator

from pyburnonnx.ir.graph import Block, Node, Variable, variables
from pyburnonnx.ir.values import Tensor

Needs = Callable[[Node], Iterable[Variable]]


def uses_and_sizes(node: Node) -> Iterator[Variable]:
    """What a node uses, and the sizes in its shapes, which a rule that rewrites it may use."""
    for inner in Block(nodes=[node]).walk():
        for x in (*inner.operands(), *inner.outputs):
            if isinstance(x, Tensor):
                yield from variables(x.shape)
    yield from node.uses()


def remove_dead_code(block: Block, needs: Needs = Node.uses) -> None:
    """A node without outputs is there for its effect."""
    live, kept = set(variables(block.results)), []
    for node in reversed(block.nodes):
        if live.isdisjoint(node.outputs) and node.outputs:
            continue
        if node.op == "if":
            _prune_branches(node, live, needs)
        elif node.blocks:
            _prune_loop(node, live, needs)
        live.update(needs(node))
        kept.append(node)
    block.nodes = kept[::-1]


def _prune_branches(node: Node, live: set[Variable], needs: Needs) -> None:
    wanted = [k for k, output in enumerate(node.outputs) if output in live]
    node.outputs = [node.outputs[k] for k in wanted]
    for block in node.blocks:
        block.results = [block.results[k] for k in wanted]
        remove_dead_code(block, needs)


def _prune_loop(node: Node, live: set[Variable], needs: Needs) -> None:
    """Keep the carried values that are used afterwards, and those that they depend on."""
    (count, *initial), (block,) = node.args, node.blocks
    index, *carried = block.parameters
    wanted = {k for k, output in enumerate(node.outputs) if output in live or (k == 0 and node.op == "while")}
    while True:
        used = _reached(block, [block.results[k] for k in wanted], needs)
        if not (more := {k for k, x in enumerate(carried) if x in used} - wanted):
            break
        wanted |= more
    order = sorted(wanted)
    node.args, node.outputs = (count, *(initial[k] for k in order)), [node.outputs[k] for k in order]
    block.parameters, block.results = [index, *(carried[k] for k in order)], [block.results[k] for k in order]
    remove_dead_code(block, needs)


def _reached(block: Block, results: list[object], needs: Needs) -> set[Variable]:
    used = set(variables(results))
    for node in reversed(block.nodes):
        if not node.outputs or not used.isdisjoint(node.outputs):
            used.update(needs(node))
    return used
