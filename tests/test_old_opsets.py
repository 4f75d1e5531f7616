"""The attributes and defaults of old opsets, and the operators that ONNX has retired."""

from dataclasses import replace

import numpy as np

from tests.support.batch import agreement_test, variants_of
from tests.support.models import normal, row

IMAGE, MATRIX = normal(2, 3, 6, 5), normal(3, 4)
ENDLESS = np.float32([np.inf, -np.inf, np.nan, 1])
STATISTICS = normal(3), normal(3), normal(3), abs(normal(3))
BY_POSITION = [abs(normal(3, 6, 5)) for _ in range(4)]

ROWS = [
    row("Affine", MATRIX, alpha=0.1, beta=2.0, opset=8),
    row("Scale", MATRIX, scale=3.0, opset=8),
    row("ScaledTanh", MATRIX, alpha=1.5, beta=2.0, opset=8),
    row("ParametricSoftplus", MATRIX * 50, alpha=1.5, beta=2.0, opset=8),
    row("ImageScaler", IMAGE, bias=[1.0, 2.0, 3.0], scale=0.5, opset=8),
    row("Crop", IMAGE, border=[1, 2, 2, 0], opset=8),
    row("Crop", IMAGE, border=[1, 2, 0, 0], scale=[1, 3], opset=8),
    row("DynamicSlice", IMAGE, [1], [-1], [2], opset=9),
    row("MeanVarianceNormalization", IMAGE, opset=8),
    row("MeanVarianceNormalization", IMAGE, across_channels=1, opset=8),
    row("MeanVarianceNormalization", IMAGE, normalize_variance=0, opset=8),
    row("BatchNormalization", IMAGE, *STATISTICS, outputs=5, momentum=0.7, opset=9),
    row("BatchNormalization", IMAGE, *BY_POSITION, spatial=0, opset=7),
    row("Clip", ENDLESS, opset=7),
    row("Clip", ENDLESS, min=0.0, opset=7),
    row("Clip", ENDLESS, max=0.0, opset=7),
    row("AveragePool", IMAGE, kernel_shape=[3, 3], pads=[1, 1, 1, 1], opset=7),
    row("MaxPool", IMAGE, kernel_shape=[2, 2], storage_order=1, outputs=2, opset=8),
    row("LpPool", IMAGE, kernel_shape=[2, 2], opset=7),
    row("ConvTranspose", IMAGE, normal(3, 1, 3, 2), strides=[2, 2], output_shape=[12, 9], opset=7),
    row("ConvTranspose", IMAGE, normal(3, 1, 3, 3), strides=[2, 2], auto_pad="SAME_UPPER", opset=7),
    row("PRelu", IMAGE, normal(3, 1, 1), opset=7),
    row("Gemm", MATRIX, normal(2, 4), normal(2), transB=1, beta=0.5, opset=7),
    row("LogSoftmax", IMAGE, opset=7),
    row("Softmax", IMAGE, axis=-2, opset=11),
    row("Pad", MATRIX, pads=[1, 0, 0, 2], value=1.5, opset=7),
    row("Pad", MATRIX, pads=[1, 0, 0, 2], mode="reflect", opset=7),
    row("Slice", MATRIX, starts=[1, 0], ends=[9, -1], opset=7),
    row("Split", MATRIX, split=[1, 3], axis=1, outputs=2, opset=7),
    row("Split", MATRIX, axis=1, outputs=2, opset=7),
    row("Unsqueeze", MATRIX, axes=[3, 0], opset=7),
    row("TopK", MATRIX, k=2, outputs=2, opset=7),
    row("ReduceSum", IMAGE, opset=7),
    row("ReduceL2", IMAGE, axes=[1, -1], keepdims=0, opset=11),
    row("Scatter", MATRIX, [[2, 0]], normal(1, 2), opset=9),
    row("Upsample", IMAGE, scales=[1.0, 1.0, 1.5, 2.0], opset=7),
    row("Upsample", IMAGE, scales=[1.0, 1.0, 1.5, 2.0], mode="linear", opset=7),
    row("Resize", IMAGE, [1.0, 1.0, 0.6, 1.5], mode="linear", opset=10),
    row("RoiAlign", IMAGE, np.float32([[0.5, 1, 4, 3]]), [1], output_height=2, opset=10),
    row("GridSample", IMAGE, normal(2, 2, 2, 2), mode="bicubic", opset=16),
    row("DFT", normal(1, 4, 3, 1), opset=17),
    row("QuantizeLinear", MATRIX, 0.1, opset=10),
    row("GroupNormalization", normal(2, 4, 3), normal(2), normal(2), num_groups=2, opset=18),
]
test_equals_onnxruntime = agreement_test(variants_of(ROWS))

# onnxruntime has no kernels for most of opset 6, and leaves Dropout's mask empty before opset 12.
BY_DEFINITION = [
    (row("Dropout", MATRIX, outputs=2, opset=7), [MATRIX, np.ones_like(MATRIX)]),
    (row("Dropout", MATRIX, outputs=2, opset=10), [MATRIX, np.ones(MATRIX.shape, bool)]),
    (row("Upsample", IMAGE, height_scale=2.0, width_scale=3.0, opset=6), [IMAGE.repeat(2, 2).repeat(3, 3)]),
    (row("Sub", MATRIX, MATRIX[:, 0].copy(), broadcast=1, axis=0, opset=6), [MATRIX - MATRIX[:, :1]]),
    (row("Pow", MATRIX, np.float32([1, 2, 3]), broadcast=1, axis=0, opset=6), [MATRIX ** np.float32([[1], [2], [3]])]),
    (row("PRelu", -abs(IMAGE), STATISTICS[0], opset=6), [-abs(IMAGE) * STATISTICS[0][:, None, None]]),
]
test_equals_the_definition = agreement_test(
    replace(entry.case(f"{entry.op}{entry.opset}"), expected={f"out{k}": y for k, y in enumerate(outputs)})
    for entry, outputs in BY_DEFINITION
)
