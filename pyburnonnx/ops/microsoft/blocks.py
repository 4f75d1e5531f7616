"""Weights that are quantised in blocks, to 8 bits or fewer."""

import numpy as np

from pyburnonnx.algebra import network
from pyburnonnx.algebra.creation import full
from pyburnonnx.algebra.homes import call, constant, device
from pyburnonnx.algebra.movement import crop, flatten, reshape, swap_axes, take, unsqueeze
from pyburnonnx.algebra.pointwise import cast
from pyburnonnx.ir import sizes
from pyburnonnx.ir.dtypes import F32, I32, U8
from pyburnonnx.ir.values import Value
from pyburnonnx.ops.quantization import (
    spread,
)
from pyburnonnx.ops.registry import MICROSOFT, one_of, operator


def _unpacked(packed: Value, bits: int) -> Value:
    """The numbers in the bytes of the last axis, low bits first, as f32."""
    count = one_of("bits", bits, {2: 4, 4: 2, 8: 1})
    if count == 1:
        return cast(device(packed), F32)
    table = constant(np.arange(256)[:, None] >> np.arange(count) * bits & 2**bits - 1, F32)
    return reshape(take(table, 0, cast(device(packed), I32)), packed.shape_with(-1, packed.shape[-1] * count))


@operator("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(
    a: Value,
    b: Value,
    scales: Value,
    zeros: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Value:
    # `accuracy_level` is the least precision that is allowed, so f32 always meets it.
    one_of("weight_prepacked", weight_prepacked, [0])
    if b.size == 0:
        return full(a.shape_with(-1, N), 0, a.dtype) + (0 if bias is None else bias)
    blocks = -(-K // block_size)
    scales = cast(reshape(scales, (N, blocks)), F32)
    middle: Value = constant([[2 ** (bits - 1)]], F32)
    if zeros is not None:
        zeros = reshape(zeros, (N, sizes.floor_div(zeros.size, N)))
        middle = crop(_unpacked(zeros, bits), 1, 0, blocks) if zeros.dtype is U8 else cast(zeros, F32)
    b = reshape(b, (N, blocks, block_size * bits // 8))
    if bits == 4 and groups is None and a.dtype is F32:
        sizes.agree(a.shape[-1], K)
        template = "packed_linear({}, {}, {}, {:some}, {:some})"
        return call(template, a, b, scales, None if zeros is None else middle, bias, shape=a.shape_with(-1, N))
    steps = _unpacked(b, bits)
    if groups is None:
        weight = crop(flatten((steps - unsqueeze(middle, 2)) * unsqueeze(scales, 2), 1), 1, 0, K)
    else:
        middle, scales = (x if x.size == 1 else take(x, 1, crop(groups, 0, 0, K)) for x in (middle, scales))
        weight = (crop(flatten(steps, 1), 1, 0, K) - middle) * scales
    return network.linear(a, swap_axes(cast(weight, a.dtype)), bias)


@operator("GatherBlockQuantized", domain=MICROSOFT)
def gather_block_quantized(
    data: Value,
    indices: Value,
    scales: Value,
    zeros: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    gather_axis, axis, packed = data.axis(gather_axis), data.axis(quantize_axis), data.dtype is U8
    # Unless blocks lie along the gathered axis, only the chosen slices are dequantised.
    early = gather_axis != axis

    def chosen(x: Value) -> Value:
        x = take(device(x), gather_axis, flatten(indices)) if early else x
        return _unpacked(x, bits) if packed and x.dtype is U8 else cast(x, F32)

    steps, factors = chosen(data), chosen(scales)
    middle = constant(2 ** (bits - 1) * packed, F32) if zeros is None else crop(chosen(zeros), -1, 0, factors.shape[-1])
    size = block_size or steps.shape[axis]
    values = (steps - spread(middle, steps, axis, size)) * spread(factors, steps, axis, size)  # type: ignore[arg-type]
    values = values if early else take(values, axis, flatten(indices))
    return cast(reshape(values, values.shape_with(gather_axis, *indices.shape)), scales.dtype)
