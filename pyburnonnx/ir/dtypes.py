"""Element types, and how Burn holds each of them."""

from enum import Enum
from typing import Any, Literal

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray
from onnx import TensorProto, helper

from pyburnonnx.errors import Refusal

Array = NDArray[Any]
# By their numbers, the types that older versions of onnx lack.
NEWER_TYPES = {27: ml_dtypes.float6_e2m3fn, 28: ml_dtypes.float6_e3m2fn}


class DType(Enum):
    """An element type. Its value is its number in ONNX."""

    BOOL = TensorProto.BOOL
    STRING = TensorProto.STRING  # these stay on the host
    F64 = TensorProto.DOUBLE
    F32 = TensorProto.FLOAT
    F16 = TensorProto.FLOAT16
    BF16 = TensorProto.BFLOAT16
    I64 = TensorProto.INT64
    I32 = TensorProto.INT32
    I16 = TensorProto.INT16
    I8 = TensorProto.INT8
    U64 = TensorProto.UINT64
    U32 = TensorProto.UINT32
    U16 = TensorProto.UINT16
    U8 = TensorProto.UINT8
    # Burn lacks the rest.
    F8E4M3FN = TensorProto.FLOAT8E4M3FN
    F8E4M3FNUZ = TensorProto.FLOAT8E4M3FNUZ
    F8E5M2 = TensorProto.FLOAT8E5M2
    F8E5M2FNUZ = TensorProto.FLOAT8E5M2FNUZ
    F8E8M0 = TensorProto.FLOAT8E8M0
    F6E2M3 = 27
    F6E3M2 = 28
    F4E2M1 = TensorProto.FLOAT4E2M1
    I4 = TensorProto.INT4
    I2 = TensorProto.INT2
    U4 = TensorProto.UINT4
    U2 = TensorProto.UINT2

    def __init__(self, code: int) -> None:
        self.numpy = np.dtype(NEWER_TYPES.get(code) or helper.tensor_dtype_to_np_dtype(code))
        self.is_float = "float" in self.numpy.name
        self.is_int = "int" in self.numpy.name
        self.is_unsigned = self.numpy.name.startswith("uint")
        self.bits = 8
        if self.is_float or self.is_int:
            self.bits = (ml_dtypes.finfo if self.is_float else ml_dtypes.iinfo)(self.numpy).bits

    def __str__(self) -> str:
        return "string" if self is DType.STRING else self.numpy.name

    @classmethod
    def from_code(cls, code: int) -> "DType":
        try:
            return cls(code)
        except ValueError:
            name = TensorProto.DataType.Name(code).lower() if code in TensorProto.DataType.values() else code
            raise Refusal(f"Burn has no tensors of type {name}; keep that step outside the model") from None

    @classmethod
    def of(cls, dtype: DTypeLike) -> "DType":
        return cls.from_code(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    @property
    def on_device(self) -> "DType":
        """The type itself if Burn has it, else the next wider one, which holds its values exactly."""
        if self.is_float and self.bits < 16:
            return DType.F32
        if self.is_int and self.bits < 8:
            return DType.U8 if self.is_unsigned else DType.I8
        return self

    @property
    def is_half(self) -> bool:
        return self in (DType.F16, DType.BF16)

    @property
    def kind(self) -> Literal["Float", "Int", "Bool"]:
        return "Float" if self.is_float else "Int" if self.is_int else "Bool"

    @property
    def limits(self) -> tuple[float, float]:
        """The least and the greatest finite value."""
        if self.is_float:
            info = ml_dtypes.finfo(self.numpy)
            return float(info.min), float(info.max)
        return (ml_dtypes.iinfo(self.numpy).min, ml_dtypes.iinfo(self.numpy).max) if self.is_int else (False, True)


BOOL, F16, F32, F64 = DType.BOOL, DType.F16, DType.F32, DType.F64
I8, I32, I64, U8 = DType.I8, DType.I32, DType.I64, DType.U8
STRING = DType.STRING
