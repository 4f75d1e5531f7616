"""The nodes of one module as Rust expressions."""

from collections.abc import Iterable

from pyburnonnx.ir.control import If, Loop, Once
from pyburnonnx.ir.graph import Block, Node, Variable, variables
from pyburnonnx.ir.modules import CallEach
from pyburnonnx.passes.structure.fields import Module
from pyburnonnx.targets.expression import Expression, Filling, holes
from pyburnonnx.targets.target import Target

STATEMENTS = (If, Loop, Once, CallEach)  # the emitter lays these out itself


class Spelling:
    """A spelling may name an operand twice, or take it from a field, so uses are counted again here."""

    def __init__(self, module: Module, target: Target) -> None:
        self.expressions: dict[Node, Expression] = {}
        self.operands: dict[Node, list[Variable]] = {}  # each as often as it is written
        for node in module.body.walk():
            if isinstance(node.op, STATEMENTS):
                self.expressions[node], self.operands[node] = Expression(""), node.op.operands()
                continue
            field = module.field_of(node)
            expression = target.call_layer(node, f"self.{field.name}") if field else target.spell(node)
            self.expressions[node], self.operands[node] = expression, _variables(written(expression))

    def uses(self, block: Block) -> list[Variable]:
        used = []
        for node in block.nodes:
            used += self.operands[node]
            for inner in node.blocks:
                used += self.uses(inner)
        return used + variables(block.results)


def written(expression: Expression) -> list[Filling]:
    """What goes into each numbered hole."""
    return [expression.args[hole] for _, hole, _ in holes(expression.template) if isinstance(hole, int)]


def _variables(fillings: Iterable[Filling]) -> list[Variable]:
    found = []
    for filling in fillings:
        found += _variables(filling) if isinstance(filling, list) else variables((filling,))
    return found
