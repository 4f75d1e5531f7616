"""The nodes of one module as Rust expressions."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Protocol

from pyburnonnx.ir.control import If, Loop, Once
from pyburnonnx.ir.graph import Block, Node, Variable, variables
from pyburnonnx.ir.modules import Call, CallInTurn, IfPresent
from pyburnonnx.targets.expression import Expression, Filling, holes, plain_holes
from pyburnonnx.targets.target import Target

STATEMENTS = (If, Loop, Once, CallInTurn, IfPresent)  # the emitter lays these out itself
ELEMENT = "layer"  # a borrowed element of a list, or content of an optional field


@dataclass(frozen=True)
class Reference:
    """A field, as a function sees it."""

    name: str
    is_meaningful: bool  # its name comes from the model
    access: str  # such as `self.layers[0].query`


class Code(Protocol):
    """A function's body, and the fields that it uses."""

    body: Block

    def field_of(self, subject: Node | Variable) -> Reference | None:
        """The layer that a node calls, or the field that holds a weight or a number."""


class Spelling:
    """A spelling may name an operand twice, or take it from a field, so uses are counted again here."""

    def __init__(self, module: Code, target: Target) -> None:
        self.expressions: dict[Node, Expression] = {}
        self.operands: dict[Node, list[Variable]] = {}  # each as often as it is written
        for node in module.body.walk():
            if isinstance(node.op, STATEMENTS):
                self.expressions[node], self.operands[node] = Expression(""), node.op.operands()
                continue
            field = module.field_of(node)
            expression = _call(node, field.access, target) if field else target.spell(node)
            self.expressions[node], self.operands[node] = expression, _variables(written(expression))

    def uses(self, block: Block) -> list[Variable]:
        used = []
        for node in block.nodes:
            used += self.operands[node]
            for inner in node.blocks:
                used += self.uses(inner)
        return used + variables(block.results)


def _call(node: Node, receiver: str, target: Target) -> Expression:
    if isinstance(op := node.op, Call):
        return Expression(f"{{}}.{op.method.name}({plain_holes(len(op.inputs))})", (receiver, *op.inputs))
    expression = target.call_layer(node, receiver)
    is_borrowed = receiver == ELEMENT or receiver.endswith(")")
    return replace(expression, template=expression.template.replace("(&{}, ", "({}, ")) if is_borrowed else expression


def written(expression: Expression) -> list[Filling]:
    """What goes into each numbered hole."""
    return [expression.args[hole] for _, hole, _ in holes(expression.template) if isinstance(hole, int)]


def _variables(fillings: Iterable[Filling]) -> list[Variable]:
    found = []
    for filling in fillings:
        found += _variables(filling) if isinstance(filling, list) else variables((filling,))
    return found
