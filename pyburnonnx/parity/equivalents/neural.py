"""Patches for ONNX's own operators and Microsoft's."""

from functools import partial

from onnx import TensorProto

from pyburnonnx.parity.equivalents.patches import Patch, Patches

MICROSOFT = "com.microsoft"
WIDE_INTEGERS = (TensorProto.INT32, TensorProto.INT64, TensorProto.UINT32, TensorProto.UINT64)


def dropout(patch: Patch) -> list[str] | None:
    if patch.opset >= 12 or not any(patch.node.output[1:]):
        return None
    y, mask = patch.again()
    if patch.opset >= 10:
        return [y, patch.add("Or", mask, patch.add("Not", mask))]
    return [y, patch.add("Exp", patch.add("Sub", mask, mask))]  # ones, in the type of the input


def shrink(patch: Patch) -> list[str] | None:
    if (dtype := patch.type_of(patch.input(0)).elem_type) not in WIDE_INTEGERS:
        return None
    x = patch.add("Cast", patch.input(0), to=TensorProto.DOUBLE)
    numbers = patch.attributes.get("lambd", 0.5), patch.attributes.get("bias", 0), 0
    limit, bias, zero = (patch.constant(number, TensorProto.DOUBLE) for number in numbers)
    y = patch.add("Where", patch.add("Greater", x, limit), patch.add("Sub", x, bias), zero)
    y = patch.add("Where", patch.add("Less", x, patch.add("Sub", zero, limit)), patch.add("Add", x, bias), y)
    return [patch.add("Cast", y, to=dtype)]


def mean_variance_norm(patch: Patch) -> list[str] | None:
    x, axes = patch.input(0), patch.attributes.get("axes", [0, 2, 3])
    if not 9 <= patch.opset < 29 or not (dtype := patch.type_of(x).elem_type):
        return None
    mean = partial(patch.along, "ReduceMean", axes=axes, input_since=18)
    wide = dtype if dtype == TensorProto.DOUBLE else TensorProto.FLOAT
    x = patch.add("Cast", x, to=wide)
    centred = patch.add("Sub", x, mean(x))
    centred = patch.add("Sub", centred, mean(centred))  # what rounding has left of the mean
    spread = patch.add("Add", patch.add("Sqrt", mean(patch.add("Mul", centred, centred))), patch.constant(1e-9, wide))
    return [patch.add("Cast", patch.add("Div", centred, spread), to=dtype)]


def local_response(patch: Patch) -> list[str] | None:
    """With a sum for each window, where onnxruntime keeps a running one that a NaN never leaves."""
    x, size = patch.input(0), patch.attributes["size"]
    if patch.opset < 7 or not (dtype := patch.type_of(x).elem_type):
        return None
    alpha, beta, bias = (
        patch.constant(patch.attributes.get(name, default), dtype)
        for name, default in (("alpha", 1e-4), ("beta", 0.75), ("bias", 1))
    )
    pads = [(size - 1) // 2, 0, 0, size // 2, 0, 0]
    volume = patch.along("Unsqueeze", patch.add("Mul", x, x), [1], input_since=13)
    means = patch.add("AveragePool", volume, kernel_shape=[size, 1, 1], pads=pads, count_include_pad=1)
    scales = patch.add("Add", patch.add("Mul", patch.along("Squeeze", means, [1], input_since=13), alpha), bias)
    return [patch.add("Div", x, patch.add("Pow", scales, beta))]


def _first_columns(patch: Patch, matrix: str, count: int) -> str:
    return patch.add("Gather", matrix, patch.constant(range(count)), axis=1)


def blockwise_product(patch: Patch) -> list[str] | None:
    """With the zero points unpacked."""
    zeros, attributes = patch.input(3), patch.attributes
    if not (zeros and patch.input(4)) or patch.type_of(zeros).elem_type != TensorProto.UINT8:
        return None
    bits, rows = attributes.get("bits", 4), attributes["N"]
    codes = patch.add("Reshape", zeros, patch.constant([rows, -1, 1]))
    steps = [[byte >> shift & (2**bits - 1) for shift in range(0, 8, bits)] for byte in range(256)]
    table = patch.constant(steps, patch.type_of(patch.input(2)).elem_type)
    unpacked = patch.add("Gather", table, patch.add("Cast", codes, to=TensorProto.INT64))
    unpacked = patch.add("Reshape", unpacked, patch.constant([rows, -1]))
    return patch.again(
        *patch.inputs[:3], _first_columns(patch, unpacked, -(-attributes["K"] // attributes["block_size"]))
    )


def attention_with_heads(patch: Patch) -> list[str] | None:
    has_present = len(patch.node.output) > 2 and all(patch.node.output[1:3])
    return None if has_present or not patch.input(6) else patch.again(outputs=max(3, len(patch.node.output)))


def rotary_embedding(patch: Patch) -> list[str] | None:
    if not (turned := patch.attributes.get("rotary_embedding_dim")):
        return None
    return patch.again(*patch.inputs[:2], *(_first_columns(patch, table, turned // 2) for table in patch.inputs[2:4]))


def fused_product(patch: Patch) -> list[str] | None:
    if not patch.attributes.get("transA"):
        return None
    rank, other = (len(patch.type_of(name).shape.dim) for name in patch.inputs)
    if rank < 2 or other != 1:
        return None
    return patch.again(patch.add("Transpose", patch.input(0), perm=[*range(rank - 2), rank - 1, rank - 2]), transA=None)


PATCHES: Patches = {
    ("", "Dropout"): dropout,
    ("", "LRN"): local_response,
    ("", "MeanVarianceNormalization"): mean_variance_norm,
    ("", "Shrink"): shrink,
    (MICROSOFT, "FusedMatMul"): fused_product,
    (MICROSOFT, "MatMulNBits"): blockwise_product,
    (MICROSOFT, "MultiHeadAttention"): attention_with_heads,
    (MICROSOFT, "RotaryEmbedding"): rotary_embedding,
    (MICROSOFT, "TransposeMatMul"): fused_product,
}
