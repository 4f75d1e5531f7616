"""The inputs that are made up for a check, and what it says that it could not reach."""

import json

import numpy as np
import onnx
import pytest

from pyburnonnx.compiler import convert
from pyburnonnx.errors import ReferenceRunError
from pyburnonnx.parity.reference import Reference
from pyburnonnx.settings import Settings
from pyburnonnx.workbench.scenarios import Planner
from tests.support import decoders
from tests.support.models import normal, parse

PATCHES = parse(
    "(float[batch, num_channels, height, width] pixel_values) => (y) { y = Conv<strides=[14, 14]>(pixel_values, w) }",
    w=normal(2, 3, 14, 14),
)
EITHER = "y = If(chosen) <then_branch = a () => (p) { p = Sin(x) }, else_branch = b () => (q) { q = Cos(x) }>"


def plan_of(model, **given):
    return Planner(model, convert(model, Settings())).plan([given], Reference(model))


def first_inputs(plan, name):
    return [calls[0].inputs[name] for calls in plan.scenarios]


def test_sizes_obey_the_limits_and_leave_several_elements_on_each_axis():
    plan = plan_of(PATCHES)
    assert [x.shape[:2] for x in first_inputs(plan, "pixel_values")] == [(1, 3), (2, 3), (3, 3)]
    assert min(min(calls[0].outputs["y"].shape[2:]) for calls in plan.scenarios) >= 4
    assert plan.unreached == []


@pytest.mark.parametrize(
    ("files", "size"),
    [
        ({"config.json": {"image_size": 70}}, (70, 70)),
        (
            {"config.json": {"image_size": 70}, "preprocessor_config.json": {"crop_size": {"height": 98, "width": 84}}},
            (98, 84),
        ),
        ({"preprocessor_config.json": {"size": {"shortest_edge": 90, "longest_edge": 120}}}, (90, 90)),
        ({"config.json": {"image_size": [70, 98]}, "preprocessor_config.json": ["no", "table"]}, (70, 98)),
    ],
)
def test_the_exports_configuration_gives_the_first_sizes(files, size, tmp_path):
    (tmp_path / "onnx").mkdir()
    onnx.save(PATCHES, tmp_path / "onnx/model.onnx")
    for name, settings in files.items():
        (tmp_path / name).write_text(json.dumps(settings))
    assert first_inputs(plan_of(tmp_path / "onnx/model.onnx"), "pixel_values")[0].shape == (1, 3, *size)


@pytest.mark.parametrize("model", [decoders.concatenating, decoders.grouped, decoders.merged])
def test_a_decoder_takes_a_prompt_and_three_steps_also_with_a_padded_batch(model):
    plan = plan_of(model())
    assert [len(calls) for calls in plan.scenarios] == [4, 4, 4] and plan.unreached == []
    assert [call.inputs["ids"].shape for call in plan.scenarios[0]] == [(1, 8), (1, 1), (1, 3), (1, 1)]
    for call in plan.scenarios[1]:
        full, padded = call.inputs["mask"].tolist()
        past = call.inputs["past_key_values.0.decoder.key" if model is decoders.merged else "past_key_values.0.key"]
        assert full == [1] * (past.shape[2] + call.inputs["ids"].shape[1]) and padded == full[4:] + [0] * 4


def test_a_users_prompt_is_followed_by_steps_and_keeps_its_padding_on_the_left():
    (calls,) = plan_of(decoders.concatenating(), ids=np.array([[5, 6, 7]]), mask=np.array([[0, 1, 1]])).scenarios
    assert [call.inputs["mask"].tolist() for call in calls[1:3]] == [[[0, 1, 1, 1]], [[0] + [1] * 6]]


def test_a_cache_that_is_only_read_is_filled():
    text = """(float[batch, 1, 4] x, float[batch, past, 4] past_key_0, float[batch, frames, 4] past_key_encoder)
        => (y, present_key_0) { present_key_0 = Concat<axis=1>(past_key_0, x)
            a = ReduceMax(present_key_0, one) b = ReduceMax(past_key_encoder, one) y = Add(a, b) }"""
    calls = plan_of(parse(text, one=[1])).scenarios[0]
    assert [call.inputs["past_key_0"].shape[1] for call in calls] == [0, 1, 2, 3]
    assert np.ptp(calls[-1].inputs["past_key_encoder"], axis=1).all()


def test_a_table_gets_many_rows():
    assert [len(x) for x in first_inputs(plan_of(parse("(float[n, 5] x) => (y) { y = Neg(x) }")), "x")] == [1, 12, 37]


def test_no_divisor_is_zero():
    model = parse("(int32[500] a, int32[500] b) => (y) { y = Div(a, b) }")
    assert Planner(model, convert(model, Settings())).made_up({})["b"].min() == 1


def test_lengths_and_a_mask_of_padding_describe_the_padded_row():
    text = "(float[batch, time] x, int64[batch] lengths, bool[batch, time] padding_mask) => (y) { y = Neg(x) }"
    inputs = plan_of(parse(text)).scenarios[1][0].inputs
    assert inputs["lengths"].tolist() == (~inputs["padding_mask"]).sum(1).tolist() == [12, 8]


@pytest.mark.parametrize(
    ("body", "given", "unreached"),
    [
        ("n = Size(x) chosen = Greater(n, many)", {}, "the then branch of 'y' (If)"),
        ("m = ReduceMax(x) chosen = IsNaN(m)", {}, "the then branch of 'y' (If)"),
        ("chosen = Identity(flag)", {"flag": np.array(True)}, "the else branch of 'y' (If)"),
    ],
)
def test_a_branch_that_no_input_takes_is_named(body, given, unreached):
    model = parse(f"(float[length] x, bool flag) => (y) {{ {body} {EITHER} }}", many=2**30)
    assert plan_of(model, **given).unreached == [unreached]


def test_both_values_of_a_flag_are_tried():
    plan = plan_of(parse(f"(float[4] x, bool chosen) => (y) {{ {EITHER} }}"))
    assert sorted(map(bool, first_inputs(plan, "chosen"))) == [False, True] and plan.unreached == []


def test_what_a_users_inputs_leave_out_is_named():
    assert plan_of(PATCHES, pixel_values=normal(1, 3, 14, 70)).unreached == [
        "more than one element on a varying axis of 'y' (Conv)"
    ]
    longest = np.ones((1, decoders.POSITIONS - 1), np.int64)
    assert plan_of(decoders.concatenating(), ids=longest, mask=longest).unreached == [
        "padding in the input 'mask'",
        "step 2 after the prompt, which the model refuses",
    ]


def test_made_up_levels_turn_noise_off_and_nothing_else():
    text = """(float[8] x, float[3] scales) => (y) { a, b, c = Split<num_outputs=3>(scales)
        noise = RandomNormalLike(x) level = Add(a, c) faint = Mul(noise, level)
        part = Mul(x, b) y = Add(part, faint) }"""
    model = parse(text)
    assert [x.tolist() for x in first_inputs(plan_of(model), "scales")] == [[0, 1, 0]]


def test_only_the_outputs_that_no_draw_reaches_are_compared():
    body = "{ y = Softmax(x) action = Multinomial(x) }"
    plan = plan_of(parse(f"(float[1, 2] x) => (y, action) {body}"))
    assert ([port.name for port in plan.outputs], plan.unreached) == (["y"], ["the output 'action', which is random"])
    with pytest.raises(ReferenceRunError, match="draws random numbers"):
        plan_of(parse(f"(float[1, 2] x) => (action) {body}"))
