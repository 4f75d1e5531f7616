"""Mends those of ONNX's function bodies that are wrong for some of the types that their operators take.

Weights are named after their place among all Constant nodes, and blocks are found by the graph's form. So a mended
body has as many Constant nodes as ONNX's, and gives the same steps for the types that were right.
"""

import copy

from onnx import FunctionProto, NodeProto, TensorProto, helper, parser

OWN = "pyburnonnx.bodies"  # the domain of operators that only these bodies use

# ONNX's truncates the attributes for integers.
SHRINK = f"""
    lambd = Constant <value_float: float = @lambd> ()
    bias = Constant <value_float: float = @bias> ()
    zero = Constant <value_float = 0.0> ()
    output = {OWN}.Shrink (input, lambd, bias, zero)
"""


def nodes_of(function: FunctionProto) -> list[NodeProto]:
    """The nodes of a function, mended if it is one of ONNX's that need it."""
    match function.domain, function.name:
        case "", "Shrink":
            return _parsed(SHRINK)
        case "", "MeanVarianceNormalization" if "epsilon" not in function.attribute:
            return _in_any_float_type(_centring_first(_copied(function)), function.input[0], function.output[0])
        case "", "CenterCropPad":
            return _with_input_as_i64(_copied(function), function.input[1])
        case "", "Attention":
            return _with_operands_alike(_copied(function), "MatMul")  # its values may have another type than its scores
        case "", "BlackmanWindow":
            nodes = _copied(function)
            nodes[-1].domain, nodes[-1].op_type = OWN, "CastWindow"
            return nodes
    return list(function.node)


def _parsed(nodes: str) -> list[NodeProto]:
    return list(parser.parse_graph(f"body () => () {{ {nodes} }}").node)


def _copied(function: FunctionProto) -> list[NodeProto]:
    return list(map(copy.deepcopy, function.node))


def _renamed(nodes: list[NodeProto], old: str, new: str) -> list[NodeProto]:
    for node in nodes:
        for names in (node.input, node.output):
            names[:] = [new if name == old else name for name in names]
    return nodes


def _with_input_as_i64(nodes: list[NodeProto], name: str) -> list[NodeProto]:
    wide = f"{name}_as_i64"
    return [helper.make_node("Cast", [name], [wide], to=TensorProto.INT64), *_renamed(nodes, name, wide)]


def _with_operands_alike(nodes: list[NodeProto], op: str) -> list[NodeProto]:
    """The second operand of each `op` takes the type of the first."""
    mended = []
    for node in nodes:
        if node.op_type == op:
            left, right = node.input
            node.input[1] = f"{node.output[0]}_operand"
            mended.append(helper.make_node("CastLike", [right, left], [node.input[1]]))
        mended.append(node)
    return mended


def _centring_first(nodes: list[NodeProto]) -> list[NodeProto]:
    """ONNX's variance is a difference of squares, which loses all digits if the mean is large.

    This centres twice, the second time to remove what rounding has left of the mean.
    """
    means = next(node for node in nodes if node.op_type == "ReduceMean")
    axes = "(%s, axes)" if len(means.input) > 1 else "<axes: ints = @axes> (%s)"
    steps = f"""
        mean = ReduceMean {axes % "X"}
        rough = Sub (X, mean)
        rest = ReduceMean {axes % "rough"}
        centred = Sub (rough, rest)
        squares = Pow (centred, Exponent)
        variance = ReduceMean {axes % "squares"}
        deviation = Sqrt (variance)
        spread = Add (deviation, Epsilon)
        Y = Div (centred, spread)
    """
    return [*(node for node in nodes if node.op_type == "Constant"), *_parsed(steps)]


def _in_any_float_type(nodes: list[NodeProto], given: str, result: str) -> list[NodeProto]:
    """For a body that adds an epsilon of f32. Half precision is computed in f32."""
    nodes = _renamed(_renamed(nodes, given, "wide_input"), result, "wide_result")
    return [
        helper.make_node("Widened", [given], ["wide_input"], domain=OWN),
        *_with_operands_alike(nodes, "Add"),
        helper.make_node("CastLike", ["wide_result", given], [result]),
    ]
