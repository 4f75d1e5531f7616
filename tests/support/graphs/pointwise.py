"""Steps that keep a value's shape or reduce it: arithmetic, and activations and norms as exporters take them apart."""

import math

from onnx import TensorProto

from tests.support.graphs.builder import require

UNARY = ("Relu", "Relu", "Sigmoid", "Tanh", "Erf", "Neg", "Abs", "Sin", "Cos", "Exp", "Softplus", "LeakyRelu", "Elu")
RARER = ("HardSigmoid", "HardSwish", "Gelu", "Mish", "Selu", "Softsign", "Identity", "Floor", "Round", "Sign")


def commuted(g, op, a, b):
    return g.op(op, *g.pick((a, b), (b, a)))


def product(g, *factors):
    """In any order."""
    result, *others = g.random.sample(factors, len(factors))
    for factor in others:
        result = commuted(g, "Mul", result, factor)
    return result


def along(g, x, axis):
    """Positive weights that vary along one axis of `x`."""
    size = x.fixed(axis)
    return g.positive(size, *[1] * (x.rank - 1 - axis % x.rank))


def unary(g, x):
    if g.chance(0.15):
        return g.Clip(x, *g.pick((0.0, 6.0), (-1.0, 1.0), (0.1,), (None, 0.5)))
    return g.op(g.pick(*g.pick(UNARY, UNARY, RARER)), x)


def with_constant(g, x):
    operand = g.pick(0.5, 2.0, -1.5, 1.0, 0.0, 3.0) if g.chance(0.5) else along(g, x, g.pick(-1, -1, 1, g.axis(x)))
    op = g.pick("Add", "Add", "Mul", "Mul", "Sub", "Div", "Max", "PRelu")
    return g.op(op, x, operand) if op in ("Div", "PRelu") else commuted(g, op, x, operand)


def with_another(g, x):
    """With an earlier value, or with a new input that broadcasts."""
    other = g.pick(*g.results)
    if g.chance(0.4):
        other = g.input([g.pick(1, sizes, sizes, (sizes[0], 1, sizes[2])) for sizes in x.sizes[g.between(0, 1) :]])
    return commuted(g, g.pick("Add", "Add", "Mul", "Sub", "Min", "Max"), x, other)


def select(g, x):
    condition = g.op(g.pick("Greater", "Less", "GreaterOrEqual"), x, g.pick(0.1, -0.3, *g.results))
    if g.chance(0.3):
        condition = g.op(g.pick("And", "Or", "Xor"), g.Not(condition), g.flags(x.sizes[-1:]))
    if g.chance(0.3):
        return g.Mul(x, g.Cast(condition, to=TensorProto.FLOAT))
    return g.Where(condition, *g.random.sample([x, g.pick(0.0, -1.0, *g.results)], 2))


def reduce(g, x):
    op = g.pick("ReduceMean", "ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceL2", "ReduceLogSumExp")
    axes = list({axis % x.rank: axis for axis in (g.axis(x) for _ in range(g.pick(1, 1, 2)))}.values())
    if g.chance(0.3):
        return g.Sub(x, g.op(op, x, axes=axes))
    return g.op(op, x, axes=axes, keepdims=g.between(0, 1))


def along_an_axis(g, x):
    axis = g.pick(-1, g.axis(x))
    match g.pick("Softmax", "Softmax", "LogSoftmax", "CumSum", "ArgMax", "TopK", "Trilu"):
        case "CumSum":
            return g.CumSum(x, axis, reverse=g.between(0, 1))
        case "ArgMax":
            return g.GatherElements(x, g.ArgMax(x, axis=axis), axis=axis)
        case "TopK":
            return g.TopK(x, [g.between(1, 2)], axis=axis, outputs=2)[0]
        case "Trilu":
            return g.Trilu(x, g.between(-1, 1), upper=g.between(0, 1))
        case op:
            return g.op(op, x, axis=axis)


def gelu(g, x):
    if g.chance(0.5):
        curve = g.Erf(g.Div(x, math.sqrt(2)) if g.chance(0.6) else commuted(g, "Mul", x, math.sqrt(0.5)))
    else:
        cubic = g.Mul(g.Pow(x, 3.0), 0.044715) if g.chance(0.5) else product(g, x, x, x, 0.044715)
        curve = g.Tanh(commuted(g, "Mul", commuted(g, "Add", x, cubic), math.sqrt(2 / math.pi)))
    return product(g, x, commuted(g, "Add", curve, 1.0), 0.5)


def swish(g, x):
    match g.between(0, 3):
        case 0:
            return g.Div(product(g, x, g.Clip(g.Add(x, 3.0), 0.0, 6.0)), 6.0)
        case 1:
            return product(g, x, g.HardSigmoid(x, alpha=g.pick(1 / 6, 1 / 6, 0.2)))
    return product(g, x, g.Sigmoid(g.Mul(x, 1.702) if g.chance(0.2) else x))


def decomposed_norm(g, x):
    require(x.rank and min(x.sizes[-1]) > 2)
    if g.chance(0.6):
        x = g.Sub(x, g.ReduceMean(x, axes=[-1]))
    variance = g.ReduceMean(g.Pow(x, 2.0) if g.chance(0.6) else g.Mul(x, x), axes=[g.pick(-1, x.rank - 1)])
    deviation = g.Sqrt(commuted(g, "Add", variance, g.pick(1e-5, 1e-6, 0.1)))
    if g.chance(0.5):
        x = g.Div(x, deviation)
    else:
        x = product(g, x, g.Reciprocal(deviation) if g.chance(0.5) else g.Div(1.0, deviation))
    for op in g.pick([], ["Mul"], ["Mul", "Add"], ["Mul", "Add"], ["Add", "Mul"]):
        x = commuted(g, op, x, along(g, x, -1))
    return x


def batch_norm(g, x):
    channels = x.fixed(1)
    parameters = g.normal(channels), g.normal(channels), g.normal(channels), g.positive(channels)
    return g.BatchNormalization(x, *parameters, epsilon=g.pick(1e-5, 0.1))


def norm(g, x):
    op = g.pick("LayerNormalization", "LayerNormalization", "RMSNormalization", "InstanceNormalization", "Group")
    if op in ("LayerNormalization", "RMSNormalization"):
        axis = g.pick(-1, -1, -2)
        shape = [x.fixed(k) for k in range(axis, 0)]
        bias = [g.normal(*shape)] * (op == "LayerNormalization" and g.chance(0.7))
        return g.op(op, x, g.positive(*shape), *bias, axis=axis, epsilon=g.pick(1e-5, 0.1))
    channels = x.fixed(1)
    if op == "InstanceNormalization":
        return g.InstanceNormalization(x, g.positive(channels), g.normal(channels))
    require(channels % 2 == 0)
    groups = g.InstanceNormalization(g.Reshape(x, [0, 2, -1]), [1.0, 1.0], [0.0, 0.0])
    return g.Add(g.Mul(g.Reshape(groups, g.Shape(x)), along(g, x, 1)), along(g, x, 1))


STEPS = {
    unary: 5,
    with_constant: 4,
    with_another: 4,
    select: 2,
    reduce: 3,
    along_an_axis: 3,
    gelu: 2,
    swish: 2,
    decomposed_norm: 3,
    batch_norm: 1,
    norm: 3,
}
