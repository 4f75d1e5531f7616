"""What the inputs' sizes decide: whether the limits hold, which branches run, and how large the inner values are."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from pyburnonnx.compiler import Conversion
from pyburnonnx.ir.graph import Origin, variables
from pyburnonnx.ir.limits import AllOf, AnyOf, Definition, Formula, Given, Measured
from pyburnonnx.ir.scalars import Dim, Scalar, Size, terms
from pyburnonnx.parity.values import Values
from pyburnonnx.passes.interface.evaluation import Evaluation
from pyburnonnx.passes.interface.formulas import Numbers
from pyburnonnx.passes.interface.interior import Interior
from pyburnonnx.passes.interface.trials import unconditional
from pyburnonnx.trace.program import trace

Place: TypeAlias = Measured | Given
Sizes: TypeAlias = dict[Place, int]  # of the inputs' open axes, and the inputs' elements that sizes depend on
HUGE = 2**14  # a size at which every axis that follows from it has many elements


class Conditions:
    """Axes that must be equal have one place, that of the first."""

    def __init__(self, conversion: Conversion) -> None:
        self.program, limits = conversion.program, conversion.program.limits
        traced = trace(conversion.model, conversion.settings)  # the passes have removed sizes that nothing reads
        traced.state = self.program.state
        interior = Interior(traced)
        self.branches, self._shapes = interior.branches, interior.shapes
        self._same = {
            Measured(k, axis): place
            for k, shape in limits.shapes.items()
            for axis, dim in enumerate(shape)
            if isinstance(dim, Size) and dim.scalar and isinstance(place := limits.definitions[dim.scalar], Measured)
        }
        self._definitions: dict[Scalar, Definition] = limits.definitions | interior.definitions
        self._free = {
            x: self._same.get(own, own) if isinstance(own, Measured) else own
            for x, own in self._definitions.items()
            if not isinstance(own, Formula)
        }
        self._places = {x: {place} for x, place in self._free.items()}
        for x, formula in self._definitions.items():
            if isinstance(formula, Formula):
                self._places[x] = self.places(formula.operands)
        self.elements = list(dict.fromkeys(x for x in self._free.values() if isinstance(x, Given)))
        self.limits = unconditional(limits.sizes)
        huge = self.at(dict.fromkeys(self._free.values(), HUGE))
        self._axes: dict[tuple[AllOf, Dim], Origin] = {}  # those that grow with a free size
        for (when, shape), origin in self._shapes.items():
            for dim in shape:
                if isinstance(dim, Size) and huge.of(dim) > 1:
                    self._axes.setdefault((when, dim), origin)

    def place(self, input: int, axis: int) -> Measured:
        return self._same.get(Measured(input, axis), Measured(input, axis))

    def shape(self, input: int, sizes: Sizes) -> list[int]:
        dims = enumerate(self.program.inputs[input].shape)
        return [dim if isinstance(dim, int) else sizes[self.place(input, axis)] for axis, dim in dims]

    def places_of_input(self, input: int) -> set[Place]:
        axes = range(len(self.program.inputs[input].shape))
        return {*(self.place(input, axis) for axis in axes), *(x for x in self.elements if x.input == input)}

    def places(self, dims: Iterable[Dim]) -> set[Place]:
        """Those that `dims` depend on."""
        return {place for x in variables(dims) if isinstance(x, Scalar) for place in self._places[x]}

    def constants(self, conditions: Sequence[AnyOf]) -> set[int]:
        """The numbers at which a condition may change."""
        dims = [dim for x in self._definitions.values() if isinstance(x, Formula) for dim in x.operands]
        dims += [x.difference for condition in conditions for x in condition]
        return {abs(factor) for dim in dims for _, factor in terms(dim) if abs(factor) < 2**31}

    def at(self, sizes: Mapping[Place, int | Numbers]) -> Evaluation:
        given = {x: np.atleast_1d(sizes[place]) for x, place in self._free.items() if place in sizes}
        return Evaluation(self._definitions, given)

    def measured(self, inputs: Values) -> Sizes:
        """Of the inputs that are there. Where axes differ that must not, the first counts."""
        sizes: Sizes = {}
        for k, port in enumerate(self.program.inputs):
            if isinstance(value := inputs.get(port.name), np.ndarray):
                for axis in (axis for axis, dim in enumerate(port.shape) if isinstance(dim, str)):
                    sizes.setdefault(self.place(k, axis), value.shape[axis])
                sizes |= {x: int(value.flat[x.position]) for x in self.elements if x.input == k}
        return sizes

    def broken(self, sizes: Sizes, conditions: Iterable[AnyOf]) -> list[AnyOf]:
        """Among those that `sizes` decide."""
        at = self.at(sizes)
        decided = (x for x in conditions if self.places(y.difference for y in x) <= sizes.keys())
        return [x for x in decided if not at.any_holds(x)]

    def holds(self, sizes: Sizes, when: AllOf) -> bool:
        return not self.broken(sizes, [(x,) for x in when])

    def axes(self, sizes: Sizes) -> dict[tuple[Dim, Origin], int]:
        """The length of each inner axis that follows from a free size, with the first node that has it."""
        at = self.at(sizes)
        return {(dim, origin): at.of(dim).item() for (when, dim), origin in self._axes.items() if _all_hold(at, when)}

    def most_elements(self, sizes: Sizes) -> float:
        """Of an inner value that is not of a fixed size."""
        at = self.at(sizes)
        shapes = (shape for when, shape in self._shapes if variables(shape) and _all_hold(at, when))
        return max((np.prod([at.of(dim) for dim in shape], dtype=float) for shape in shapes), default=0)


def _all_hold(at: Evaluation, when: AllOf) -> bool:
    return all(at.any_holds([x]) for x in when)
