"""Decoders as onnxruntime-genai exports them, stepped from `State::empty`, and the masks that they would misread."""

import numpy as np
import pytest

from pyburnonnx import InputError
from pyburnonnx.compiler import convert
from pyburnonnx.ir.dtypes import F16, F32
from pyburnonnx.modelgen import settings_from
from pyburnonnx.parity.compare import Tolerance, compare
from pyburnonnx.parity.compiled import compile_all
from pyburnonnx.parity.reference import Reference
from tests.support.models import ROOT, normal, parse
from tests.test_published import FOLDER, PYTHON, install_exporter, once

WAYS = [{"kernels": kernels} for kernels in (False, True)]
# The mask of each step's new tokens. Both texts outgrow a window of 4.
ONE_TEXT = [[[1] * count] for count in (3, 1, 1, 6, 1, 2)]
PADDED_TEXTS = [[[1, 1, 0, 0], [1, 1, 1, 1]], *[[[1], [1]]] * 4]


def hybrid(dtype="float", sliding=1):
    """A layer of each kind: linear attention, attention over a window, and attention over all."""
    shapes = {"conv": "batch, 16, 2", "recurrent": "batch, 2, 4, 4"}
    shapes |= {f"{k}.{part}": f"batch, 1, past_{k}, size" for k in (1, 2) for part in ("key", "value")}
    pasts = ", ".join(f'{dtype}[{shape}] "past.{name}"' for name, shape in shapes.items())
    presents = ", ".join(f'"present.{name}"' for name in shapes)

    def attention(k, window):
        return f"""qkv{k} = MatMul(x{k}, w{k}) x{k + 1}, "present.{k}.key", "present.{k}.value" =
            com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1, do_rotary=1 {window}>(
                qkv{k}, "", "", "past.{k}.key", "past.{k}.value", lasts, longest, cos, sin)"""

    text = f"""(int64[batch, new] input_ids, int64[batch, total] attention_mask, {pasts}) => (logits, {presents}) {{
        counts = ReduceSum<keepdims=0>(attention_mask, one) wide = Sub(counts, one) lasts = Cast<to=6>(wide)
        length = Shape<start=1>(attention_mask) total = Squeeze(length) longest = Cast<to=6>(total)
        x0 = Gather(table, input_ids) rows = Transpose<perm=[0, 2, 1]>(x0)
        c, "present.conv" = com.microsoft.CausalConvWithState<activation="silu">(rows, filters, "", "past.conv")
        back = Transpose<perm=[0, 2, 1]>(c) q, k, v = Split<axis=2>(back, widths) a = MatMul(x0, gates)
        decay, beta = com.microsoft.LinearAttentionGate(a, dt_bias, decay_scale, a)
        m, "present.recurrent" = com.microsoft.LinearAttention<q_num_heads=1, kv_num_heads=2>(
            q, k, v, "past.recurrent", decay, beta)
        x1 = com.microsoft.GatedRMSNorm(m, gamma, v)
        {attention(1, f", local_window_size=4, sliding_window_cache={sliding}, softcap=9.0")} {attention(2, "")}
        logits = Identity(x3)
    }}"""
    floats = {
        name: x.astype(np.float16).astype(np.float32 if dtype == "float" else dtype) for name, x in FLOATS.items()
    }
    return parse(
        text, **floats, one=[1], widths=[4, 4, 8], dt_bias=np.float32([0, 1]), decay_scale=np.float32([-1, -2])
    )


ANGLES = normal(32, 8)
FLOATS = {"table": normal(64, 16), "filters": normal(16, 1, 3) / 2, "gates": normal(16, 2), "gamma": normal(4)}
FLOATS |= {"w1": normal(8, 64) / 3, "w2": normal(32, 64) / 6, "cos": np.cos(ANGLES), "sin": np.sin(ANGLES)}


def steps_of(masks, names):
    """The inputs of each step."""
    random = np.random.default_rng(0)
    for k, new in enumerate(map(np.array, masks)):
        mask = np.concatenate(masks[: k + 1], axis=1)
        step = {"input_ids": random.integers(0, 64, new.shape), "attention_mask": mask}
        places = (mask.cumsum(1) - 1)[:, -new.shape[1] :]
        yield step | ({"position_ids": np.stack([places, places // 2, places % 3])} if "position_ids" in names else {})


def expected_logits(source, steps):
    """onnxruntime's, for a model whose caches hold every token."""
    program, reference = convert(source, settings_from(WAYS[0])).program, Reference(source)
    pairs = {program.inputs[x.input].name: (x, program.outputs[x.output].name) for x in program.state.values}
    state = {name: np.zeros(x.empty_shape(len(steps[0]["input_ids"])), "f") for name, (x, _) in pairs.items()}
    for step in steps:
        results = reference.run(step | state)
        state = {name: results[after] for name, (_, after) in pairs.items()}
        yield results["logits"]


def problems_of(model, reference):
    for masks in ONE_TEXT, PADDED_TEXTS:
        steps = list(steps_of(masks, [port.name for port in model.inputs]))
        for mask, got, expected in zip(
            masks, model.step(len(masks[0]), steps), expected_logits(reference, steps), strict=True
        ):
            logits, is_token = got["logits"], np.array(mask) == 1
            allowed = Tolerance.of(F16 if logits.dtype == np.float16 else F32)
            if problem := compare(np.float32(logits)[is_token], expected[is_token], allowed).problem:
                yield problem


def encoder(mask, lengths):
    """Microsoft's Attention, given a length for each row."""
    text = f"""(int32[batch, n] ids, {mask}[batch, n] mask) => (y) {{
        {lengths} y = com.microsoft.Attention<num_heads=1>(x, w, b, lengths) }}"""
    return parse(text, table=normal(9, 4), g=normal(4), w=normal(4, 12), b=normal(12), one=[1])


ENCODERS = {
    "summed": encoder("bool", "x = Gather(table, ids) m = Cast<to=6>(mask) lengths = ReduceSum<keepdims=0>(m, one)"),
    "fused": encoder(
        "int32", 'x, lengths = com.microsoft.EmbedLayerNormalization(ids, "", table, table, "", g, g, mask)'
    ),
}
HYBRIDS = [(dtype, k) for dtype in ("float", "float16") for k in range(len(WAYS))]


@pytest.fixture(scope="module")
def compiled():
    conversions = {(dtype, k): convert(hybrid(dtype), settings_from(WAYS[k])) for dtype, k in HYBRIDS}
    conversions |= {name: convert(model, settings_from({})) for name, model in ENCODERS.items()}
    return dict(zip(conversions, compile_all(list(conversions.values()))))


@pytest.mark.parametrize("key", HYBRIDS, ids=str)
def test_steps_equal_onnxruntimes(key, compiled):
    assert list(problems_of(compiled[key], hybrid(sliding=0))) == []


@pytest.mark.parametrize(
    ("masks", "error"),
    [
        ([[[1, 1, 1], [0, 1, 1]]], "padding before a token in row 1, but needs its padding on the right"),
        ([[[1, 0, 1]]], "padding before a token in row 0"),
        ([[[1, 2, 0]]], "a number other than 0 and 1 in row 0"),
        ([[[1, 1]], [[1, 0]]], "padding among the new tokens in row 0, but needs padding only in the first step"),
        ([[[1, 0], [1, 1]], [[1], [1]], [[0], [1]]], "padding among the new tokens in row 0"),
    ],
)
def test_a_mask_that_a_decoder_would_misread_is_an_error(masks, error, compiled):
    with pytest.raises(InputError, match=f"input `attention_mask` has {error}"):
        compiled[HYBRIDS[0]].step(len(masks[0]), list(steps_of(masks, [])))


@pytest.mark.parametrize(("name", "dtype"), [("summed", bool), ("fused", np.int32)])
def test_a_mask_that_an_encoder_would_misread_is_an_error(name, dtype, compiled):
    inputs = {"ids": np.int32([[1, 2, 3]]), "mask": np.array([[1, 1, 0]], dtype)}
    assert compare(compiled[name].run(inputs)["y"], Reference(ENCODERS[name]).run(inputs)["y"]).problem is None
    with pytest.raises(InputError, match="input `mask` has padding before a token in row 0"):
        compiled[name].run(inputs | {"mask": np.array([[0, 1, 1]], dtype)})


# onnxruntime for a processor lacks some operators of these, so each is compared with its family's `REFERENCE`.
REFERENCE = "fp32-cpu-whole"
EXPORTS = [f"{family}-fp32-cpu" for family in ("gemma2", "gemma3", "gptoss", "lfm2", "lfm2moe", "qwen35", "qwen35moe")]
EXPORTS += ["qwen3-fp32-webgpu", *(f"{family}-fp16-cuda" for family in ("gemma3", "lfm2", "qwen3", "qwen35"))]
ROUNDED_TOO_OFTEN = ["lfm2-fp16-cuda", "qwen3-fp16-cuda", "qwen35-fp16-cuda"]


def reference_for(name):
    return f"{name.partition('-')[0]}-{REFERENCE}"


@pytest.fixture(scope="module")
def exports():
    """The builder needs a newer transformers than optimum-onnx takes, so that goes into a folder of its own."""
    overlay, folder = FOLDER / "builder", FOLDER / "tiny"
    packages = ["onnxruntime-genai==0.18.0", "transformers==5.27.1", "onnx-ir"]
    install_exporter()
    once("builder", [PYTHON, "-m", "pip", "install", "--no-compile", "--upgrade", "--target", overlay, *packages])
    script = ["env", f"PYTHONPATH={overlay}", PYTHON, "-P", ROOT / "tests/support/tiny_exports.py"]
    once("tiny", [*script, folder, *EXPORTS, *set(map(reference_for, EXPORTS))])
    keys = [(name, k) for name in EXPORTS for k in range(len(WAYS))]
    conversions = [convert(folder / name / "model.onnx", settings_from(WAYS[k])) for name, k in keys]
    return folder, dict(zip(keys, compile_all(conversions)))


@pytest.mark.published
@pytest.mark.parametrize("k", range(len(WAYS)), ids=["plain", "kernels"])
@pytest.mark.parametrize("name", EXPORTS)
def test_the_builders_exports_step_like_onnxruntime(name, k, exports, request):
    if name in ROUNDED_TOO_OFTEN and not WAYS[k]["kernels"]:
        request.applymarker(pytest.mark.xfail(strict=True, reason="plain Burn rounds to f16 around each linear layer"))
    folder, models = exports
    assert list(problems_of(models[name, k], folder / reference_for(name) / "model.onnx")) == []
