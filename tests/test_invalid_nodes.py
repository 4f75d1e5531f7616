"""A node whose sizes are known to be wrong is refused with the cause, and does not panic later."""

import numpy as np
import pytest

from pyburnonnx import UnsupportedModelError
from pyburnonnx.compiler import convert
from pyburnonnx.modelgen import settings_from
from tests.support.models import integers, normal, row

IMAGE, MATRIX, STEPS = normal(2, 4, 6, 6), normal(3, 4), normal(5, 2, 3)
BYTES, ZERO = integers(0, 9, 3, 4, dtype=np.uint8), np.uint8(0)
W, R = normal(1, 8, 3), normal(1, 8, 2)

CAUSES = [
    (row("GroupNormalization", IMAGE, normal(3), normal(4), num_groups=2), "scale has shape [3] where [4]"),
    (row("GroupNormalization", IMAGE, normal(3), normal(3), num_groups=2, opset=18), "scale has shape [3] where [2]"),
    (row("GroupNormalization", IMAGE, normal(4), normal(4), num_groups=3), "num_groups of 3 does not divide"),
    (row("InstanceNormalization", IMAGE, normal(4), normal(3)), "bias has shape [3]"),
    (row("InstanceNormalization", normal(4), normal(4), normal(4)), "rank 1 where at least 2"),
    (row("BatchNormalization", IMAGE, normal(4), normal(4), normal(4), normal(5)), "variance has shape [5]"),
    (row("LayerNormalization", IMAGE, normal(6), normal(5)), "bias of shape [5] does not broadcast"),
    (row("RMSNormalization", MATRIX, normal(2, 3, 4), opset=23), "scale of shape [2, 3, 4] does not broadcast"),
    (row("LRN", IMAGE, size=0), "size has the value 0"),
    (row("PRelu", IMAGE, normal(3, 1, 1)), "slope does not broadcast"),
    (row("Conv", IMAGE, normal(3, 2, 1, 1), group=2), "group of 2 does not divide"),
    (row("Conv", IMAGE, normal(3, 4, 1)), "weight has rank 3"),
    (row("Conv", IMAGE, normal(3, 4, 1, 1), normal(4)), "bias has shape [4]"),
    (row("Conv", IMAGE, normal(3, 4, 1, 1), kernel_shape=[1]), "weight has shape"),
    (row("ConvTranspose", IMAGE, normal(4, 3, 1, 1), normal(4)), "bias has shape [4] where [3]"),
    (row("ConvTranspose", IMAGE, normal(4, 3, 1, 1), output_padding=[0]), "output_padding is 1 where 2"),
    (row("DeformConv", IMAGE, normal(1, 4, 1, 1), normal(2, 3, 6, 6)), "offset has shape"),
    (row("Col2Im", normal(1, 4, 5), [3, 3], [2, 2]), "input has shape [1, 4, 5] where [?, ?, 4]"),
    (row("MaxPool", IMAGE), "'kernel_shape' is missing"),
    (row("MaxPool", IMAGE, kernel_shape=[2, 2], stride=2), "'stride' is not known"),
    (row("MaxUnpool", IMAGE, integers(0, 9, 2, 4), kernel_shape=[2, 2]), "indices has shape"),
    (row("Gemm", MATRIX, normal(4, 1), normal(3, 5)), "bias of shape [3, 5] does not broadcast"),
    (row("MatMul", MATRIX, normal(4, 2, dtype=np.float64)), "combines float32 with float64"),
    (row("Einsum", MATRIX, equation="ij->k"), "one that no input has"),
    (row("Einsum", MATRIX, equation="ii->i"), "sizes 3 and 4 must be equal"),
    (row("Det", normal(3)), "rank 1 where at least 2"),
    (row("QuantizeLinear", MATRIX, normal(3)), "scale or zero point has shape [3] where [4]"),
    (row("DequantizeLinear", BYTES, normal(3, 3), block_size=2), "has shape [3, 3] where [3, 2]"),
    (row("DequantizeLinear", BYTES, normal(4), BYTES[0, :2].copy()), "zero point is 2 where 4"),
    (row("MatMulInteger", BYTES, BYTES.T.copy(), ZERO, BYTES[0]), "second zero point of shape [4]"),
    (row("LSTM", STEPS, normal(1, 6, 3), R), "W has shape [1, 6, 3] where [1, 8, 3]"),
    (row("LSTM", STEPS, W, R, normal(1, 8)), "B has shape [1, 8] where [1, 16]"),
    (row("LSTM", STEPS, W, R, direction="bidirectional"), "where [2, 8, 3]"),
    (row("LSTM", STEPS, W, R, None, None, normal(1, 1, 2)), "initial state has shape"),
    (row("LSTM", STEPS, W, R, None, np.int32([5])), "sequence_lens has shape"),
    (row("LSTM", STEPS, W, R, None, None, None, None, normal(1, 4)), "P has shape"),
    (row("LSTM", STEPS, W, R, activations=["Relu"]), "activations is 1 where 3"),
    (row("GRU", MATRIX, normal(1, 6, 4), normal(1, 6, 2)), "input has rank 2"),
    (row("Squeeze", MATRIX, [1]), "axis 1, whose size is not 1"),
    (row("Unsqueeze", MATRIX, [0, -4]), "names an axis twice"),
    (row("Reshape", MATRIX, [3, 4, 0]), "an axis that its input lacks"),
    (row("Expand", MATRIX, [3, 5]), "do not broadcast"),
    (row("Tile", MATRIX, [1, -1]), "repeats has the value -1"),
    (row("Split", MATRIX, [1, 1], outputs=2), "do not add up"),
    (row("Split", MATRIX, outputs=2, opset=13), "does not divide"),
    (row("Pad", MATRIX, [1, 1]), "pads is 2 where 4"),
    (row("DepthToSpace", IMAGE, blocksize=3), "does not divide a size of 4"),
    (row("SpaceToDepth", IMAGE, blocksize=4), "does not divide a size of 6"),
    (row("SpaceToDepth", MATRIX, blocksize=1), "rank 2 where 4"),
    (row("Slice", MATRIX, [0, 0], [1]), "ends is 1 where 2"),
    (row("TopK", MATRIX, [5], outputs=2), "k of 5 exceeds"),
    (row("GatherElements", MATRIX, [[0, 3]]), "out of range for an axis of size 3"),
    (row("GatherElements", MATRIX, [0]), "indices has rank 1"),
    (row("GatherND", MATRIX, [[0, 4]]), "out of range for an axis of size 4"),
    (row("ScatterElements", MATRIX, [[0, 1]], normal(2, 1)), "updates has shape [2, 1] where [1, 2]"),
    (row("ScatterND", MATRIX, [[0], [1]], normal(4, 2)), "updates has shape [4, 2] where [2, 4]"),
    (row("ReverseSequence", MATRIX, [1, 1]), "sequence_lens has shape"),
    (row("Compress", MATRIX, [True], axis=2), "axis 2 is out of range"),
    (row("OneHot", integers(0, 3, 2), 3, [0.0]), "values has shape [1]"),
    (row("EyeLike", IMAGE), "rank 4 where 2"),
    (row("Trilu", normal(3)), "rank 1 where at least 2"),
    (row("Resize", IMAGE, None, [2.0, 2.0]), "scales is 2 where 4"),
    (row("GridSample", IMAGE, normal(2, 3, 3, 3)), "grid has shape"),
    (row("RoiAlign", IMAGE, normal(2, 5), [0, 0]), "rois has shape"),
    (row("NonMaxSuppression", normal(1, 3, 4), normal(1, 1, 2)), "scores has shape"),
    (row("STFT", normal(1, 9, 1), 1, normal(4), 5), "window has shape [4] where [5]"),
    (row("DFT", normal(1, 4, 2), None, 2), "real and imaginary"),
    (row("ImageScaler", IMAGE, bias=[1.0], opset=8), "bias is 1 where 4"),
]


@pytest.mark.parametrize(("node", "cause"), CAUSES, ids=[node.op for node, _ in CAUSES])
def test_is_refused_with_the_cause(node, cause):
    case = node.case("invalid", stored=range(1, len(node.inputs)))
    with pytest.raises(UnsupportedModelError) as refusal:
        convert(case.model, settings_from({}))
    assert cause in str(refusal.value)
