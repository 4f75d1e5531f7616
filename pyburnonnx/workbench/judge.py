"""Whether a result is right, by its type's tolerance and by onnxruntime's own noise."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pyburnonnx.compiler import Conversion
from pyburnonnx.frontend.load import ModelSource
from pyburnonnx.ir.dtypes import DType
from pyburnonnx.ir.program import Port
from pyburnonnx.parity.compare import Tolerance, compare
from pyburnonnx.parity.noise import Call, Spreads, spreads
from pyburnonnx.parity.values import ModelValue, shape_of
from pyburnonnx.parity.variants import Variant
from pyburnonnx.progress import report
from pyburnonnx.settings import WeightType
from pyburnonnx.workbench.scenarios import Plan


@dataclass
class Check:
    """One output of one call."""

    shapes: dict[str, list[int]]  # of the inputs
    output: str
    largest_error: float
    problem: str | None
    unsteady: bool = False  # onnxruntime differs from itself as much when its numbers change in their last bits
    step: int = 0  # after the prompt, for a model with state
    kernels: bool = False
    graph: str = ""  # its file, if there are several


class Judge:
    """Compares results with those of a plan. onnxruntime's noise is measured when it is first needed."""

    def __init__(
        self, source: ModelSource, conversion: Conversion, plan: Plan, chosen: Tolerance | None = None
    ) -> None:
        self._source, self._conversion, self.plan, self._chosen = source, conversion, plan, chosen
        self._common = chosen or _tolerance_of_weights(conversion)
        self.ports = {port.name: port for port in plan.outputs}
        self.shapes = [list(map(_shapes, calls)) for calls in plan.scenarios]  # of the inputs, for each step

    @cached_property
    def model(self) -> Variant:
        return Variant.of(self._source)

    @cached_property
    def noise(self) -> list[Spreads]:
        """For each scenario."""
        report("measuring onnxruntime's own noise")
        return spreads(self.model, self._conversion.model.graph, self.plan.scenarios)

    def tolerance(self, scenario: int, port: Port) -> Tolerance | None:
        """None where the type decides."""
        if self._chosen or not port.dtype.is_float:
            return self._common
        return self.noise[scenario][port.name].widen(self._common or Tolerance.of(port.dtype), not port.wrappers)

    def expected(self, scenario: int, step: int, output: str) -> ModelValue:
        """onnxruntime's result, with the axes of size 1 that only the generated code keeps."""
        value, port = self.plan.scenarios[scenario][step].outputs[output], self.ports[output]
        if not (port.kept_axes and isinstance(value, np.ndarray)):
            return value
        return np.expand_dims(value, port.kept_axes[: len(port.shape) - value.ndim])

    def check(self, scenario: int, step: int, output: str, got: ModelValue) -> Check:
        expected = self.expected(scenario, step, output)
        comparison, unsteady = compare(got, expected, self._common), False
        if comparison.problem:
            comparison = compare(got, expected, self.tolerance(scenario, self.ports[output]))
            unsteady = bool(comparison.problem) and self.noise[scenario][output].explains(comparison)
        return Check(self.shapes[scenario][step], output, comparison.largest_error, comparison.problem, unsteady, step)


def _tolerance_of_weights(conversion: Conversion) -> Tolerance | None:
    """That of the narrowest type which weights are stored in, if that is narrower than f32."""
    if conversion.settings.weights is not WeightType.F32:
        return Tolerance.of(DType[conversion.settings.weights.name])
    halves = (DType.F16.numpy, DType.BF16.numpy)
    weights = {array.dtype for array in conversion.model.graph.initializers.values()}
    return next((Tolerance.of(DType.of(dtype)) for dtype in reversed(halves) if dtype in weights), None)


def _shapes(call: Call) -> dict[str, list[int]]:
    return {name: shape_of(x[0] if isinstance(x, list) and x else x) for name, x in call.inputs.items()}
