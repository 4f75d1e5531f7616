"""Finds the first node whose result differs from onnxruntime's, and cuts it out as a small model."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, helper, numpy_helper

from pyburnonnx.compiler import Conversion, convert
from pyburnonnx.emit.body import MARK
from pyburnonnx.errors import ReferenceRunError
from pyburnonnx.files import Content, write_files
from pyburnonnx.frontend.model import Graph
from pyburnonnx.ir.dtypes import Array
from pyburnonnx.ir.graph import Effect, Node
from pyburnonnx.ir.ops import Helper
from pyburnonnx.ir.program import Program
from pyburnonnx.ir.values import Tensor
from pyburnonnx.parity.compare import Tolerance, compare
from pyburnonnx.parity.compiled import Measurement, compile_one
from pyburnonnx.parity.noise import Call, spreads
from pyburnonnx.parity.values import ModelValue, Values
from pyburnonnx.parity.variants import Variant, value_info
from pyburnonnx.settings import Backend

MOST_HARMLESS = 32  # differing values that reach no output; onnxruntime loads the model anew for each


@dataclass
class Divergence:
    node: str
    operator: str
    value: str
    problem: str
    line: int | None  # in the file that `convert` writes with the same flags
    code: str
    reproducer: str | None  # a folder with a model and its test data
    kernels: bool


@dataclass
class Search:
    """For the first inner value that differs in a call, and so makes `outputs` differ."""

    model: Variant
    conversion: Conversion
    call: Call
    outputs: dict[str, Tolerance | None]  # those that differ
    only_steady: bool  # whether to compare only the values that rounding hardly moves
    compared: int = 0  # how many it has compared

    def run(self, backend: Backend, folder: Path | None) -> Divergence | None:
        """A small model that shows the difference is written to `folder`."""
        probed, result = _probed(self.conversion, self.call.inputs, backend)
        if result.refused:
            return None
        names, graph = [x.labels[0] for x in probed], self.conversion.model.graph
        exposed = self.model.exposing(names)
        expected = self.call.inputs | exposed.reference().run(self.call.inputs)
        (noise,) = spreads(exposed, graph, [[Call(self.call.inputs, expected)]], seeds=1)
        tolerance = max(filter(None, self.outputs.values()), key=lambda x: x.of_largest, default=None)
        sources, harmless = _sources(graph, self.outputs), 0
        for k, (x, name) in enumerate(zip(probed, names)):
            if k not in result.probes:
                problem = f"the model panicked: {result.panic}"
            elif name not in sources or (self.only_steady and not noise[name].is_steady):
                continue
            else:
                got = result.probes[k].astype(x.dtype.numpy)
                got = got if x.rank else got.reshape(())
                comparison, self.compared = compare(got, expected[name], tolerance), self.compared + 1
                if not comparison.problem or noise[name].explains(comparison):
                    continue
                if not self._reaches_output(name, got, expected[name]):
                    harmless += 1
                    if harmless == MOST_HARMLESS and not self.only_steady:
                        return None
                    continue
                problem = comparison.problem
            node = next(node for node in self.model.proto.graph.node if name in node.output)
            if folder:
                agreed = {*self.call.inputs, *names[:k]}
                write_files(_small_model(self.model.proto, self.conversion, name, agreed, expected, folder))
            line, code = _line_of(self.conversion, name)
            saved, kernels = str(folder) if folder else None, self.conversion.settings.kernels
            return Divergence(node.name or name, node.op_type, name, problem, line, code, saved, kernels)
        return None

    def _reaches_output(self, name: str, got: Array, expected: ModelValue) -> bool:
        """Whether onnxruntime's own outputs differ when it goes on from the compiled model's value."""
        if name in self.outputs or got.shape != np.shape(expected):  # type: ignore[arg-type]
            return True
        try:
            results = self.model.taking(name, got).reference().run(self.call.inputs | {name: got})
        except ReferenceRunError:
            return True
        return any(compare(results[name], self.call.outputs[name], x).problem for name, x in self.outputs.items())


def _probed(conversion: Conversion, inputs: Values, backend: Backend) -> tuple[list[Tensor], Measurement]:
    """The tensors that hold values of the main graph, and a call that reports each."""
    probed: list[Tensor] = []

    def add_probes(program: Program) -> None:
        nodes, program.body.nodes = program.body.nodes, []
        for node in nodes:
            program.body.nodes.append(node)
            for x in (x for x in node.outputs if isinstance(x, Tensor) and x.is_on_device and x.labels):
                program.body.nodes.append(Node(Helper("probe", (len(probed), x), Effect.REPORTS), []))
                probed.append(x)

    return probed, compile_one(convert(conversion.model, conversion.settings, flat=add_probes), backend).measure(inputs)


def _sources(graph: Graph, outputs: Collection[str]) -> set[str]:
    """The values that `outputs` are computed from."""
    found = set(outputs)
    for operation in reversed(graph.operations):
        if not found.isdisjoint(operation.outputs):
            found.update(operation.reads())
    return found


def _line_of(conversion: Conversion, name: str) -> tuple[int | None, str]:
    """The line on which the statement that computes a value starts, and that statement."""
    marked = conversion.rust(marking=name).splitlines()
    start = next((k for k, line in enumerate(marked) if line.strip() == MARK), None)
    if start is None:
        return None, ""
    lines = marked[start + 1 :]
    depth = len(marked[start]) - len(marked[start].lstrip())
    end = next(k for k, line in enumerate(lines) if line.endswith(";") or not lines[k + 1].startswith(" " * depth))
    return start + 1, "\n".join(line[depth:] for line in lines[: end + 1])


def _reads(node: NodeProto) -> list[str]:
    graphs: list[GraphProto] = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
    return [*filter(None, node.input), *(name for graph in graphs for inner in graph.node for name in _reads(inner))]


def _small_model(
    proto: ModelProto, conversion: Conversion, output: str, agreed: Collection[str], values: Values, folder: Path
) -> dict[Path, Content]:
    """The nodes between the values on which both sides agree and `output`, in the layout of ONNX's test data."""
    producers = {name: k for k, node in enumerate(proto.graph.node) for name in node.output}
    needed, pending = dict[str, None](), [output]
    while pending:
        if (name := pending.pop()) not in needed:
            needed[name] = None
            pending += _reads(proto.graph.node[producers[name]]) if name in producers and name not in agreed else []
    nodes = [
        proto.graph.node[k]
        for k in sorted({producers[name] for name in needed if name in producers and name not in agreed})
    ]
    inputs, weights = [name for name in needed if name in agreed], conversion.model.graph.initializers
    initializers = [numpy_helper.from_array(weights[name], name) for name in needed if name in weights]
    *taken, given = (value_info(name, values[name]) for name in (*inputs, output))
    graph = helper.make_graph(nodes, "difference", taken, [given], initializers)
    model = helper.make_model(
        graph, opset_imports=proto.opset_import, ir_version=max(proto.ir_version, 4), functions=proto.functions
    )
    data = {f"input_{k}.pb": name for k, name in enumerate(inputs)} | {"output_0.pb": output}
    tensors = {
        folder / "test_data_set_0" / file: numpy_helper.from_array(np.asarray(values[name]), name)
        for file, name in data.items()
    }
    return {path: message.SerializeToString() for path, message in {folder / "model.onnx": model, **tensors}.items()}
