"""The values of the limits' formulas and conditions, for many numbers at once."""

from collections.abc import Iterable, Mapping
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from pyburnonnx.ir.graph import variables
from pyburnonnx.ir.limits import Comparison, Definition, Formula
from pyburnonnx.ir.scalars import Dim, Scalar, terms
from pyburnonnx.passes.interface.formulas import Numbers, evaluated

RELATIONS = {"==": np.equal, "!=": np.not_equal, "<=": np.less_equal}


class Evaluation:
    def __init__(self, definitions: Mapping[Scalar, Definition], given: Mapping[Scalar, Numbers]) -> None:
        """`given` has the variables that are no formulas, each with one number or with equally many."""
        self._definitions, self._values = definitions, dict(given)

    def of(self, dim: Dim) -> Numbers:
        pending = self._missing([dim])
        with np.errstate(all="ignore"):
            while pending:
                formula = self._definitions[pending[-1]]
                assert isinstance(formula, Formula)
                if missing := self._missing(formula.operands):
                    pending += missing
                else:
                    self._values[pending.pop()] = evaluated(formula.function, list(map(self._sum, formula.operands)))
            return self._sum(dim)

    def any_holds(self, comparisons: Iterable[Comparison]) -> NDArray[np.bool_]:
        truths = (RELATIONS[x.relation](self.of(x.difference), 0) for x in comparisons)
        return reduce(np.logical_or, truths, np.zeros(1, bool))

    def _missing(self, dims: Iterable[Dim]) -> list[Scalar]:
        return [x for x in variables(dims) if isinstance(x, Scalar) and x not in self._values]

    def _sum(self, dim: Dim) -> Numbers:
        products = (reduce(np.multiply, [self._values[x] for x in factors], _wrapped(n)) for factors, n in terms(dim))
        return reduce(np.add, products)


def _wrapped(number: int) -> Numbers:
    return np.array([(number + 2**63) % 2**64 - 2**63], np.int64)
