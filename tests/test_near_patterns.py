"""Graphs that lie one step off a rule's pattern. The rule must leave them, and the numbers must stay."""

import re
from dataclasses import replace

import numpy as np
import pytest

import pyburnonnx
from tests.support.batch import agreement_test
from tests.support.models import Case, integers, normal, parse

NUMBERS = {"zero": 0, "one": 1, "two": 2, "three": 3, "six": 6, "half": 0.5, "sixth": 1 / 6, "tiny": 1e-5}
NUMBERS |= {"large": 1e7, "many": 300, "infinity": np.inf}
STORED = {name: np.float32(number) for name, number in NUMBERS.items()}
STORED |= {f"i{k}": np.int64([k]) for k in range(9)} | {"last": np.int64([-1])}
STORED |= {
    "w": normal(8, 8),
    "g": normal(8),
    "g2": normal(8),
    "holes": np.float32([1, 0] * 4),
    "kernel": normal(2, 2, 3, 3),
}
STORED |= {"bytes": integers(-9, 9, 8, 8, dtype=np.int8), "per_row": abs(normal(4, 1))}
STORED |= {"heads": np.int64([2, 4, 2, 8]), "merged": np.int64([2, 8, 8]), "rows": np.int64([16, 8])}
STORED |= {"folded": np.int64([2, 4, 16])}
GIVEN = {name: normal(2, 2, 4, 8) * 3 for name in ("x", "z", "q", "k", "v")}
GIVEN |= {"bias": normal(2, 2, 4, 4), "u": normal(2, 8, 8), "wide": normal(8, 16), "channels": normal(2) ** 2}


def graph(rule, body, fuses=False):
    """`body` leads to `y`, from those of `GIVEN` and `STORED` that it names."""
    names = set(re.findall(r"\w+", body))
    inputs = {name: array for name, array in GIVEN.items() if name in names}
    ports = ", ".join(f"float{list(x.shape)} {name}" for name, x in inputs.items())
    model = parse(f"({ports}) => (y) {{ {body} }}", **{name: x for name, x in STORED.items() if name in names})
    return rule, fuses, Case(f"{rule}: {' '.join(body.split())}", model, inputs)


def rms(square="Mul(x, x)", axis="last"):
    return f"a = {square} b = ReduceMean(a, {axis}) c = Add(b, tiny) d = Sqrt(c) y = Div(x, d)"


def round_trip(shift="three", high="six", to="3", back="1"):
    return f"a = Round(x) b = Add(a, {shift}) c = Clip(b, zero, {high}) d = Cast<to={to}>(c) y = Cast<to={back}>(d)"


def rotary(first="x, i0, i4", second="x, i4, i8", parts="n, a"):
    halves = f"a = Slice({first}, last) b = Slice({second}, last) n = Neg(b) c = Concat<axis=3>({parts})"
    return f"{halves} d = Mul(x, q) e = Mul(c, k) y = Add(d, e)"


def attention(scores="Identity(s)", weights="Identity(p)", axis=-1, query="Identity(q)", end="MatMul(r, v)"):
    return f"""t = Transpose<perm=[0, 1, 3, 2]>(k) a = {query} s = MatMul(a, t) m = {scores}
        p = Softmax<axis={axis}>(m) r = {weights} y = {end}"""


def dynamic(scale="Mul(step, g)"):
    product = "a, step, middle = DynamicQuantizeLinear(x) b = MatMulInteger(a, bytes, middle) c = Cast<to=1>(b)"
    return f"{product} d = {scale} y = Mul(c, d)"


ROWS = [
    graph("hard_swish", "a = Mul(x, sixth) b = Add(a, half) c = Clip(b, zero, one) y = Mul(x, c)", fuses=True),
    graph("hard_swish", "a = Add(x, three) b = Clip(a, one, six) c = Mul(x, b) y = Div(c, six)"),
    graph("hard_swish", "a = Add(x, three) b = Clip(a, zero, three) c = Mul(x, b) y = Div(c, six)"),
    graph("silu", "a = Sigmoid(x) y = Div(a, x)"),
    graph("quantise_and_back", round_trip(), fuses=True),
    graph("quantise_and_back", round_trip(shift="half")),
    graph("quantise_and_back", round_trip(back="11")),
    graph("quantise_and_back", round_trip(to="9")),
    graph("quantise_and_back", round_trip(high="many")),
    graph("normalisation", rms(), fuses=True),
    graph("normalisation", rms(axis="i2")),
    graph("normalisation", rms(square="Abs(x)")),
    graph("normalisation", rms().replace("tiny", "infinity")),
    graph("normalisation", "a = Abs(x) b = Add(a, tiny) c = Sqrt(b) d = Reciprocal(c) y = Mul(d, two)"),
    graph("rotary", rotary(), fuses=True),
    graph("rotary", rotary(first="x, i1, i5")),
    graph("rotary", rotary(second="x, i3, i7")),
    graph("rotary", rotary(first="z, i0, i4")),
    graph("rotary", rotary(first="x, i0, i2", parts="n, a, a")),
    graph("attention", attention(), fuses=True),
    graph("attention", attention(scores="Mul(s, zero)")),
    graph("attention", attention(scores="Mul(biased, half) biased = Add(s, bias)")),
    graph("attention", attention(axis=2)),
    graph("attention", attention(weights="IsNaN(p) r2 = Where(r, zero, p)", end="MatMul(r2, v)"), fuses=True),
    graph("attention", attention(weights="IsNaN(p) r2 = Where(r, one, p)", end="MatMul(r2, v)")),
    graph("attention", attention(weights="Greater(p, half) r2 = Where(r, zero, p)", end="MatMul(r2, v)")),
    graph("attention", attention(query="Slice(q, i0, i1, i2)", scores="Add(s, bias)")),
    graph("attention", attention(weights="MatMul(p, v)", end="Concat<axis=3>(r, p)")),
    graph("attention", "s = MatMul(u, u) p = Softmax(s) y = MatMul(p, u)"),
    graph("split_heads", "a = Reshape(u, heads) y = Transpose<perm=[0, 2, 1, 3]>(a)"),
    graph("merge_heads", "a = Transpose<perm=[0, 2, 1, 3]>(x) y = Reshape(a, merged)"),
    graph("merge_heads", "a = Transpose<perm=[0, 2, 1, 3]>(x) y = Reshape(a, folded)", fuses=True),
    graph("linear_with_bias", "a = MatMul(x, w) b = Add(a, g) y = Mul(b, a)"),
    graph("arithmetic_after_layer", "a = MatMul(x, w) y = Sub(g, a)"),
    graph("arithmetic_after_layer", "a = MatMul(x, w) y = Div(a, holes)"),
    graph("arithmetic_after_layer", "a = MatMul(x, w) y = Mul(a, holes)", fuses=True),
    graph("arithmetic_after_layer", "a = MatMul(x, w) y = Mul(a, infinity)"),
    graph("arithmetic_after_layer", "a = MatMul(x, w) b = Mul(a, g) c = MatMul(z, w) y = Max(b, c)"),
    graph("arithmetic_after_layer", "a = LayerNormalization(x, g) y = Mul(a, g2)", fuses=True),
    graph("arithmetic_before_layer", "a = Add(x, two) y = Conv(a, kernel)", fuses=True),
    graph("arithmetic_before_layer", "a = Add(x, two) y = Conv<pads=[1, 1, 1, 1]>(a, kernel)"),
    graph("arithmetic_before_layer", "a = Add(x, large) y = MatMul(a, w)"),
    graph("arithmetic_before_layer", "a = Mul(x, infinity) y = MatMul(a, w)"),
    graph("arithmetic_before_layer", "a = Mul(x, two) b = MatMul(a, w) c = MatMul(z, w) y = Max(b, c)"),
    graph(
        "batch_norm_after_layer",
        "a = Conv(x, kernel) y = BatchNormalization(a, channels, channels, channels, channels)",
    ),
    graph("quantized_linear", dynamic(), fuses=True),
    graph("quantized_linear", dynamic(scale="Mul(step, per_row)")),
    graph("quantized_linear", dynamic(scale="Mul(other, g) other = ReduceMax(z)")),
    graph(
        "linear_before_splitting_rows", "a = Reshape(wide, rows) b = MatMul(a, w) y = Reshape(b, merged)", fuses=True
    ),
    graph("linear_before_splitting_rows", "a = Reshape(wide, rows) b = MatMul(a, w) y = Reshape(b, folded)"),
]

test_the_numbers_stay = agreement_test(
    replace(case, settings={"kernels": kernels}) for _, _, case in ROWS for kernels in (False, True)
)


@pytest.mark.parametrize(("rule", "fuses", "case"), ROWS, ids=[case.name for *_, case in ROWS])
def test_a_rule_takes_only_its_pattern(rule, fuses, case):
    assert (rule in pyburnonnx.inspect(case.model).fusions) == fuses
