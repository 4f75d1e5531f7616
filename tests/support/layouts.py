"""Models that lie on both sides of each number that decides a weights layout."""

from dataclasses import replace

import numpy as np

from tests.support.models import Case, normal, parse
from tests.support.networks import convolutional, encoder


def stacked(name, shape, block, count, **weights):
    """`count` copies of `block`, which leads from `{x}` to `{y}`; each has its own weights, named `{k}` and more."""
    body = " ".join(block.format(x=f"x{k}", y=f"x{k + 1}", k=f"b{k}_") for k in range(count))
    own = {f"b{k}_{key}": normal(*sizes) for k in range(count) for key, sizes in weights.items()}
    return Case(name, parse(f"(float{shape} x0) => (float[] x{count}) {{ {body} }}", 17, **own), {})


def unrepeated(count):
    """Nothing repeats in it, so only its length decides where it is cut."""
    ops = np.random.default_rng(1).choice(["MatMul", "Sin", "Cos", "Tanh", "Relu"], count)
    body = " ".join(f"v{k + 1} = {op}(v{k}{f', w{k}' * (op == 'MatMul')})" for k, op in enumerate(ops))
    weights = {f"w{k}": normal(4, 4) for k, op in enumerate(ops) if op == "MatMul"}
    return Case(f"unrepeated_{count}", parse(f"(float[n, 4] v0) => (float[] v{count}) {{ {body} }}", **weights), {})


def columns(count):
    """One input for each column of a table."""
    ports = ", ".join(f"float[n, 1] x{k}" for k in range(count))
    body = " ".join(f"s{k} = Sin(x{k})" for k in range(count))
    body += f" row = Concat<axis=1>({', '.join(f's{k}' for k in range(count))}) y = MatMul(row, w)"
    model = parse(f"({ports}) => (float[n, 2] y) {{ {body} }}", w=normal(count, 2))
    return Case(f"columns_{count}", model, {f"x{k}": normal(3, 1) for k in range(count)})


GROWING = "{k}a = MatMul({x}, {k}w) {k}b = Sigmoid({k}a) {k}c = Sin({k}b) {y} = Concat<axis=0>({k}b, {k}c)"
DENSE = "{k}a = MatMul({x}, {k}w) {k}b = Tanh({k}a) {k}c = Sin({k}b) {y} = Add({k}c, {x})"
RESIDUAL = "{k}a = Conv<pads=[1, 1]>({x}, {k}w) {k}b = Relu({k}a) {k}c = Sin({k}b) {y} = Add({k}c, {x})"
growing = stacked("growing", [16, 8], GROWING, 6, w=(8, 8))
NETWORKS = [
    encoder(),
    convolutional(),
    growing,
    *(stacked(f"dense_{count}", "[n, t, 8]", DENSE, count, w=(8, 8)) for count in (2, 3)),
    *(stacked(f"wide_{width}", f"[n, t, {width}]", DENSE, 3, w=(width, width)) for width in (511, 512)),
    *(stacked(f"channels_{count}", f"[1, {count}, t]", RESIDUAL, 3, w=(count, count, 3)) for count in (255, 256)),
    *map(unrepeated, (197, 198, 700)),
    *map(columns, (100, 600)),
]
MODES = [{}, {"kernels": True}, {"simplify": False}, {"partition": False}, {"burn_version": "0.21"}]
LAYOUT_CASES = [replace(case, settings=settings) for case in NETWORKS for settings in MODES]
