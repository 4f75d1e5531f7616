"""Counts a model's nodes with every function call expanded, without expanding any."""

from collections.abc import Iterable

from onnx import NodeProto

from pyburnonnx.errors import InvalidModelError, printable
from pyburnonnx.frontend.load import Model
from pyburnonnx.frontend.model import Graph
from pyburnonnx.frontend.reader import operator_of
from pyburnonnx.trace.tracer import DEEPEST_NESTING, MOST_OPERATIONS


def check_expanded_size(model: Model) -> None:
    if _expanded_size(model) > MOST_OPERATIONS:
        problem = f"its functions expand to over {MOST_OPERATIONS:,} nodes, the limit"
        raise InvalidModelError(f"cannot read {printable(model.name)}: {problem}")


def _expanded_size(model: Model) -> int:
    """A call that nests too deeply, or recurs, counts as one node; tracing refuses it."""
    sizes: dict[tuple[str, str], int] = {}

    def of_call(name: tuple[str, str], depth: int) -> int:
        if name in model.functions and name not in sizes and depth < DEEPEST_NESTING:
            sizes[name] = 0
            sizes[name] = of_nodes(model.functions[name].node, depth + 1)
        return 1 + sizes.get(name, 0)

    def of_nodes(nodes: Iterable[NodeProto], depth: int) -> int:
        return sum(
            of_call(operator_of(node), depth) + sum(of_nodes(x.g.node, depth + 1) for x in node.attribute)
            for node in nodes
        )

    def of_graph(graph: Graph) -> int:
        return sum(of_call((x.domain, x.op), 0) + sum(map(of_graph, x.subgraphs)) for x in graph.operations)

    return of_graph(model.graph)
