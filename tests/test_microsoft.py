"""The operators of `com.microsoft`: single nodes, and what onnxruntime's own tools write."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

from pyburnonnx.parity.compare import Tolerance
from tests.support.batch import agreement_test, compile_cases, problem_of, variants_of
from tests.support.models import Case, integers, normal, parse, row


def node(op, *inputs, **attributes):
    return row(f"com.microsoft.{op}", *inputs, **attributes)


def codes(*shape):
    return integers(0, 256, *shape, dtype=np.uint8)


X, MASK = normal(2, 3, 32), np.int32([[1, 1, 0], [1, 1, 1]])
TABLES = normal(16, 8), normal(16, 8)
HEADS = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3}
CACHE = normal(2, 2, 5, 16), normal(2, 2, 5, 16)
STEP = normal(2, 1, 64), normal(2, 1, 32), normal(2, 1, 32), *CACHE, np.int32([5, 3]), np.int32(6)
PROMPT = normal(2, 3, 128), None, None, *(part[:, :, :0] for part in CACHE), np.int32([2, 2]), np.int32(3)
ROWS = [
    node("BiasGelu", X, normal(32)),
    node("FastGelu", X, normal(32)),
    node("QuickGelu", X),
    node("FusedMatMul", normal(3, 2, 5), normal(2, 4, 5), transBatchA=1, transB=1, alpha=0.5),
    node("FusedGemm", normal(3, 4), normal(4, 5), normal(5), activation="LeakyRelu", activation_alpha=0.2),
    node("FusedConv", normal(1, 2, 5, 5), normal(3, 2, 2, 2), activation="HardSigmoid", activation_params=[0.1, 0.4]),
    node("SkipLayerNormalization", X, normal(3, 32), normal(32), normal(32), normal(32)),
    node("SkipSimplifiedLayerNormalization", X, normal(2, 3, 32), normal(32), epsilon=1e-5),
    row("SimplifiedLayerNormalization", X, normal(32)),
    node(
        "EmbedLayerNormalization",
        MASK * 3,
        MASK,
        *(normal(5, 8) for _ in range(3)),
        normal(8),
        normal(8),
        MASK,
        outputs=3,
    ),
    node("Attention", X, normal(32, 48) / 4, normal(48), MASK, num_heads=2),
    node("Attention", X, normal(32, 48) / 4, normal(48), np.int32([2, 3]), num_heads=2, scale=0.2),
    node("Attention", X, normal(32, 48) / 4, normal(48), np.int32([3, 3, 1, 0]), num_heads=2),
    node(
        "Attention",
        X,
        normal(32, 48) / 4,
        normal(48),
        None,
        normal(2, 2, 2, 4, 8),
        num_heads=2,
        unidirectional=1,
        outputs=2,
    ),
    node(
        "MultiHeadAttention", X, normal(2, 3, 32), normal(2, 3, 16), normal(80), MASK, normal(1, 2, 3, 3), num_heads=2
    ),
    node("MultiHeadAttention", X, X, X, None, None, None, *CACHE, num_heads=2, unidirectional=1, outputs=3),
    node("GroupQueryAttention", *STEP, *TABLES, do_rotary=1, **HEADS),
    node("GroupQueryAttention", *STEP, local_window_size=2, softcap=2.0, **HEADS),
    node("GroupQueryAttention", *STEP, smooth_softmax=1, **HEADS),
    node("GroupQueryAttention", *PROMPT, *TABLES, do_rotary=1, rotary_interleaved=1, **HEADS),
    node("RotaryEmbedding", X, [2], *TABLES),
    node(
        "RotaryEmbedding",
        normal(2, 2, 3, 24),
        integers(0, 16, 2, 3),
        *TABLES,
        rotary_embedding_dim=16,
        num_heads=2,
        interleaved=1,
    ),
    node(
        "MatMulNBits", normal(2, 40), codes(5, 3, 8), normal(15), codes(10), None, normal(5), K=40, N=5, block_size=16
    ),
    node("MatMulNBits", X, codes(5, 1, 32), normal(5, 1), K=32, N=5, block_size=32, bits=8),
    node("GatherBlockQuantized", codes(6, 16), [[5, -1], [0, 2]], normal(6, 2), codes(6, 1), block_size=16),
    node("DynamicQuantizeMatMul", X, codes(32, 4), normal(4), codes(4), normal(4)),
    node("QGemm", codes(3, 4), 0.1, np.uint8(9), codes(5, 4), 0.2, np.uint8(99), np.int32([1, 2, 3, 4, 5]), transB=1),
    node("QLinearWhere", MASK > 0, codes(2, 3), 0.1, np.uint8(9), codes(2, 3), 0.3, np.uint8(9), 0.7, np.uint8(5)),
]
# The size of a head must be known at conversion.
test_equals_onnxruntime = agreement_test(
    [case for case in variants_of(ROWS) if "Attention" not in case.name or case.name.endswith("given")]
)

NETWORK = parse(
    """(float[n,3,8,8] x) => (float[n,4] y) {
        a = Conv<pads=[1,1,1,1]>(x, first, bias)
        b = LeakyRelu(a)
        c = Conv<pads=[1,1,1,1]>(b, second)
        d = Relu(c)
        e = Add(d, b)
        f = Sigmoid(e)
        g = Mul(e, f)
        h = Concat<axis=1>(g, b)
        i = AveragePool<kernel_shape=[2,2]>(h)
        j = GlobalAveragePool(i)
        k = Flatten(j)
        l = Gemm(k, dense, shift)
        m = MatMul(l, last)
        y = Softmax(m)
    }""",
    first=normal(8, 3, 3, 3) / 4, bias=normal(8), second=normal(8, 8, 3, 3) / 8,
    dense=normal(16, 32) / 4, shift=normal(32), last=normal(32, 4) / 8,
)  # fmt: skip
IMAGES = {"x": normal(4, 3, 8, 8)}
TOKENS = {
    "input_ids": integers(0, 30000, 2, 9),
    "attention_mask": np.tri(2, 9, 7, np.int64),
    "token_type_ids": np.zeros((2, 9), np.int64),
}


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.batches = iter([IMAGES])

    def get_next(self):
        return next(self.batches, None)


def optimised(source, target):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(target)
    onnxruntime.InferenceSession(source, options)


def in_four_bits(source, target):
    quantizer = MatMulNBitsQuantizer(
        onnx.version_converter.convert_version(onnx.load(source), 21),
        block_size=32,
        op_types_to_quantize=("MatMul", "Gather"),
    )
    quantizer.process()
    onnx.save(quantizer.model.model, target)


def static(form):
    def quantize(source, target):
        quantization.quantize_static(
            source,
            target,
            Calibration(),
            form,
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            reduce_range=True,
        )

    return quantize


def dynamic(source, target):
    quantization.quantize_dynamic(source, target, weight_type=quantization.QuantType.QUInt8)


ONE_STEP = Tolerance(0, 0, 1.01 / 255)  # the output is quantised in steps of 1/255, and a tie may round either way


@pytest.mark.parametrize(
    ("tool", "is_text", "written", "tolerance"),
    [
        (optimised, True, {"BiasGelu", "FusedMatMul"}, None),
        (optimised, False, {"FusedConv"}, None),
        (in_four_bits, True, {"MatMulNBits", "GatherBlockQuantized"}, None),
        (
            static(quantization.QuantFormat.QOperator),
            False,
            {"QLinearConv", "QLinearAdd", "QGemm", "QLinearSoftmax"},
            ONE_STEP,
        ),
        (static(quantization.QuantFormat.QDQ), False, {"DequantizeLinear"}, ONE_STEP),
        (dynamic, False, {"ConvInteger", "MatMulInteger"}, None),
    ],
)
def test_what_onnxruntime_writes(tool, is_text, written, tolerance, minilm, tmp_path):
    onnx.save(onnx.load(minilm) if is_text else NETWORK, tmp_path / "source.onnx")
    tool(tmp_path / "source.onnx", tmp_path / "target.onnx")
    case = Case("written", onnx.load(tmp_path / "target.onnx"), TOKENS if is_text else IMAGES)
    assert written <= {node.op_type for node in case.model.graph.node}
    assert problem_of(case, *compile_cases([case]), tolerance) is None
