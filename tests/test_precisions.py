"""In a folder, the precisions of a graph are no further graphs."""

import pytest

from pyburnonnx.frontend.exports import graphs_among

# From the most exact to the least.
ENDINGS = [
    *("", "_fp32", ".opt", "_O2", "-BF16", ".fp16", "_quantized", ".int8", "_dynamic_qint8_arm64", "_q4", "_q4_k_m"),
    *("_q4f16", "_w4a16", "_no_gather_q4", "-3bit", "_q2", "_q2f16", "_q1", "_q1f16"),
]


def chosen(*stems):
    return [file.removesuffix(".onnx") for file in graphs_among([f"{stem}.onnx" for stem in stems], None)]


@pytest.mark.parametrize("best", range(len(ENDINGS)))
def test_the_most_exact_is_chosen(best):
    (stem,) = chosen(*(f"onnx/model{ending}" for ending in ENDINGS[best:]))
    assert stem == f"onnx/model{ENDINGS[best]}"


@pytest.mark.parametrize(
    ("stems", "graphs"),
    [
        ("tiny-decoder tiny-decoder.int8 tiny-encoder.int8", "tiny-decoder tiny-encoder.int8"),
        ("net_int8_decoder net_int8_encoder net_fp16_encoder", "net_fp16_encoder net_int8_decoder"),
        ("decoder_model decoder_model_merged_q2 decoder_model_merged_q1", "decoder_model_merged_q2"),
        ("int8_left int8_right left", "int8_right left"),
        (
            "seq2seq seq2 pitch pitch_f0 net_opt_125m net_opt_350m",
            "net_opt_125m net_opt_350m pitch pitch_f0 seq2 seq2seq",
        ),
    ],
)
def test_other_graphs_stay(stems, graphs):
    assert chosen(*stems.split()) == graphs.split()
