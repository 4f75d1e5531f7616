"""Which parts of a model some calls exercise, and inputs for the branches that they leave out."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain

import numpy as np

from pyburnonnx.compiler import Conversion
from pyburnonnx.errors import ReferenceRunError, quoted
from pyburnonnx.frontend.load import ModelSource
from pyburnonnx.ir.graph import Origin
from pyburnonnx.ir.limits import AllOf
from pyburnonnx.ir.scalars import Dim
from pyburnonnx.parity.compare import flattened
from pyburnonnx.parity.noise import Call
from pyburnonnx.parity.reference import Reference
from pyburnonnx.parity.roles import Role, role_of
from pyburnonnx.parity.sample_sizes import Wish
from pyburnonnx.parity.samples import Sampler
from pyburnonnx.parity.values import Values
from pyburnonnx.parity.variants import Variant
from pyburnonnx.passes.interface.interior import Branch
from pyburnonnx.workbench.sensitivity import extreme_values, other_values

LEAST_STEPS = 3
MOST_BRANCHES = 16  # for which inputs are sought


class Coverage:
    def __init__(self, source: ModelSource, conversion: Conversion, sampler: Sampler) -> None:
        self._source, self._program, self._conditions = source, conversion.program, sampler.conditions
        self._sizer = sampler.sizer
        self._untaken = list(self._conditions.branches)
        self._longest: dict[tuple[Dim, Origin], int] = {}  # of each inner axis
        self.steps = 0  # the most after one prompt
        self._masks = {port.name for port in self._program.inputs if role_of(port) is Role.MASK}
        conditions = {tuple(x.outputs): x.reads()[0] for x in conversion.model.graph.operations if x.op == "If"}
        self._observed = {  # the branches that values choose, with the name of their condition
            x: conditions[x.origin.outputs]
            for x in self._untaken
            if x.when is None and not x.is_nested and x.origin.outputs in conditions
        }

    def include(self, calls: Sequence[Call]) -> None:
        """`calls` are a prompt and its steps."""
        self.steps = max(self.steps, len(calls) - 1)
        for inputs in (call.inputs for call in calls):
            sizes = self._conditions.measured(inputs)
            taken = {x for x in self._untaken if x.when is not None and self._conditions.holds(sizes, x.when)}
            taken |= self._newly_taken(inputs)
            self._untaken = [x for x in self._untaken if x not in taken]
            for axis, length in self._conditions.axes(sizes).items():
                self._longest[axis] = max(self._longest.get(axis, 0), length)
            self._masks = {name for name in self._masks if len(np.unique(flattened(inputs[name]))) < 2}

    def untaken_by_sizes(self) -> Iterator[AllOf]:
        """The conditions of branches. Each is yielded only if the calls that were included since have not met it."""
        for branch in [x for x in self._untaken if x.when is not None][:MOST_BRANCHES]:
            if branch in self._untaken and branch.when:
                yield branch.when

    def untaken_by_values(self, scenarios: Sequence[Sequence[Call]], kept: Collection[str]) -> Iterator[Values]:
        """Inputs that take a further branch. They are like the first scenario's, of which those in `kept` stay."""
        feed = scenarios[0][0].inputs
        fixed = {*kept, *(self._program.inputs[x.input].name for x in self._conditions.elements)}
        for inputs in chain(other_values(feed, fixed), extreme_values(feed, fixed)):
            if self._observed.keys().isdisjoint(self._untaken):
                return
            with suppress(ReferenceRunError):
                if self._newly_taken(inputs):
                    yield inputs

    def unreached(self) -> list[str]:
        found = [_described(x) for x in self._untaken if not self._is_inside_untaken(x)]
        if origin := self._first_short():
            found.append(f"more than one element on a varying axis of {_node(origin)}")
        found += [f"padding in the input {quoted(name)}" for name in sorted(self._masks)]
        if self._program.state.values and self.steps < LEAST_STEPS:
            found.append(f"step {self.steps + 1} after the prompt, which the model refuses")
        return list(dict.fromkeys(found))

    def _first_short(self) -> Origin | None:
        """A node with an axis that never had two elements, although the limits allow that."""
        short = [axis for axis, length in self._longest.items() if length < 2]
        short = [axis for axis in short if not self._conditions.places(axis[:1]) <= self._sizer.batches]
        ample = self._sizer.solved(Wish(is_modest=False), {}) if short else None
        possible = self._conditions.axes(ample) if ample else {}
        return next((axis[1] for axis in short if possible.get(axis, 0) > 1), None)

    def _is_inside_untaken(self, branch: Branch) -> bool:
        own = branch.when or ()
        return any(x.when and len(x.when) < len(own) and own[: len(x.when)] == x.when for x in self._untaken)

    def _newly_taken(self, inputs: Values) -> set[Branch]:
        """Among the branches that values choose."""
        if not (waiting := [x for x in self._untaken if x in self._observed]):
            return set()
        results = self._observer.run(inputs)
        return {x for x in waiting if bool(results[self._observed[x]]) == x.outcome}

    @cached_property
    def _observer(self) -> Reference:
        return Variant.of(self._source).exposing(self._observed.values()).reference()


def _described(branch: Branch) -> str:
    if branch.is_nested:
        return f"every branch inside {_node(branch.origin)}" + ", as far as it can tell" * (branch.when is None)
    return f"the {'then' if branch.outcome else 'else'} branch of {_node(branch.origin)}"


def _node(origin: Origin) -> str:
    return f"{quoted(origin.name or origin.outputs[0])} ({origin.op})" if origin.op else "the main graph"
