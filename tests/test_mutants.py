"""The default check fails for a model that is wrong. Mostly onnxruntime runs the wrong one, so nothing is compiled."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import pyburnonnx
from pyburnonnx.compiler import convert
from pyburnonnx.emit.interface.module import Step
from pyburnonnx.parity.reference import Reference
from pyburnonnx.settings import CustomOp, Settings
from pyburnonnx.workbench import stepping
from pyburnonnx.workbench.judge import Judge
from pyburnonnx.workbench.scenarios import RECORDED_WISHES, Planner
from tests.support import decoders
from tests.support.models import normal, parse
from tests.support.networks import convolutional, encoder

ATTENTION = """
    q = MatMul(x, wq) k = MatMul(x, wk) v = MatMul(x, wv) turned = Transpose<perm=[0, 2, 1]>(k) dots = MatMul(q, turned)
    scores = Add(dots, bias) weights = Softmax(scores) y = MatMul(weights, v)"""


def attending(ports, start, **weights):
    matrices = {name: normal(8, 8) / 3 for name in ("wq", "wk", "wv")}
    return parse(f"({ports}) => (y) {{ {start} {ATTENTION} }}", **matrices, **weights)


def vision():
    """Like DETR, it makes one token of 32 by 32 pixels."""
    start = """a = Conv<strides=[4, 4], pads=[1, 1, 1, 1]>(image, first)
        b = Conv<strides=[8, 8], pads=[1, 1, 1, 1]>(a, second)
        flat = Reshape(b, shape) x = Transpose<perm=[0, 2, 1]>(flat)"""
    weights = {"first": normal(4, 3, 3, 3) / 5, "second": normal(8, 4, 3, 3) / 6, "bias": np.float32(0)}
    return attending("float[batch, channels, height, width] image", start, shape=[0, 8, -1], **weights)


def speech():
    """Like wav2vec2, it makes one frame of hundreds of samples."""
    start = """wave = Unsqueeze(samples, one) a = Conv<strides=[20]>(wave, first) b = Conv<strides=[16]>(a, second)
        x = Transpose<perm=[0, 2, 1]>(b)"""
    weights = {"first": normal(4, 1, 20) / 4, "second": normal(8, 4, 16) / 8, "bias": np.float32(0)}
    return attending("float[batch, length] samples", start, one=[1], **weights)


def text():
    start = "x = Gather(table, ids) seen = Cast<to=1>(mask) logs = Log(seen) bias = Unsqueeze(logs, one)"
    return attending("int64[batch, length] ids, int64[batch, length] mask", start, table=normal(50, 8), one=[1])


def branching():
    """Each matrix serves one branch: of a rate, of a length and of a mean."""
    choose = """{0} = If({1}) <then_branch = a () => (p) {{ p = MatMul({2}, {0}1) }},
        else_branch = b () => (q) {{ q = MatMul({2}, {0}2) }}>"""
    body = f"""is_wide = Equal(sr, wide) {choose.format("u", "is_wide", "x")}
        length = Shape<start=1, end=2>(x) is_long = Greater(length, long) {choose.format("v", "is_long", "u")}
        mean = ReduceMean<keepdims=0>(x) is_loud = Greater(mean, loud) {choose.format("y", "is_loud", "v")}"""
    weights = {name + k: normal(4, 4) for name in "uvy" for k in "12"}
    ports = "(float[batch, length, 4] x, int64 sr) => (y)"
    return parse(f"{ports} {{ {body} }}", wide=16000, long=[300], loud=np.float32(200), **weights)


MODELS = {
    "vision": vision(),
    "speech": speech(),
    "text": text(),
    "branching": branching(),
    "encoder": encoder().model,
    "convolutional": convolutional().model,
    "concatenating": decoders.concatenating(),
    "grouped": decoders.grouped(),
    "merged": decoders.merged(),
    "recurrent": decoders.recurrent(),
}


def check_of(model):
    """Tells whether another model passes. It has only the scenarios that a crate's test has too."""
    conversion = convert(model, Settings())
    plan = Planner(model, conversion).plan([{}], Reference(model), RECORDED_WISHES)
    judge = Judge(model, conversion, plan)

    def passes(mutant):
        reference = Reference(mutant)
        for k, calls in enumerate(plan.scenarios):
            state = calls[0].inputs
            for step, call in enumerate(calls):
                inputs = state | stepping.without_state(conversion.program, call.inputs)
                outputs = reference.run(inputs)
                first = plan.outputs[0].name  # a cache must not be the only witness
                if (check := judge.check(k, step, first, outputs[first])).problem and not check.unsteady:
                    return False
                state = stepping.carried_on(conversion.program, inputs, outputs)
        return True

    assert passes(model)
    return passes


def copied(model):
    return onnx.ModelProto.FromString(model.SerializeToString())


def with_constant(model, is_chosen, value):
    """Where `is_chosen(node, name)`, a node reads a tensor of that shape which is `value` throughout."""
    mutant = copied(model)
    mutant.graph.initializer.append(numpy_helper.from_array(np.array(value), "filler"))

    def change(graph):
        for position, node in reversed(list(enumerate(graph.node))):
            for inner in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
                change(inner)
            for k, name in enumerate(node.input):
                if is_chosen(node, name):
                    node.input[k] = new = f"{node.output[0]}_{k}"
                    graph.node.insert(position, helper.make_node("Expand", ["filler", f"{new}_shape"], [new]))
                    graph.node.insert(position, helper.make_node("Shape", [name], [f"{new}_shape"]))

    change(mutant.graph)
    assert len(mutant.graph.SerializeToString()) > len(model.graph.SerializeToString()) + 40
    return mutant


@pytest.mark.parametrize("name", MODELS)
def test_each_zeroed_matrix_fails(name):
    model, unnoticed = MODELS[name], []
    passes = check_of(model)
    for k, weight in enumerate(model.graph.initializer):
        if len(weight.dims) > 1 and 0 not in weight.dims:
            mutant = copied(model)
            mutant.graph.initializer[k].raw_data = bytes(len(weight.raw_data))
            unnoticed += [weight.name] * passes(mutant)
    assert unnoticed == []


@pytest.mark.parametrize("name", ["vision", "speech", "text", "encoder", "concatenating"])
def test_ones_in_place_of_softmax_fail(name):
    model = MODELS[name]
    weights = {node.output[0] for node in model.graph.node if node.op_type == "Softmax"}
    assert not check_of(model)(with_constant(model, lambda _, read: read in weights, np.float32(1)))


@pytest.mark.parametrize("name", ["concatenating", "grouped", "merged", "recurrent"])
def test_a_forgotten_past_fails(name):
    model = MODELS[name]
    pasts = {port.name for port in model.graph.input if port.type.tensor_type.elem_type == onnx.TensorProto.FLOAT}
    assert not check_of(model)(with_constant(model, lambda _, read: read in pasts, np.float32(0)))


@pytest.mark.parametrize("name", ["text", "concatenating", "grouped"])
def test_an_ignored_mask_fails(name):
    assert not check_of(MODELS[name])(with_constant(MODELS[name], lambda _, read: read == "mask", np.int64(1)))


WRONG = """use burn::prelude::*;

pub fn zeros(x: Tensor<2>) -> Tensor<2> {
    x.zeros_like()
}
"""


def test_verify_itself_notices_an_ignored_mask(tmp_path):
    (tmp_path / "wrong.rs").write_text(WRONG)
    wrong = {"custom_ops": [CustomOp("Log", "wrong::zeros")], "includes": [tmp_path / "wrong.rs"]}
    result = pyburnonnx.verify(MODELS["text"], kernels=False, **wrong)
    assert (result.passed, result.divergence.operator) == (False, "Log")


def test_verify_itself_notices_a_past_that_try_forward_loses(monkeypatch):
    assert pyburnonnx.verify(MODELS["merged"], kernels=True).passed
    switch = Step._switch
    monkeypatch.setattr(Step, "_switch", lambda *arguments: switch(*arguments).replace("> 0", "> 99"))
    result = pyburnonnx.verify(MODELS["merged"], kernels=False)
    assert not result.passed and {check.step for check in result.checks if check.problem} == {1, 2, 3}
