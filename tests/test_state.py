"""Which values become the `State`, and steps with it."""

import json
import math
import re
from pathlib import Path

import numpy as np
import pytest

from pyburnonnx import UsageError
from pyburnonnx.compiler import convert
from pyburnonnx.files import write_files
from pyburnonnx.modelgen import settings_from
from pyburnonnx.parity.compare import compare
from pyburnonnx.parity.reference import Reference
from tests.support import decoders
from tests.support.models import normal, parse
from tests.support.programs import cargo, cli
from tests.support.projects import BURN, PRELUDE, write_project

MODELS = {
    make.__name__: make() for make in (decoders.concatenating, decoders.grouped, decoders.merged, decoders.recurrent)
}
VARIANTS = {
    f"{name}_model{'_kernels' * kernels}": (model, {"kernels": kernels})
    for name, model in MODELS.items()
    for kernels in ((False, True) if BURN == "0.22" else (False,))
}
GROWING = [name for name in VARIANTS if name.startswith(("concatenating", "grouped")) and name.endswith("kernels")]
LONG_CACHE = [2, decoders.HEADS, 256, decoders.SIZE]


def pairs(model, **settings):
    program = convert(model, settings_from(settings)).program
    after = {None: None} | dict(enumerate(port.name for port in program.outputs))
    return {program.inputs[x.input].name: after[x.output] for x in program.state.values}


def passing(before, after, type="float[batch, 4]"):
    """A model in which the data flow does not tell whether `after` is the next `before`."""
    ports = f'(float[batch, 4] x, {type} "{before}") => (float[batch, 4] y, "{after}")'
    return parse(f'{ports} {{ y = Neg(x) "{after}" = Neg("{before}") }}')


@pytest.mark.parametrize(
    "names",
    [
        "past_key_values.0.key present.0.key",
        "past_key_values.3.decoder.value present_key_values.3.decoder.value",
        "past_key_self_10 present_key_self_10",
        "past_0 present_0",
        "state stateN",
        "h0 hn",
        "c_0 c_n",
        "h new_h",
        "state_in state_out",
        "cache_last_time cache_last_time_next",
        "in_self_k_cache out_self_k_cache",
    ],
)
def test_names_that_make_a_pair(names):
    assert pairs(passing(*names.split())) == dict([names.split()])


@pytest.mark.parametrize(
    "names",
    ["input output", "image_in image_out", "hidden_states output_hidden_states", "past.0.key present.1.key", "h0 cn"],
)
def test_names_that_make_none(names):
    assert pairs(passing(*names.split())) == {}


def test_data_flow_finds_the_pairs_whatever_their_order():
    found = pairs(MODELS["concatenating"])
    assert (len(found), found["past_key_values.1.key"], found["past_key_values.1.value"]) == (6, "cat_16", "cat_15")
    assert pairs(MODELS["recurrent"]) == {"7": "20", "8": "21"}


@pytest.mark.parametrize(
    "body",
    [
        "c = Concat<axis=1>(a, b) y = Neg(c)",  # two inputs are joined
        "n = Neg(b) c = Concat<axis=1>(a, n) y = Abs(n)",  # nothing reads the result
        "n = Neg(b) c = Concat<axis=1>(n, a) y = Neg(c)",  # the input comes last
        "n = Neg(a) c = Concat<axis=1>(a, n) y = Neg(c)",  # the input is more than a past
    ],
)
def test_not_every_concatenation_is_a_cache(body):
    assert pairs(parse(f"(float[n, s, 4] a, float[n, t, 4] b) => (y, c) {{ {body} }}")) == {}


WINDOW = "joined = Concat<axis=2>({}, x) heard = Conv<group=8>(joined, w) {} = Slice(joined, last, end, two)"
INDICES = {"last": [-4], "end": [99], "zero": [0], "one": [1], "two": [2], "four": [4], "w": normal(8, 1, 5)}


def test_a_window_and_a_counter_are_pairs_whatever_their_names():
    """As in WeNet, the layers' caches are stacked."""
    ports = "(float[1, 8, t] x, float[2, 8, 4] a, int64[1] b, int64[1] lengths) => (y, c, d, left)"
    layers = [
        f"a{k} = Slice(a, {start}, {stop}) "
        + WINDOW.format(f"a{k}", f"c{k}").replace("joined", f"joined{k}").replace("heard", f"y{k}")
        for k, (start, stop) in enumerate([("zero", "one"), ("one", "two")])
    ]
    rest = "y = Add(y0, y1) c = Concat<axis=0>(c0, c1) t = Shape<start=2>(x) d = Add(b, t) left = Add(lengths, last)"
    assert pairs(parse(f"{ports} {{ {' '.join(layers)} {rest} }}", **INDICES)) == {"a": "c", "b": "d"}


def test_a_sum_alone_is_no_counter():
    assert pairs(parse("(float[n] x, int64[n] a) => (y, b) { y = Neg(x) b = Add(a, one) }", one=[1])) == {}


def test_coupling_layers_are_no_window():
    layer = "a{0}, b{0} = Split<axis=1, num_outputs=2>(x{0}) c{0} = Add(a{0}, b{0}) x{1} = Concat<axis=1>(a{0}, c{0})"
    body = f"{layer.format(0, 1)} {layer.format(1, 2)} volume = ReduceSum(c1)"
    assert pairs(parse(f"(float[n, 8, t] x0) => (x2, volume) {{ {body} }}")) == {}


def test_one_memory_may_hold_both_values_of_an_lstm():
    """As ML-Agents has it."""
    body = """turned = Transpose<perm=[1, 0, 2]>(a) h, c = Split<axis=2, num_outputs=2>(turned)
        y, h1, c1 = LSTM<hidden_size=4>(x, w, w, , , h, c)
        both = Concat<axis=2>(h1, c1) b = Transpose<perm=[1, 0, 2]>(both)"""
    model = parse(f"(float[1, n, 4] x, float[n, 1, 8] a) => (y, b) {{ {body} }}", w=normal(1, 16, 4))
    assert pairs(model) == {"a": "b"}


SPLIT_HEADS = (
    "rows = Shape<end=1>(x) all = Mul(rows, four) t = Shape<start=1, end=2>(x) shape = Concat<axis=0>(all, t, two)"
)
EMPTY_STATES = {
    "a window whose size follows from a sum": (
        "float[seq, 8, time] x, float[seq, 8, batch] state",
        WINDOW.format("state", "state_out") + " y = Add(heard, x)",
        (3, 8, 4),
    ),
    "a size of heads with a name": (
        "float[n, t, 8] x, float[m, past, width] state",
        "new = Neg(x) state_out = Concat<axis=1>(state, new) y = Abs(state_out)",
        (3, 0, 8),
    ),
    "batch and heads on one axis": (
        "float[n, t, 8] x, float[rows, past, 2] state",
        f"{SPLIT_HEADS} new = Reshape(x, shape) state_out = Concat<axis=1>(state, new) y = Abs(state_out)",
        (12, 0, 2),
    ),
    "time before the batch": (
        "float[t, n, 8] x, float[past, m, 8] state",
        "new = Neg(x) state_out = Concat<axis=0>(state, new) y = Abs(state_out)",
        (0, 3, 8),
    ),
    "a window that fills up": (
        "float[1, 8, t] x, float[1, 8, n] state",
        "joined = Concat<axis=2>(state, x) y = Abs(joined) state_out = Slice(joined, last, end, two)",
        (1, 8, 0),
    ),
    "a size that could broadcast": (
        "float[n, 5000] x, float[a, b] state",
        "state_out = Add(state, x) y = Abs(state_out)",
        (3, 5000),
    ),
    "a batch of its own": ("float[1] x, float[2, a, 8] state", "state_out = Neg(state) y = Abs(x)", (2, 3, 8)),
}


@pytest.mark.parametrize("name", EMPTY_STATES)
def test_the_empty_state_follows_from_the_limits(name, caplog):
    ports, body, shape = EMPTY_STATES[name]
    model = parse(f"({ports}) => (y, state_out) {{ {body} }}", **INDICES)
    with caplog.at_level("INFO", "pyburnonnx"):
        conversion = convert(model, settings_from({}))
    assert ([x.empty_shape(3) for x in conversion.program.state.values], caplog.messages) == ([shape], [])
    written = re.search(r"state: Tensor::zeros\(\[(.*?)\]", conversion.rust())[1]
    assert eval(written, {"batch": 3}) == shape


def test_conversion_names_the_flag_for_a_size_that_does_not_follow(tmp_path):
    (source := tmp_path / "m.onnx").write_bytes(passing("h0", "hn", "float[batch, hidden]").SerializeToString())
    assert "--dim hidden=SIZE" in cli("convert", source, tmp_path).stderr
    assert "--dim" not in cli("convert", source, tmp_path, "--dim", "hidden=6").stderr
    assert "h0: Tensor::zeros([batch, 6]" in (tmp_path / "m.rs").read_text()


def test_a_pair_needs_one_type():
    model = parse("(float[n, 4] x, float[n, 4] h0) => (y, hn) { y = Neg(x) hn = MatMul(h0, w) }", w=normal(4, 5))
    assert pairs(model) == {}
    with pytest.raises(UsageError, match=r"cannot come back as input .*float32 \[n, 5\] is not float32 \[n, 4\]"):
        pairs(model, state={"h0": "hn"})


def test_a_cache_that_is_only_read_belongs_to_the_state():
    ports = "(float[4] x, float[4] past_key_0, float[4] past_key_1) => (y, present_key_0)"
    model = parse(f"{ports} {{ y = Add(x, past_key_1) present_key_0 = Add(x, past_key_0) }}")
    assert pairs(model) == {"past_key_0": "present_key_0", "past_key_1": None}


def test_the_flag_adds_a_pair_and_keeps_the_weights_file(tmp_path):
    (source := tmp_path / "m.onnx").write_bytes(passing("a", "b").SerializeToString())
    assert cli("convert", source, tmp_path / "with", "--state", "a=b").returncode == 0
    assert cli("convert", source, tmp_path / "without").returncode == 0
    assert "state.a = results.1;" in (tmp_path / "with/m.rs").read_text()
    assert (tmp_path / "with/m.bpk").read_bytes() == (tmp_path / "without/m.bpk").read_bytes()
    done = cli("convert", source, tmp_path / "wrong", "--state", "a=z")
    assert (done.returncode, "has no output" in done.stderr, (tmp_path / "wrong").exists()) == (2, True, False)


@pytest.fixture(scope="module")
def printed(tmp_path_factory):
    """What `stepping.rs` prints, by model."""
    folder = tmp_path_factory.mktemp("state")
    conversions = {
        name: convert(model, settings_from(settings | {"burn_version": BURN}))
        for name, (model, settings) in VARIANTS.items()
    }
    caches = ", ".join(f"past_key_values_{k}_{part}" for k in range(decoders.LAYERS) for part in ("key", "value"))
    calls = [f"converse!({name});" for name in VARIANTS] + [
        f"count!({name}, {LONG_CACHE}, {caches});" for name in GROWING
    ]
    main = [Path(decoders.__file__).with_name("stepping.rs").read_text(), PRELUDE, f"fn main() {{ {''.join(calls)} }}"]
    sources = {f"{name}.rs": conversion.rust() for name, conversion in conversions.items()}
    write_project(folder, "stepping", sources | {"main.rs": "\n".join([*main, *(f"mod {name};" for name in VARIANTS)])})
    write_files({folder / f"{name}.bpk": conversion.weights() for name, conversion in conversions.items()})
    found = {name: {} for name in VARIANTS}
    for line in map(json.loads, cargo(folder, "run").stdout.splitlines()):
        found[line["model"]] |= line
    return found


def expected_logits(model, steps):
    """onnxruntime's for the last step, when the caller carries the state."""
    reference, carried, past = Reference(model), pairs(model), 0
    sizes = {"batch": 2, "past": 0, "frames": 0}
    state = {
        port.name: np.zeros([sizes.get(dim.dim_param, dim.dim_value) for dim in port.type.tensor_type.shape.dim], "f")
        for port in model.graph.input
        if port.name in carried
    }
    for ids in steps:
        switch = {"use_cache_branch": np.array([past > 0])} if model is MODELS["merged"] else {}
        past += len(ids)
        outputs = reference.run({"ids": np.array([ids, ids]), "mask": np.ones((2, past), int)} | state | switch)
        state |= {before: outputs[after] for before, after in carried.items() if outputs[after].size}
    return outputs["logits"]


@pytest.mark.parametrize("name", VARIANTS)
def test_steps_equal_onnxruntimes_also_after_an_error_and_in_a_clone(name, printed):
    start = [[1, 2, 3], [4], [5]]
    histories = [start[:1], start[:2], start, [*start, [6]], [*start, [8]], [*start, [6], [7]], [*start, [8], [9]]]
    for logits, steps in zip(printed[name]["logits"], histories, strict=True):
        expected = expected_logits(VARIANTS[name][0], steps)
        assert compare(np.float32(logits).reshape(expected.shape), expected, None).problem is None
    assert printed[name]["error"] == "input `ids` has index 11, but needs -11 <= index <= 10"


@pytest.mark.parametrize("name", GROWING)
def test_a_step_does_not_copy_the_cache(name, printed):
    """A cache that the program made itself gets its room in the second step."""
    first, second, *later, after_a_clone = printed[name]["bytes"]
    one_cache = 4 * math.prod(LONG_CACHE)
    assert max(later) < one_cache / 2
    assert min(first, second, after_a_clone) > 2 * decoders.LAYERS * one_cache
