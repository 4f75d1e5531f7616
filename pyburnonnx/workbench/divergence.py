"""Finds the first node whose result differs from onnxruntime's, and cuts it out as a small model."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto, helper, load_model, numpy_helper

from pyburnonnx.compiler import Conversion, convert
from pyburnonnx.emit.body import MARK
from pyburnonnx.files import Content, write_files
from pyburnonnx.frontend.load import ModelSource
from pyburnonnx.ir.graph import Effect, Node
from pyburnonnx.ir.ops import Helper
from pyburnonnx.ir.program import Program
from pyburnonnx.ir.values import Tensor
from pyburnonnx.parity.compare import Tolerance, compare, is_unsteady
from pyburnonnx.parity.compiled import compile_one
from pyburnonnx.parity.reference import Reference
from pyburnonnx.parity.samples import Inputs, nudged
from pyburnonnx.settings import Backend


@dataclass
class Divergence:
    node: str
    operator: str
    value: str
    problem: str
    line: int | None  # in the file that `convert` writes with the same flags
    code: str
    reproducer: str | None  # a folder with a model and its test data


def locate(
    source: ModelSource,
    conversion: Conversion,
    inputs: Inputs,
    backend: Backend,
    tolerance: Tolerance | None,
    folder: Path | None,
    only_steady: bool,
) -> Divergence | None:
    probed: list[Tensor] = []

    def add_probes(program: Program) -> None:
        nodes, program.body.nodes = program.body.nodes, []
        for node in nodes:
            program.body.nodes.append(node)
            for x in (x for x in node.outputs if isinstance(x, Tensor) and x.is_on_device and x.labels):
                program.body.nodes.append(Node(Helper("probe", (len(probed), x), Effect.REPORTS), []))
                probed.append(x)

    result = compile_one(convert(conversion.model, conversion.settings, flat=add_probes), backend).measure(inputs)
    proto = source if isinstance(source, ModelProto) else load_model(source, "protobuf", load_external_data=False)
    names = [x.labels[0] for x in probed]
    reference = _exposing(source, proto, names)
    expected = inputs | reference.run(inputs)
    shaken = reference.run(nudged(inputs)) if only_steady else expected
    for k, (x, name) in enumerate(zip(probed, names)):
        got = result.probes[k].astype(x.dtype.numpy) if k in result.probes else None
        if got is None:
            problem: str | None = f"the model panicked: {result.panic}"
        elif only_steady and is_unsteady(shaken[name], expected[name]):
            continue
        else:
            problem = compare(got if x.rank else got.reshape(()), expected[name], tolerance).problem
        if problem:
            node = next(node for node in proto.graph.node if name in node.output)
            if folder:
                agreed = {*inputs, *(label for earlier in probed[:k] for label in earlier.labels[:1])}
                write_files(_small_model(proto, conversion, name, agreed, expected, folder))
            saved = str(folder) if folder else None
            return Divergence(node.name or name, node.op_type, name, problem, *_line_of(conversion, name), saved)
    return None


def _exposing(source: ModelSource, proto: ModelProto, names: list[str]) -> Reference:
    exposed = ModelProto()
    exposed.CopyFrom(proto)
    present = {output.name for output in proto.graph.output}
    exposed.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in names if name not in present)
    return Reference(exposed, data_folder=None if isinstance(source, ModelProto) else Path(source).parent)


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
    proto: ModelProto, conversion: Conversion, output: str, agreed: Collection[str], values: Inputs, folder: Path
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

    def described(name: str) -> ValueInfoProto:
        array = np.asarray(values[name])
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)

    initializers = [numpy_helper.from_array(weights[name], name) for name in needed if name in weights]
    graph = helper.make_graph(nodes, "difference", list(map(described, inputs)), [described(output)], initializers)
    model = helper.make_model(
        graph, opset_imports=proto.opset_import, ir_version=max(proto.ir_version, 4), functions=proto.functions
    )
    data = {f"input_{k}.pb": name for k, name in enumerate(inputs)} | {"output_0.pb": output}
    tensors = {
        folder / "test_data_set_0" / file: numpy_helper.from_array(np.asarray(values[name]), name)
        for file, name in data.items()
    }
    return {path: message.SerializeToString() for path, message in {folder / "model.onnx": model, **tensors}.items()}
