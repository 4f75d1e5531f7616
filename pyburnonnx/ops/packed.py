"""DequantizePacked, for those of GGUF's formats that need no codebook."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from pyburnonnx.algebra.homes import constant, device
from pyburnonnx.algebra.movement import concat, crop, flatten, reshape, swap_axes, take, unsqueeze
from pyburnonnx.algebra.pointwise import cast
from pyburnonnx.ir import sizes
from pyburnonnx.ir.dtypes import F32, I8, I32, Array, DType
from pyburnonnx.ir.values import Value
from pyburnonnx.ops import check
from pyburnonnx.ops.casts import bit_cast
from pyburnonnx.ops.registry import one_of, operator

NON_LINEAR = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])
DOUBLED_FP4 = np.arange(16, dtype=np.uint8).view(DType.F4E2M1.numpy).astype(np.float32) * 2
EVERY_BYTE = np.arange(256)


def _look_up(table: object, codes: Value) -> Value:
    return take(constant(table, F32), 0, codes)


def _half_at(blocks: Value, offset: int) -> Value:
    codes = crop(blocks, 1, offset, offset + 1) + crop(blocks, 1, offset + 1, offset + 2) * 256
    return _look_up(np.arange(2**16, dtype=np.uint16).view(np.float16), codes)


def _signed(blocks: Value, start: int, stop: int) -> Value:
    return cast(cast(crop(blocks, 1, start, stop), I8), F32)


def _digits(bits: int) -> Array:
    """For each byte, its fields of so many bits, from the lowest."""
    return np.asarray(EVERY_BYTE[:, None] >> np.arange(0, 8, bits) & 2**bits - 1)


def _fields(blocks: Value, start: int, stop: int, table: Array, run: int) -> Value:
    """`table` has each byte's fields. Of each `run` of bytes, all the first fields come first, then the second."""
    runs = reshape(crop(blocks, 1, start, stop), (blocks.shape[0], (stop - start) // run, run))
    return flatten(swap_axes(_look_up(table, runs)), 1)


def _scaled(steps: Value, scales: Value, minima: Value | None = None) -> Value:
    """A block has equal parts, each with a scale."""
    parts = reshape(steps, (*scales.shape, sizes.floor_div(steps.shape[1], scales.shape[1]))) * unsqueeze(scales, 2)
    return parts if minima is None else parts - unsqueeze(minima, 2)


def _of_32(name: str, blocks: Value) -> Value:
    width = FORMATS[name].bytes
    scale = _look_up(np.exp2(EVERY_BYTE - 128.0), crop(blocks, 1, 0, 1)) if name == "mxfp4" else _half_at(blocks, 0)
    if name.startswith("q8"):
        return _signed(blocks, width - 32, width) * scale
    codes = crop(blocks, 1, width - 16, width)
    levels = np.asarray({"iq4_nl": NON_LINEAR, "mxfp4": DOUBLED_FP4}.get(name, range(16)))
    steps = concat([_look_up(levels[nibble], codes) for nibble in (EVERY_BYTE & 15, EVERY_BYTE >> 4)], 1)
    if name.startswith("q5"):
        steps += flatten(_look_up(_digits(1) * 16, crop(blocks, 1, width - 20, width - 16)), 1)
    values = (steps - {"q4_0": 8, "q5_0": 16}.get(name, 0)) * scale
    return values + _half_at(blocks, 2) if name.endswith("_1") else values


def _q2_k(blocks: Value) -> Value:
    scales, minima = (_look_up(nibbles, crop(blocks, 1, 0, 16)) for nibbles in _digits(4).T)
    steps = _fields(blocks, 16, 80, _digits(2), 32)
    return _scaled(steps, scales * _half_at(blocks, 80), minima * _half_at(blocks, 82))


def _q3_k(blocks: Value) -> Value:
    steps = _fields(blocks, 32, 96, _digits(2), 32) + _fields(blocks, 0, 32, _digits(1) * 4 - 4, 32)
    scales = _fields(blocks, 96, 104, _digits(4), 8) + _fields(blocks, 104, 108, _digits(2) * 16 - 32, 4)
    return _scaled(steps, scales * _half_at(blocks, 108))


def _with_six_bit_scales(blocks: Value, steps: Value) -> Value:
    """Four scales and four minima lend their bytes' top bits to the other four."""

    def eight(start: int, nibble: int) -> Value:
        lenders, rest = crop(blocks, 1, start, start + 4), crop(blocks, 1, 12, 16)
        later = _look_up(_digits(4)[:, nibble], rest) + _look_up((EVERY_BYTE >> 6) * 16, lenders)
        return concat([_look_up(EVERY_BYTE & 63, lenders), later], 1)

    return _scaled(steps, eight(4, 0) * _half_at(blocks, 0), eight(8, 1) * _half_at(blocks, 2))


def _q4_k(blocks: Value) -> Value:
    return _with_six_bit_scales(blocks, _fields(blocks, 16, 144, _digits(4), 32))


def _q5_k(blocks: Value) -> Value:
    steps = _fields(blocks, 48, 176, _digits(4), 32) + _fields(blocks, 16, 48, _digits(1) * 16, 32)
    return _with_six_bit_scales(blocks, steps)


def _q6_k(blocks: Value) -> Value:
    steps = _fields(blocks, 0, 128, _digits(4), 64) + _fields(blocks, 128, 192, _digits(2) * 16 - 32, 32)
    return _scaled(steps, _signed(blocks, 192, 208) * _half_at(blocks, 208))


def _q8_k(blocks: Value) -> Value:
    bits = cast(cast(crop(blocks, 1, 3, 4), I8), I32)
    for place in (2, 1, 0):
        bits = bits * 256 + crop(blocks, 1, place, place + 1)
    return _signed(blocks, 4, 260) * bit_cast(bits, to=F32.value)


def _iq4_xs(blocks: Value) -> Value:
    scales = _fields(blocks, 4, 8, _digits(4), 1) + _fields(blocks, 2, 4, _digits(2) * 16 - 32, 1)
    return _scaled(_fields(blocks, 8, 136, NON_LINEAR[_digits(4)], 16), scales * _half_at(blocks, 0))


def _tq1_0(blocks: Value) -> Value:
    """A byte is a fraction in base 3."""
    trits = EVERY_BYTE[:, None] * 3 ** np.arange(5) % 256 * 3 // 256 - 1
    spans = (0, 32, trits), (32, 48, trits), (48, 52, trits[:, :4])
    steps = concat([_fields(blocks, start, stop, table, stop - start) for start, stop, table in spans], 1)
    return steps * _half_at(blocks, 52)


def _nvfp4(blocks: Value) -> Value:
    """A scale is an 8-bit float without its sign. The code for NaN means 0."""
    scales = (EVERY_BYTE & 127).astype(np.uint8).view(DType.F8E4M3FN.numpy).astype(np.float32)
    scales[[127, 255]] = 0, 480
    return _scaled(_fields(blocks, 4, 36, DOUBLED_FP4[_digits(4)], 8), _look_up(scales / 2, crop(blocks, 1, 0, 4)))


@dataclass(frozen=True)
class Format:
    elements: int
    bytes: int
    decode: Callable[[Value], Value]  # from a row of bytes for each block


SMALL_BLOCKS = {"q4_0": 18, "q4_1": 20, "q5_0": 22, "q5_1": 24, "q8_0": 34, "q8_1": 36, "iq4_nl": 18, "mxfp4": 17}
FORMATS = {name: Format(32, size, partial(_of_32, name)) for name, size in SMALL_BLOCKS.items()} | {
    "q2_k": Format(256, 84, _q2_k),
    "q3_k": Format(256, 110, _q3_k),
    "q4_k": Format(256, 144, _q4_k),
    "q5_k": Format(256, 176, _q5_k),
    "q6_k": Format(256, 210, _q6_k),
    "q8_k": Format(256, 292, _q8_k),
    "iq4_xs": Format(256, 136, _iq4_xs),
    "tq1_0": Format(256, 54, _tq1_0),
    "tq2_0": Format(256, 66, lambda blocks: _fields(blocks, 0, 64, _digits(2) - 1, 32) * _half_at(blocks, 64)),
    "nvfp4": Format(64, 36, _nvfp4),
    "q1_0": Format(128, 18, lambda blocks: _fields(blocks, 2, 18, _digits(1) * 2 - 1, 1) * _half_at(blocks, 0)),
    "q2_0": Format(64, 18, lambda blocks: _fields(blocks, 2, 18, _digits(2) - 1, 1) * _half_at(blocks, 0)),
}


@operator("DequantizePacked")
def dequantize_packed(x: Value, *, format: str, shape: list[int], output_dtype: int = F32.value) -> Value:
    layout = one_of("format", format, {f"gguf:{name}": layout for name, layout in FORMATS.items()})
    dtype = DType.from_code(output_dtype)
    check.at_least("shape", 0, *shape)
    if 0 in shape:
        return constant(np.zeros(shape), dtype)
    check.divides("block size", layout.elements, math.prod(shape))
    blocks = cast(reshape(device(x), (math.prod(shape) // layout.elements, layout.bytes)), I32)
    return cast(reshape(layout.decode(blocks), shape), dtype)
