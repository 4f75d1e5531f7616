"""Small models that are spelt as exporters spell them."""

import numpy as np

from tests.support.models import Case, normal, parse

CONSTANTS = {"half": 0.5, "one": 1, "two": 2, "root2": np.sqrt(2), "epsilon": 1e-5, "root_size": np.sqrt(8)}


def _layer_norm(x, y, scope):
    return f"""
        {y}_mean = ReduceMean<axes=[-1]>({x})
        {y}_centred = Sub({x}, {y}_mean)
        {y}_squares = Pow({y}_centred, two)
        {y}_variance = ReduceMean<axes=[-1]>({y}_squares)
        {y}_shifted = Add({y}_variance, epsilon)
        {y}_spread = Sqrt({y}_shifted)
        {y}_unit = Div({y}_centred, {y}_spread)
        {y}_scaled = Mul({y}_unit, "{scope}.weight")
        {y} = Add({y}_scaled, "{scope}.bias")"""


def _linear(x, y, scope):
    return f'{y}_product = MatMul({x}, "{scope}.weight")\n{y} = Add({y}_product, "{scope}.bias")\n'


def _encoder_layer(k):
    n, scope = f"l{k}_", f"layers.{k}"
    heads = "".join(
        _linear(f"x{k}", n + name, f"{scope}.{name}")
        + f"{n}{name}_split = Reshape({n}{name}, split)\n"
        + f"{n}{name}_heads = Transpose<perm={order}>({n}{name}_split)\n"
        for name, order in (("query", [0, 2, 1, 3]), ("key", [0, 2, 3, 1]), ("value", [0, 2, 1, 3]))
    )
    return f"""{heads}
        {n}products = MatMul({n}query_heads, {n}key_heads)
        {n}scores = Div({n}products, root_size)
        {n}weights = Softmax<axis=-1>({n}scores)
        {n}mixed = MatMul({n}weights, {n}value_heads)
        {n}swapped = Transpose<perm=[0, 2, 1, 3]>({n}mixed)
        {n}merged = Reshape({n}swapped, merge)
        {_linear(f"{n}merged", f"{n}output", f"{scope}.output")}
        {n}scaled = Div({n}output, root2)
        {n}erf = Erf({n}scaled)
        {n}gate = Add({n}erf, one)
        {n}gated = Mul({n}output, {n}gate)
        {n}gelu = Mul({n}gated, half)
        {n}sum = Add({n}gelu, x{k})
        {_layer_norm(f"{n}sum", f"x{k + 1}", f"{scope}.norm")}
    """


def encoder(layers=3, **settings):
    weights = {name: np.float32(value) for name, value in CONSTANTS.items()}
    for k in range(layers):
        for name in ("query", "key", "value", "output", "norm"):
            weights[f"layers.{k}.{name}.weight"] = normal(16) if name == "norm" else normal(16, 16) / 4
            weights[f"layers.{k}.{name}.bias"] = normal(16)
    body = "".join(map(_encoder_layer, range(layers)))
    text = f"(float[batch, seq, 16] x0) => (float[batch, seq, 16] x{layers}) {{ {body} }}"
    model = parse(text, 14, split=np.int64([0, 0, 2, 8]), merge=np.int64([0, 0, 16]), **weights)
    return Case(f"encoder{settings or ''}", model, {"x0": normal(2, 7, 16)}, settings)


def convolutional(**settings):
    text = """(float[batch, 3, height, width] image) => (float[batch, 5] scores) {
        a = Conv<pads=[1, 1, 1, 1], strides=[2, 2]>(image, "stem.weight")
        b = BatchNormalization(a, gamma, beta, centre, variance)
        c = Relu(b)
        d = Conv<pads=[1, 1, 1, 1], group=8>(c, "depthwise.weight")
        e = HardSwish(d)
        f = Add(e, c)
        g = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(f)
        h = GlobalAveragePool(g)
        i = Flatten(h)
        scores = Gemm<transB=1>(i, "head.weight", "head.bias")
    }"""
    weights = {"stem.weight": (8, 3, 3, 3), "depthwise.weight": (8, 1, 3, 3), "head.weight": (5, 8), "head.bias": (5,)}
    weights |= {"gamma": (8,), "beta": (8,), "centre": (8,)}
    model = parse(text, variance=normal(8) ** 2 + 1, **{name: normal(*shape) for name, shape in weights.items()})
    return Case(f"convolutional{settings or ''}", model, {"image": normal(2, 3, 21, 18)}, settings)
