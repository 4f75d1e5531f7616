"""What a model is, and what it becomes."""

from collections import Counter
from dataclasses import dataclass, field

from pyburnonnx.compiler import Conversion, convert
from pyburnonnx.emit.structs import parameter_of
from pyburnonnx.errors import Blocker, UnsupportedModelError
from pyburnonnx.frontend.load import ModelSource, load
from pyburnonnx.ir.program import Program
from pyburnonnx.ir.values import Stored
from pyburnonnx.passes.structure.members import Instance, Member, Series, Unit
from pyburnonnx.settings import Settings
from pyburnonnx.targets.configs import module_of
from pyburnonnx.targets.target import Target
from pyburnonnx.workbench.costs import costs_of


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
    peak_bytes: str = ""  # of the tensors in one call, besides the weights; an estimate
    state: dict[str, str | None] = field(default_factory=dict)  # for each input, the output that replaces it, if any

    def state_pairs(self) -> list[str]:
        return [
            f"{name}, which is only read" if new is None else f"{name} from {new}" for name, new in self.state.items()
        ]


def inspect(source: ModelSource, settings: Settings) -> Inspection:
    model = load(source)
    graphs = list(model.graph.with_subgraphs())
    operations = [operation for graph in graphs for operation in graph.operations]
    arrays = [array for graph in graphs for array in graph.initializers.values()]
    arrays += [op.attributes["value"] for op in operations if op.op == "Constant" and "value" in op.attributes]
    operators = dict(Counter(".".join(filter(None, op.spelling)) for op in operations).most_common())
    opsets = {domain or "ai.onnx": version for domain, version in model.reader.opsets.items()}
    result = Inspection(model.name, opsets, operators, sum(getattr(array, "size", 0) for array in arrays), [])

    def count_costs(program: Program) -> None:
        costs = costs_of(model, program, settings)
        result.multiply_adds, result.peak_bytes = costs.multiply_adds, costs.peak_bytes

    try:
        _describe(convert(model, settings, flat=count_costs), result)
    except UnsupportedModelError as error:
        result.blockers = error.blockers
    return result


def _describe(conversion: Conversion, result: Inspection) -> None:
    result.signature = conversion.source.signature
    result.inputs = {port.name: str(port) for port in conversion.program.inputs}
    result.outputs = {port.name: str(port) for port in conversion.program.outputs}
    inputs, outputs = list(result.inputs), [port.name for port in conversion.program.outputs]
    carried = conversion.program.state.values
    result.state = {inputs[x.input]: None if x.output is None else outputs[x.output] for x in carried}
    result.fusions, result.missed_fusions = dict(conversion.findings.made.most_common()), conversion.findings.missed
    result.read_backs, result.rust = conversion.read_backs(), conversion.rust()
    result.modules = _part("model", conversion.tree.model)


def _part(name: str, member: Member) -> Part:
    parameters = sum(array.size for _, array in member.weights())
    if isinstance(member, Unit):
        x, target = member.content, Target(Settings())
        type = parameter_of(x, x.shape, target)[0] if isinstance(x, Stored) else module_of(x)[0]
        return Part(name, target.text(type), parameters)
    instances = member.items if isinstance(member, Series) else [member]
    first = instances[0]
    assert isinstance(first, Instance)
    parts = [_part(str(inner.step), inner) for inner in first.members.values()]
    return Part(name, first.struct.name, parameters, len(instances), parts)
