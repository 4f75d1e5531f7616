"""The operators that onnxruntime writes for one processor's layout of images in memory."""

from typing import NoReturn

from pyburnonnx.errors import Refusal
from pyburnonnx.ops.registry import operator

POOLS = "AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool"


@operator("Conv", "ReorderInput", "ReorderOutput", "Upsample", *POOLS, domain="com.microsoft.nchwc")
def refuse(*inputs: object, **attributes: object) -> NoReturn:
    raise Refusal(
        "onnxruntime saved this model for one processor's memory layout; convert the original, "
        "or save it with graph_optimization_level = ORT_ENABLE_EXTENDED"
    )
