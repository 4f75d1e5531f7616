"""Operators that are expanded through their function bodies, in the types for which ONNX's own bodies are wrong."""

from dataclasses import replace

import ml_dtypes
import numpy as np
from onnx import TensorProto

from tests.support.batch import agreement_test
from tests.support.models import normal, row

IMAGE = normal(2, 3, 4, 5, dtype=np.float64)
SIGNED, UNSIGNED = [np.int8, np.int16, np.int32, np.int64], [np.uint8, np.uint16, np.uint32, np.uint64]

ROWS = [
    *(row("Shrink", np.array([-7, -3, -2, 0, 2, 3, 8], dtype), bias=1.5, lambd=2.5) for dtype in SIGNED),
    *(row("Shrink", np.array([0, 2, 3, 8], dtype), bias=bias, lambd=2.5) for dtype in UNSIGNED for bias in (1.0, -1.5)),
    row("Shrink", np.int32([-7, -1, 0, 1, 8]), bias=-2.0, lambd=-0.5),
    row("Shrink", np.int8([-128, 0, 127]), lambd=300.0),
    row("Shrink", np.float16([-0.3, 0.2998, 0.3]), lambd=0.3),
    row("Shrink", IMAGE, bias=0.25),
    row("MeanVarianceNormalization", np.float32(IMAGE), opset=13),
    row("CenterCropPad", IMAGE, [3, 8], axes=[2, 3]),
    row("BlackmanWindow", np.int32(10), output_datatype=TensorProto.INT32),
    row("BlackmanWindow", np.int64(9), output_datatype=TensorProto.UINT8, periodic=0),
    row("HannWindow", np.int32(10), output_datatype=TensorProto.INT64),
    row("HammingWindow", np.int32(10), output_datatype=TensorProto.INT64),
]
test_equals_onnxruntime = agreement_test(entry.case(f"{entry.op}{k}") for k, entry in enumerate(ROWS))


def standardised(dtype, opset):
    x = (IMAGE * 300).astype(dtype)
    wide = x.astype(np.float64)
    y = (wide - wide.mean((0, 2, 3), keepdims=True)) / wide.std((0, 2, 3), keepdims=True)
    return row("MeanVarianceNormalization", x, opset=opset), y.astype(dtype)


def attended(dtype):
    query, key, value = normal(1, 2, 3, 4), normal(1, 2, 5, 4), normal(1, 2, 5, 4, dtype=dtype)
    weights = np.exp(query @ key.swapaxes(2, 3) / 2)
    return row("Attention", query, key, value, opset=23), weights / weights.sum(3, keepdims=True) @ np.float32(value)


BY_DEFINITION = [
    *(standardised(dtype, opset) for dtype in (np.float16, ml_dtypes.bfloat16, np.float64) for opset in (13, 29)),
    *map(attended, (np.float16, np.float64)),
    (row("CenterCropPad", np.int8([1, 2, 3, 4]), np.int32([2])), np.int8([2, 3])),
    (row("Shrink", np.int64([2**53 + 2, 0]), bias=1.0), np.int64([2**53 + 1, 0])),
]
test_equals_the_definition = agreement_test(
    replace(entry.case(f"{entry.op}{k}"), expected={"out0": y}) for k, (entry, y) in enumerate(BY_DEFINITION)
)
