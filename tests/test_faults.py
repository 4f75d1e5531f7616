"""Whole graphs on which a pass once crashed or gave a wrong result."""

from dataclasses import replace

import numpy as np
import pytest

import pyburnonnx
from pyburnonnx import CustomOp
from tests.support.batch import agreement_test
from tests.support.layouts import columns
from tests.support.models import Case, normal, parse, row


def strided_length(name, middle):
    """The length after the convolution is in no node's operands until a rule needs it."""
    body = f"c = Conv<strides=[2], pads=[2, 2]>(x, k) t = Transpose<perm=[0, 2, 1]>(c) s = Squeeze(t, zero) {middle}"
    weights = {"k": normal(4, 3, 3), "w": normal(4, 6), "zero": np.int64([0]), "one": np.int64([1])}
    return Case(name, parse(f"(float[1, 3, n] x) => (float[] y) {{ {body} }}", **weights), {"x": normal(1, 3, 9)})


def attention(name, steps, key=None, weighing="w = Softmax(scores)", **weights):
    ports = "(float[1, 2, 3, 4] q, float[1, 2, 5, 4] k, float[1, 2, 5, 4] v, bool[1, 1, 3, 5] hidden) => (float[] y)"
    body = f"t = Transpose<perm=[0, 1, 3, 2]>(k) s0 = MatMul(q, t) {steps} {weighing} y = MatMul(w, v)"
    hidden = np.arange(5).reshape(1, 1, 1, 5) > np.arange(1, 4).reshape(3, 1)
    inputs = {"q": normal(1, 2, 3, 4), "k": normal(1, 2, 5, 4), "v": normal(1, 2, 5, 4), "hidden": hidden}
    if key is not None:
        inputs["k"][:, :, 4] = key
    return Case(name, parse(f"{ports} {{ {body} }}", **{k: np.float32(x) for k, x in weights.items()}), inputs)


def not_finite(entry, *places, stored=()):
    """`entry`, with each kind of value that is not finite at these places of its first input."""
    entry.inputs[0].flat[list(places)] = [-np.inf, np.inf, np.nan]
    return entry.case(f"{entry.op}_of_{entry.inputs[0].dtype}_{len(entry.inputs)}", stored)


def far_from_zero():
    """Its values are whole eighths, so that their mean is exact in any order."""
    x = np.float32(1000 + np.round(normal(1, 2, 8, 8) * 8) / 8)
    return row("MeanVarianceNormalization", x).case("normalised_far_from_zero")


def loud_pixel():
    image = normal(1, 64, 12, 12)
    image[0, :, 5, 5] = -1e9
    body = "c = Conv<pads=[1, 1, 1, 1]>(x, w) y = Slice(c, start, stop, rows)"
    weights = {"w": normal(64, 64, 3, 3) / 24, "start": [7], "stop": [12], "rows": [2]}
    return Case("loud_pixel", parse(f"(float[1, 64, 12, 12] x) => (y) {{ {body} }}", **weights), {"x": image})


def scaled(count):
    return " ".join(f"s{k + 1} = Mul(s{k}, factor)" for k in range(count)) + f" scores = Identity(s{count})"


def suppression():
    ports = "(float[1, 6, 4] boxes, float[1, 1, 6] scores, float[t] overlap) => (int64[] y)"
    corners = abs(normal(1, 6, 2))
    inputs = {
        "boxes": np.concatenate([corners, corners + 1], 2),
        "scores": normal(1, 1, 6),
        "overlap": np.float32([0.3]),
    }
    model = parse(f"{ports} {{ y = NonMaxSuppression(boxes, scores, most, overlap) }}", most=np.int64([4]))
    return Case("threshold_of_named_size", model, inputs)


def joined(count):
    ports = f"({', '.join(f'float[n{k}] x{k}' for k in range(count))}) => (float[] y)"
    body = " ".join(f"s{k} = Concat<axis=0>(s{k - 1}, x{k})" for k in range(1, count))
    model = parse(f"{ports} {{ s0 = Neg(x0) {body} n = Shape(s{count - 1}) y = Expand(one, n) }}", one=np.float32(1))
    return Case(f"joined_{count}", model, {f"x{k}": normal(k % 3) for k in range(count)})


SELECTED = "scores = Where(hidden, lowest, s0)"
ADDED = "bias = Where(hidden, lowest, zero) scores = Add(s0, bias)"
# No query sees a key, so each takes the mean of all values.
LAYERED = """a = Greater(above, zero) bias = Where(a, lowest, zero) s1 = Add(s0, bias)
    seen = Not(hidden) all = Or(seen, hidden) scores = Where(all, lowest, s1)"""
GUARDED = "p = Softmax(scores) bad = IsNaN(p) w = Where(bad, zero, p)"
CASES = [
    strided_length("length_for_a_reshape", "m = MatMul(s, w) y = Unsqueeze(m, one)"),
    strided_length("length_for_two_reshapes", "u = Unsqueeze(s, one) m = MatMul(u, w) y = Squeeze(m, one)"),
    attention("long_chain_of_scales", scaled(1500), factor=0.9995),
    attention("scales_whose_product_overflows", "q1 = Mul(s0, a) q2 = Mul(q1, b) scores = Mul(q2, b)", a=1e-37, b=1e19),
    *(
        attention(f"hidden_key_is_{key}_under_{lowest}", SELECTED, key, lowest=lowest)
        for key in (np.nan, np.inf, 1e37)
        for lowest in (-np.inf, -1e30)
    ),
    attention("an_added_mask_hides_no_nan", ADDED, np.nan, lowest=-np.inf, zero=0),
    attention(
        "a_mask_selects_over_an_added_one", LAYERED, lowest=np.finfo(np.float32).min, zero=0, above=[1, 0, 0, 0, 1]
    ),
    attention("a_guard_zeroes_every_nan", ADDED, np.nan, GUARDED, lowest=-np.inf, zero=0),
    not_finite(row("Pow", normal(80), 0.5), 0, 1, 2, stored=[1]),
    not_finite(row("Gelu", normal(2000)), 0, 1, 2),
    not_finite(row("Clip", normal(80), 0.5), 0, 1, 2),
    not_finite(row("Clip", normal(80), None, 0.5), 0, 1, 2),
    not_finite(row("Clip", normal(80, dtype=np.float16), np.float16(0.5)), 0, 1, 2, stored=[1]),
    not_finite(row("GridSample", normal(1, 2, 3, 3), normal(1, 6, 6, 2) * 2), 0, 8, 9),
    far_from_zero(),
    loud_pixel(),
    suppression(),
    joined(300),
    columns(450),
]
test_agrees_with_onnxruntime = agreement_test(
    replace(case, name=f"{case.name}-{kernels}", settings={"kernels": kernels})
    for case in CASES
    for kernels in (False, True)
)


@pytest.mark.parametrize("op", ["RandomNormalLike", "Tanh"])
def test_equal_calls_of_a_custom_operator_stay_apart(op):
    model = parse(f"(float[n] x) => (float[n] y) {{ a = {op}(x) b = {op}(x) y = Sub(a, b) }}")
    assert pyburnonnx.inspect(model, custom_ops=[CustomOp(op, "own::noise")]).rust.count("own::noise(") == 2


def test_the_code_grows_in_step_with_the_number_of_inputs():
    short, long = (len(pyburnonnx.inspect(columns(count).model).rust) for count in (500, 2000))
    assert long < 4.5 * short


def test_a_long_sum_of_sizes_gets_a_name():
    """Otherwise each of many chained Concats would cost as much as all before it."""
    rust = pyburnonnx.inspect(joined(600).model, partition=False).rust
    assert 200 < max(statement.count("+") for statement in rust.split(";")) < 300
