"""What the kernels make of half precision, of weights in blocks, and of attention with a cache."""

from dataclasses import replace

import numpy as np
import pytest
from onnx import helper
from onnxruntime.transformers.float16 import convert_float_to_float16

import pyburnonnx
from pyburnonnx import ModelGen
from pyburnonnx.ir.dtypes import F16
from pyburnonnx.parity.compare import Tolerance
from pyburnonnx.passes.simplify import once
from tests.support.batch import agreement_test
from tests.support.blocks import fused_decoder
from tests.support.microsoft import codes, node
from tests.support.models import Case, normal, parse
from tests.support.networks import convolutional, encoder


def with_kernels(*cases, kernels=True):
    return [replace(x, name=f"{x.name}-{kernels}", settings={"kernels": kernels}) for x in cases]


def rust_of(case):
    return pyburnonnx.inspect(case.model, **case.settings).rust


def halved(case):
    """Its scalars become constants, as exporters write them: an initializer would be trained."""
    graph = case.model.graph
    for scalar in [x for x in graph.initializer if not x.dims]:
        graph.node.insert(0, helper.make_node("Constant", [], [scalar.name], value=scalar))
        graph.initializer.remove(scalar)
    return replace(case, model=convert_float_to_float16(case.model, keep_io_types=True))


HALVES = with_kernels(halved(encoder()), halved(convolutional()))
test_half_precision_agrees = agreement_test(HALVES, Tolerance.of(F16))


@pytest.mark.parametrize("case", HALVES, ids=lambda case: case.name)
def test_half_precision_takes_the_kernels_from_the_same_file(case, tmp_path):
    generator = ModelGen().input(case.model)
    plain, fast = (generator.out_dir(tmp_path / str(on)).kernels(on).run_from_cli() for on in (False, True))
    assert plain[0].read_bytes() == fast[0].read_bytes()
    assert ("kernels::attend(" if "encoder" in case.name else ".hard_swish()") in fast[1].read_text()
    assert ".lazy(" in fast[1].read_text()


def products(*levels):
    """A chain of 4-bit layers, each with its `accuracy_level`."""
    layer = "x{1} = com.microsoft.MatMulNBits<K=32, N=32, block_size=16, accuracy_level={2}>(r{0}, w{0}, s{0})"
    steps = (f"r{k} = Tanh(x{k}) {layer.format(k, k + 1, level)}" for k, level in enumerate(levels))
    weights = {f"w{k}": codes(32, 2, 8) for k in range(len(levels))} | {f"s{k}": normal(64) for k in range(len(levels))}
    return parse(f"(float[n, 32] x0) => (x{len(levels)}) {{ {' '.join(steps)} }}", **weights)


def test_an_input_is_rounded_only_where_the_model_allows_it():
    def calls(levels):
        rust = pyburnonnx.inspect(products(*levels), kernels=True).rust
        return {name for name in ("rounded", "packed") if f"kernels::{name}_linear(" in rust}

    assert [calls([level] * 3) for level in (0, 3, 4)] == [{"packed"}, {"packed"}, {"rounded"}]
    assert calls([4, 4, 0]) == {"rounded", "packed"}


def test_verify_allows_for_the_rounding():
    assert pyburnonnx.verify(products(4, 4)).passed


def attention_operator(name, attributes, mask=None):
    """Eight heads of queries share two of keys, and the past holds three."""
    heads = "float[b, 8, s, 16] q, float[b, 2, s, 16] k, float[b, 2, s, 16] v"
    past = "float[b, 2, p, 16] past_key, float[b, 2, p, 16] past_value"
    given, used = ("", "") if mask is None else (", bool[s, t] mask", "mask")
    body = f"y, present_key, present_value = Attention{attributes}(q, k, v, {used}, past_key, past_value)"
    model = parse(f"({heads}, {past}{given}) => (y, present_key, present_value) {{ {body} }}", 23)
    inputs = {"q": normal(2, 8, 2, 16)} | {x: normal(2, 2, 2, 16) for x in "kv"}
    inputs |= {f"past_{x}": normal(2, 2, 3, 16) for x in ("key", "value")}
    return Case(name, model, inputs | ({} if mask is None else {"mask": mask}))


ATTENTION = with_kernels(
    attention_operator("causal", "<is_causal=1>"),
    attention_operator("hidden_row", "", np.array([[1, 0, 1, 1, 0], [0] * 5], bool)),
    fused_decoder(),
)
A, SIZES = normal(6, 40), {"K": 40, "N": 21, "block_size": 16}
BLOCKS = [
    node("MatMulNBits", A, codes(21, 3, 8), normal(21, 3), codes(21, 2), None, normal(21), accuracy_level=4, **SIZES),
    node("MatMulNBits", A, codes(21, 3, 16), normal(21, 3), codes(21, 3), bits=8, **SIZES),
    node("MatMulNBits", A.astype(np.float16), codes(21, 3, 8), normal(21, 3, dtype=np.float16), **SIZES),
]
IN_BLOCKS = [entry.case(f"blocks{k}", stored=range(1, len(entry.inputs))) for k, entry in enumerate(BLOCKS)]
test_agreement = agreement_test([*ATTENTION, *with_kernels(*IN_BLOCKS), *with_kernels(*IN_BLOCKS[1:], kernels=False)])


@pytest.mark.parametrize("case", with_kernels(IN_BLOCKS[0]), ids=lambda case: case.name)
def test_zero_points_are_decoded_once_however_large_the_model(case, monkeypatch):
    monkeypatch.setattr(once, "MOST_WEIGHTS", 0)
    assert "kernels::once(" in rust_of(case)


@pytest.mark.parametrize("case", ATTENTION, ids=lambda case: case.name)
def test_attention_is_one_call_that_repeats_no_head(case):
    rust = rust_of(case)
    assert "kernels::attend" in rust and "softmax" not in rust and ", 2, 4, " not in rust
    if "fused" in case.name:
        assert "kernels::attend_before(" in rust and "NEG_INFINITY" not in rust
