"""The inner shapes and the branches of a program in terms of its inputs, for choosing inputs that exercise it."""

from contextlib import suppress
from dataclasses import dataclass

from pyburnonnx.ir.control import If
from pyburnonnx.ir.graph import Block, Node, Origin
from pyburnonnx.ir.limits import AllOf, Limits
from pyburnonnx.ir.program import Program
from pyburnonnx.ir.scalars import Dim, Shape
from pyburnonnx.ir.values import Tensor
from pyburnonnx.passes.interface.formulas import Formulas, Unknown

WITH_SUBGRAPHS = ("If", "Loop", "Scan")


@dataclass(frozen=True, eq=False)
class Branch:
    origin: Origin  # the node of the main graph
    outcome: bool
    is_nested: bool
    when: AllOf | None  # None if only running the model can tell


class Interior:
    def __init__(self, program: Program) -> None:
        """For a program as it was traced."""
        self._formulas = Formulas(program, Limits(), {})
        self.definitions = self._formulas.definitions
        self.shapes: dict[tuple[AllOf, Shape], Origin] = {}  # the sizes that are known, and the first node with them
        self.branches: list[Branch] = []
        self._visit(program.body, (), is_nested=False)

    def _visit(self, block: Block, when: AllOf | None, is_nested: bool) -> None:
        for node in block.nodes:
            self._visit_blocks(node, when, is_nested)
            self._formulas.learn(node)
        tensors = ((x, node.origin) for node in reversed(block.nodes) for x in node.outputs if isinstance(x, Tensor))
        for shape, origin in reversed({x.shape: origin for x, origin in tensors}.items()):
            if when is not None and origin:
                self.shapes.setdefault((when, self._known(shape)), origin)

    def _visit_blocks(self, node: Node, when: AllOf | None, is_nested: bool) -> None:
        for block, outcome in zip(node.blocks, (True, False)):
            inner = when
            if isinstance(node.op, If):
                try:
                    inner = None if when is None else (*when, self._formulas.holds(node.op.condition, outcome))
                except Unknown:
                    inner = None
                if node.origin and node.origin.op in ("", *WITH_SUBGRAPHS):  # other operators have their own tests
                    self.branches.append(Branch(node.origin, outcome, is_nested, inner))
            self._visit(block, inner, is_nested=True)

    def _known(self, shape: Shape) -> Shape:
        known: list[Dim] = []
        for dim in shape:
            with suppress(Unknown):
                known.append(self._formulas.of(dim))
        return tuple(known)
