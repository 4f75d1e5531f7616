"""DequantizePacked, for GGUF's formats with blocks of 32 elements."""

import math

import numpy as np

from pyburnonnx.algebra.homes import constant, device
from pyburnonnx.algebra.movement import concat, crop, flatten, reshape, take
from pyburnonnx.algebra.pointwise import cast
from pyburnonnx.ir.dtypes import F32, I8, I32, DType
from pyburnonnx.ir.values import Value
from pyburnonnx.ops import check
from pyburnonnx.ops.registry import one_of, operator

BLOCK = 32
BYTES = {"q4_0": 18, "q4_1": 20, "q5_0": 22, "q5_1": 24, "q8_0": 34, "q8_1": 36, "iq4_nl": 18, "mxfp4": 17}
NON_LINEAR = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113]
EVERY_BYTE = np.arange(256)


def _look_up(table: object, codes: Value) -> Value:
    return take(constant(table, F32), 0, codes)


def _half_at(blocks: Value, offset: int) -> Value:
    codes = crop(blocks, 1, offset, offset + 1) + crop(blocks, 1, offset + 1, offset + 2) * 256
    return _look_up(np.arange(2**16, dtype=np.uint16).view(np.float16), codes)


@operator("DequantizePacked")
def dequantize_packed(x: Value, *, format: str, shape: list[int], output_dtype: int = F32.value) -> Value:
    width = one_of("format", format, {f"gguf:{name}": size for name, size in BYTES.items()})
    name, dtype = format.removeprefix("gguf:"), DType.from_code(output_dtype)
    check.at_least("shape", 0, *shape)
    if 0 in shape:
        return constant(np.zeros(shape), dtype)
    check.divides("block size", BLOCK, math.prod(shape))
    blocks = cast(reshape(device(x), (math.prod(shape) // BLOCK, width)), I32)
    scale = _look_up(np.exp2(EVERY_BYTE - 128.0), crop(blocks, 1, 0, 1)) if name == "mxfp4" else _half_at(blocks, 0)
    if name.startswith("q8"):
        return cast(reshape(cast(cast(crop(blocks, 1, width - BLOCK, width), I8), F32) * scale, shape), dtype)
    codes = crop(blocks, 1, width - BLOCK // 2, width)
    doubled_fp4 = np.arange(16, dtype=np.uint8).view(DType.F4E2M1.numpy).astype(np.float32) * 2
    levels = np.asarray({"iq4_nl": NON_LINEAR, "mxfp4": doubled_fp4}.get(name, range(16)))
    steps = concat([_look_up(levels[nibble], codes) for nibble in (EVERY_BYTE & 15, EVERY_BYTE >> 4)], 1)
    if name.startswith("q5"):
        fifth_bits = crop(blocks, 1, width - BLOCK // 2 - 4, width - BLOCK // 2)
        steps += flatten(_look_up((EVERY_BYTE[:, None] >> np.arange(8) & 1) * 16, fifth_bits), 1)
    values = (steps - {"q4_0": 8, "q5_0": 16}.get(name, 0)) * scale
    return cast(reshape(values + _half_at(blocks, 2) if name.endswith("_1") else values, shape), dtype)
