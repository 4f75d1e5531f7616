"""Mends those of ONNX's function bodies that are wrong for some of the types that their operators take.

Weights are named after their place among all Constant nodes, so a mended body has as many of those as ONNX's.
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

# ONNX's takes only f32 before opset 29, and subtracts two squares, which leaves nothing if the mean is large.
# The second subtraction removes the rounding error of the first mean.
MEAN_VARIANCE_NORMALIZATION = f"""
    two = Constant <value_float = 2.0> ()
    epsilon = Constant <value_float = 1e-9> ()
    axes = Constant <value_ints: ints = @axes> ()
    wide = {OWN}.Widened (X)
    mean = ReduceMean (wide, axes)
    rough = Sub (wide, mean)
    error = ReduceMean (rough, axes)
    centred = Sub (rough, error)
    squares = Pow (centred, two)
    variance = ReduceMean (squares, axes)
    deviation = Sqrt (variance)
    margin = CastLike (epsilon, wide)
    divisor = Add (deviation, margin)
    result = Div (centred, divisor)
    Y = CastLike (result, X)
"""


def nodes_of(function: FunctionProto) -> list[NodeProto]:
    """The nodes of a function, mended if it is one of ONNX's that need it."""
    match function.domain, function.name:
        case "", "Shrink":
            return _parsed(SHRINK)
        case "", "MeanVarianceNormalization" if "epsilon" not in function.attribute:
            return _parsed(MEAN_VARIANCE_NORMALIZATION)
        case "", "CenterCropPad":
            return _with_input_as_i64(_copied(function), function.input[1])
        case "", "Attention":
            return [part for node in _copied(function) for part in _with_factors_alike(node)]
        case "", "BlackmanWindow":
            nodes = _copied(function)
            nodes[-1].domain, nodes[-1].op_type = OWN, "CastWindow"
            return nodes
    return list(function.node)


def _parsed(nodes: str) -> list[NodeProto]:
    return list(parser.parse_graph(f"body () => () {{ {nodes} }}").node)


def _copied(function: FunctionProto) -> list[NodeProto]:
    return list(map(copy.deepcopy, function.node))


def _with_input_as_i64(nodes: list[NodeProto], name: str) -> list[NodeProto]:
    wide = f"{name}_as_i64"
    for node in nodes:
        node.input[:] = [wide if source == name else source for source in node.input]
    return [helper.make_node("Cast", [name], [wide], to=TensorProto.INT64), *nodes]


def _with_factors_alike(node: NodeProto) -> list[NodeProto]:
    """The values of an attention may have another type than its scores."""
    if node.op_type != "MatMul":
        return [node]
    left, right = node.input
    node.input[1] = f"{node.output[0]}_factor"
    return [helper.make_node("CastLike", [right, left], [node.input[1]]), node]
