"""MurmurHash3, which skl2onnx writes for FeatureHasher."""

from pyburnonnx.algebra.homes import call
from pyburnonnx.algebra.pointwise import cast
from pyburnonnx.algebra.strings import call_on_strings
from pyburnonnx.ir.dtypes import I32, I64, STRING, DType
from pyburnonnx.ir.scalars import Native
from pyburnonnx.ir.values import Value
from pyburnonnx.ops import check
from pyburnonnx.ops.registry import MICROSOFT, operator


@operator("MurmurHash3", domain=MICROSOFT)
def murmur_hash(x: Value, *, positive: int = 1, seed: int = 0) -> Value:
    check.that(x.dtype is STRING or x.dtype.bits >= 32, f"it cannot hash {x.dtype}")
    start = Native(seed % 2**32, DType.U32)
    if x.dtype is STRING:
        hashes = call_on_strings("hash_strings", x, start, dtype=I64)
    else:
        hashes = call("hash_numbers", x, start, dtype=I64)
    return cast(hashes, DType.U32 if positive else I32)
