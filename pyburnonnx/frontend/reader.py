"""Turns ONNX's messages into graphs: checked, sorted, and with attributes decoded."""

import heapq
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, OperatorSetIdProto, TypeProto, ValueInfoProto

from pyburnonnx.errors import InvalidModelError, quoted
from pyburnonnx.frontend.bodies import nodes_of
from pyburnonnx.frontend.model import Attribute, Graph, Operation, Port
from pyburnonnx.frontend.opsets import modernise
from pyburnonnx.frontend.tensors import TensorReader
from pyburnonnx.ir.dtypes import Array


def domain_name(domain: str) -> str:
    """The standard domain has two spellings; this is the empty one."""
    return "" if domain == "ai.onnx" else domain


def opset_versions(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {domain_name(entry.domain): entry.version for entry in imports}


def operator_of(node: NodeProto) -> tuple[str, str]:
    return domain_name(node.domain), f"{node.op_type}:{node.overload}" if node.overload else node.op_type


class GraphReader:
    """Reads under one set of opsets and, in a function, with the attributes of its call."""

    def __init__(self, tensors: TensorReader, opsets: Mapping[str, int], arguments: Mapping[str, Attribute]) -> None:
        self.tensors = tensors
        self.opsets = opsets
        self.arguments = arguments

    def graph(self, proto: GraphProto) -> Graph:
        initializers = {tensor.name: self.tensors.dense(tensor) for tensor in proto.initializer}
        initializers |= {tensor.values.name: self.tensors.sparse(tensor) for tensor in proto.sparse_initializer}
        inputs = [_port(info) for info in proto.input if info.name not in initializers]
        return self._assemble(inputs, list(map(_port, proto.output)), initializers, proto.node)

    def function(self, proto: FunctionProto, arguments: Mapping[str, Attribute], results: Sequence[str]) -> Graph:
        """The body of a function, for a call with these attributes. Results that the call omits are left out."""
        defaults = self._attributes(proto.attribute_proto)
        opsets = {**self.opsets, **opset_versions(proto.opset_import)}
        inputs = [Port(name, TypeProto()) for name in proto.input]
        outputs = [Port(name, TypeProto()) for name, result in zip(proto.output, results) if result]
        inner = GraphReader(self.tensors, opsets, {**defaults, **arguments})
        return closed(inner._assemble(inputs, outputs, {}, nodes_of(proto)))

    def _attributes(self, protos: Iterable[AttributeProto]) -> dict[str, Attribute]:
        return {proto.name: value for proto in protos if (value := self._attribute(proto)) is not None}

    def _attribute(self, proto: AttributeProto) -> "Attribute | None":
        """None if it refers to an attribute that the function's call omits."""
        if proto.ref_attr_name:
            return self.arguments.get(proto.ref_attr_name)
        match proto.type:
            case AttributeProto.TENSOR:
                return self.tensors.dense(proto.t)
            case AttributeProto.SPARSE_TENSOR:
                return self.tensors.sparse(proto.sparse_tensor)
            case AttributeProto.GRAPH:
                return replace(self.graph(proto.g), proto=proto.g)
            case AttributeProto.STRING:
                return proto.s.decode(errors="replace")
            case AttributeProto.STRINGS:
                return [text.decode(errors="replace") for text in proto.strings]
            case AttributeProto.UNDEFINED:
                raise InvalidModelError(f"attribute {quoted(proto.name)} has no type")
        plain: Attribute = onnx.helper.get_attribute_value(proto)
        return plain

    def _operation(self, node: NodeProto) -> Operation:
        domain, op = operator_of(node)
        if domain not in self.opsets and not domain:
            raise InvalidModelError("the model does not say which opset it uses")
        attributes = self._attributes(node.attribute)
        if not all(isinstance(text, str) for text in (domain, op, node.name, *node.input, *node.output, *attributes)):
            raise InvalidModelError("a node holds a name that is not UTF-8; the file is damaged")
        opset = self.opsets.get(domain, 1)
        operation = Operation(
            domain, op, opset, node.name, [*node.input], [*node.output], attributes, (domain, op), _scope(node)
        )
        operation.spelt_attributes = dict(attributes)
        modernise(operation)
        return operation

    def _assemble(
        self, inputs: list[Port], outputs: list[Port], initializers: dict[str, Array], nodes: Sequence[NodeProto]
    ) -> Graph:
        operations = list(map(self._operation, nodes))
        defined = set(initializers)
        results = [name for operation in operations for name in operation.outputs]
        for name in filter(None, [*(port.name for port in inputs), *results]):
            if name in defined:
                raise InvalidModelError(f"value {quoted(name)} is defined twice")
            defined.add(name)
        needed = [name for operation in operations for name in operation.reads()] + [port.name for port in outputs]
        captures = [name for name in dict.fromkeys(needed) if name not in defined]
        return Graph(inputs, outputs, initializers, _needed(_sorted(operations), outputs), captures)


def closed(graph: Graph) -> Graph:
    """`graph`, which has no enclosing graph to take values from."""
    if graph.captures:
        raise InvalidModelError(f"value {quoted(graph.captures[0])} is used but never defined")
    return graph


def _scope(node: NodeProto) -> tuple[str, ...]:
    """PyTorch's newer exporter records the path of modules; the other exporters put it in the node's name."""
    for entry in node.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes":
            paths = re.findall(r"'([^']*)'", str(entry.value))
            return tuple(filter(None, "".join(paths[-2:-1]).split(".")))
    return tuple(filter(None, re.split(r"[/.]", node.name.partition(";")[0].rpartition("/")[0])))


def _port(info: ValueInfoProto) -> Port:
    if not isinstance(info.name, str):
        raise InvalidModelError("a graph holds a name that is not UTF-8; the file is damaged")
    # A copy, so that the type does not keep the model's weights alive.
    return Port(info.name, TypeProto.FromString(info.type.SerializeToString()))


def _sorted(operations: list[Operation]) -> list[Operation]:
    """A topological order that keeps the file's order wherever it can."""
    producers = {name: k for k, operation in enumerate(operations) for name in operation.outputs if name}
    unmet = [{producers[name] for name in operation.reads() if name in producers} for operation in operations]
    consumers: list[list[int]] = [[] for _ in operations]
    for k, sources in enumerate(unmet):
        for source in sources:
            consumers[source].append(k)
    ready, order = [k for k, sources in enumerate(unmet) if not sources], []
    while ready:
        done = heapq.heappop(ready)
        order.append(operations[done])
        for k in consumers[done]:
            unmet[k].remove(done)
            if not unmet[k]:
                heapq.heappush(ready, k)
    if len(order) < len(operations):
        stuck = next(operation for operation, sources in zip(operations, unmet) if sources)
        raise InvalidModelError(f"the graph has a cycle, which {stuck.place} depends on")
    return order


def _needed(operations: list[Operation], outputs: list[Port]) -> list[Operation]:
    """Without what no output depends on, so that a dead node blocks nothing."""
    live, kept = {port.name for port in outputs}, []
    for operation in reversed(operations):
        if live.intersection(operation.outputs):
            live.update(operation.reads())
            kept.append(operation)
    return kept[::-1]
