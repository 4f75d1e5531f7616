"""Graphs as text, for people who want to see what a conversion did."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pyburnonnx.errors import printable
from pyburnonnx.frontend.model import Graph
from pyburnonnx.ir.graph import Block, Submodule, Variable
from pyburnonnx.ir.values import Stored, Tensor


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


def _brief(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{list(value.shape)}" + (f" {value.tolist()}" if value.size <= 8 else "")
    return str(value)[:200]


def graph_text(body: Block) -> str:
    """The typed graph that the Rust is written from."""
    names: dict[Variable, str] = {}

    def name(x: Any) -> str:
        if isinstance(x, Stored):
            return f"weight({x.constant.name})"
        return "_" if x is None else names.setdefault(x, f"%{len(names)}")

    def typed(x: Any) -> str:
        return name(x) + (f": {x.dtype}[{', '.join(map(str, x.shape))}]" if isinstance(x, Tensor) else "")

    def lines(block: Block) -> Iterator[str]:
        yield f"({', '.join(map(typed, block.parameters))})"
        for node in block.nodes:
            source = f"  # {node.origin.op} {node.origin.name}" if node.origin and node.origin.op else ""
            call = f"{node.op or node.template}({', '.join(map(name, node.operands()))})"
            yield f"{', '.join(map(typed, node.outputs)) or '()'} = {call}{source}"
            inner = [*node.blocks, *(arg.body for arg in node.args if isinstance(arg, Submodule))]
            yield from (f"    {line}" for nested in inner for line in lines(nested))
        yield f"return {', '.join(map(name, Block(results=block.results).uses()))}"

    return "".join(f"{printable(line)}\n" for line in lines(body))
