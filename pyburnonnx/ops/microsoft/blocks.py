"""Weights that are quantised in blocks, to 8 bits or fewer."""

import numpy as np

from pyburnonnx.algebra import network
from pyburnonnx.algebra.creation import full
from pyburnonnx.algebra.homes import apply, constant, device, device_or_none, known
from pyburnonnx.algebra.movement import crop, flatten, repeat, reshape, swap_axes, take, unsqueeze
from pyburnonnx.algebra.pointwise import cast
from pyburnonnx.ir import sizes
from pyburnonnx.ir.dtypes import F32, I32, U8
from pyburnonnx.ir.ops import BlockLinear, Gather, PackedLinear, RoundedLinear
from pyburnonnx.ir.values import Value
from pyburnonnx.ops import check
from pyburnonnx.ops.microsoft.checks import check_ranks, check_shapes, may_equal
from pyburnonnx.ops.quantization import spread
from pyburnonnx.ops.registry import MICROSOFT, one_of, operator

PER_BYTE = {2: 4, 4: 2, 8: 1}  # how many numbers of so many bits
EIGHT_BITS = 4  # the `accuracy_level` that lets the input be rounded to them
EVERY_BYTE = np.arange(256)[:, None]
# What the 16 codes of bitsandbytes' two formats stand for.
FP4 = np.outer([1, -1], [0, 1 / 16, 8, 12, 4, 6, 2, 3]).ravel() / 12
NF4 = np.array(
    [
        *(-1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0),
        *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1),
    ]
)


def _check_block_size(size: int) -> None:
    check.that(size >= 16 and size.bit_count() == 1, f"its block_size, {size}, is not a power of two from 16 on")


def _decoded(packed: Value, table: Value) -> Value:
    """Each byte of the last axis, replaced by the numbers in its row of `table`."""
    numbers = take(table, 0, cast(device(packed), I32))
    return reshape(numbers, packed.shape_with(-1, packed.shape[-1] * table.shape[1]))


def _unpacked(packed: Value, bits: int) -> Value:
    """The numbers in the bytes of the last axis, low bits first, as f32."""
    if bits == 8:
        return cast(device(packed), F32)
    shifts = np.arange(PER_BYTE[bits]) * bits
    return _decoded(packed, constant((EVERY_BYTE >> shifts) % 2**bits, F32))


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
    accuracy_level: int = 0,  # the least precision that is allowed
    weight_prepacked: int = 0,
) -> Value:
    one_of("weight_prepacked", weight_prepacked, [0])
    per_byte = one_of("bits", bits, PER_BYTE)
    _check_block_size(block_size)
    check.that(min(K, N) > 0, "its K or its N is not positive")
    check.that(a.rank > 0 and may_equal(a.shape[-1], K), f"its input does not have {K} features")
    check_shapes(N, bias=bias)
    if b.size == 0:
        return full(a.shape_with(-1, N), 0, a.dtype) + (0 if bias is None else bias)
    check_ranks(1, g_idx=groups)
    blocks = -(-K // block_size)
    scales = cast(reshape(scales, (N, blocks)), F32)
    middle: Value = constant([[2 ** (bits - 1)]], F32)
    if zeros is not None and zeros.dtype is U8:
        middle = crop(_unpacked(reshape(zeros, (N, -(-blocks // per_byte))), bits), 1, 0, blocks)
    elif zeros is not None:
        middle = cast(reshape(zeros, (N, blocks)), F32)
    b = reshape(b, (N, blocks, block_size // per_byte))
    if bits > 2 and groups is None:
        layer = BlockLinear if bits == 8 else RoundedLinear if accuracy_level == EIGHT_BITS else PackedLinear
        x, bias = cast(a, F32), None if bias is None else cast(bias, F32)
        tensors = device(x), device(b), device(scales), None if zeros is None else device(middle), device_or_none(bias)
        return cast(apply(layer(*tensors), x, a.shape_with(-1, N)), a.dtype)
    steps = _unpacked(b, bits)
    if groups is None:
        weight = crop(flatten((steps - unsqueeze(middle, 2)) * unsqueeze(scales, 2), 1), 1, 0, K)
    else:
        middle, scales = (x if x.size == 1 else take(x, 1, crop(groups, 0, 0, K)) for x in (middle, scales))
        weight = (crop(flatten(steps, 1), 1, 0, K) - middle) * scales
    return network.linear(a, swap_axes(cast(weight, a.dtype)), bias)


@operator("MatMulBnb4", domain=MICROSOFT)
def matmul_bnb4(
    a: Value,
    b: Value,
    scales: Value,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,  # changes no result
    transB: int = 1,
) -> Value:
    one_of("transB", transB, [1])  # 0 is for the backward pass of training
    levels = one_of("quant_type", quant_type, {0: FP4, 1: NF4})
    _check_block_size(block_size)
    check.that(min(K, N) > 0, "its K or its N is not positive")
    check_shapes(-(-K * N // 2), B=flatten(b))
    check_shapes(-(-K * N // block_size), absmax=flatten(scales))
    high_bits_first = constant(levels[(EVERY_BYTE >> [4, 0]) % 16], F32)
    steps = crop(_decoded(flatten(b), high_bits_first), 0, 0, K * N)
    factors = cast(device(flatten(scales)), F32)
    if K * N % block_size:
        values = steps * spread(factors, steps, 0, block_size)
    else:
        values = reshape(steps, (factors.size, block_size)) * unsqueeze(factors, 1)
    weight = cast(reshape(values, (N, K)), a.dtype)
    return network.matmul(a, swap_axes(weight))


def _take_or_zero(x: Value, axis: int, indices: Value) -> Value:
    """The slices at a vector of indices, with zeros for an index that is out of range."""
    size, array = x.shape[axis], known(indices)
    if array is not None and isinstance(size, int) and ((-size <= array) & (array < size)).all():
        return take(x, axis, indices)
    if array is not None and array.size == 1:
        indices = constant(array, indices.dtype)  # written into the code, as `take` has it
    return apply(Gather(device(x), axis, device(indices), zero_outside=True), x, x.shape_with(axis, indices.size))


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
    gather_axis, axis, is_packed = data.axis(gather_axis), data.axis(quantize_axis), data.dtype is U8
    per_byte = one_of("bits", bits, PER_BYTE) if is_packed else 1
    if block_size:
        _check_block_size(block_size)
    check_ranks(data.rank, scales=scales, zero_points=zeros)
    shape = data.shape_with(-1, data.shape[-1] * per_byte)
    needed = [*shape[:axis], sizes.ceil_div(shape[axis], block_size) if block_size else 1, *shape[axis + 1 :]]
    fits = all(may_equal(a, b) or (a == 1 and k != axis) for k, (a, b) in enumerate(zip(scales.shape, needed)))
    check.that(fits, "its scales do not fit its data")
    # Unless blocks lie along the gathered axis, only the chosen slices are dequantised.
    gathers_first = gather_axis != axis

    def chosen(x: Value) -> Value:
        is_shared = x.shape[gather_axis] == 1 and data.shape[gather_axis] != 1
        if gathers_first and not is_shared:
            x = _take_or_zero(device(x), gather_axis, flatten(indices))
        return _unpacked(x, bits) if is_packed and x.dtype is U8 else cast(x, F32)

    steps, factors = chosen(data), chosen(scales)
    if zeros is None:
        middle: Value = constant(2 ** (bits - 1) if is_packed else 0, F32)
    else:
        middle = crop(chosen(zeros), -1, 0, factors.shape[-1])

    def for_each_step(x: Value) -> Value:
        if x.size == 1:
            return reshape(x, ())
        return crop(repeat(x, axis, block_size, each=True), axis, 0, steps.shape[axis]) if block_size else x

    values = (steps - for_each_step(middle)) * for_each_step(factors)
    if not gathers_first:
        values = _take_or_zero(values, axis, flatten(indices))
    return cast(reshape(values, values.shape_with(gather_axis, *indices.shape)), scales.dtype)
