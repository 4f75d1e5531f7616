"""The structs of weights layout 2: what they are, what their keys are, and that shared code is right for each user."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import pyburnonnx
from pyburnonnx.compiler import convert
from pyburnonnx.emit.source import Loading
from pyburnonnx.modelgen import settings_from
from pyburnonnx.settings import VERSION, LoadStrategy
from tests.support.batch import agreement_test, compile_cases, problem_of
from tests.support.blocks import chain, decoder, fused_decoder, merged_decoder, residual
from tests.support.graphs.check import Trial, check
from tests.support.graphs.grow import sample
from tests.support.graphs.stacks import scattered, side_by_side
from tests.support.models import Case, normal, parse
from tests.support.networks import encoder

KERNELS = {"kernels": True}
NO_LOADING = Loading(LoadStrategy.NONE, "", "", "")
LARGE = 2**15  # columns that make a matrix of eight rows a projection
# Each block has numbers of its own: a size, and a factor.
OWN_NUMBERS = """
    pairs{k} = Constant<value_ints=[0, 0, 2, -1]>() whole{k} = Constant<value_ints=[0, 0, {width}]>()
    factor{k} = Constant<value_float=1.{k}5>()
    p{k} = Reshape(a{k}, pairs{k}) q{k} = Softmax(p{k}) r{k} = Reshape(q{k}, whole{k})
    s{k} = Mul(r{k}, factor{k}) b{k} = Sin(s{k})"""


def long_chain(**settings):
    body = " ".join(f"x{k + 1} = {('Sin', 'Tanh', 'Neg')[k % 3]}(x{k})" for k in range(250))
    model = parse(
        f"(float[n, 4] x) => (y) {{ x0 = MatMul(x, a) {body} y = MatMul(x250, b) }}", a=normal(4, 4), b=normal(4, 2)
    )
    return Case(f"long{settings}", model, {"x": normal(3, 4)}, settings)


CASES = [
    decoder(),
    decoder(**KERNELS),
    decoder(simplify=False),
    merged_decoder(True),
    merged_decoder(False),
    fused_decoder(),
    fused_decoder(**KERNELS),
    residual(),
    residual(quantised=True),
    residual(quantised=True, **KERNELS),
    chain("own_numbers", [4, 6, 10], OWN_NUMBERS),
    chain("own_numbers", [40, 60, 100], OWN_NUMBERS, **KERNELS),
    chain("shared", [4] * 3, shared=True),
    chain("large", [4, LARGE]),
    chain("large", [LARGE] * 3, shared=True, **KERNELS),
    encoder(dims={"batch": 2, "seq": 7}),
    long_chain(),
]
test_results_equal_onnxruntime = agreement_test(CASES)


def converted(case, **settings):
    return convert(case.model, settings_from(case.settings | settings))


def keys_of(case, **settings):
    return {key: array.shape for key, array in converted(case, **settings).source.weights().items()}


def structs_of(case):
    """The name of each struct, with the names of its functions."""
    return {struct.name: [method.name for method in struct.methods] for struct in converted(case).tree.structs}


def test_snapshot(recorded):
    rust = pyburnonnx.inspect(decoder(2).model, load_strategy="none").rust.replace(f" {VERSION}\n", "\n", 1)
    recorded(Path(__file__).with_name("snapshots") / "decoder.rs", rust.partition("#[allow(unused_imports)]")[0])


@pytest.mark.parametrize("model", [decoder, fused_decoder])
def test_a_decoder_is_one_layer_in_a_loop_however_many_it_has(model):
    def structs(layers):
        source = converted(model(layers)).source
        return source.pieces("model", NO_LOADING).structs

    few, many = structs(3), structs(12)
    assert many == few.replace("(0..3)", "(0..12)")
    assert few.count("for ((layer, past_key), past_value) in") == 1 and "layers[" not in few


def test_a_layer_names_what_grouped_attention_shares():
    rust = pyburnonnx.inspect(fused_decoder().model, **KERNELS).rust
    assert {"cos", "sin", "starts", "lengths", "places"} <= set(re.findall(r"(\w+): Tensor<4", rust))


def test_keys_follow_the_names_of_the_model():
    layer = {"norm.gamma", "norm.beta", "query.weight", "key.weight", "value.weight", "output.weight"}
    assert keys_of(decoder(2)).keys() == {"embedding", *(f"layers.{k}.{key}" for k in range(2) for key in layer)}


def test_both_branches_of_a_merged_decoder_share_their_layers():
    assert keys_of(merged_decoder(True)) == keys_of(decoder())
    assert structs_of(merged_decoder(True))["Layer"] == ["forward", "forward_2"]


def test_without_names_a_weight_is_named_after_its_role():
    layer = ["rms_norm1", *(f"linear{k}.{part}" for k in range(1, 5) for part in ("weight", "scales"))]
    others = {"embedding1", "rotary_table1", "rotary_table2", "rms_norm1", "linear1.weight", "linear1.scales"}
    assert keys_of(fused_decoder(2)).keys() == others | {f"layers.{k}.{key}" for k in range(2) for key in layer}


@pytest.mark.parametrize("quantised", [False, True])
def test_blocks_of_other_sizes_share_a_struct_with_an_optional_layer(quantised):
    case, layer = residual(quantised), "QuantizedConv" if quantised else "Conv2d"
    assert structs_of(case) == {"Model": [], "Bottleneck": ["forward"]} | ({layer: ["forward"]} if quantised else {})
    assert f"pub downsample: Option<{layer}>," in converted(case).rust()
    keys = keys_of(case)
    assert keys["stage1.0.downsample.weight"] == (16, 8, 1, 1) and "stage1.1.downsample.weight" not in keys
    assert ("stage0.1.mix.scales" in keys) == quantised


def test_numbers_that_differ_among_blocks_are_arguments_of_new():
    rust = converted(chain("own_numbers", [4, 6, 10], OWN_NUMBERS)).rust()
    assert re.findall(r"Block::new\((.*), device\)", rust) == ["4, 2, 1.05", "6, 3, 1.15", "10, 5, 1.25"]


def test_a_block_that_is_used_again_is_stored_once():
    case = chain("shared", [4] * 3, shared=True)
    assert keys_of(case).keys() == {"blocks_0.up.weight", "blocks_0.down.weight"}
    assert "for _ in 0..3 {" in converted(case).rust()


def test_a_large_matrix_is_held_by_column_in_every_instance():
    case = chain("large", [4, LARGE])
    assert [shape for key, shape in keys_of(case).items() if ".up." in key] == [(4, 8), (LARGE, 8)]
    assert "LinearLayout" not in converted(case).rust()


@pytest.mark.parametrize("case", [decoder(), fused_decoder(), residual(True), long_chain()], ids=lambda case: case.name)
def test_no_key_depends_on_the_target_or_on_a_fixed_size(case):
    sizes = {
        dim.dim_param: size
        for port in case.model.graph.input
        for dim, size in zip(port.type.tensor_type.shape.dim, case.inputs[port.name].shape)
        if dim.dim_param
    }
    for settings in ({"kernels": True}, {"burn_version": "0.21"}, {"partition": False}, {"dims": sizes}):
        assert keys_of(case, **settings) == keys_of(case)


def test_a_wrong_size_is_still_refused():
    fixed, cached = encoder(dims={"batch": 2, "seq": 7}), decoder()
    fixed.expected = cached.expected = {"unreached": np.zeros(1)}
    fixed.inputs["x0"], cached.inputs["past.1.value"] = normal(2, 6, 16), normal(2, 1, 3, 16)
    models = compile_cases([fixed, cached])
    for model in models:  # so that Python leaves the sizes to `forward`
        model.inputs = [replace(port, shape=("",) * len(port.shape)) for port in model.inputs]
    problems = list(map(problem_of, [fixed, cached], models))
    assert "`x0`" in problems[0][1] and "`past.*.value` has the wrong shape in layer 1" in problems[1][1]


def test_random_graphs_in_structs_equal_onnxruntime(request):
    long = request.config.getoption("--long")
    graphs = [sample(f"stack{long or 0}_{k}") for k in range(6 if long is None else 120)]
    named = filter(None, (form(graph) for graph in graphs for form in (side_by_side, scattered)))
    modes = ("default", "kernels", "unsimplified")
    failures = check([Trial(graph, modes[k % len(modes)]) for k, graph in enumerate(named)])
    assert not [(trial.sample.name, trial.mode, trial.stage, trial.reason[:1000]) for trial in failures]
