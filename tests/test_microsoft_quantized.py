"""The quantised operators of `com.microsoft`, one node at a time."""

import ml_dtypes
import numpy as np

from pyburnonnx.parity.reference import Reference
from tests.support.batch import agreement_test, compile_cases, problem_of, variants_of
from tests.support.microsoft import codes, like_equivalents, node, refusal_test
from tests.support.models import integers, normal

X, IDS = normal(2, 3, 32), np.int32([[1, 1, 0], [1, 1, 1]])
IN, OTHER, OUT = (0.037, np.uint8(100)), (0.0219, np.uint8(9)), (0.04131, np.uint8(120))
SIGNED_IN, SIGNED_OUT = (0.037, np.int8(-9)), (0.04131, np.int8(3))
IMAGES = codes(2, 3, 6, 6)
POOL = {"kernel_shape": [3, 3], "strides": [2, 2]}
ON_ACTIVATIONS = [
    node("QLinearSigmoid", IMAGES, *IN, 1 / 256, np.uint8(0)),
    node("QLinearSigmoid", codes(4, 5, dtype=np.int8), 0.037, None, 1 / 100, np.int8(0)),
    node("QLinearLeakyRelu", IMAGES, *IN, *OUT, alpha=0.3),
    *(node("QLinearSoftmax", codes(4, 5), *IN, step, np.uint8(0), opset=13) for step in (1 / 256, 1 / 255, 0.0031)),
    node("QLinearSoftmax", codes(2, 3, 4), *IN, 1 / 256, np.uint8(0), opset=11),
    *(node("QLinearSoftmax", codes(2, 3, 4), *IN, 1 / 256, np.uint8(0), opset=opset, axis=1) for opset in (11, 13)),
    node("QLinearSoftmax", np.int8([[127, -128], [3, 9]]), 0.1, np.int8(0), 1 / 256, np.int8(-128), opset=13),
    node("QLinearAdd", codes(2, 3), *IN, codes(3), *OTHER, *OUT),
    node("QLinearMul", codes(2, 1, dtype=np.int8), *SIGNED_IN, codes(3, dtype=np.int8), *SIGNED_IN, 0.2131, np.int8(3)),
    node("QLinearConcat", *OUT, codes(2, 3), *IN, codes(2, 1), *OUT, axis=-1),
    node("QLinearWhere", IDS > 0, codes(2, 3), *IN, codes(3), *OTHER, *OUT),
    *(node("QLinearGlobalAveragePool", IMAGES, *IN, *OUT, channels_last=last) for last in (0, 1)),
    *(
        node("QLinearAveragePool", IMAGES, *IN, *OUT, **POOL, pads=[1] * 4, ceil_mode=up, count_include_pad=counts)
        for up in (0, 1)
        for counts in (0, 1)
    ),
    *(
        node("QLinearAveragePool", IMAGES, *IN, *OUT, **POOL, auto_pad=padding, ceil_mode=1, count_include_pad=1)
        for padding in ("SAME_LOWER", "VALID")
    ),
    node(
        "QLinearAveragePool", codes(2, 7, 3, dtype=np.int8), *SIGNED_IN, *SIGNED_OUT, kernel_shape=[2], channels_last=1
    ),
    node("NhwcMaxPool", codes(2, 6, 6, 3), **POOL, pads=[1, 0, 1, 1], ceil_mode=1),
    node("NhwcMaxPool", codes(2, 7, 3, dtype=np.int8), kernel_shape=[2], dilations=[2]),
    node("NhwcMaxPool", codes(2, 6, 6, 3, dtype=np.int8), **POOL, auto_pad="SAME_UPPER"),
    node(
        "QLinearConv",
        *(codes(1, 5, 5, 4), *IN, codes(2, 2, 2, 2), [0.001, 0.002], np.uint8(128), *OUT, np.int32([900, -50])),
        channels_last=1,
        group=2,
        pads=[1, 0, 0, 1],
    ),
    node("QGemm", codes(3, 4), *IN, codes(5, 4), *OTHER, np.int32([1, 2, 3, 4, 5]), transB=1),
    node("QGemm", codes(4, 3), *IN, codes(4, 2), [0.01, 0.02], codes(2), None, *OUT, transA=1, alpha=0.3),
    node("MatMulIntegerToFloat", codes(2, 3, 4), codes(4, 2), 0.1, normal(2), np.uint8(9), codes(2), normal(2)),
    node("MatMulIntegerToFloat", codes(2, 3, 4), codes(2, 4, 2), 0.1, normal(2, 1, 2)),
    node("DynamicQuantizeMatMul", X, codes(32, 4), normal(4), codes(4), normal(4)),
    node("DynamicQuantizeMatMul", X, codes(32, 4, dtype=np.int8) // 2, 0.1),
    node("QuantizeLinear", X, [0.1, 0.2, 0.3], np.int16([1, 2, 3]), axis=1),
    node("DequantizeLinear", codes(2, 3), [0.1, 0.2], codes(2), axis=0),
    node(
        "QEmbedLayerNormalization",
        *(IDS * 3, IDS, codes(5, 8), codes(5, 8), codes(2, 8), codes(8), codes(8), IDS),
        *(0.1, 0.2, 0.3, 0.01, 0.02, *codes(5)),
        outputs=2,
    ),
    node(
        "QEmbedLayerNormalization",
        *(IDS * 3, None, codes(5, 8), codes(5, 8), None, codes(8), codes(8), None),
        *(0.1, 0.2, None, 0.01, 0.02, *codes(2), None, *codes(2)),
        epsilon=0.5,
        outputs=2,
    ),
]

A, B, SCALES, GROUPS = normal(2, 40), codes(5, 3, 8), normal(5, 3), integers(0, 3, 40, dtype=np.int32)
SIZES = {"K": 40, "N": 5, "block_size": 16}
BYTES = codes(6, 16)
IN_BLOCKS = [
    node("MatMulNBits", A, B, normal(15), codes(10), None, normal(5), **SIZES),
    node("MatMulNBits", A[0], B, SCALES, accuracy_level=1, **SIZES),
    node("MatMulNBits", A, B, SCALES, normal(5, 3) + 8, **SIZES),
    node("MatMulNBits", A, B, SCALES, None, GROUPS, normal(5), **SIZES),
    node("MatMulNBits", A, B, SCALES, normal(5, 3) + 8, GROUPS, **SIZES),
    node("MatMulNBits", A, B[:0], SCALES, None, None, normal(5), **SIZES),
    node("MatMulNBits", A, codes(5, 3, 4), SCALES, bits=2, **SIZES),
    node("MatMulNBits", A, codes(5, 3, 4), SCALES, codes(5, 1), bits=2, **SIZES),
    node("MatMulNBits", A, codes(5, 3, 16), SCALES, codes(5, 3), bits=8, **SIZES),
    node("MatMulNBits", X, codes(5, 1, 32), normal(5, 1), K=32, N=5, block_size=32, bits=8),
    node("MatMulNBits", A.astype(np.float16), B, SCALES.astype(np.float16), codes(10), **SIZES),
    *(node("MatMulBnb4", X, codes(80), normal(10), K=32, N=5, block_size=16, quant_type=kind) for kind in (0, 1)),
    node("MatMulBnb4", normal(2, 7), codes(18), normal(3), K=7, N=5, block_size=16, quant_type=1, training_mode=1),
    node("GatherBlockQuantized", BYTES, [[5, -1], [0, 2]], normal(6, 2), codes(6, 1), block_size=16),
    node("GatherBlockQuantized", BYTES, [1, 6, -7, -6], normal(6, 2), block_size=16),
    node("GatherBlockQuantized", BYTES, 3, normal(6, 4), codes(6, 1), block_size=16, bits=2),
    node("GatherBlockQuantized", codes(6, 2, 40), [4], normal(6, 2, 3), block_size=16, bits=8, quantize_axis=-1),
    node(
        "GatherBlockQuantized", codes(6, 2, 24), [4, 1], normal(6, 2, 3), codes(6, 2, 2), block_size=16, quantize_axis=2
    ),
]
ROWS = ON_ACTIVATIONS + IN_BLOCKS


def nibbles(*shape, dtype=ml_dtypes.int4):
    return integers(0, 16, *shape).astype(dtype)


def in_fp8(*shape):
    return normal(*shape).astype(ml_dtypes.float8_e4m3fn)


# Types that NumPy cannot hand to onnxruntime, so that they must be stored.
NARROW = [
    node("GatherBlockQuantized", nibbles(5, 32), np.int32([1, 5, -6]), normal(5, 2), block_size=16),
    node("GatherBlockQuantized", nibbles(5, 20, dtype=ml_dtypes.uint4), [[1], [-2]], normal(5, 2), block_size=16),
    node(
        "GatherBlockQuantized", nibbles(3, 40), [39, 40, -9], normal(3, 3), nibbles(3, 3), block_size=16, gather_axis=1
    ),
    node(
        "GatherBlockQuantized",
        *(nibbles(20, 3), [2, 0], normal(2, 3), nibbles(2, 3)),
        block_size=16,
        gather_axis=-1,
        quantize_axis=0,
    ),
    node("GatherBlockQuantized", in_fp8(5, 32), [[3, -1], [0, 7]], normal(1, 1), block_size=0),
    node("GatherBlockQuantized", in_fp8(5, 32), [3, -1], normal(5, 1), block_size=0),
    node("GatherBlockQuantized", in_fp8(5, 32), [3, -1], normal(1, 2), block_size=16),
]
NARROW_CASES = [entry.case(f"narrow{k}", stored=[0, *range(2, len(entry.inputs))]) for k, entry in enumerate(NARROW)]

# With groups, onnxruntime ignores zero points that are packed.
ZEROS = integers(0, 16, 5, 4, dtype=np.uint8)
WITH_GROUPS = [
    node("MatMulNBits", A, B, SCALES, zeros, GROUPS, **SIZES)
    for zeros in (ZEROS[:, ::2] + 16 * ZEROS[:, 1::2], ZEROS[:, :3].astype(np.float32))
]
test_equals_onnxruntime = agreement_test([*variants_of(ROWS), *NARROW_CASES, *like_equivalents([WITH_GROUPS])])


def lstm(*optional, directions=1, scales=(), **attributes):
    """Of four steps, three rows, five features and two hidden units."""
    scale, zero = np.full((directions, *scales), 0.01, np.float32), np.full((directions, *scales), 128, np.uint8)
    scale *= 1 + normal(*scale.shape) / 4
    weights, optional = (codes(directions, 5, 8), codes(directions, 2, 8)), [*optional, *[None] * 5][:5]
    inputs = normal(4, 3, 5), *weights, *optional, scale, zero, scale / 2, zero
    return node("DynamicQuantizeLSTM", *inputs, hidden_size=2, outputs=3, **attributes)


def on_one_thread(case, monkeypatch):
    """onnxruntime quantises the state of each thread's rows apart."""
    monkeypatch.setenv("RAYON_NUM_THREADS", "1")
    case.expected = Reference(case.model).run(case.inputs)
    return case


LSTMS = [
    lstm(),
    lstm(normal(1, 16), None, normal(1, 3, 2), normal(1, 3, 2), normal(1, 6), direction="reverse", clip=0.7),
    lstm(normal(2, 16), np.int32([3, 1, 2]), directions=2, scales=[8], direction="bidirectional"),
    lstm(
        input_forget=1, activations=["HardSigmoid", "Tanh", "Softsign"], activation_alpha=[0.3], activation_beta=[0.4]
    ),
]


def test_dynamic_lstm_equals_onnxruntime(monkeypatch):
    cases = [on_one_thread(case, monkeypatch) for case in variants_of(LSTMS)]
    problems = [problem_of(case, compiled) for case, compiled in zip(cases, compile_cases(cases))]
    assert problems == [None] * len(cases)


test_is_refused = refusal_test(
    [
        (node("QLinearSigmoid", IMAGES, [0.1, 0.2, 0.3], None, 0.1), "not a single value"),
        (node("QLinearConcat", *OUT, IMAGES, 0.1, axis=0), "not every tensor"),
        (node("QGemm", IMAGES, *IN, IMAGES, *IN), "its A has rank 4"),
        (node("NhwcMaxPool", codes(2, 3), kernel_shape=[2]), "no spatial axis"),
        (node("MatMulNBits", A, B, SCALES, K=40, N=5, block_size=0), "not a power of two"),
        (node("MatMulNBits", X, B, SCALES, **SIZES), "does not have 40 features"),
        (node("MatMulNBits", A, B, SCALES, bits=3, **SIZES), "bits is '3'"),
        (node("MatMulBnb4", A, codes(9), normal(13), quant_type=0, **SIZES), "its B has size 9 and not 100"),
        (node("MatMulBnb4", A, codes(100), normal(13), quant_type=0, transB=0, **SIZES), "transB is '0'"),
        (node("GatherBlockQuantized", BYTES, [1], normal(6, 3), block_size=16), "scales do not fit"),
        (lstm(direction="bidirectional"), "its W has size 1 and not 2"),
    ]
)
