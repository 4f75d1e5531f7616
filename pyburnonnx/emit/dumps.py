"""The ONNX graph as text, for people who want to see what a conversion did."""

from collections.abc import Iterator

import numpy as np

from pyburnonnx.errors import printable
from pyburnonnx.frontend.model import Graph


def onnx_text(graph: Graph) -> str:
    """The graph as it was read, in the newest opset's terms."""
    return "".join(f"{printable(line)}\n" for line in _graph_lines(graph))


def _graph_lines(graph: Graph) -> Iterator[str]:
    yield from (f"input {port.name}" for port in graph.inputs)
    yield from (f"initializer {name}: {_brief(array)}" for name, array in graph.initializers.items())
    for op in graph.operations:
        attributes = [f"{name}={_brief(a)}" for name, a in op.attributes.items() if not isinstance(a, Graph)]
        yield f"{', '.join(op.outputs)} = {op.op}({', '.join([*map(_brief, op.inputs), *attributes])})"
        yield from (f"    {line}" for subgraph in op.subgraphs for line in _graph_lines(subgraph))
    yield from (f"output {port.name}" for port in graph.outputs)


def _brief(value: object) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{list(value.shape)}" + (f" {value.tolist()}" if value.size <= 8 else "")
    return str(value)[:200]
