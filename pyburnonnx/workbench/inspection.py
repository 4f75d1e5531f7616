"""What a model is, and what it becomes."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from pyburnonnx.compiler import Conversion, convert
from pyburnonnx.emit.source import Module, Source
from pyburnonnx.errors import Blocker, UnsupportedModelError
from pyburnonnx.frontend.load import ModelSource, load
from pyburnonnx.frontend.model import Graph
from pyburnonnx.ir.graph import Node
from pyburnonnx.ir.program import Program
from pyburnonnx.ir.scalars import Dim, Size, product
from pyburnonnx.settings import Settings


@dataclass
class Part:
    """A field of a generated module."""

    name: str
    type: str
    parameters: int  # of all instances
    instances: int = 1
    parts: list["Part"] = field(default_factory=list)


@dataclass
class Inspection:
    model: str
    opsets: dict[str, int]
    operators: dict[str, int]
    parameters: int
    blockers: list[Blocker]
    # The rest is empty unless the model converts.
    signature: str = ""
    inputs: dict[str, str] = field(default_factory=dict)
    outputs: dict[str, str] = field(default_factory=dict)
    multiply_adds: str = ""  # of matrix products and convolutions in one call, in terms of the sizes that vary
    fusions: dict[str, int] = field(default_factory=dict)
    missed_fusions: list[str] = field(default_factory=list)
    read_backs: list[str] = field(default_factory=list)
    modules: Part | None = None
    rust: str = field(default="", repr=False)


def inspect(source: ModelSource, settings: Settings) -> Inspection:
    model = load(source)
    graphs = list(_graphs(model.graph))
    operations = [operation for graph in graphs for operation in graph.operations]
    arrays = [array for graph in graphs for array in graph.initializers.values()]
    arrays += [op.attributes["value"] for op in operations if op.op == "Constant" and "value" in op.attributes]
    operators = dict(Counter(".".join(filter(None, op.spelling)) for op in operations).most_common())
    opsets = {domain or "ai.onnx": version for domain, version in model.reader.opsets.items()}
    result = Inspection(model.name, opsets, operators, sum(getattr(array, "size", 0) for array in arrays), [])

    def count_arithmetic(program: Program) -> None:
        result.multiply_adds = _readable(sum(map(_multiply_adds, program.body.walk())))

    try:
        _describe(convert(model, settings, flat=count_arithmetic), result)
    except UnsupportedModelError as error:
        result.blockers = error.blockers
    return result


def _describe(conversion: Conversion, result: Inspection) -> None:
    result.signature = conversion.source.signature
    result.inputs = {port.name: str(port) for port in conversion.program.inputs}
    result.outputs = {port.name: str(port) for port in conversion.program.outputs}
    result.fusions, result.missed_fusions = dict(conversion.findings.made.most_common()), conversion.findings.missed
    result.read_backs, result.rust = conversion.read_backs(), conversion.rust()
    result.modules = _part("model", conversion.source.root, 1, conversion.source)


def _graphs(graph: Graph) -> Iterator[Graph]:
    yield graph
    for operation in graph.operations:
        for subgraph in operation.subgraphs:
            yield from _graphs(subgraph)


def _part(name: str, module: Module, instances: int, source: Source) -> Part:
    parts = [
        _part(f.name, source.modules[f.submodule.type], len(f.submodule.instances), source)
        if f.submodule
        else Part(f.name, f.type, sum(x.constant.array.size for x in f.weights.values()))
        for f in module.fields
    ]
    return Part(name, module.name, instances * sum(part.parameters for part in parts), instances, parts)


def _multiply_adds(node: Node) -> Dim:
    match node.op:
        case "linear" | "matmul" | "integer_linear" | "quantized_linear" | "packed_linear":
            return node.output.size * node.args[0].shape[-1]  # type: ignore[no-any-return]
        case "conv":
            return node.output.size * product(node.args[1].shape[1:])  # type: ignore[no-any-return]
        case "conv_transpose":
            return node.args[0].size * product(node.args[1].shape[1:])  # type: ignore[no-any-return]
        case "attend" | "attend_or_zero":
            return (node.args[0].size + node.output.size) * node.args[1].shape[2]  # type: ignore[no-any-return]
    return 0


def _readable(count: Dim) -> str:
    """Terms in sizes that have no name, such as those of a strided image, are summed up as one."""
    if not isinstance(count, Size):
        return abbreviated(count)
    named: Counter[str] = Counter()
    for monomial, factor in count.terms:
        named["".join(f" * {scalar.same_as.hint or '?'}" for scalar in monomial)] += factor
    terms = [abbreviated(factor) + sizes for sizes, factor in named.items() if "?" not in sizes]
    return " + ".join(terms + ["more that depends on the run"] * (len(terms) < len(named))).replace("+ -", "- ")


def abbreviated(count: int) -> str:
    group = min(int(math.log10(max(abs(count), 1))) // 3, 4)
    return f"{count / 1000**group:.3g}{' kMGT'[group]}".replace("1e+03", "1000").strip()
