"""Half precision is computed in f32, as onnxruntime does on a processor, with and without the kernels."""

import re
from dataclasses import replace

import numpy as np
import pytest
from onnx import helper

import pyburnonnx
from pyburnonnx.parity.compare import Tolerance
from tests.support.batch import agreement_test
from tests.support.models import Case, parse

_random = np.random.default_rng(0)


def halves(*shape, scale=1.0):
    return np.float16(_random.standard_normal(shape) * scale)


def case(name, body, inputs, outputs="y", opset=17, **weights):
    """The first axis of each input varies. A single number becomes a Constant node, as exporters write it."""
    ports = (
        f"float16{str(['n', *x.shape[1:]]).replace(chr(39), '') if x.ndim else ''} {port}" for port, x in inputs.items()
    )
    arrays = {key: x for key, x in weights.items() if not isinstance(x, int | float)}
    model = parse(f"({', '.join(ports)}) => ({outputs}) {{ {body} }}", opset, **arrays)
    for key in sorted(weights.keys() - arrays.keys()):
        value = helper.make_tensor(key, helper.TensorProto.FLOAT16, [], [weights[key]])
        model.graph.node.insert(0, helper.make_node("Constant", [], [key], value=value))
    return Case(name, model, inputs)


def norm(name, body, inputs=None, **weights):
    return case(name, body, {"x": halves(2, 16, scale=300), **(inputs or {})}, **weights)


def residual_blocks(count):
    """As in T5, the sum that runs through the blocks leaves the range of f16, and so does each block's last layer."""
    weights, steps = {}, []
    for k in range(count):
        names = [f"layers.{k}.{name}.weight" for name in ("norm", "up", "down")]
        weights |= zip(names, (halves(16), halves(16, 32, scale=30), halves(32, 16, scale=200)))
        steps.append(
            f"""a{k} = Mul(x{k}, x{k}) b{k} = ReduceMean<axes=[-1]>(a{k}) c{k} = Add(b{k}, epsilon) d{k} = Sqrt(c{k})
            e{k} = Div(x{k}, d{k}) f{k} = Mul(e{k}, "{names[0]}") g{k} = MatMul(f{k}, "{names[1]}") h{k} = Relu(g{k})
            i{k} = MatMul(h{k}, "{names[2]}") x{k + 1} = Add(x{k}, i{k})"""
        )
    body = f"{' '.join(steps)} y = Mul(x{count}, small)"
    return case("residual_blocks", body, {"x0": halves(2, 3, 16)}, epsilon=1e-5, small=1e-4, **weights)


def attention(name, scores, past=0, size=90, **weights):
    inputs = {x: halves(2, 2, 2, 64, scale=scale) for x, scale in zip("qkv", (size, size, 1))}
    if not past:
        return case(name, f"keys = Identity(k) values = Identity(v) {scores}", inputs, opset=23, **weights)
    inputs |= {"past_key": halves(2, 2, past, 64, scale=size), "past_value": halves(2, 2, past, 64)}
    body = f"keys = Concat<axis=2>(past_key, k) values = Concat<axis=2>(past_value, v) {scores}"
    return case(name, body, inputs, "y, keys, values", opset=23, **weights)


RMS = "m = ReduceMean<axes=[-1]>(s) e = Add(m, epsilon) r = Sqrt(e) y = Div(x, r)"
CENTRED = "u = ReduceMean<axes=[0]>(x) c = Sub(x, u) s = Mul(c, c) m = ReduceSum(s) r = Pow(m, power) y = Mul(c, r)"
STEPS = "t = Transpose<perm=[0, 1, 3, 2]>(keys) s = MatMul(q, t) c = Mul(s, scale) {} y = MatMul(w, values)"
PLAIN, CAPPED = STEPS.format("w = Softmax(c)"), STEPS.format("d = Tanh(c) w = Softmax(d)")
LOUD_IMAGE, SMALL = {"x": halves(2, 4, 5, 5, scale=300)}, {"small": 1e-4}
CACHES = [
    attention("cache", PLAIN, past=200, size=3, scale=0.125),
    attention("capped_cache", CAPPED, past=200, size=3, scale=0.01),
    attention("operator_with_a_cache", "y = Attention(q, keys, values)", past=200, size=1),
]
WEIGHTS = [
    residual_blocks(4),
    case(
        "convolution",
        "c = Conv(x, w, b) y = Mul(c, small)",
        LOUD_IMAGE,
        w=halves(3, 4, 3, 3, scale=90),
        b=halves(3),
        **SMALL,
    ),
    case("weight_on_the_left", "y = MatMul(w, x)", {"x": halves(2, 16, 3)}, w=halves(40, 16)),
    case("batch_of_weights", "y = MatMul(x, w)", {"x": halves(2, 3, 16)}, w=halves(2, 16, 40)),
]
OTHERS = [
    norm("rms_norm", f"s = Pow(x, two) {RMS}", two=2, epsilon=1e-5),
    norm("given_epsilon", f"s = Mul(x, x) {RMS}", {"epsilon": np.array(0.5, np.float16)}),
    norm("over_the_batch", CENTRED, power=-0.5),
    norm("layer_norm", "s = Add(x, x) y = LayerNormalization(s, g, b)", g=halves(16), b=halves(16)),
    norm("softmax_in_steps", "a = Div(x, d) e = Exp(a) s = ReduceSum(e, last) y = Div(e, s)", d=16, last=[-1]),
    attention("scores_before_their_scale", PLAIN, scale=0.125),
    case("given_filter", "y = Conv(x, w)", {"x": halves(2, 4, 5, 5), "w": halves(2, 4, 3, 3)}),
]


def every_way(cases):
    return [replace(x, name=f"{x.name}-{on}", settings={"kernels": on}) for x in cases for on in (False, True)]


test_agrees_with_onnxruntime = agreement_test(
    [
        *every_way([*CACHES, *WEIGHTS, *OTHERS]),
        *(replace(x, settings={"burn_version": "0.21"}) for x in [CACHES[0], *WEIGHTS]),
    ],
    Tolerance(2**-8, 2**-10),
)


@pytest.mark.parametrize("case", every_way([*CACHES, *WEIGHTS]), ids=lambda case: case.name)
def test_no_step_casts_a_cache_or_a_matrix_of_weights(case, tmp_path):
    generator = pyburnonnx.ModelGen().input(case.model).out_dir(tmp_path).development(True)
    files = generator.kernels(case.settings["kernels"]).run_from_cli()
    graph = next(file for file in files if file.name.endswith(".graph.txt")).read_text()
    shapes = re.findall(r"float32\[(.*?)\] = cast\(", graph)
    assert shapes and not [
        shape for shape in shapes if re.search(r"\b(202, 64|64, 202|40, 16|16, 40|16, 32|32, 16|3, 4, 3, 3)\b", shape)
    ]
