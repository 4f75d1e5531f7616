"""Values whose rank depends on the run: after a Squeeze without axes, and in Paddle2ONNX's loops."""

import logging

import numpy as np
import pytest

from pyburnonnx import ModelPanicError, UnsupportedModelError, verify
from pyburnonnx.compiler import convert
from pyburnonnx.modelgen import settings_from
from pyburnonnx.parity.compare import compare
from pyburnonnx.parity.reference import Reference, ReferenceRunError
from tests.support.batch import agreement_test, compile_cases
from tests.support.models import Case, normal, parse

NUMBERS = {"zero": [0], "one": [1], "two": [2], "last": [-1], "rows": [-1, 4], "copied": [0, -1], "start": 0}
WEIGHTS = {"w": normal(4, 4), "v": normal(4), "table": normal(5, 4), "half": np.float32(0.5)} | NUMBERS
HITS = "flat = Reshape(x, last) big = Greater(flat, half) found = NonZero(big) hits = Squeeze(found)"
PLACES = "big = Greater(x, half) found = NonZero(big) tuples = Transpose(found) hits = Squeeze(tuples)"
# What follows `s = Squeeze(x)`, for an `x` of shape [n, 4, 1].
SAME_NUMBERS = [
    "y = Gemm(s, w, v)",
    "p = MatMul(s, w) q = Add(p, v) r = Relu(q) y = Softmax(r)",
    "y = Softmax<axis=1>(s)",
    "p = Sigmoid(s) y = Mul(p, s)",
    "p = Add(s, v) q = Reshape(p, rows) y = Softmax<axis=0>(q)",
    "p = Unsqueeze(s, zero) y = ReduceMax(p, last)",
    "p = Unsqueeze(s, last) y = Squeeze(p, last)",
    "p = ReduceL2(s, last) size = Shape(s) q = Expand(p, size) y = Div(s, q)",
    "p = LayerNormalization(s, v) y = ArgMax<axis=-1, keepdims=0>(p)",
    "p = Concat<axis=-1>(s, s) q = Slice(p, one, last, last) y = Gather<axis=-1>(q, start)",
    "p = Transpose(s) y = ReduceSum<keepdims=0>(p)",
    "p = Neg(x) q = Squeeze(p) y = Concat<axis=-1>(s, q)",
    "p = Reshape(x, rows) q = Sub(s, p) y = Flatten(q)",
    f"{HITS} y = Gather(flat, hits)",
    f"{PLACES} y = GatherND(x, hits)",
]
OTHER_NUMBERS = [
    "y = Softmax<axis=0>(s)",
    "p = Tanh(s) y = ReduceSum(p, zero)",
    "y = Shape(s)",
    "size = Shape(s) y = Gather(size, start)",
    "y = Flatten(s)",
    "y = Reshape(s, copied)",
    "p = Transpose(s) y = Add(p, v)",
    "p = Transpose(s) y = Softmax(p)",
    "y = Concat<axis=0>(s, s)",
    "y = Gather(s, start)",
    "p = Unsqueeze(s, one) y = Softmax(p)",
    "y = MatMul(s, s)",
    f"{HITS} y = Shape(hits)",
]


def squeezing(rest):
    return Case(rest, parse(f"(float[n, 4, 1] x) => (y) {{ s = Squeeze(x) {rest} }}", **WEIGHTS), {})


def rows(count):
    """One value of each row is above a half."""
    return {"x": np.float32([[[0.1], [1 + k], [-0.3], [0.4]] for k in range(count)])}


@pytest.fixture(scope="module")
def squeezed():
    rests = [*SAME_NUMBERS, OTHER_NUMBERS[0]]
    return dict(zip(rests, compile_cases(list(map(squeezing, rests)))))


@pytest.mark.parametrize("rest", SAME_NUMBERS)
def test_a_squeezed_axis_stays_where_the_numbers_are_the_same(rest, squeezed):
    reference = Reference(squeezing(rest).model)
    assert compare(squeezed[rest].run(rows(3))["y"], reference.run(rows(3))["y"]).problem is None
    try:
        expected = reference.run(rows(1))["y"]
    except ReferenceRunError:
        expected = reference.run(rows(3))["y"][0]
    assert compare(np.squeeze(squeezed[rest].run(rows(1))["y"]), np.squeeze(expected)).problem is None


@pytest.mark.parametrize("rest", SAME_NUMBERS + OTHER_NUMBERS)
def test_conversion_says_which_size_it_excludes(rest, caplog):
    caplog.set_level(logging.INFO, "pyburnonnx")
    convert(squeezing(rest).model, settings_from({}))
    size, value = ("a computed size", "hits") if "hits" in rest else ("size 'n'", "s")
    said = f"the model cannot run if {size} is 1, because Squeeze then drops that axis from '{value}'"
    assert caplog.messages == [said] * (rest in OTHER_NUMBERS)


def test_an_excluded_size_is_an_error_and_no_wrong_number(squeezed):
    with pytest.raises(ModelPanicError, match="Squeeze without axes"):
        squeezed[OTHER_NUMBERS[0]].run(rows(1))


def test_verify_allows_for_a_kept_axis():
    result = verify(squeezing(SAME_NUMBERS[1]).model)
    assert result.passed and [1, 4, 1] in [check.shapes["x"] for check in result.checks]


def looping(start, body, end="y = Identity(last_h)", layer="p = MatMul(h, w)"):
    """The state is `k`, from `start`, and `h`, from `x`."""
    return f"""(float[n, 4] x, int64 steps) => (y) {{
        go = Less(start, steps)
        last_k, last_h = Loop("", go, {start}, x) <body = step (int64 i, bool c, k, h) => (on, next_k, next_h) {{
            {layer} next_h = Tanh(p) {body}
        }}>
        {end}
    }}"""


COUNTER = "next_k = Add(k, one) on = Less(next_k, steps)"
COUNTED = "next_i = Add(i, one) on = Less(next_i, steps)"
USED_AFTERWARDS = looping("start", COUNTER, "y = Shape(last_k)")
LOOPS = {
    "counter-gains-an-axis": looping("start", COUNTER, "n = Cast<to=1>(last_k) y = Mul(last_h, n)"),
    "counter-loses-an-axis": looping("zero", "k0 = Reshape(k, scalar) next_k = Add(k0, unit) on = Less(next_k, steps)"),
    "unread-placeholder": looping("half", f"next_k = Identity(p) {COUNTED}"),
    "sum-from-a-scalar": looping("half", f"next_k = Add(k, p) {COUNTED}", "y = Add(last_k, last_h)"),
    "counter-as-an-index": looping("start", COUNTER, layer="r = Gather(table, k) p = Add(h, r)"),
}
REPEAT_BY_COUNTS = """(float[n, 4] x, int64[n] counts) => (y) {
    length = Shape(counts) ones = ConstantOfShape<value=int64[1] {1}>(length)
    each_count = SplitToSequence(counts, ones) each_row = SplitToSequence(x, ones) none = SequenceEmpty()
    all = Loop(length, "", none) <body = step (int64 i, bool c, so_far) => (on, more) {
        count = SequenceAt(each_count, i) row = SequenceAt(each_row, i) size = Concat<axis=0>(count, one)
        copies = Expand(row, size) more = SequenceInsert(so_far, copies) on = Identity(c)
    }>
    y = ConcatFromSequence<axis=0>(all)
}"""
MASKED_SELECT = "(float[n, 4] x) => (y) { big = Greater(x, half) y = Compress(x, big) }"


def model_of(text):
    return parse(text, **WEIGHTS, scalar=np.int64([]), unit=1)


def loop_case(name, text, steps):
    return Case(f"{name}-{steps}", model_of(text), {"x": normal(3, 4), "steps": np.array(steps)})


test_agrees_with_onnxruntime = agreement_test(
    [
        *(loop_case(name, text, steps) for name, text in LOOPS.items() for steps in (0, 3)),
        loop_case("used-afterwards", USED_AFTERWARDS, 2),
        Case("fixed-to-the-excluded-size", squeezing(OTHER_NUMBERS[0]).model, rows(1), {"dims": {"n": 1}}),
        Case("repeat-by-counts", model_of(REPEAT_BY_COUNTS), {"x": normal(3, 4), "counts": np.int64([2, 0, 3])}),
        Case("masked-select", model_of(MASKED_SELECT), {"x": normal(3, 4)}),
    ]
)


def test_a_result_of_another_rank_needs_a_step(caplog):
    caplog.set_level(logging.INFO, "pyburnonnx")
    (model,) = compile_cases([case := loop_case("used-afterwards", USED_AFTERWARDS, 0)])
    assert "cannot run if a loop takes no step" in caplog.text
    with pytest.raises(ModelPanicError, match="took no step"):
        model.run(case.inputs)


@pytest.mark.parametrize("body", ["next_k = Shape(k)", "next_k = Unsqueeze(k, zero)"])
def test_a_body_that_tells_the_ranks_apart_is_refused(body):
    with pytest.raises(UnsupportedModelError, match="a rank that changes in a loop"):
        convert(model_of(looping("start", f"{body} {COUNTED}")), settings_from({}))
