"""The rank of the items of a sequence whose declaration leaves it out."""

from onnx import TypeProto

from pyburnonnx.frontend.model import Graph, Port


def with_rank_of_items(port: Port, graph: Graph) -> TypeProto:
    """An input's type. The items of a `Vec` have one rank, so another input that is inserted shows it."""
    if not port.type.HasField("sequence_type") or port.type.sequence_type.elem_type.tensor_type.HasField("shape"):
        return port.type
    insertions = (op.inputs for op in graph.operations if op.op == "SequenceInsert" and not op.domain)
    inserted = [inputs[1] for inputs in insertions if len(inputs) > 1 and inputs[0] == port.name]
    for other in graph.inputs:
        if other.name in inserted and other.type.tensor_type.shape.dim:
            completed = TypeProto.FromString(port.type.SerializeToString())
            for _ in other.type.tensor_type.shape.dim:
                completed.sequence_type.elem_type.tensor_type.shape.dim.add()
            return completed
    return port.type
