"""What ONNX's conformance cases leave out: stored parameters, sizes that vary, old opsets and known traps."""

import numpy as np

from tests.support.batch import agreement_test, compile_cases, variants_of
from tests.support.models import Case, integers, normal, parse, row

BIG = np.array([2**53 + 1, -(2**62) - 1, 7])
ODD = np.float32([np.nan, np.inf, -np.inf, -0.0, 1e-30, -2.5, 2.5])
IMAGE = normal(2, 4, 7, 9)
BOXES = np.float32([[0, 0.5, 1, 6.2, 5], [1, 3, 2, 30, 3], [1, -2, -2, 1.5, 1.5]])


def recurrent(op, gates, *extra, directions=1, **attributes):
    weights = [normal(directions, gates * 4, size) for size in (3, 4)]
    bias, lengths = normal(directions, 8 * gates), np.int32([5, 2])
    inputs = normal(5, 2, 3), *weights, bias, lengths, normal(directions, 2, 4), *extra
    return row(op, *inputs, outputs=2 + (op == "LSTM"), hidden_size=4, **attributes)


ROWS = [
    row("Add", BIG, BIG[::-1].copy()),
    row("Mul", BIG, 1),
    row("Div", BIG, -3),
    row("Mod", BIG, [5, 5, -3]),
    row("Mod", np.float32([1e10, -5.5, 7]), [3.0, 2.0, -2.0], fmod=1),
    row("Equal", BIG, 2**53),
    row("Add", normal(3, 1), np.zeros((2, 1, 4), np.float32)),
    row("Pow", normal(5), 3.0),
    row("Pow", np.int32([2, -3, 5]), [5, 3, 0]),
    row("Max", ODD, ODD[::-1].copy()),
    row("Min", ODD, 0.0),
    row("Clip", ODD, 1.0, -1.0),
    row("Clip", ODD),
    row("Sign", ODD[1:]),
    row("Round", ODD),
    row("Softplus", np.float32([-200, -20, 0, 20, 200])),
    row("PRelu", IMAGE, normal(9)),
    row("PRelu", IMAGE, normal(4, 1, 1)),
    row("Softmax", normal(2, 3, 4), opset=11),
    row("Hardmax", normal(2, 3, 4), axis=1, opset=11),
    row("Cast", BIG, to=6),
    row("Cast", np.float32([0, -0.5, 2.9, -2.9]), to=7),
    row("Where", normal(3, 1) > 0, ODD, 1.0),
    row("Reshape", np.zeros((2, 0, 3), np.float32), [0, 3, 0], allowzero=1),
    row("Reshape", IMAGE, [0, -1, 9]),
    row("Expand", normal(3, 1), [2, 1, 0]),
    row("Tile", normal(2, 3), [2, 0]),
    row("Concat", np.zeros((2, 0), np.int64), integers(0, 9, 2, 3), axis=1),
    row("Split", normal(7, 2), outputs=3, num_outputs=3),
    row("Slice", IMAGE, [-1, 100], [-100, 1], [3, 2], [-2, -3]),
    row("Slice", IMAGE, [5], [2], [2]),
    row("Slice", IMAGE, starts=[1], ends=[-1], axes=[3], opset=9),
    row("Pad", IMAGE, [0, 0, 3, -2, 0, 0, 1, 4], mode="reflect"),
    row("Pad", IMAGE, [0, 1, 9, 0, 0, 0, 1, 4], mode="wrap"),
    row("Pad", BIG, [1, 2], 2**53 + 1),
    row("Gather", IMAGE, [[-1, 0], [3, -7]], axis=2),
    row("Gather", IMAGE > 0, -1, axis=1),
    row("GatherElements", IMAGE, integers(-7, 7, 1, 2, 9, 3), axis=2),
    row("GatherND", IMAGE, integers(-4, 4, 2, 3, 2), batch_dims=1),
    row("ScatterElements", normal(3, 4), [[-1, 0], [-1, 2]], normal(2, 2), reduction="max"),
    row("ScatterND", normal(4, 3) > 0, [[-1], [0]], normal(2, 3) > 0),
    row("TopK", np.float32([[1, 3, 3, 1, 3, 0] * 9]), [30], outputs=2),
    row("ArgMax", np.float32([[1, 3, 3]]), axis=1, select_last_index=1),
    row("ReduceMax", np.zeros((2, 0), np.float32), [1]),
    row("ReduceMean", integers(-9, 9, 3, 4), [-1], keepdims=0),
    row("ReduceLogSumExp", np.float32([[1000, 1000], [-1000, -1001]]), [1]),
    row("CumSum", BIG, 0, exclusive=1, reverse=1),
    row("Einsum", normal(2, 3, 3), normal(3, 4), normal(4), equation="bii,ij,j->bj"),
    row("MatMul", integers(-9, 9, 2, 1, 3, 4), integers(-9, 9, 5, 4, 2)),
    row("MatMul", normal(0, 2, 3, 4), normal(1, 1, 4, 2)),
    row("MatMul", normal(0, 2, 3, 4), normal(4, 2)),
    row("LogSoftmax", normal(0, 3), axis=0),
    row("Resize", normal(1, 1, 3, 2), None, [1.0, 1.0, 1.25, 1.0], mode="linear"),
    row("Det", np.float32([[[0, 1], [1, 0]], [[1, 2], [2, 4]]])),
    row("Conv", IMAGE, normal(6, 2, 2, 3), normal(6), group=2, strides=[2, 3], auto_pad="SAME_LOWER"),
    row("Conv", IMAGE, normal(4, 1, 3, 3), group=4, pads=[0, 2, 1, 0], dilations=[2, 1]),
    row("Conv", normal(1, 2, 3, 4, 3, 4), normal(3, 2, 2, 2, 2, 2), pads=[1, 0] * 4, strides=[2, 1, 1, 2]),
    row("ConvTranspose", IMAGE, normal(4, 3, 3, 2), normal(6), group=2, strides=[2, 3], pads=[1, 0, 0, 1]),
    row("ConvTranspose", IMAGE, normal(4, 1, 3, 3), strides=[2, 2], auto_pad="SAME_LOWER"),
    row("ConvTranspose", normal(1, 2, 2, 3, 2, 2), normal(2, 3, 2, 2, 1, 2), strides=[2, 1, 1, 2]),
    row("MaxPool", IMAGE, kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 0, 1], ceil_mode=1, outputs=2),
    row("AveragePool", IMAGE, kernel_shape=[3, 2], strides=[2, 3], pads=[1, 0, 0, 1], ceil_mode=1),
    row("AveragePool", IMAGE, kernel_shape=[2, 2], dilations=[2, 3]),
    row("LpPool", IMAGE, kernel_shape=[2, 3], p=3, auto_pad="SAME_UPPER"),
    row("MaxRoiPool", IMAGE, BOXES, pooled_shape=[2, 3], spatial_scale=0.9, opset=21),
    row("RoiAlign", IMAGE, BOXES[:, 1:].copy(), [0, 1, 1], output_height=2, output_width=3, opset=16),
    row("Resize", IMAGE, None, [1.0, 1.0, 2.0, 3.0], coordinate_transformation_mode="asymmetric", nearest_mode="floor"),
    row("Resize", IMAGE, None, [1.0, 1.0, 1.7, 0.6], mode="linear"),
    row("Resize", IMAGE, None, None, [2, 4, 11, 1], mode="linear", coordinate_transformation_mode="align_corners"),
    row("Resize", IMAGE, None, None, [2, 4, 3, 4], mode="cubic", antialias=1),
    row("Resize", IMAGE, [1.0, 1.0, 0.6, 1.5], opset=10),
    row("Upsample", IMAGE, [1.0, 1.0, 2.0, 2.0], mode="linear", opset=9),
    row("GridSample", IMAGE, normal(2, 3, 5, 2), mode="cubic", padding_mode="reflection"),
    row("GridSample", IMAGE, normal(2, 3, 5, 2), padding_mode="border", align_corners=1),
    row("LayerNormalization", IMAGE, normal(7, 9), normal(7, 9), axis=2, outputs=3),
    row("LayerNormalization", normal(3, 8, dtype=np.float16) * 300, normal(8, dtype=np.float16)),
    row("InstanceNormalization", IMAGE, normal(4), normal(4)),
    row("GroupNormalization", IMAGE, normal(4), normal(4), num_groups=2),
    row("LRN", IMAGE, size=3, alpha=0.5),
    recurrent("RNN", 1, direction="reverse", activations=["LeakyRelu"], activation_alpha=[0.3]),
    recurrent("GRU", 3, directions=2, direction="bidirectional", clip=0.7),
    recurrent("GRU", 3, linear_before_reset=1),
    recurrent("LSTM", 4, normal(2, 2, 4), normal(2, 12), directions=2, direction="bidirectional"),
    recurrent("LSTM", 4, input_forget=1, clip=0.5),
    row("DFT", normal(2, 600, 1), None, 1, onesided=1),
    row("DFT", normal(2, 7, 2), 10, 1, inverse=1),
    row("STFT", normal(1, 100, 1), 7, normal(20), 20),
    row("QuantizeLinear", np.float32([0.5, 1.5, 2.5, -999, 999]), 1.0, np.int8(1)),
    row("DequantizeLinear", integers(0, 255, 40, 40, dtype=np.uint8), normal(40), integers(0, 9, 40, dtype=np.uint8)),
    row("MatMulInteger", np.full((2, 999), 255, np.uint8), np.full((999, 2), 253, np.uint8)),
    row("DynamicQuantizeLinear", np.zeros(4, np.float32), outputs=3),
]

test_equals_onnxruntime = agreement_test(variants_of(ROWS))
test_a_limit_keeps_nan_on_burn_0_21 = agreement_test(
    row(op, ODD, 0.0).case(op, stored=[1], burn_version="0.21", kernels=False) for op in ("Max", "Min")
)

FRACTIONS = {"x": np.float32([0.49999997, 0.5, 1.4, 2.5, 6.7, -0.5, -1.4, -2.5, -7.7])}
NARROWING = parse("(float[n] x) => (int32[n] y) { narrow = Cast<to=22>(x) y = Cast<to=6>(narrow) }")
test_a_cast_to_four_bits_rounds = agreement_test([Case("int4", NARROWING, FRACTIONS)])

OVERHANGING = [
    row("MaxPool", IMAGE, kernel_shape=[8, 2], strides=[2, 2], outputs=2),
    row("AveragePool", IMAGE, kernel_shape=[9, 2], strides=[3, 2]),
    row("AveragePool", IMAGE, kernel_shape=[2, 11], strides=[1, 2], pads=[0, 1, 0, 0], count_include_pad=1),
    row("LpPool", IMAGE, kernel_shape=[8, 10], strides=[2, 2]),
]
test_an_axis_a_little_shorter_than_the_pool_has_one_window = agreement_test(
    entry.case(f"{entry.op}{k}") for k, entry in enumerate(OVERHANGING)
)


def test_the_phase_at_the_highest_frequency_of_a_constant_signal_is_a_number():
    text = "(float[1, 20, 1] x) => (float[1, 11, 1] y) { f = DFT<onesided=1>(x) a, b = Split<axis=2, num_outputs=2>(f)"
    (model,) = compile_cases([Case("phase", parse(text + " q = Div(b, a) y = Atan(q) }", 18), {})])
    assert not np.isnan(model.run({"x": np.ones((1, 20, 1), np.float32)})["y"][0, -1, 0])
