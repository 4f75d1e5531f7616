"""Where onnxruntime contradicts the specification, it gets an equivalent model that it computes rightly.

`docs/limits.md` lists the cases. A patch is made of other nodes, and shares no code with the compiler.
"""

from onnx import ModelProto, NodeProto, helper

from pyburnonnx.frontend.model import with_subgraphs
from pyburnonnx.parity.equivalents import attention, classical, neural
from pyburnonnx.parity.equivalents.patches import Facts, Patch

PATCHES = attention.PATCHES | classical.PATCHES | neural.PATCHES
OPSET = 13  # for a model that had no operator of ONNX's own domain


def equivalent_of(model: ModelProto) -> ModelProto | None:
    """None if onnxruntime is right about every node."""
    facts, replacements = Facts(model), dict[tuple[int, int], list[NodeProto]]()
    for number, graph in enumerate(with_subgraphs(model.graph)):
        for position, node in enumerate(graph.node):
            if function := PATCHES.get((node.domain, node.op_type)):
                patch = Patch(node, facts, f"equivalent {number}.{position}")
                if results := function(patch):
                    replacements[number, position] = patch.giving(results)
    if not replacements:
        return None
    equivalent = ModelProto()
    equivalent.CopyFrom(model)
    graphs = list(with_subgraphs(equivalent.graph))
    if all(node.domain for graph in graphs for node in graph.node):
        others = [entry for entry in model.opset_import if entry.domain]
        del equivalent.opset_import[:]
        equivalent.opset_import.extend([*others, helper.make_opsetid("", OPSET)])
    for (number, position), nodes in reversed(replacements.items()):
        del graphs[number].node[position]
        for node in reversed(nodes):
            graphs[number].node.insert(position, node)
    return equivalent


def depends_on_threads(model: ModelProto) -> bool:
    """onnxruntime quantises each thread's rows of this operator apart."""
    return any(node.op_type == "DynamicQuantizeLSTM" for graph in with_subgraphs(model.graph) for node in graph.node)
