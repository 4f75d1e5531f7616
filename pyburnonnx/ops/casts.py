"""Conversions between element types."""

import math

import ml_dtypes
import numpy as np

from pyburnonnx.algebra import pointwise as each
from pyburnonnx.algebra.homes import call, constant, fold
from pyburnonnx.algebra.movement import take
from pyburnonnx.algebra.pointwise import cast, clip, where
from pyburnonnx.algebra.strings import as_numbers, as_strings
from pyburnonnx.errors import Refusal
from pyburnonnx.frontend.bodies import OWN
from pyburnonnx.ir.dtypes import BOOL, F32, F64, I32, STRING, U8, DType
from pyburnonnx.ir.values import Value
from pyburnonnx.ops.registry import one_of, operator


@operator("Cast")
def convert(x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    dtype = DType.from_code(to)
    if dtype is STRING:
        return as_strings(x)
    if x.dtype is STRING:
        x = as_numbers(x, dtype)
    if dtype is dtype.on_device or dtype is x.dtype:
        return cast(x, dtype)
    if dtype.is_int:
        low, high = dtype.limits
        if x.dtype.is_float:
            # onnxruntime rounds halves away from zero. ONNX leaves a float out of range undefined; its cases expect 0.
            x = cast(x, x.dtype.on_device)
            x = where((x > low - 0.5) & (x < high + 0.5), x, 0)
            return cast(cast(x * 2, I32) - cast(x, I32), dtype)
        return cast(each.remainder(cast(x, I32) - low, high - low + 1) + low, dtype)
    x = x if x.dtype is F64 else cast(x, F32)
    if dtype is DType.F8E8M0:
        return cast(_power_of_two(x, bool(saturate), round_mode), dtype)
    return cast(_narrow_float(x, dtype, bool(saturate)), dtype)


@operator("CastLike")
def convert_like(x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return convert(x, to=like.dtype.value, saturate=saturate, round_mode=round_mode)


@operator("CastWindow", domain=OWN)
def convert_window(x: Value, *, to: int) -> Value:
    """In f32, the coefficients of a Blackman window add up to one step less than 1, which an integer would lose."""
    return convert(x + 2.0**-24 if DType.from_code(to).is_int else x, to=to)


operator("Widened", domain=OWN)(each.widened)


def _power_near(x: Value, low: int, high: int, rounding: each.Unary) -> Value:
    """`2^rounding(log2(x))`, with the exponent in `low..=high`. A table keeps the powers exact."""
    exponent = clip(rounding(each.log(x) / math.log(2)), low, high)
    table = constant(np.exp2(np.arange(low, high + 1.0)), x.dtype)
    return take(table, 0, cast(where(each.is_nan(exponent), low, exponent), I32) - low)


def _narrow_float(x: Value, dtype: DType, saturate: bool) -> Value:
    """The nearest value of a float type of 8 bits or fewer, with ties to even."""
    info, largest = ml_dtypes.finfo(dtype.numpy), dtype.limits[1]
    # Where the logarithm errs, `x` is so near a power of two that either spacing rounds it to that.
    spacing = _power_near(each.absolute(x), info.minexp, info.maxexp, each.floor) / 2.0**info.nmant
    rounded = each.round_even(x / spacing) * spacing
    if dtype.bits < 8:
        return where(each.is_nan(x), 0, clip(rounded, -largest, largest))
    if saturate:
        return where(each.is_nan(x), x, clip(rounded, -largest, largest))
    return where(each.absolute(rounded) > largest, rounded * math.inf if dtype is DType.F8E5M2 else math.nan, rounded)


def _power_of_two(x: Value, saturate: bool, mode: str) -> Value:
    x, least, largest = each.absolute(x), 2.0**-127, 2.0**127
    near = _power_near(x, -127, 127, each.round_even)
    below = where(near > x, near / 2, near)
    goes_up = one_of("round_mode", mode, {"up": x > below, "down": x > math.inf, "nearest": x >= below * 1.5})
    rounded = where(goes_up, below * 2, below)
    if saturate:
        return where(each.is_nan(x), x, clip(rounded, least, largest))
    return where((x >= least) & (rounded <= largest), rounded, math.nan)


@operator("BitCast")
def bit_cast(x: Value, *, to: int) -> Value:
    dtype = DType.from_code(to)
    if STRING in (dtype, x.dtype):
        raise Refusal("strings have no bits, so the model is invalid")
    if dtype.bits != x.dtype.bits:
        raise Refusal(f"{x.dtype} and {dtype} differ in width, so the model is invalid")
    if dtype is x.dtype:
        return x
    if (folded := fold(("view", dtype), lambda a: a.view(dtype.numpy), x, shape=x.shape, dtype=dtype)) is not None:
        return folded
    if x.dtype is not x.dtype.on_device:
        raise Refusal(f"Burn holds {x.dtype} as {x.dtype.on_device}, so its bits are not at hand")
    if dtype is not dtype.on_device:
        table = constant(np.arange(256, dtype=np.uint8).view(dtype.numpy), dtype.on_device)
        return cast(take(table, 0, cast(bit_cast(x, to=U8.value), I32)), dtype)
    if dtype is BOOL:
        return cast(bit_cast(x, to=U8.value), BOOL)
    return call("reinterpret", cast(x, U8) if x.dtype is BOOL else x, dtype=dtype)
