"""Operators take an empty batch, and where ONNX allows it other empty axes, with and without the kernels."""

from dataclasses import replace

import numpy as np

from pyburnonnx.parity.reference import Reference
from tests.support.batch import agreement_test
from tests.support.models import normal, row

IMAGE, STEPS = normal(2, 4, 5, 6), normal(3, 2, 5)
SCALE, BIAS = normal(4), normal(4)

NORMS = [row("InstanceNormalization", IMAGE, SCALE, BIAS), row("GroupNormalization", IMAGE, SCALE, BIAS, num_groups=2)]
LAYERS = [
    row("BatchNormalization", IMAGE, SCALE, BIAS, BIAS, abs(SCALE)),
    row("LayerNormalization", IMAGE, normal(6), normal(6)),
    row("RMSNormalization", IMAGE, normal(6), opset=23),
    row("MeanVarianceNormalization", IMAGE),
    row("PRelu", IMAGE, normal(4, 1, 1)),
    row("Conv", IMAGE, normal(3, 4, 3, 3), normal(3)),
    row("ConvTranspose", IMAGE, normal(4, 2, 2, 2), strides=[2, 2]),
    row("MaxPool", IMAGE, kernel_shape=[2, 2]),
    row("AveragePool", IMAGE, kernel_shape=[2, 2]),
    row("MatMul", IMAGE, normal(6, 3)),
]
TWICE = [1.0, 1, 2, 2]
ON_ANY_AXIS = [
    row("Hardmax", IMAGE, axis=1),
    row("Hardmax", IMAGE, axis=2, opset=11),
    row("LRN", IMAGE, size=3),
    row("Resize", IMAGE, None, TWICE, coordinate_transformation_mode="asymmetric", nearest_mode="floor"),
    row("Resize", IMAGE, None, TWICE, mode="linear"),
    row("Resize", IMAGE, None, [1, 1, 1.5, 0.5], mode="cubic"),
    row("Resize", IMAGE, None, [1, 1, 1.5, 0.5]),
]


def both_ways(entry):
    for kernels in (False, True):
        yield entry.case(f"{entry.op}-{kernels}", stored=range(1, len(entry.inputs)), varying=[0], kernels=kernels)


def emptied(entry, axis, output_axis):
    """onnxruntime refuses some empty inputs, so the expected shape comes from a full one."""
    for case in both_ways(entry):
        y = Reference(case.model).run(case.inputs)["out0"]
        inputs, expected = {"in0": case.inputs["in0"].take([], axis)}, {"out0": y.take([], output_axis)}
        yield replace(case, name=f"{case.name}-{axis}", inputs=inputs, expected=expected)


CASES = [
    *(case for entry in NORMS + LAYERS for case in emptied(entry, 0, 0)),
    *(case for entry in NORMS for case in emptied(entry, 2, 2)),
    *(case for entry in ON_ANY_AXIS for axis in (1, 2) for case in emptied(entry, axis, axis)),
    *emptied(row("LSTM", STEPS, normal(1, 8, 5), normal(1, 8, 2), hidden_size=2), 1, 2),
    *emptied(row("GRU", STEPS, normal(1, 6, 5), normal(1, 6, 2), hidden_size=2), 0, 0),
    *(case for entry in NORMS for case in both_ways(entry)),
    row("InstanceNormalization", np.float32([[[1, 4]]]), normal(1), normal(1)).case("two elements", stored=[1, 2]),
]
test_gives_the_right_result = agreement_test(CASES)
