"""Runs a forest of decision trees. All rows go down all trees together, one level at a time."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pyburnonnx.algebra.control import loop
from pyburnonnx.algebra.homes import constant
from pyburnonnx.algebra.movement import expand, take
from pyburnonnx.algebra.pointwise import cast, equal, is_nan, where
from pyburnonnx.algebra.reduction import greatest, least, mean, total
from pyburnonnx.ir.dtypes import BOOL, F32, F64, I64, Array
from pyburnonnx.ir.values import Value
from pyburnonnx.ops.indexing import take_along
from pyburnonnx.ops.ml.checks import as_rows, check_at_least, check_ids, invalid
from pyburnonnx.ops.registry import one_of

# Both are in the order of the numbers that TreeEnsemble gives them.
TESTS: dict[str, Callable[[Value, Value], Value]] = {
    "BRANCH_LEQ": lambda x, split: x <= split,
    "BRANCH_LT": lambda x, split: x < split,
    "BRANCH_GTE": lambda x, split: x >= split,
    "BRANCH_GT": lambda x, split: x > split,
    "BRANCH_EQ": equal,
    "BRANCH_NEQ": lambda x, split: ~equal(x, split),
}
AGGREGATES = ["AVERAGE", "SUM", "MIN", "MAX"]


@dataclass(frozen=True)
class Fork:
    """A node of a tree. A leaf leads to itself."""

    test: str
    feature: int
    split: float
    if_true: int
    if_false: int
    missing_is_true: int = 0


class Vote(NamedTuple):
    leaf: int
    target: int
    weight: float


@dataclass(frozen=True)
class Forest:
    """Nodes are named by their places in `forks`."""

    forks: list[Fork]
    roots: list[int]
    votes: list[Vote]

    def scores(self, x: Value, targets: int, aggregate: str) -> Value:
        """`[rows, targets]`: the votes of the leaves that each row reaches. A target without a vote gets 0."""
        one_of("aggregate_function", aggregate, AGGREGATES)
        x = as_rows(x if x.dtype is F64 else cast(x, F32))
        self._check(x, targets)
        if aggregate in ("SUM", "AVERAGE"):
            table = constant(self._table(targets, np.add, 0), x.dtype)
            votes = take(table, 0, self._leaves(x))
            return total(votes, [1], keep=False) if aggregate == "SUM" else mean(votes, [1], keep=False)
        combine, reduce, no_vote = (
            (np.minimum, least, np.inf) if aggregate == "MIN" else (np.maximum, greatest, -np.inf)
        )
        table = constant(self._table(targets, combine, no_vote), x.dtype)
        scores = reduce(take(table, 0, self._leaves(x)), [1], keep=False)
        return where(equal(scores, no_vote), 0, scores)

    def always_voted(self) -> set[int]:
        """The targets for which every leaf of some tree votes."""
        targets = defaultdict[int, set[int]](set)
        for vote in self.votes:
            targets[vote.leaf].add(vote.target)
        voted = set[int]()
        for root in self.roots:
            leaves = {k for level in self._levels({root}) for k in level if self.forks[k].test == "LEAF"}
            voted |= set.intersection(*(targets[leaf] for leaf in leaves))
        return voted

    def _check(self, x: Value, targets: int) -> None:
        check_at_least("the number of trees", len(self.roots), 1)
        check_at_least("the number of targets", targets, 1)
        check_ids("the list of targets or classes that get votes", (vote.target for vote in self.votes), targets)
        for test in dict.fromkeys(fork.test for fork in self.forks):
            one_of("a node's mode", test, [*TESTS, "LEAF"])
        features = [fork.feature for fork in self.forks if fork.test != "LEAF"]
        check_at_least("an id in nodes_featureids", min(features, default=0), 0)
        if isinstance(x.shape[1], int):
            check_ids("nodes_featureids", features, x.shape[1])

    def _levels(self, level: set[int]) -> Iterator[set[int]]:
        """These nodes, then their children, and so on."""
        for _ in self.forks:
            yield level
            forks = [self.forks[k] for k in level if self.forks[k].test != "LEAF"]
            if not forks:
                return
            level = {child for fork in forks for child in (fork.if_true, fork.if_false)}
        raise invalid("a tree has a cycle")

    def _table(self, targets: int, combine: np.ufunc, no_vote: float) -> Array:
        """`[nodes, targets]`: each leaf's own votes, combined."""
        table = np.full((len(self.forks), targets), float(no_vote))
        if self.votes:
            leaves, columns, weights = zip(*self.votes)
            combine.at(table, (np.array(leaves), np.array(columns)), np.array(weights))
        return table

    def _leaves(self, x: Value) -> Value:
        """`[rows, trees]`: the leaf that each row reaches."""
        features = constant([0 if fork.test == "LEAF" else fork.feature for fork in self.forks], I64)
        splits = constant([fork.split for fork in self.forks], x.dtype)
        children = constant([child for fork in self.forks for child in (fork.if_false, fork.if_true)], I64)
        missing = constant([fork.missing_is_true for fork in self.forks], BOOL)
        tests = sorted({fork.test for fork in self.forks} - {"LEAF"})

        def descend(_: object, state: list[Value]) -> tuple[list[Value], list[Value]]:
            (nodes,) = state
            value = take_along(x, 1, take(features, 0, nodes))
            passes = is_nan(value) & take(missing, 0, nodes) if missing.array.any() else constant(False, BOOL)
            for test in tests:
                result = TESTS[test](value, take(splits, 0, nodes))
                applies = constant([fork.test == test for fork in self.forks], BOOL)
                passes |= result & take(applies, 0, nodes) if len(tests) > 1 else result
            return [take(children, 0, nodes * 2 + cast(passes, I64))], []

        roots = expand(constant(self.roots, I64), (x.shape[0], len(self.roots)))
        if not tests:
            return roots
        depth = sum(1 for _ in self._levels(set(self.roots))) - 1
        reached: list[Value] = loop(depth, [roots], descend, purpose=("forest",))[0]
        return reached[0]
