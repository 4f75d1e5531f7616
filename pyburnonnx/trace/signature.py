"""The boundary of `forward`: which Rust type each input and output has, and the checks of the inputs' sizes."""

import math
from collections.abc import Iterator, Sequence

from onnx import TypeProto

from pyburnonnx.algebra.forms import Form, HostType, arguments, form_of, received, variables_for
from pyburnonnx.algebra.homes import MOST_ON_HOST, elements
from pyburnonnx.errors import Refusal, UsageError, quoted
from pyburnonnx.frontend.model import Graph
from pyburnonnx.ir.builder import builder
from pyburnonnx.ir.control import CheckShape, Dims
from pyburnonnx.ir.dtypes import I64, STRING, DType
from pyburnonnx.ir.graph import Argument, Node, Variable
from pyburnonnx.ir.ops import Helper
from pyburnonnx.ir.program import Port, axis_name
from pyburnonnx.ir.scalars import LONGEST_AXIS, Dim, Native, Scalar, Size, terms
from pyburnonnx.ir.values import AnyValue, Map, Maps, OptionalType, SequenceType, ShapeArray, Tensor, TensorType, Value
from pyburnonnx.settings import Settings
from pyburnonnx.trace.host_ports import check_has_no_strings, declared_map, strings_parameter, strings_result
from pyburnonnx.trace.size_names import ANY_SIZE, listed_sizes, shown, size_names

# A result of these is a shape if an input is one.
KEEP_SHAPES = {"Abs", "Add", "Cast", "Concat", "Div", "Gather", "Identity", "Max", "Min", "Mod", "Mul", "Neg"}
KEEP_SHAPES |= {"Slice", "Sub"}


def declared(name: str, proto: TypeProto, settings: Settings) -> Port:
    """An input as the file and the settings describe it. A size without a name is ""."""
    if proto.HasField("map_type"):
        return declared_map(name, proto.map_type)
    wrappers = []
    while (kind := proto.WhichOneof("value")) in ("optional_type", "sequence_type"):
        wrappers.append(str(kind).removesuffix("_type"))
        proto = getattr(proto, str(kind)).elem_type
    if kind != "tensor_type" or wrappers not in ([], ["optional"], ["sequence"], ["optional", "sequence"]):
        raise Refusal("an input must be a tensor, a sequence of tensors, an optional of either, or a map")
    dtype = DType.from_code(proto.tensor_type.elem_type)
    if name not in settings.shapes and not proto.tensor_type.HasField("shape"):
        raise Refusal("its rank is not declared, and Burn fixes ranks in types; supply it with --shape NAME=1,3,h,w")
    recorded = [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else str(dim.dim_param)
        for dim in proto.tensor_type.shape.dim
    ]
    given = settings.shapes.get(name, recorded)
    shape = tuple(
        settings.dims.get(dim, settings.dims.get(axis_name(name, axis), dim)) if isinstance(dim, str) else dim
        for axis, dim in enumerate(given)
    )
    if any(isinstance(dim, int) and dim > LONGEST_AXIS for dim in shape):
        raise Refusal(f"it has an axis longer than the limit of {LONGEST_AXIS:,}")
    return Port(name, dtype, shape, tuple(wrappers))


def check_settings(graph: Graph, settings: Settings) -> None:
    """Refuse a setting that names an input or a size which the model lacks."""
    names = [port.name for port in graph.inputs]
    sizes = size_names(graph, settings.shapes)
    for given, accepted, known, what in (
        (settings.shapes, names, names, "input"),
        (settings.dims, list(sizes), listed_sizes(graph, settings), "size"),
    ):
        for name in given:
            if name not in accepted:
                raise UsageError(
                    f"the model has no {what} {quoted(name)}; it has: {', '.join(map(quoted, known)) or 'none'}"
                )


class Signature:
    def __init__(self, graph: Graph) -> None:
        self._tensors: list[tuple[Tensor, Port]] = []
        self._fixed: dict[Scalar, int] = {}  # the sizes that are traced as variables, and checked
        self._measured = 0  # how many nodes the inputs took
        self._shapes = _values_that_are_shapes(graph)

    def parameter(self, port: Port, traced: Port | None = None) -> AnyValue:
        """Add a parameter to `forward`, and return its value. Sizes that `traced` leaves open are only checked."""
        if port.keys:
            builder().block.parameters.append(given := Map(port.keys, port.dtype, port.name))
            return given
        if port.dtype is STRING:
            return self._strings(port)
        form = self._form(port)
        variables = variables_for(form, port.name)
        parameter = variables[0]
        if isinstance(form, HostType) and form.shape:
            parameter = ShapeArray(len(variables), port.name)
            builder().append(Node(Helper("unpack_shape", (parameter,)), [*variables]))
        if isinstance(parameter, Tensor):
            value: AnyValue = self._measured_input(parameter, traced or port)
            sizes = zip(parameter.shape, port.shape)
            self._fixed |= {x: n for dim, n in sizes for x in _scalars(dim) if isinstance(n, int)}
        else:
            value = received(variables, form)
        builder().block.parameters.append(parameter)
        self._measured = len(builder().block.nodes)
        return value

    def _strings(self, port: Port) -> Tensor:
        parameter, strings = strings_parameter(port)
        if port.shape:
            self._measured_input(strings, port)
        builder().block.parameters.append(parameter)
        self._measured = len(builder().block.nodes)
        return strings

    def _form(self, port: Port) -> Form:
        if not port.wrappers and (not port.shape or self._is_shape(port.name, port.dtype, port.shape)):
            return HostType(port.dtype, tuple(map(int, port.shape)))
        shape = tuple(dim if isinstance(dim, int) else None for dim in port.shape)
        form = SequenceType(port.dtype, shape) if "sequence" in port.wrappers else TensorType(port.dtype, shape)
        return OptionalType(form) if "optional" in port.wrappers else form

    def _is_shape(self, name: str, dtype: DType, shape: Sequence[Dim | str]) -> bool:
        return name in self._shapes and dtype is I64 and len(shape) == 1 and shape[0] in range(1, MOST_ON_HOST + 1)

    def _measured_input(self, tensor: Tensor, port: Port) -> Tensor:
        axes = [None if isinstance(dim, int) else _axis(dim, k, len(port.shape)) for k, dim in enumerate(port.shape)]
        tensor.shape = tuple(Size.of(axis) if axis else int(dim) for axis, dim in zip(axes, port.shape))
        builder().append(Node(Dims(tensor), [*axes]))
        self._tensors.append((tensor, port))
        return tensor

    def result(self, name: str, x: AnyValue) -> Port:
        """Add a result to `forward`."""
        result = self._handed_over(name, x)
        builder().block.results.append(result)
        if isinstance(x, Maps):
            return Port(name, x.dtype, (), ("maps",), x.keys)
        if isinstance(result, Variable) and result.producer:
            result.hint = result.hint or name
        form, wrappers = form_of(x), []
        if isinstance(form, OptionalType):
            form, wrappers = form.content, ["optional"]
        if isinstance(form, SequenceType):
            wrappers.append("sequence")
        return Port(
            name, form.dtype, tuple(_described(dim and self.known(dim)) for dim in form.shape or ()), tuple(wrappers)
        )

    def _handed_over(self, name: str, x: AnyValue) -> Argument:
        if isinstance(x, Maps):
            return x
        if isinstance(x, Value) and x.dtype is STRING:
            return strings_result(x)
        if not isinstance(x, Value):
            check_has_no_strings(form_of(x))
            return arguments(x, form_of(x))[0]
        if not x.rank:
            return Native(elements(x).item(), x.dtype)
        if self._is_shape(name, x.dtype, x.shape) and not isinstance(x, Tensor):
            listed = tuple(Native(element, I64) for element in elements(x))
            array = ShapeArray(len(listed))
            builder().append(Node(Helper("pack_shape", (listed,)), [array]))
            return array
        return arguments(x, TensorType(x.dtype, x.shape))[0]

    def finish(self) -> None:
        """Check the inputs' sizes, now that tracing has shown which of them must be equal."""
        builder().block.nodes[self._measured : self._measured] = self._checks()

    def _checks(self) -> Iterator[Node]:
        for tensor, port in self._tensors:
            shape = tuple(map(self.known, tensor.shape))
            if not all(map(_is_free, shape)):
                yield Node(CheckShape(tensor, shape, port.name), [])

    def known(self, dim: Dim) -> Dim:
        """`dim` as a number, if all of its sizes are fixed."""
        if not isinstance(dim, Size) or not self._fixed.keys() >= {*_scalars(dim)}:
            return dim
        return sum(factor * math.prod(self._fixed[x] for x in monomial) for monomial, factor in dim.terms)


def _scalars(dim: Dim) -> list[Scalar]:
    return [x for monomial, _ in terms(dim) for x in monomial]


def _is_free(dim: Dim) -> bool:
    """Whether an input's axis may have any size."""
    return isinstance(dim, Size) and dim.scalar is not None and dim.scalar.same_as is dim.scalar


def _values_that_are_shapes(graph: Graph) -> set[str]:
    """Those that are fed to ConstantOfShape or come from Shape, as burn-onnx has it."""
    shapes = {name for op in graph.operations if op.op == "ConstantOfShape" for name in op.reads()[:1]}
    for op in graph.operations:
        sources = op.reads()[:1] if op.op in ("Gather", "Slice") else op.reads()
        if op.op == "Shape" or (op.op in KEEP_SHAPES and shapes.intersection(sources)):
            shapes.update(op.outputs)
    return shapes


def _axis(label: str, position: int, rank: int) -> Scalar:
    axis = Scalar(hint=shown(label, position, rank))
    axis.label = "" if label.lower() in ANY_SIZE else label
    return axis


def _described(dim: Dim | None) -> int | str:
    return dim if isinstance(dim, int) else "?" if dim is None or "?" in str(dim) else str(dim)
