"""The inputs and outputs that are Rust's own collections: strings in `Vec`s, and maps."""

from onnx import TypeProto

from pyburnonnx.algebra.forms import Form
from pyburnonnx.algebra.homes import device
from pyburnonnx.errors import Refusal
from pyburnonnx.ir.builder import builder
from pyburnonnx.ir.dtypes import F32, F64, I64, STRING, DType
from pyburnonnx.ir.graph import Node
from pyburnonnx.ir.ops import OnStrings
from pyburnonnx.ir.program import Port
from pyburnonnx.ir.values import NestedStrings, OptionalType, Tensor, Value

ONLY_TENSORS = "strings can be an input or an output only as a tensor, and not in a sequence or an optional"


def declared_map(name: str, proto: TypeProto.Map) -> Port:
    keys, values = DType.from_code(proto.key_type), DType.from_code(proto.value_type.tensor_type.elem_type)
    if keys not in (I64, STRING) or values not in (I64, F32, F64, STRING):
        raise Refusal("a map must lead from int64 or strings to int64, float32, float64 or strings")
    return Port(name, values, (), ("map",), keys)


def strings_parameter(port: Port) -> tuple[NestedStrings, Tensor]:
    """A parameter of `forward`, and its strings, which have no shape yet."""
    if port.wrappers:
        raise Refusal(ONLY_TENSORS)
    strings = Tensor(STRING, (), port.name)
    parameter = NestedStrings(strings, port.name)
    if_empty = tuple(dim if isinstance(dim, int) else 0 for dim in port.shape) or (1,)
    builder().append(Node(OnStrings("strings_from_vecs", (parameter, if_empty)), [strings]))
    return parameter, strings


def check_has_no_strings(form: Form) -> None:
    if (form.content if isinstance(form, OptionalType) else form).dtype is STRING:
        raise Refusal(ONLY_TENSORS)


def strings_result(x: Value) -> NestedStrings:
    result = NestedStrings(x)
    builder().append(Node(OnStrings("strings_into_vecs", (device(x),)), [result]))
    return result
