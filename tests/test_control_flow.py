"""Branches, loops, functions and sequences, with weights and outer values inside them."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

import pyburnonnx
from tests.support.batch import agreement_test, compile_cases
from tests.support.models import Case, integers, normal, parse

BRANCH = """(float[n, 4] x, bool c) => (float[n, 4] y) {
    r = Relu(x)
    y = If(c) <then_branch = a () => (float[n, 4] p) { p = MatMul(r, w) },
               else_branch = b () => (float[n, 4] q) { q = Sub(r, x) }>
}"""
LOOP_WITH_BRANCH = """(float[n, 4] x, int64 steps) => (float[n, 4] y, float[k, n, 4] all) {
    y, all = Loop(steps, "", x) <body = step (int64 i, bool go, float[n, 4] s)
            => (bool on, float[n, 4] t, float[n, 4] u) {
        on = Identity(go)
        late = Greater(i, one)
        t = If(late) <then_branch = a () => (float[n, 4] p) { m = MatMul(s, w) p = Tanh(m) },
                      else_branch = b () => (float[n, 4] q) { q = Add(s, x) }>
        u = Neg(t)
    }>
}"""
WHILE = """(float[n, 4] x, bool start) => (float[m, 4] y) {
    y = Loop("", start, x) <body = step (int64 i, bool go, float[m, 4] s) => (bool on, float[l, 4] t) {
        t = Concat<axis=0>(s, x)
        size = Size(t)
        on = Less(size, limit)
    }>
}"""
# JAX carries a value that does not change through the inner of two scans.
NESTED_LOOPS = """(float[n, 4] x, int64 steps) => (float[n, 4] y) {
    y = Loop(steps, "", x) <body = outer (int64 i, bool go, s) => (on, t) {
        on = Identity(go)
        fixed = Tanh(s)
        unused, t = Loop(steps, "", fixed, s) <body = inner (int64 k, bool more, f, u) => (again, same, sum) {
            again = Identity(more) same = Identity(f) sum = Add(u, f)
        }>
    }>
}"""
SCAN = """(float[4] start, float[n, 4] x) => (float[4] last, float[4, n] all) {
    last, all = Scan(start, x) <num_scan_inputs=1, scan_input_directions=[1], scan_output_axes=[1],
        body = step (float[4] s, float[4] item) => (float[4] t, float[4] u)
            { m = MatMul(s, w) t = Add(m, item) u = Relu(t) }>
}"""
SEQUENCE = """(float[n, 4] x, int64 place) => (float[m, 4] y) {
    rows = SplitToSequence(x)
    picked = SequenceAt(rows, place)
    fewer = SequenceErase(rows)
    more = SequenceInsert(fewer, picked, one)
    y = ConcatFromSequence<axis=0>(more)
}"""
FUNCTIONS = """(float[n, 4] x) => (float[n, 4] y) { a = local.Twice<slope=0.25>(x, w) y = local.Twice<slope=2.0>(a, w) }
<domain: "local", opset_import: ["": 21]>
Once <slope> (x, w) => (y) { a = MatMul(x, w) y = LeakyRelu<alpha: float = @slope>(a) }
<domain: "local", opset_import: ["": 21, "local": 1]>
Twice <slope> (x, w) => (y) { a = local.Once<slope: float = @slope>(x, w) y = local.Once<slope=0.5>(a, w) }"""
RANKS_DIFFER = """(float[n, m] x) => (float[n] y) {
    width = Shape<start=1>(x)
    single = Equal(width, axis)
    column = If(single) <then_branch = a () => (float[n] p) { p = Squeeze(x, axis) },
                         else_branch = b () => (float[n, m] q) { q = Identity(x) }>
    y = Concat<axis=0>(column, v)
}"""
WEIGHTS = {"w": normal(4, 4), "v": normal(4), "one": np.int64(1), "limit": np.int64(40), "axis": np.int64([1])}


def case(name, text, **inputs):
    model = parse(text, **WEIGHTS)
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    return Case(name, model, {"x": normal(3, 4)} | {key: np.asarray(value) for key, value in inputs.items()})


CASES = [
    case("then", BRANCH, c=True),
    case("else", BRANCH, c=False),
    case("loop", LOOP_WITH_BRANCH, steps=4),
    case("nested-loops", NESTED_LOOPS, steps=2),
    case("while", WHILE, start=True),
    case("while-never", WHILE, start=False),
    case("scan", SCAN, start=normal(4)),
    case("sequence", SEQUENCE, place=-1),
    case("functions", FUNCTIONS),
    case("ranks-differ", RANKS_DIFFER, x=normal(3, 1)),
]
test_agrees_with_onnxruntime = agreement_test(
    replace(entry, settings=settings) for entry in CASES for settings in ({}, {"kernels": True}, {"simplify": False})
)


def test_inputs_that_the_model_cannot_take_are_named():
    other_rank, branch = compile_cases([CASES[-1], CASES[0]])
    with pytest.raises(pyburnonnx.ModelPanicError, match="branch whose rank"):
        other_rank.run({"x": normal(3, 2)})
    with pytest.raises(pyburnonnx.PyBurnOnnxError, match=r"input [`']x[`']"):
        branch.run({"x": normal(3, 5), "c": np.asarray(True)})


def test_the_onnx_backend():
    from pyburnonnx import backend

    x = integers(-5, 5, 2, 3)
    (y,) = backend.run_node(onnx.helper.make_node("Abs", ["x"], ["y"]), [x])
    assert np.array_equal(y, abs(x))
