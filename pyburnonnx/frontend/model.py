"""An ONNX model as plain data."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from onnx import GraphProto, SparseTensorProto, TensorProto, TypeProto

from pyburnonnx.errors import printable, quoted
from pyburnonnx.ir.dtypes import Array

Message: TypeAlias = TensorProto | SparseTensorProto | GraphProto | TypeProto
Several: TypeAlias = list[int] | list[float] | list[str] | list[Message]
Attribute: TypeAlias = "int | float | str | Array | Graph | TypeProto | Several"


@dataclass(frozen=True)
class Port:
    """An input or an output of a graph, as the file declares it."""

    name: str
    type: TypeProto


@dataclass
class Operation:
    """An ONNX node."""

    domain: str
    op: str
    opset: int
    name: str
    inputs: list[str | Array]  # "" is an omitted input; an array was an attribute in an old opset
    outputs: list[str]
    attributes: dict[str, Any]
    spelling: tuple[str, str] = ("", "")  # its domain and operator in the file, before old opsets are rewritten
    scope: tuple[str, ...] = ()  # the path of the module that the exporter found it in
    spelt_attributes: dict[str, Attribute] = field(default_factory=dict)  # as they are in the file

    @property
    def subject(self) -> str:
        """How a message names the operator."""
        domain, op = self.spelling
        return printable(f"{op[:80]} ({domain[:80] or 'ai.onnx'}, opset {self.opset})")

    @property
    def place(self) -> str:
        """How a message points to the node."""
        if self.name:
            return f"node {quoted(self.name)}"
        return f"the node of {quoted(next(filter(None, self.outputs), ''))}"

    @property
    def subgraphs(self) -> list["Graph"]:
        return [value for value in self.attributes.values() if isinstance(value, Graph)]

    def reads(self) -> list[str]:
        """The names that it needs, those that its subgraphs take from outside too."""
        own = [name for name in self.inputs if isinstance(name, str) and name]
        return own + [name for graph in self.subgraphs for name in graph.captures]


@dataclass
class Graph:
    """Operations in an order in which they can run."""

    inputs: list[Port]  # without those that are initializers
    outputs: list[Port]
    initializers: dict[str, Array]
    operations: list[Operation]
    captures: list[str] = field(default_factory=list)  # names from enclosing graphs
    proto: GraphProto | None = None  # of a graph that is an attribute

    def with_subgraphs(self) -> Iterator["Graph"]:
        """This graph and all inside it."""
        yield self
        for operation in self.operations:
            for subgraph in operation.subgraphs:
                yield from subgraph.with_subgraphs()


def with_subgraphs(graph: GraphProto) -> Iterator[GraphProto]:
    """`Graph.with_subgraphs` for ONNX's own messages, which can be edited and saved."""
    yield graph
    for attribute in (attribute for node in graph.node for attribute in node.attribute if attribute.HasField("g")):
        yield from with_subgraphs(attribute.g)
