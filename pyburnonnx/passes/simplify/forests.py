"""Finds the loop in which all rows go down a forest's trees together, and has the host walk the trees instead."""

from collections.abc import Iterator
from typing import NamedTuple

from pyburnonnx.ir.control import If, Loop
from pyburnonnx.ir.dtypes import BOOL, F32
from pyburnonnx.ir.forest import Forest, Forks, Test
from pyburnonnx.ir.graph import Argument, Block, Node, Op, Variable
from pyburnonnx.ir.ops import Binary, Cast, Gather, Helper, Reduce, Unary
from pyburnonnx.ir.scalars import Dim, Scalar
from pyburnonnx.ir.values import Stored, Tensor
from pyburnonnx.passes.simplify.dead_code import remove_dead_code
from pyburnonnx.passes.simplify.wiring import Wiring


class Walk(NamedTuple):
    x: Tensor
    roots: Tensor
    forks: Forks
    votes: Tensor
    depth: Dim
    aggregate: str  # a function of `Reduce`
    nodes: list[Node]  # that it stands for; the last one gives the scores, `[rows, 1, targets]`


def walk_with_kernels(block: Block) -> None:
    for x, roots, forks, votes, depth, aggregate, (*_, last) in _walks(block):
        forest, tables = Variable("forest"), Forest(**vars(forks), roots=roots, votes=votes, depth=depth)
        block.nodes.insert(block.nodes.index(last), Node(tables, [forest], origin=last.origin))
        last.op = Helper("forest_scores", (forest, aggregate, x))
        remove_dead_code(block)


def walk_with_helper(block: Block) -> None:
    """The loop stays for other backends, and for so few rows that reading the tables would take longer."""
    for x, roots, forks, votes, depth, aggregate, nodes in _walks(block):
        (scores,), origin = nodes[-1].outputs, nodes[-1].origin
        if not (isinstance(scores, Tensor) and scores.dtype is F32 and aggregate in ("sum", "mean")):
            continue
        walked, looped = Tensor(F32, scores.shape), Tensor(F32, scores.shape)
        read, pays, nodes[-1].outputs = Variable("forks"), Scalar(BOOL), [looped]
        walk = Helper("walk_trees", (x, roots, read, votes, depth, aggregate == "mean"))
        walking = Block([], [Node(forks, [read], origin=origin), Node(walk, [walked], origin=origin)], [walked])
        position = block.nodes.index(nodes[-1])
        block.nodes[position:position] = [
            Node(Helper("is_worth_walking", (x, roots, depth, votes)), [pays], origin=origin),
            Node(If(pays), [scores], (walking, Block([], nodes, [looped])), origin),
        ]
        block.nodes = [node for node in block.nodes if node not in nodes]


def _walks(block: Block) -> Iterator[Walk]:
    """A forest whose tables are so small that they are written in the code keeps its loop."""
    for loop in [node for node in block.nodes if isinstance(node.op, Loop) and node.op.purpose == ("forest",)]:
        wiring = Wiring(block)
        match loop.op, wiring.only_user(loop.outputs[0]):
            case Loop(depth, [Tensor() as start]), Node(Gather(Stored() as votes, 0)) as lookup if depth is not None:
                nodes = [loop, lookup]
            case _:
                continue
        match wiring.only_user(lookup.outputs[0]):
            case _ if start.shape[1] == 1:
                aggregate = "sum"
            case Node(Reduce(aggregate, _, [1], None)) as total:
                nodes.append(total)
            case _:
                continue
        match wiring.op(start):
            case Helper("expand" | "expanded", [Tensor() as roots, _]):
                nodes = [wiring.producers[start], *nodes] if wiring.only_user(start) else nodes
            case _:
                roots = start
        if found := _Level(loop.blocks[0]).read():
            yield Walk(found[0], roots, found[1], votes, depth, aggregate, nodes)


class _Level:
    """The loop's body, which takes each row one step down each tree."""

    def __init__(self, body: Block) -> None:
        self._op, self._nodes, self._next = Wiring(body).op, body.parameters[1], body.results[0]

    def read(self) -> tuple[Tensor, Forks] | None:
        """The input and the tables."""
        step = self._op(self._next)
        place = self._op(step.indices) if isinstance(step, Gather) else None
        passes = self._op(place.right) if isinstance(place, Binary) else None
        if not (isinstance(step, Gather) and isinstance(step.x, Stored) and isinstance(passes, Cast)):
            return None
        tests, missing = list[Test](), None
        comparison: Op | None = None
        for condition, only in map(self._restricted, self._alternatives(passes.x)):
            match self._op(condition):
                case Unary("is_nan") if only is not None:
                    missing = only
                case Unary("not", equal) if (comparison := self._op(equal)) and comparison.name == "equal":
                    tests.append(("not_equal", only))
                case Binary("equal" | "lower" | "lower_equal" | "greater" | "greater_equal" as function):
                    comparison = self._op(condition)
                    tests.append((function, only))
                case _:
                    return None
        if not isinstance(comparison, Binary):
            return None
        match self._op(comparison.left), self._table(comparison.right):
            case Helper("gather_elements", [Tensor() as x, 1, indices]), Stored() as splits:
                if (features := self._table(indices)) is not None:
                    return x, Forks(tuple(tests), features, splits, step.x, missing)
        return None

    def _table(self, x: Argument) -> Stored | None:
        """The table of which `x` has the current nodes' entries."""
        match self._op(x):
            case Gather(Stored() as table, 0, indices) if indices is self._nodes:
                return table
        return None

    def _alternatives(self, x: Argument) -> list[Argument]:
        match self._op(x):
            case Binary("or", left, right):
                return self._alternatives(left) + self._alternatives(right)
        return [x]

    def _restricted(self, x: Argument) -> tuple[Argument, Stored | None]:
        """A condition, and the table of the nodes at which it counts."""
        match self._op(x):
            case Binary("and", condition, flags) if (table := self._table(flags)) is not None:
                return condition, table
        return x, None
