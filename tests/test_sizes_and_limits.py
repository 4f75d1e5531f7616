"""What reports and comments say about the sizes of the inputs can be acted on."""

import re

import numpy as np
import pytest

import pyburnonnx
from pyburnonnx.trace.tracer import LONGEST_FORK
from tests.support.models import normal, parse

LABELLED = "(float[unk__7, ?, Seq] x, float[3, p2o_DynamicDimension_1] y) => (a, b) { a = Relu(x) b = Neg(y) }"
LISTED = "(seq(float[count, 2]) xs) => (y) { y = ConcatFromSequence<axis=0>(xs) }"


def printed_sizes(inspection):
    shapes = re.findall(r"\[(.*)\]", "\n".join([*inspection.inputs.values(), *inspection.outputs.values()]))
    return {size for shape in shapes for size in shape.split(", ") if not size.isdecimal() and size != "?"}


@pytest.mark.parametrize(
    ("text", "sizes"),
    [(LABELLED, {"unk__7", "batch", "x_size_1", "Seq", "p2o_DynamicDimension_1", "size_1"}), (LISTED, {"count"})],
)
def test_each_size_that_inspect_prints_can_be_fixed(text, sizes):
    model = parse(text)
    assert printed_sizes(pyburnonnx.inspect(model)) == sizes
    for size in sizes:
        fixed = pyburnonnx.inspect(model, dims={size: 5})
        assert size not in printed_sizes(fixed) and "".join(fixed.inputs.values()).count("5") == 1


def test_a_label_of_the_models_own_means_only_itself():
    model = parse("(float[batch, 2] x, float[unk__1, 2] y) => (a, b) { a = Relu(x) b = Neg(y) }")
    assert list(pyburnonnx.inspect(model, dims={"batch": 4}).inputs.values()) == [
        "float32 [4, 2]",
        "float32 [unk__1, 2]",
    ]


def test_the_comment_on_forward_has_the_limits(minilm):
    blocks = "a = MaxPool<kernel_shape=[32], strides=[32]>(x) b = ConvTranspose<strides=[32]>(a, w)"
    pixels = parse(f"(float[1, 1, width] x) => (y) {{ {blocks} y = Concat<axis=1>(x, b) }}", w=normal(1, 1, 32))
    for model, limit in [(minilm, "`sequence_length <= 512`"), (pixels, "width % 32 == 0")]:
        comment = re.search(r"/// Inputs.*?pub fn forward", pyburnonnx.inspect(model).rust, re.DOTALL)[0]
        assert limit in comment and "try_forward" in comment


def test_a_size_may_be_fixed_that_only_one_branch_can_take():
    """As in Silero's detector, where the sample rate chooses the branch."""
    squeezed = "If<then_branch=t () => (p) { p = Squeeze(x, last) }, else_branch=e () => (q) { q = Abs(x) }>(is_one)"
    rest = " ".join(f"v{k + 1} = Sin(v{k})" for k in range(LONGEST_FORK))
    narrow = f"""n () => (z) {{ s = Shape<start=2>(x) is_one = Equal(s, ones) v0 = {squeezed} {rest}
        z = Gemm(v{LONGEST_FORK}, w) }}"""
    wide = "m () => (r) { r = ReduceSum<keepdims=0>(x, last) }"
    text = f"(float[1, 4, length] x, bool c) => (y) {{ y = If<then_branch={narrow}, else_branch={wide}>(c) }}"
    model = parse(text, last=np.int64([2]), ones=np.int64([1]), w=normal(4, 4))
    assert pyburnonnx.inspect(model, dims={"length": 2}).inputs["x"] == "float32 [1, 4, 2]"


@pytest.mark.parametrize(
    ("body", "size", "limit"),
    [
        ("y = Conv(x, kernel)", 4, "`length >= 5`"),
        ("p = MaxPool<kernel_shape=[2], strides=[2]>(x) y = Conv(p, kernel)", 9, "`length >= 10`"),
        ("n = Shape<start=2>(x) t = Slice(table, zero, n) y = Add(x, t)", 65, "`length <= 64`"),
        ("n = Shape<start=2>(x) s = Squeeze(n) r = Range(none, s, one) t = Gather(table, r) y = Add(x, t)", 65, "64`"),
    ],
)
def test_a_size_that_the_model_cannot_take_is_refused(body, size, limit):
    constants = {"kernel": normal(1, 1, 5), "table": normal(64), "zero": [0], "none": 0, "one": 1}
    model = parse(f"(float[n, 1, length] x) => (y) {{ {body} }}", **constants)
    with pytest.raises(pyburnonnx.UsageError, match=f"cannot run with --dim length={size}: it needs .*{limit}"):
        pyburnonnx.inspect(model, dims={"length": size})
    nearest = size + 1 if ">=" in limit else size - 1
    assert pyburnonnx.inspect(model, dims={"length": nearest}).inputs["x"].endswith(f"{nearest}]")
