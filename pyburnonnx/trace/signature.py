"""The boundary of `forward`: which Rust type each input and output has, and the checks of the inputs' sizes."""

import re
from collections.abc import Iterator
from typing import Any

from onnx import TypeProto

from pyburnonnx.algebra.forms import HostType, arguments, form_of, received, variables_for
from pyburnonnx.algebra.homes import MOST_ON_HOST, elements
from pyburnonnx.errors import Refusal, UsageError, quoted
from pyburnonnx.frontend.model import Graph
from pyburnonnx.ir.builder import builder
from pyburnonnx.ir.dtypes import I64, DType
from pyburnonnx.ir.graph import Node, Variable
from pyburnonnx.ir.program import Port
from pyburnonnx.ir.scalars import LONGEST_AXIS, Native, Scalar, Size
from pyburnonnx.ir.values import Maps, Opaque, OptionalType, SequenceType, Tensor, TensorType, Value
from pyburnonnx.settings import Settings

# A result of these is a shape if an input is one.
KEEP_SHAPES = {
    "Abs",
    "Add",
    "Cast",
    "Concat",
    "Div",
    "Gather",
    "Identity",
    "Max",
    "Min",
    "Mod",
    "Mul",
    "Neg",
    "Slice",
    "Sub",
}

MADE_UP_LABEL = re.compile(r"^unk_+\d+$|^s\d+$|dynamic_?(dimension|axes)", re.IGNORECASE)


def declared(name: str, proto: TypeProto, settings: Settings) -> Port:
    """An input as the file and the settings describe it. A size without a name is ""."""
    wrappers = []
    while (kind := proto.WhichOneof("value")) in ("optional_type", "sequence_type"):
        wrappers.append(str(kind).removesuffix("_type"))
        proto = getattr(proto, str(kind)).elem_type
    if kind != "tensor_type" or wrappers not in ([], ["optional"], ["sequence"], ["optional", "sequence"]):
        raise Refusal("an input must be a tensor, a sequence of tensors, or an optional of either")
    dtype = DType.from_code(proto.tensor_type.elem_type)
    if name not in settings.shapes and not proto.tensor_type.HasField("shape"):
        raise Refusal("its rank is not declared, and Burn fixes ranks in types; supply it with --shape NAME=1,3,h,w")
    recorded = [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else str(dim.dim_param)
        for dim in proto.tensor_type.shape.dim
    ]
    shape = tuple(settings.dims.get(dim, dim) for dim in settings.shapes.get(name, recorded))  # type: ignore[arg-type]
    if any(isinstance(dim, int) and dim > LONGEST_AXIS for dim in shape):
        raise Refusal(f"it has an axis longer than the limit of {LONGEST_AXIS:,}")
    return Port(name, dtype, shape, tuple(wrappers))


def check_settings(graph: Graph, settings: Settings) -> None:
    names = [port.name for port in graph.inputs]
    labels = {dim.dim_param for port in graph.inputs for dim in port.type.tensor_type.shape.dim}
    labels |= {str(dim) for shape in settings.shapes.values() for dim in shape if isinstance(dim, str)}
    for given, known, what in ((settings.shapes, names, "input"), (settings.dims, sorted(labels - {""}), "size")):
        for name in given:
            if name not in known:
                raise UsageError(
                    f"the model has no {what} {quoted(name)}; it has: {', '.join(map(quoted, known)) or 'none'}"
                )


class Signature:
    def __init__(self, graph: Graph) -> None:
        self._tensors: list[tuple[Tensor, Port]] = []
        self._measured = 0  # how many nodes the inputs took
        self._shapes = {op.inputs[0] for op in graph.operations if op.op == "ConstantOfShape" and op.inputs}
        for op in graph.operations:
            if op.op == "Shape" or (
                op.op in KEEP_SHAPES
                and self._shapes.intersection(op.reads()[: 1 if op.op in ("Gather", "Slice") else None])
            ):
                self._shapes.update(op.outputs)

    def parameter(self, port: Port) -> Any:
        """Add a parameter to `forward`, and return its value."""
        open_shape = tuple(dim if isinstance(dim, int) else None for dim in port.shape)
        form: Any = (SequenceType if "sequence" in port.wrappers else TensorType)(port.dtype, open_shape)
        if "optional" in port.wrappers:
            form = OptionalType(form)
        elif not port.wrappers and (not port.shape or self._is_shape(port.name, port.dtype, port.shape)):
            form = HostType(port.dtype, form.shape)
        variables = variables_for(form, port.name)
        parameter: Variable = variables[0]
        if isinstance(form, HostType) and form.shape:
            parameter = Opaque(f"[i64; {len(variables)}]", True, port.name)
            builder().append(Node("elements", "{}", (parameter,), [*variables], unpack="array"))
        elif isinstance(parameter, Tensor):
            self._measure(parameter, port)
        builder().block.parameters.append(parameter)
        self._measured = len(builder().block.nodes)
        return received(variables, form)

    def _is_shape(self, name: str, dtype: DType, shape: tuple[Any, ...]) -> bool:
        return name in self._shapes and dtype is I64 and len(shape) == 1 and shape[0] in range(1, MOST_ON_HOST + 1)

    def _measure(self, tensor: Tensor, port: Port) -> None:
        axes = [None if isinstance(dim, int) else _axis(dim, k, tensor.rank) for k, dim in enumerate(port.shape)]
        tensor.shape = tuple(Size.of(axis) if axis else int(dim) for axis, dim in zip(axes, port.shape))
        builder().append(Node("dims", "{:ref}.dims()", (tensor,), [*axes], unpack="array"))
        self._tensors.append((tensor, port))

    def result(self, name: str, x: Any) -> Port:
        """Add a result to `forward`."""
        results = builder().block.results
        if isinstance(x, Maps):
            results.append(x)
            return Port(name, x.dtype, (), ("maps",))
        if isinstance(x, Value) and not x.rank:
            results.append(Native(elements(x).item(), x.dtype))
        elif isinstance(x, Value) and self._is_shape(name, x.dtype, x.shape) and not isinstance(x, Tensor):
            listed = [Native(element, I64) for element in elements(x)]
            results.append(builder().append(Node("shape", "{}", (listed,), [Opaque(f"[i64; {x.size}]", True)])).output)
        else:
            results += arguments(x, TensorType(x.dtype, x.shape) if isinstance(x, Value) else form_of(x))
        if isinstance(results[-1], Variable) and results[-1].producer:
            results[-1].hint = results[-1].hint or name
        form, wrappers = form_of(x), []
        if isinstance(form, OptionalType):
            form, wrappers = form.content, ["optional"]
        wrappers += ["sequence"] * isinstance(form, SequenceType)
        return Port(name, form.dtype, tuple(map(_described, form.shape or ())), tuple(wrappers))

    def finish(self) -> None:
        """Check the inputs' sizes, now that tracing has shown which of them must be equal."""
        builder().block.nodes[self._measured : self._measured] = self._checks()

    def _checks(self) -> Iterator[Node]:
        for tensor, port in self._tensors:
            if not all(
                isinstance(dim, Size) and dim.scalar and dim.scalar.same_as is dim.scalar for dim in tensor.shape
            ):
                message = f"input `{re.sub(r'[^A-Za-z0-9_./:-]', '_', port.name)[:80]}` has the wrong shape"
                yield Node(
                    "assert", f'assert_eq!({{:ref}}.dims(), {{}}, "{message}")', (tensor, list(tensor.shape)), []
                )


def _axis(label: str, position: int, rank: int) -> Scalar:
    usual = "batch" if position == 0 < rank - 1 else f"size_{position}"
    axis = Scalar("usize", hint=usual if MADE_UP_LABEL.search(label) else label)
    # Exporters use these for "any size", so two such axes have nothing in common.
    axis.label = "" if label.lower() in ("?", "-1", "none", "unk", "dynamic") else label
    return axis


def _described(dim: Any) -> int | str:
    return dim if isinstance(dim, int) else "?" if dim is None or "?" in str(dim) else str(dim)
