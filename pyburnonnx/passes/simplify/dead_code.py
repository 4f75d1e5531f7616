"""Removes what no result depends on."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from pyburnonnx.ir.control import If, Loop
from pyburnonnx.ir.graph import Argument, Block, Node, Variable, variables
from pyburnonnx.ir.values import Tensor

Needs = Callable[[Node], Iterable[Variable]]


def uses_and_sizes(node: Node) -> list[Variable]:
    """What a node uses, and the sizes in its shapes, which a rule that rewrites it may use."""
    needed = node.op.operands()
    needed += variables(dim for x in (*needed, *node.outputs) if isinstance(x, Tensor) for dim in x.shape)
    for block in node.blocks:
        needed += variables(block.results) + [x for inner in block.nodes for x in uses_and_sizes(inner)]
    return needed


def remove_dead_code(block: Block, needs: Needs = Node.uses) -> None:
    live, kept = set(variables(block.results)), []
    for node in reversed(block.nodes):
        if not _is_needed(node, live):
            continue
        if isinstance(node.op, If):
            _prune_branches(node, live, needs)
        elif isinstance(node.op, Loop):
            _prune_loop(node, node.op, live, needs)
        live.update(needs(node))
        kept.append(node)
    block.nodes = kept[::-1]


def _is_needed(node: Node, live: set[Variable]) -> bool:
    return not live.isdisjoint(node.outputs) or node.op.effect.must_run


def _prune_branches(node: Node, live: set[Variable], needs: Needs) -> None:
    wanted = [k for k, output in enumerate(node.outputs) if output in live]
    node.outputs = [node.outputs[k] for k in wanted]
    for block in node.blocks:
        block.results = [block.results[k] for k in wanted]
        remove_dead_code(block, needs)


def _prune_loop(node: Node, loop: Loop, live: set[Variable], needs: Needs) -> None:
    """Keep the carried values that are used afterwards, and those that they depend on."""
    (block,) = node.blocks
    index, *carried = block.parameters
    wanted = {k for k, output in enumerate(node.outputs) if output in live or (k == 0 and loop.until_false)}
    while True:
        used = _reached(block, [block.results[k] for k in wanted], needs)
        if not (more := {k for k, x in enumerate(carried) if x in used} - wanted):
            break
        wanted |= more
    order = sorted(wanted)
    node.op = replace(loop, initial=tuple(loop.initial[k] for k in order))
    node.outputs = [node.outputs[k] for k in order]
    block.parameters = [index, *(carried[k] for k in order)]
    block.results = [block.results[k] for k in order]
    remove_dead_code(block, needs)


def _reached(block: Block, results: list[Argument], needs: Needs) -> set[Variable]:
    used = set(variables(results))
    for node in reversed(block.nodes):
        if _is_needed(node, used):
            used.update(needs(node))
    return used
