"""Applies rules. A rule looks back from one node, and may compute its value in a better way."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from pyburnonnx.algebra.homes import device
from pyburnonnx.algebra.movement import made_by, reshape
from pyburnonnx.ir.builder import builder
from pyburnonnx.ir.graph import Block, Node, Variable
from pyburnonnx.ir.values import Constant, Tensor, Value

Rule: TypeAlias = Callable[["Rewriter", Node], Value | None]
Rules: TypeAlias = dict[str, list[Rule]]  # by the operation that they start from


def rule(rules: Rules, *ops: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        for op in ops:
            rules.setdefault(op, []).append(function)
        return function

    return register


@dataclass
class Findings:
    made: Counter[str] = field(default_factory=Counter)  # by rule
    missed: list[str] = field(default_factory=list)


class Rewriter:
    def __init__(self, body: Block, rules: Rules, findings: Findings) -> None:
        self._findings = findings
        self.uses = Counter(body.uses())
        self._rules = rules
        self._here: set[Node] = set()
        self._block(body)

    def sole(self, x: Any, *ops: str) -> Node | None:
        """The node that gave `x`, if it is one of `ops`, lies in this block and has no other user."""
        node = made_by(x, *ops)
        return node if node in self._here and self.uses[x] == 1 else None

    def _block(self, block: Block) -> None:
        outer, self._here = self._here, set()
        pending, block.nodes = block.nodes[::-1], []
        while pending:
            node = pending.pop()
            for inner in node.blocks:
                self._block(inner)
            if replacement := self._replacement(node):
                pending += replacement[::-1]
            else:
                block.nodes.append(node)
                self._here.add(node)
        self._here = outer

    def _replacement(self, node: Node) -> list[Node]:
        """New nodes, of which the last defines the old one's output."""
        for function in self._rules.get(node.op, []):
            builder().origin = node.origin or builder().origin
            with builder().inside(Block()) as new:
                if (value := function(self, node)) is None:
                    continue
                result = device(reshape(value, node.output.shape) if value.rank != node.output.rank else value)
            if not new.nodes or new.nodes[-1].outputs != [result]:
                new.nodes.append(Node("alias", "{}", (result,), [], origin=node.origin))
            self._findings.made[function.__name__] += 1
            last = new.nodes[-1]
            last.outputs, node.output.producer = node.outputs, last
            self.uses.update(x for added in new.nodes for x in added.uses())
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


def constant_of(x: Any, like: Value) -> Constant | None:
    """The value of an operand, if it is a number or a constant that has at most been reshaped."""
    if isinstance(x, int | float | np.number):
        return Constant(np.asarray(x, like.dtype.numpy))
    source = node.args[0] if (node := made_by(x, "reshape")) else x
    if not isinstance(source, Tensor) or source.constant is None or not all(isinstance(dim, int) for dim in x.shape):
        return None
    return reshape(source.constant, x.shape)  # type: ignore[return-value]


def both_orders(node: Node) -> list[tuple[Any, Any]]:
    """The operands of an addition or a product, as they may be read."""
    a, b = node.args
    return [(a, b), (b, a)] if node.op in ("add", "mul") else [(a, b)]


def is_number(x: Any, value: float) -> bool:
    """Whether an operand is this number, exactly as f32 has it."""
    return isinstance(x, float | np.floating) and np.float32(x) == np.float32(value)


def applied(x: Any, op: str, number: float) -> Any:
    """The other operand, if `x` is the result of `op` with this number."""
    node = made_by(x, op)
    return node.args[0] if node and is_number(node.args[1], number) else None
