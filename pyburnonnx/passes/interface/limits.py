"""Finds the limits of a program's inputs."""

import math
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

from pyburnonnx.algebra.homes import elements
from pyburnonnx.ir.assumptions import AtMost, OneOf, Serves, TokensFirst, Within, ZeroOnlyWith
from pyburnonnx.ir.control import If, Require
from pyburnonnx.ir.graph import Block, Node
from pyburnonnx.ir.limits import AllOf, Comparison, IndexLimit, Limits, Listing, MaskLimit, Measured, ValueLimit
from pyburnonnx.ir.program import Program
from pyburnonnx.ir.scalars import Dim, Scalar, Size, bounds, polynomial, terms
from pyburnonnx.ir.values import Host, Tensor
from pyburnonnx.passes.interface.computations import computation_of, read_inputs
from pyburnonnx.passes.interface.empty_state import with_empty_sizes
from pyburnonnx.passes.interface.formulas import Formulas, Unknown
from pyburnonnx.passes.interface.masks import counted_mask, without_implied
from pyburnonnx.passes.interface.needs import divisor_of, needs_of
from pyburnonnx.passes.interface.spans import Spans
from pyburnonnx.passes.interface.trials import Trials


def set_limits(program: Program) -> None:
    """For a program as it was traced. What depends on computed floats, or lies in a loop, has no limit."""
    finder = _Finder(program, {})
    # With one variable for the axes that must be equal, many conditions become one.
    if same := _equal_axes(finder.limits):
        finder = _Finder(program, same)
    program.limits = finder.limits
    program.state = with_empty_sizes(program, finder.formulas)


def _equal_axes(limits: Limits) -> dict[Measured, Measured]:
    """For each axis that must always equal an earlier one, the earliest."""
    same: dict[Scalar, Scalar] = {}

    def earliest(x: Scalar) -> Scalar:
        while x in same:
            x = same[x]
        return x

    places = {x: place for x, place in limits.definitions.items() if isinstance(place, Measured)}
    for limit in limits.sizes:
        if len(limit.variables) == 2 and not limit.when and all(x in places for x in limit.variables):
            a, b = limit.variables
            if limit.conditions == ((Comparison(Size.of(a) - Size.of(b), "=="),),) and earliest(a) is not earliest(b):
                first, second = sorted((earliest(a), earliest(b)), key=lambda x: x.serial)
                same[second] = first
    return {places[x]: places[earliest(x)] for x in same}


class _Finder:
    def __init__(self, program: Program, same: Mapping[Measured, Measured]) -> None:
        self.limits, self._indices = Limits(), dict[Hashable, IndexLimit]()
        self._notes, self._masks = program.notes, dict[MaskLimit, None]()
        self._inputs = {x: k for k, x in enumerate(program.body.parameters) if k != program.state.switch}
        self.formulas, self._spans = Formulas(program, self.limits, same), Spans(program.body.parameters)
        self._trials = Trials(self.formulas)
        self._visit(program.body, ())
        self.limits.sizes, self.limits.indices = self._trials.limits(), list(self._indices.values())
        self.limits.masks = without_implied(self._masks)
        rows = {x for x, place in self.limits.definitions.items() if isinstance(place, Measured) and place.axis == 0}
        need_no_rows = any(
            x.allowed == Listing((0,)) and x.variables[0] in rows and not x.when for x in self.limits.sizes
        )
        self.limits.can_be_met = not (self._trials.always_fail or need_no_rows)

    def _visit(self, block: Block, when: AllOf) -> None:
        # A node may need something of the sizes that later nodes measure, so all are restated first.
        for node in block.nodes:
            self._visit_branches(node, when)
            self.formulas.learn(node)
            self._spans.learn(node)
        self._add_all(self._notes.get(block, ()), when)
        for node in block.nodes:
            with suppress(Unknown):
                if isinstance(node.op, Require):
                    self._add_any(when, self.formulas.holds(node.op.condition))
                elif (divisor := divisor_of(node)) is not None:
                    for factor in _factors(self.formulas.of(divisor)):
                        self._add_any(when, Comparison(factor, "!="))
            self._add_all([*needs_of(node), *self._notes.get(node, ())], when)

    def _visit_branches(self, node: Node, when: AllOf) -> None:
        if isinstance(node.op, If):
            with suppress(Unknown):
                for block, outcome in zip(node.blocks, (True, False)):
                    taken = _plainest(self.formulas.holds(node.op.condition, outcome))
                    if _truth(taken) is not False:
                        self._visit(block, when if _truth(taken) else (*when, taken))

    def _add_all(self, assumptions: Iterable[object], when: AllOf) -> None:
        of = self.formulas.of
        for assumption in assumptions:
            with suppress(Unknown):
                match assumption:
                    case OneOf(equal, ordered) if all(a != b for a, b in equal):
                        equalities = (Comparison(of(a) - of(b), "==") for a, b in equal)
                        self._add_any(when, *equalities, *(Comparison(of(a) - of(b), "<=") for a, b in ordered))
                    case AtMost(lesser, greater):
                        self._add_any(when, Comparison(of(lesser) - of(greater), "<="))
                    case ZeroOnlyWith(size, other):
                        for factor in _factors(of(size)):
                            self._add_any(when, Comparison(factor, "!="), Comparison(of(other), "=="))
                    case Within():
                        self._add_within(assumption, when)
                    case Serves():
                        self._add_role(assumption, when)
                    case TokensFirst(lengths, past, new) if (mask := counted_mask(lengths)) is not None:
                        if mask in self._inputs:
                            self._masks[MaskLimit(when, self._inputs[mask], of(past), of(new))] = None

    def _add_any(self, when: AllOf, *comparisons: Comparison) -> None:
        if not any(map(_truth, comparisons)):
            self._trials.add(when, tuple(dict.fromkeys(_plainest(x) for x in comparisons if _truth(x) is None)))

    def _add_within(self, within: Within, when: AllOf) -> None:
        of, indices = self.formulas.of, within.indices
        if isinstance(indices, Host):
            for index in elements(indices).flat:
                self._add_all([AtMost(within.least, index), AtMost(index, within.greatest)], when)
            return
        least, greatest, span = of(within.least), of(within.greatest), self._spans.of(indices)
        if span and span.source is None:
            is_empty = [Comparison(of(size), "==") for size in indices.shape]
            self._add_any(when, Comparison(of(span.greatest) - greatest, "<="), *is_empty)
            self._add_any(when, Comparison(least - of(span.least), "<="), *is_empty)
        elif span and span.source is not None and of(indices.size) == of(span.source.size):
            input = self._inputs[span.source]
            self._keep(
                input, IndexLimit(when, (input,), input, None, least - of(span.least), greatest - of(span.greatest))
            )
        elif isinstance(indices, Tensor):
            block = computation_of(indices, self._inputs)
            if block and (sources := read_inputs(block)):
                inputs = tuple(self._inputs[x] for x in block.parameters)
                self._keep(indices, IndexLimit(when, inputs, self._inputs[sources[0]], block, least, greatest))

    def _add_role(self, serves: Serves, when: AllOf) -> None:
        block = computation_of(serves.values, self._inputs, with_strings=serves.role != "divisor")
        if block and (sources := read_inputs(block)):
            inputs, computation = tuple(self._inputs[x] for x in block.parameters), block if block.nodes else None
            self.limits.values.append(ValueLimit(when, inputs, self._inputs[sources[0]], computation, serves.role))

    def _keep(self, indices: Hashable, limit: IndexLimit) -> None:
        """Fixed limits of the same indices become one."""
        if not (isinstance(limit.least, int) and isinstance(limit.greatest, int)):
            self._indices.setdefault((indices, limit.when, limit.least, limit.greatest), limit)
            return
        earlier = self._indices.get((indices, limit.when), limit)
        assert isinstance(earlier.least, int) and isinstance(earlier.greatest, int)
        least, greatest = max(earlier.least, limit.least), min(earlier.greatest, limit.greatest)
        self._indices[indices, limit.when] = replace(earlier, least=least, greatest=greatest)


def _factors(dim: Dim) -> list[Dim]:
    """Some of which one is 0 exactly if `dim` is."""
    (monomial, _), *others = terms(dim)
    return [Size.of(x) for x in monomial] if monomial and not others else [dim]


def _truth(x: Comparison) -> bool | None:
    """None if it depends on the inputs."""
    low, high = bounds(x.difference)
    if x.relation == "<=":
        return True if high <= 0 else False if low > 0 else None
    is_zero = True if low == high == 0 else None if low <= 0 <= high else False
    return is_zero if is_zero is None or x.relation == "==" else not is_zero


def _plainest(x: Comparison) -> Comparison:
    """One form for comparisons that differ only by a factor."""
    factors = [factor for _, factor in terms(x.difference)]
    common = (math.gcd(*factors) or 1) * (-1 if x.relation != "<=" and factors[0] < 0 else 1)
    return replace(x, difference=polynomial((monomial, n // common) for monomial, n in terms(x.difference)))
