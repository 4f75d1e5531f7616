"""Which node makes and which nodes use each value of a block, for the passes that run after the modules are formed."""

from collections import defaultdict

from pyburnonnx.ir.graph import Argument, Block, Node, Op, Variable, variables


class Wiring:
    """It describes the block as that was when this was made. A variable's own `producer` may be out of date."""

    def __init__(self, block: Block) -> None:
        self.producers = {x: node for node in block.nodes for x in node.defined}
        self._results = set(variables(block.results))
        self._users = defaultdict[Variable, set[Node]](set)
        for node in block.nodes:
            for x in node.uses():
                self._users[x].add(node)

    def op(self, x: Argument) -> Op | None:
        """The operation that makes `x`, if that is in this block."""
        return self.producers[x].op if isinstance(x, Variable) and x in self.producers else None

    def only_user(self, x: Variable | None) -> Node | None:
        if x is None or x in self._results or len(self._users[x]) != 1:
            return None
        return next(iter(self._users[x]))

    def sources(self, x: Argument) -> set[Node]:
        """The nodes of this block that `x` depends on."""
        found, pending = set[Node](), variables([x])
        while pending:
            if (node := self.producers.get(pending.pop())) and node not in found:
                found.add(node)
                pending += node.uses()
        return found
