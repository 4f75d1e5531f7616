"""Applies rules. A rule looks back from one tensor, and may compute it in a better way."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TypeAlias, TypeGuard

from pyburnonnx.algebra.homes import device
from pyburnonnx.algebra.movement import reshape
from pyburnonnx.ir.builder import builder
from pyburnonnx.ir.graph import Argument, Block, Node, Variable
from pyburnonnx.ir.ops import Alias
from pyburnonnx.ir.values import Tensor, Value

Rule: TypeAlias = Callable[["Rewriter", Tensor], Value | None]
Rules: TypeAlias = dict[str, list[Rule]]  # by the name of the operation that they start from


def rule(rules: Rules, *names: str) -> Callable[[Rule], Rule]:
    """Add a function to `rules`, for the results of the operations with these names."""

    def register(function: Rule) -> Rule:
        for name in names:
            rules.setdefault(name, []).append(function)
        return function

    return register


@dataclass
class Findings:
    made: Counter[str] = field(default_factory=Counter)  # by rule
    missed: list[str] = field(default_factory=list)


class Rewriter:
    def __init__(self, body: Block, rules: Rules, findings: Findings, descends: bool = True) -> None:
        self.uses = Counter(body.uses())
        self._findings = findings
        self._rules = rules
        self._descends = descends  # into inner blocks
        self._here: set[Node] = set()
        self._block(body)

    def can_absorb(self, x: Argument) -> TypeGuard[Tensor]:
        """Whether `x` is computed in this block and has only one user, so that a fusion makes it unnecessary."""
        return isinstance(x, Tensor) and x.producer in self._here and self.uses[x] == 1

    def _block(self, block: Block) -> None:
        outer, self._here = self._here, set()
        pending, block.nodes = block.nodes[::-1], []
        while pending:
            node = pending.pop()
            for inner in node.blocks if self._descends else ():
                self._block(inner)
            if node.op.name in self._rules and (replacement := self._replacement(node)):
                pending += replacement[::-1]
            else:
                block.nodes.append(node)
                self._here.add(node)
        self._here = outer

    def _replacement(self, node: Node) -> list[Node]:
        """New nodes, of which the last defines the old one's output."""
        if not isinstance(output := node.outputs[0], Tensor):
            return []
        for function in self._rules[node.op.name]:
            builder().origin = node.origin or builder().origin
            with builder().inside(Block()) as new:
                if (value := function(self, output)) is None:
                    continue
                result = device(reshape(value, output.shape) if value.rank != output.rank else value)
            if not new.nodes or new.nodes[-1].outputs != [result]:
                new.nodes.append(Node(Alias(result), [], origin=node.origin))
            self._findings.made[function.__name__] += 1
            last = new.nodes[-1]
            last.outputs, output.producer = node.outputs, last
            self.uses.update(new.uses())
            self._release(node.uses())
            return new.nodes
        return []

    def _release(self, operands: Iterable[Variable]) -> None:
        pending = list(operands)
        while pending:
            x = pending.pop()
            self.uses[x] -= 1
            if x.producer and not self.uses[x] and len(x.producer.outputs) == 1:
                pending += x.producer.uses()
