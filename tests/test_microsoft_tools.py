"""What onnxruntime's own optimiser and quantisers write."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

from pyburnonnx.parity.compare import Tolerance
from tests.support.batch import compile_cases, problem_of
from tests.support.models import Case, integers, normal, parse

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
