"""One call of a graph, with onnxruntime's results, as Rust for a crate's example and test."""

import math
from dataclasses import dataclass, replace

import numpy as np

from pyburnonnx.compiler import Conversion
from pyburnonnx.errors import ReferenceRunError, quoted
from pyburnonnx.frontend.load import ModelSource
from pyburnonnx.ir.dtypes import BOOL, STRING, Array, DType
from pyburnonnx.ir.program import Port
from pyburnonnx.parity.compare import Tolerance, flattened
from pyburnonnx.parity.reference import Reference
from pyburnonnx.parity.samples import Inputs, check_repeatable, made_up, nudged, with_results
from pyburnonnx.parity.values import ModelValue
from pyburnonnx.targets import literals
from pyburnonnx.workbench.sensitivity import fitted, weakness, with_range
from pyburnonnx.workbench.verification import tolerances_for


@dataclass
class RecordedOutput:
    """The fields of an `Output` in the crate's test, as Rust."""

    name: str
    bytes: str
    relative: float
    absolute: str
    scale: str
    weakness: str | None  # for the user: why comparing with it proves little


@dataclass
class RecordedCall:
    inputs: list[str]  # Rust expressions
    outputs: list[RecordedOutput]
    untested: str | None  # why there are no outputs to compare with


class Recorder:
    """Turns arrays into files, and into the Rust expressions that read them."""

    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}

    def call(self, source: ModelSource, conversion: Conversion, given: Inputs) -> RecordedCall:
        """The inputs that `given` lacks are made up."""
        feed, expected, moved, untested = _sample(source, conversion, given)
        tolerances = tolerances_for(source, conversion, [] if untested else [(feed, expected)])
        program = conversion.program
        inputs = [
            self.argument(feed[port.name], port, literals.type_of(x))
            for port, x in zip(program.inputs, program.body.parameters)
        ]
        outputs = [
            self.output(port, expected.get(port.name), moved.get(port.name), tolerances[port.name])
            for port in program.outputs
        ]
        return RecordedCall(inputs, outputs, untested)

    def _bytes(self, array: Array) -> str:
        name = f"{len(self.files)}.bin"
        self.files[name] = array.tobytes()
        return f'include_bytes!("{name}")'

    def argument(self, value: ModelValue, port: Port, rust: str) -> str:
        """An expression of the type `rust` for an input."""
        if isinstance(value, dict) and port.keys:
            entries = (f"({_plain(key, port.keys)}, {_plain(item, port.dtype)})" for key, item in value.items())
            return f"BTreeMap::from([{', '.join(entries)}])"
        if rust == "String":
            return _plain(str(value), STRING)
        item_type = rust.partition("<")[2].removesuffix(">")
        if rust.startswith("Option"):
            return "None" if value is None else f"Some({self.argument(value, port, item_type)})"
        if rust.startswith("Vec"):
            items = [] if value is None or isinstance(value, dict) else value
            return f"vec![{', '.join(self.argument(item, port, item_type) for item in items)}]"
        array = np.asarray(value).astype(port.dtype.on_device.numpy)
        if not rust.startswith("Tensor"):
            numbers = [literals.typed_number(element, port.dtype) for element in array.flat]
            return f"[{', '.join(numbers)}]" if rust.startswith("[") else numbers[0]
        shape = list(array.shape) or [1]
        dtype = "DType::U8" if port.dtype is BOOL else f"DType::{port.dtype.on_device.name}"
        data = f"data({self._bytes(array)}, &{shape}, {dtype})"
        if port.dtype is BOOL:
            return f"Tensor::from_data({data}.convert::<bool>(), device)"
        return f"Tensor::from_data({data}, (device, {dtype}))"

    def output(
        self, port: Port, expected: ModelValue, moved: ModelValue, tolerance: Tolerance | None
    ) -> RecordedOutput:
        """Whatever an output's type, it is compared as a flat list of f64. `moved` is its value after a nudge."""
        flat = flattened(expected).astype("<f8")
        limit = tolerance if tolerance and port.dtype.is_float else Tolerance.of(port.dtype)
        limit = fitted(limit, expected, moved) if port.dtype.is_float else limit
        absolute = float(replace(limit, relative=0).bound(flat).max(initial=0))
        name = literals.string(port.name[:80])
        scale = "None" if limit.scale is None else f"Some({limit.scale:.2e})"
        absolute_text = "f64::INFINITY" if math.isinf(absolute) else f"{absolute:.2e}"
        weak = weakness(flat, limit, port.dtype.is_float)
        warning = weak and f"the output {quoted(port.name)} {weak}"
        return RecordedOutput(name, self._bytes(flat), float(limit.relative), absolute_text, scale, warning)


def _plain(item: str | float, dtype: DType) -> str:
    return f"String::from({literals.string(item)})" if isinstance(item, str) else literals.typed_number(item, dtype)


def _sample(source: ModelSource, conversion: Conversion, given: Inputs) -> tuple[Inputs, Inputs, Inputs, str | None]:
    """Inputs, and either onnxruntime's outputs before and after a nudge of them, or the reason why there are none."""
    feed = made_up(conversion, given)
    try:
        reference = Reference(source)
        feed, expected = with_results([given], conversion, reference, 1)[0]
        check_repeatable((feed, expected), conversion, reference)
    except ReferenceRunError as error:
        return feed, {}, {}, str(error)
    feed, expected = with_range(feed, expected, given, reference)
    try:
        return feed, expected, reference.run(nudged(feed)), None
    except ReferenceRunError:  # a float may be a size, for example
        return feed, expected, expected, None
