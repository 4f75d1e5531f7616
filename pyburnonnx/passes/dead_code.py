"""Removes what no result depends on."""

from pyburnonnx.ir.graph import Block, Node, Variable, variables


def remove_dead_code(block: Block) -> set[Variable]:
    """Returns the variables that the block still uses. A node without outputs is there for its effect."""
    live, kept = set(variables(block.results)), []
    for node in reversed(block.nodes):
        if live.isdisjoint(node.outputs) and node.outputs:
            continue
        if node.op == "if":
            _prune_branches(node, live)
        elif node.blocks:
            _prune_loop(node, live)
        live.update(node.uses())
        kept.append(node)
    block.nodes = kept[::-1]
    return live


def _prune_branches(node: Node, live: set[Variable]) -> None:
    wanted = [k for k, output in enumerate(node.outputs) if output in live]
    node.outputs = [node.outputs[k] for k in wanted]
    for block in node.blocks:
        block.results = [block.results[k] for k in wanted]
        remove_dead_code(block)


def _prune_loop(node: Node, live: set[Variable]) -> None:
    """Keep the carried values that are used afterwards, and those that they depend on."""
    (count, *initial), (block,) = node.args, node.blocks
    index, *carried = block.parameters
    wanted = {k for k, output in enumerate(node.outputs) if output in live or (k == 0 and node.op == "while")}
    while True:
        used = _reached(block, [block.results[k] for k in wanted])
        if not (more := {k for k, x in enumerate(carried) if x in used} - wanted):
            break
        wanted |= more
    order = sorted(wanted)
    node.args, node.outputs = (count, *(initial[k] for k in order)), [node.outputs[k] for k in order]
    block.parameters, block.results = [index, *(carried[k] for k in order)], [block.results[k] for k in order]
    remove_dead_code(block)


def _reached(block: Block, results: list[object]) -> set[Variable]:
    used = set(variables(results))
    for node in reversed(block.nodes):
        if not node.outputs or not used.isdisjoint(node.outputs):
            used.update(node.uses())
    return used
