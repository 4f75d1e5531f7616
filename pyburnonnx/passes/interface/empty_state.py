"""Finds sizes for the state before the first step, from the limits of the inputs.

Each open size is a number, or a number for each row of the batch. It is the one that meets the most conditions
whatever the other inputs are. A condition that no size meets in that way, as for a mask's length, is left to them.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from pyburnonnx.ir.limits import AnyOf, Comparison, Formula, Listing
from pyburnonnx.ir.ops import Concat
from pyburnonnx.ir.program import Carried, EmptySize, Program, State
from pyburnonnx.ir.scalars import Dim, Scalar, Size
from pyburnonnx.ir.values import Tensor
from pyburnonnx.passes.interface.formulas import Formulas, Numbers, Unknown
from pyburnonnx.passes.interface.trials import FEW, SMALL, Trials, unconditional

BATCHES = (3, 5, 7)
MOST_PER_ROW = 256
# The other inputs' sizes are too large to equal the state's by chance, and most strides divide them.
STRIDE, LEAST_STRIDES = 2**6 * 3 * 5 * 7, 100
ONE_PER_ROW = EmptySize(per_row=1)


def with_empty_sizes(program: Program, formulas: Formulas) -> State:
    """The batch is the inputs' first axis or, if no part of the state follows that, their second."""
    if not program.state.values:
        return program.state
    for batch_axis in (0, 1, None):
        sizes = _Solver(program, formulas, batch_axis).solved()
        if any(size.per_row for size in sizes.values()):
            break

    def sized(carried: Carried) -> Carried:
        shape = program.limits.shapes.get(carried.input, ())
        return replace(carried, empty=tuple(EmptySize(x) if isinstance(x, int) else sizes[_variable(x)] for x in shape))

    return replace(program.state, values=tuple(map(sized, program.state.values)))


@dataclass(frozen=True)
class _Candidates:
    """Sizes, the smallest first."""

    fixed: Numbers
    per_row: Numbers

    def best(self, scores: Numbers) -> "_Candidates":
        chosen = scores == scores.max()
        return _Candidates(self.fixed[chosen], self.per_row[chosen])

    @property
    def are_few(self) -> bool:
        return len(self.fixed) <= FEW

    @property
    def first(self) -> EmptySize:
        return EmptySize(int(self.fixed[0]), int(self.per_row[0]))


class _Solver:
    def __init__(self, program: Program, formulas: Formulas, batch_axis: int | None) -> None:
        """Without a `batch_axis`, the first axis that nothing limits in each tensor is taken for the batch."""
        self._program, self._limits = program, program.limits
        self._formulas, self._trials, self._batch_axis = formulas, Trials(formulas), batch_axis
        self._carried = {x.input: x for x in program.state.values}
        self._axes = defaultdict[Scalar, list[tuple[Carried, int]]](list)
        for input, axis, x in self._open_axes():
            if input in self._carried:
                self._axes[x].append((self._carried[input], axis))
        places = self._limits.definitions.items()
        self._others = {x for x, place in places if not isinstance(place, Formula) and place.input not in self._carried}
        self._growing = {x for x, axes in self._axes.items() if any(own.growing_axis == k for own, k in axes)}
        self._lengths = self._growing | set(self._joined())
        self._sizes = self._batch() | self._single_sizes()
        self._conditions = defaultdict[Scalar, list[AnyOf]](list)
        for condition in unconditional(self._limits.sizes):
            for x in self._trials.variables([condition]):
                self._conditions[x].append(condition)

    def solved(self) -> dict[Scalar, EmptySize]:
        """Caches come first, then the sizes that the limits decide, since those may decide the others."""
        waiting = sorted(self._axes, key=lambda x: (x not in self._growing, x.serial))
        for must_choose in (False, True):
            for x in waiting:
                if x not in self._sizes and (size := self._size(x, must_choose)):
                    self._sizes[x] = size
        return {x: self._sizes[x] for x in self._axes}

    def _open_axes(self) -> Iterator[tuple[int, int, Scalar]]:
        for input, shape in self._limits.shapes.items():
            yield from ((input, axis, _variable(dim)) for axis, dim in enumerate(shape) if isinstance(dim, Size))

    def _joined(self) -> Iterator[Scalar]:
        """The sizes of the axes along which the model concatenates."""
        for op in (node.op for node in self._program.body.walk() if isinstance(node.op, Concat)):
            for part in op.parts:
                with suppress(Unknown):
                    yield from self._formulas.steps([self._formulas.of(part.shape[op.axis])])

    def _batch(self) -> dict[Scalar, EmptySize]:
        """The other inputs' rows, and the axes that have the same names."""
        labels = [(x, self._program.inputs[input].shape[axis]) for input, axis, x in self._open_axes()]
        rows = {x for input, axis, x in self._open_axes() if axis == self._batch_axis and input not in self._carried}
        names = {label for x, label in labels if x in rows and label}
        namesakes = {x for x, label in labels if label in names} - self._lengths
        return dict.fromkeys((rows | namesakes) - self._growing, ONE_PER_ROW)

    def _single_sizes(self) -> dict[Scalar, EmptySize]:
        lists = ((x.variables[0], x.allowed) for x in self._limits.sizes if not x.when)
        return {
            x: EmptySize(*only.numbers) for x, only in lists if isinstance(only, Listing) and len(only.numbers) == 1
        }

    def _size(self, x: Scalar, must_choose: bool) -> EmptySize | None:
        if x in self._others:
            return EmptySize(is_guess=x not in self._growing)
        if x in self._growing:
            own = [condition for condition in self._conditions[x] if self._trials.variables([condition]) == (x,)]
            least = self._fitting(x, own, self._candidates(x, own)).first
            return replace(least, is_guess=least.fixed > 0)
        steady = list(self._steady(x))
        fitting = self._fitting(x, self._conditions[x], self._candidates(x, [*self._conditions[x], *steady]))
        if not (fitting.are_few or must_choose):
            return None
        is_filled_by_a_step = all(own.output is None or own.may_be_left_out for own, _ in self._axes[x])
        if fitting.first == EmptySize() and (x in self._lengths or is_filled_by_a_step):
            return fitting.first
        if (fitting := self._fitting(x, steady, fitting)).are_few:
            return fitting.first
        if self._batch_axis is None and 1 in fitting.per_row and not self._has_batch(x):
            return ONE_PER_ROW
        return replace(fitting.first, is_guess=True)

    def _candidates(self, x: Scalar, conditions: list[AnyOf]) -> _Candidates:
        fixed = self._trials.candidates(x, conditions, np.arange(SMALL))
        per_row = np.arange(0 if x in self._lengths else MOST_PER_ROW) + 1
        return _Candidates(np.pad(fixed, (0, len(per_row))), np.pad(per_row, (len(fixed), 0)))

    def _fitting(self, x: Scalar, conditions: list[AnyOf], candidates: _Candidates) -> _Candidates:
        """Those that meet most conditions. One that no other input can make up for outweighs all that one can."""
        scores = np.zeros_like(candidates.fixed)
        for condition in conditions:
            free = [y for y in self._trials.variables([condition]) if y is not x and y not in self._sizes]
            if self._others.issuperset(free):
                meets = [self._meets(condition, x, candidates, batch) for batch in BATCHES]
                scores += np.all(meets, axis=0) * (1 if free else len(conditions))
        return candidates.best(scores)

    def _meets(self, condition: AnyOf, x: Scalar, candidates: _Candidates, batch: int) -> Numbers:
        values = {
            y: np.array([self._sizes[y].at(batch) if y in self._sizes else STRIDE * (LEAST_STRIDES + batch * k)])
            for k, y in enumerate(self._trials.variables([condition]), 1)
        }
        values[x] = candidates.fixed + candidates.per_row * batch
        return self._trials.holds([condition], values).astype(np.int64)

    def _steady(self, x: Scalar) -> Iterator[AnyOf]:
        """That a step gives the size which it took."""
        for carried, axis in self._axes[x]:
            result = None if carried.output is None else self._program.body.results[carried.output]
            if isinstance(result, Tensor) and not carried.may_be_left_out:
                with suppress(Unknown):
                    yield (Comparison(self._formulas.of(result.shape[axis]) - Size.of(x), "=="),)

    def _has_batch(self, x: Scalar) -> bool:
        """Whether another axis of its tensors is the batch."""
        dims = (dim for carried, _ in self._axes[x] for dim in self._limits.shapes[carried.input])
        return any(self._sizes.get(_variable(dim)) == ONE_PER_ROW for dim in dims if isinstance(dim, Size))


def _variable(dim: Dim) -> Scalar:
    assert isinstance(dim, Size) and dim.scalar, "an input's axis is a number or a variable"
    return dim.scalar
