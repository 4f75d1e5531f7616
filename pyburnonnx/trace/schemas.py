"""What ONNX's own definitions say about an operator: the types that it takes, and its body as a function."""

from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import FunctionProto, TensorProto, TypeProto, checker, defs, helper, numpy_helper, shape_inference

from pyburnonnx.algebra.forms import Form, form_of
from pyburnonnx.errors import Refusal, printable, quoted
from pyburnonnx.frontend.model import Graph, Operation
from pyburnonnx.frontend.opsets import NEWEST_OPSET
from pyburnonnx.ir.dtypes import DType
from pyburnonnx.ir.values import AnyValue, Constant, Map, Maps, OptionalType, SequenceType, Value
from pyburnonnx.ops.registry import OPERATORS, Values

LARGEST_PARAMETER = 64  # elements of a constant input that ONNX's inference gets to see
# Older versions of onnx define these otherwise, which would change results or the weights' keys.
BODY_NEEDS_ONNX = {"Attention": (1, 23), "CausalConvWithState": (1, 24)}
SINGLE = defs.OpSchema.FormalParameterOption.Single


@cache
def schema_of(domain: str, op: str, opset: int = NEWEST_OPSET) -> defs.OpSchema | None:
    return defs.get_schema(op, opset, domain) if defs.has(op, opset, domain) else None


@cache
def _formal_inputs(domain: str, op: str) -> list[tuple[str, bool, set[str]]]:
    """The name of each input, whether it is required, and its types."""
    schema = schema_of(domain, op)
    return [(x.name, x.option == SINGLE, set(x.types)) for x in schema.inputs] if schema else []


def _element_name(dtype: DType) -> str:
    return str(TensorProto.DataType.Name(dtype.value)).lower()


def _type_name(x: AnyValue) -> str:
    if isinstance(x, Map):
        return f"map({_element_name(x.keys)},tensor({_element_name(x.dtype)}))"
    form = x if isinstance(x, Value) else form_of(x)
    content = form.content if isinstance(form, OptionalType) else form
    name = f"tensor({_element_name(content.dtype)})"
    name = f"seq({name})" if isinstance(content, SequenceType) else name
    return name if content is form else f"optional({name})"


def check_inputs(operation: Operation, inputs: Values) -> None:
    """Refuse types that the operator is not defined for; the Rust for them would not compile."""
    for k, (name, required, types) in enumerate(_formal_inputs(operation.domain, operation.op)):
        x = inputs[k] if k < len(inputs) else None
        if x is None and required:
            raise Refusal(f"input {quoted(name)} is missing, so the model is invalid")
        if x is not None and isinstance(operation.inputs[k], str) and _type_name(x) not in types:
            raise Refusal(f"input {quoted(name)} cannot be a {_type_name(x)}, so the model is invalid")


def fault_of(operation: Operation, inputs: Values) -> str | None:
    """Why a node is invalid, by the signature of its operator's function or by ONNX's own checks."""
    if operator := OPERATORS.get((operation.domain, operation.op)):
        for misfit in operator.misfits(inputs, operation.attributes):
            return misfit
    domain, op = operation.spelling
    if (schema := schema_of(domain, op, operation.opset)) is None:
        return None
    # An old opset's attributes have become further inputs by now.
    given = [x for x, name in zip(inputs, operation.inputs) if isinstance(name, str)]
    while len(given) > schema.max_input and given[-1] is None:
        given.pop()
    named = {f"input {k}": x for k, x in enumerate(given) if x is not None}
    node = helper.make_node(op, ["" if x is None else f"input {k}" for k, x in enumerate(given)], operation.outputs)
    for name, value in operation.spelt_attributes.items():
        if not isinstance(value, list) or value:  # an empty list has no type
            node.attribute.append(helper.make_attribute(name, _as_proto(value)))
    types = {name: _type_proto(x) for name, x in named.items()}
    small = {
        name: x.array for name, x in named.items() if isinstance(x, Constant) and x.array.size <= LARGEST_PARAMETER
    }
    data = {name: numpy_helper.from_array(array) for name, array in small.items()}
    try:
        shape_inference.infer_node_outputs(
            schema, node, types, data, None, [helper.make_opsetid(domain, operation.opset)]
        )
    except (checker.ValidationError, shape_inference.InferenceError) as error:
        return f"ONNX rejects it ({printable(' '.join(str(error).split()))[:200]})"
    return None


def has_body(operation: Operation) -> bool:
    schema = schema_of(operation.domain, operation.op, operation.opset)
    return schema is not None and (schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]


def body_of(operation: Operation, inputs: Values) -> FunctionProto:
    """The function that defines an operator, with the defaults of its attributes."""
    needed = BODY_NEEDS_ONNX.get(operation.op, (1, 0))
    if tuple(map(int, onnx.__version__.split(".")[:2])) < needed:
        raise Refusal(f"onnx {onnx.__version__} has an older definition of it; upgrade onnx to {needed[0]}.{needed[1]}")
    schema: Any = schema_of(operation.domain, operation.op, operation.opset)
    for name in operation.attributes.keys() - schema.attributes.keys():
        raise Refusal(f"attribute {quoted(name)} is not known; remove it, or supply a custom operator")
    versions = schema.context_dependent_function_opset_versions or schema.function_opset_versions
    version = max((v for v in versions if v <= operation.opset), default=min(versions))
    if schema.has_context_dependent_function:
        attributes: dict[str, Any] = {name: _as_proto(value) for name, value in operation.attributes.items()}
        names = [name if isinstance(name, str) else f"constant_{k}" for k, name in enumerate(operation.inputs)]
        node = helper.make_node(operation.op, names, operation.outputs, domain=operation.domain, **attributes)
        types = [_type_proto(x).SerializeToString() for x in inputs]
        data = schema.get_context_dependent_function_with_opset_version(version, node.SerializeToString(), types)
    else:
        data = schema.get_function_with_opset_version(version)
    if not data:
        raise Refusal("ONNX gives no definition for it with these inputs and attributes")
    function = FunctionProto.FromString(data)
    function.attribute_proto.extend(a.default_value for a in schema.attributes.values() if a.default_value.name)
    return function


def _as_proto(attribute: object) -> object:
    if isinstance(attribute, np.ndarray):
        return numpy_helper.from_array(attribute)
    return attribute.proto if isinstance(attribute, Graph) else attribute


def _type_proto(x: AnyValue | None) -> TypeProto:
    return TypeProto() if x is None or isinstance(x, Map | Maps) else _proto_of(form_of(x))


def _proto_of(form: Form) -> TypeProto:
    if isinstance(form, OptionalType):
        return helper.make_optional_type_proto(_proto_of(form.content))
    shape = None if form.shape is None else [dim if isinstance(dim, int) else None for dim in form.shape]
    tensor = helper.make_tensor_type_proto(form.dtype.value, shape)
    return helper.make_sequence_type_proto(tensor) if isinstance(form, SequenceType) else tensor
