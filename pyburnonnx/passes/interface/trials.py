"""Tries conditions on many numbers, to drop those that add nothing and to say in plain terms what the rest allow.

A condition that is kept is checked as it stands, so no trial can make `try_forward` refuse a valid input.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from pyburnonnx.ir.limits import (
    AllOf,
    Allowed,
    AnyOf,
    Comparison,
    Formula,
    Given,
    Listing,
    Multiples,
    Progression,
    SizeLimit,
)
from pyburnonnx.ir.scalars import LONGEST_AXIS, Scalar, terms
from pyburnonnx.passes.interface.evaluation import Evaluation
from pyburnonnx.passes.interface.formulas import Formulas, Numbers

SMALL = 2048  # every size below this is tried
RUN = 65  # neighbours that are tried around each larger number
SIZES = np.concatenate([np.arange(SMALL), *(np.arange(RUN) + 3 * 2**k for k in range(10, 29))])
MODEST_SIZES = SIZES[SIZES < 2**15]  # a product of several fits an i64
COMBINATIONS = 2048  # of values, for a condition on several variables
FEW = 4


class Trials:
    def __init__(self, formulas: Formulas) -> None:
        self._formulas = formulas
        self.always_fail = False
        self._seen: set[tuple[AllOf, AnyOf]] = set()
        self._kept: dict[tuple[AllOf, tuple[Scalar, ...], AnyOf], tuple[AnyOf, ...]] = {}

    def add(self, when: AllOf, condition: AnyOf) -> None:
        """Keep `condition` if it can fail although those on each of its variables hold."""
        if ((), condition) in self._seen or (when, condition) in self._seen:
            return
        self._seen.add((when, condition))
        variables = self.variables([condition])
        if not variables:
            if self.holds([condition], {}).all():
                return
            if when:  # it fails for all that enter its branch
                self.add(when[:-1], (negated(when[-1]),))
            else:
                self.always_fail = True
            return
        usual = SIZES if len(variables) == 1 else MODEST_SIZES
        values = {x: self._allowed(x, when, condition, usual) for x in variables}
        if all(map(len, values.values())) and not self.holds([condition], _combined(values)).all():
            key = when, variables, condition if len(variables) > 1 else ()
            conditions = (*self._kept.get(key, ()), condition)
            # Each later trial evaluates these, so those that the new one implies go at once.
            self._kept[key] = conditions if len(variables) > 1 else self._needed(variables[0], conditions)

    def limits(self) -> list[SizeLimit]:
        """Those on one variable come first, since their errors say more."""
        limits = [
            SizeLimit(when, kept, variables, self._described(variables[0], kept) if len(variables) == 1 else None)
            for (when, variables, _), kept in self._kept.items()
        ]
        return sorted(limits, key=lambda limit: len(limit.variables) > 1)

    def variables(self, conditions: Iterable[AnyOf]) -> tuple[Scalar, ...]:
        return tuple(x for x in self._steps(conditions) if not isinstance(self._formulas.definitions[x], Formula))

    def _steps(self, conditions: Iterable[AnyOf]) -> list[Scalar]:
        return self._formulas.steps(x.difference for condition in conditions for x in condition)

    def candidates(self, x: Scalar, conditions: Sequence[AnyOf], usual: Numbers = SIZES) -> Numbers:
        """The usual sizes, and those around each large number in the conditions."""
        definitions = (self._formulas.definitions[step] for step in self._steps(conditions))
        dims = [dim for step in definitions if isinstance(step, Formula) for dim in step.operands]
        dims += [comparison.difference for condition in conditions for comparison in condition]
        large = {abs(factor) for dim in dims for _, factor in terms(dim) if SMALL <= abs(factor) < LONGEST_AXIS - RUN}
        numbers = np.concatenate([usual, *(np.arange(RUN) + number - RUN // 2 for number in large)])
        is_signed = isinstance(self._formulas.definitions[x], Given)
        return np.unique(np.concatenate([-numbers, numbers]) if is_signed else numbers)

    def _allowed(self, x: Scalar, when: AllOf, condition: AnyOf, usual: Numbers) -> Numbers:
        """The candidates that the conditions on `x` alone allow in this branch."""
        known = [c for depth in range(len(when) + 1) for c in self._kept.get((when[:depth], (x,), ()), ())]
        known += [(guard,) for guard in when if self.variables([(guard,)]) == (x,)]
        candidates = self.candidates(x, [*known, condition], usual)
        return candidates[self.holds(known, {x: candidates})]

    def holds(self, conditions: Sequence[AnyOf], given: Mapping[Scalar, Numbers]) -> NDArray[np.bool_]:
        at = Evaluation(self._formulas.definitions, given)
        result = np.ones(max(map(len, given.values()), default=1), bool)
        for condition in conditions:
            result &= at.any_holds(condition)
        return result

    def _needed(self, x: Scalar, conditions: Sequence[AnyOf]) -> tuple[AnyOf, ...]:
        """Without those that later ones imply."""
        candidates, needed = self.candidates(x, conditions), list[AnyOf]()
        for condition in reversed(conditions):
            if not (holds := self.holds([condition], {x: candidates})).all():
                candidates = candidates[holds]
                needed.insert(0, condition)
        return tuple(needed)

    def _described(self, x: Scalar, conditions: Sequence[AnyOf]) -> Allowed | None:
        candidates = self.candidates(x, conditions)
        valid = candidates[self.holds(conditions, {x: candidates})]
        if len(valid) <= FEW:
            return Listing(tuple(valid.tolist())) if len(valid) else None
        first, last, step = int(valid[0]), int(valid[-1]), int(np.gcd.reduce(np.diff(valid)))
        in_step = candidates[(candidates - first) % step == 0]
        below, above = in_step[in_step < first], in_step[in_step > last]
        if len(below) + len(valid) + len(above) < len(in_step):
            invalid = np.setdiff1d(candidates[candidates > 0], valid)
            return next((Multiples(n) for n in range(2, SMALL // FEW) if (invalid % n).all()), None)

        def edge(inside: int, outside: int) -> int:
            while abs(outside - inside) > step:
                middle = inside + (outside - inside) // step // 2 * step
                holds = self.holds(conditions, {x: np.array([middle])}).all()
                inside, outside = (middle, outside) if holds else (inside, middle)
            return inside

        least = edge(first, int(below[-1])) if len(below) else None
        return Progression(least, edge(last, int(above[0])) if len(above) else None, step, first % step)


def unconditional(limits: Iterable[SizeLimit]) -> list[AnyOf]:
    """Each condition as one that also holds where its branch is not taken."""
    return [(*condition, *map(negated, limit.when)) for limit in limits for condition in limit.conditions]


def negated(x: Comparison) -> Comparison:
    if x.relation == "<=":
        return Comparison(1 - x.difference, "<=")
    return Comparison(x.difference, "!=" if x.relation == "==" else "==")


def _combined(values: Mapping[Scalar, Numbers]) -> Mapping[Scalar, Numbers]:
    """Combinations of the variables' values. Most are near 0, so that equal ones meet."""
    if len(values) == 1:
        return values
    random = np.random.RandomState(0)  # unlike NumPy's newer generators, it never changes
    combined = {}
    for x, numbers in values.items():
        nearest_first = numbers[np.argsort(np.abs(numbers), kind="stable")]
        reach = random.choice([3, 8, 40, len(numbers)], COMBINATIONS, p=[0.3, 0.3, 0.2, 0.2])
        combined[x] = nearest_first[random.randint(0, np.minimum(reach, len(numbers)))]
    return combined
