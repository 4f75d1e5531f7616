"""Ensembles of decision trees. All rows go down all trees together, one level at a time."""

from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

import numpy as np

from pyburnonnx.algebra.control import loop
from pyburnonnx.algebra.homes import constant
from pyburnonnx.algebra.movement import expand, take, with_rank
from pyburnonnx.algebra.pointwise import cast, equal, is_inf, is_nan, where
from pyburnonnx.algebra.reduction import greatest, least, mean, total
from pyburnonnx.errors import Refusal, quoted
from pyburnonnx.ir.dtypes import BOOL, F32, F64, I64, Array
from pyburnonnx.ir.values import Value
from pyburnonnx.ops.indexing import take_along
from pyburnonnx.ops.ml.features import Floats, Ints, Strings, no_strings
from pyburnonnx.ops.ml.models import TRANSFORMS, best_label, for_two_classes, transformed
from pyburnonnx.ops.registry import ML, one_of, operator

TESTS = {
    "BRANCH_LEQ": lambda x, split: x <= split,
    "BRANCH_LT": lambda x, split: x < split,
    "BRANCH_GTE": lambda x, split: x >= split,
    "BRANCH_GT": lambda x, split: x > split,
    "BRANCH_EQ": equal,
    "BRANCH_NEQ": lambda x, split: ~equal(x, split),
}
AGGREGATES = {"AVERAGE": mean, "SUM": total, "MIN": least, "MAX": greatest}


@dataclass(frozen=True)
class Fork:
    """A node of a tree. A leaf leads to itself."""

    test: str
    feature: int
    split: float
    if_true: int
    if_false: int
    missing_is_true: int = 0


@dataclass
class Forest:
    forks: list[Fork]
    roots: list[int]
    votes: list[tuple[int, int, float]] = field(default_factory=list)  # leaf, target, weight

    @property
    def depth(self) -> int:
        level = set(self.roots)
        for depth in range(len(self.forks) + 1):
            forks = [self.forks[k] for k in level if self.forks[k].test != "LEAF"]
            if not (level := {child for fork in forks for child in (fork.if_true, fork.if_false)}):
                return depth
        raise Refusal("a tree has a cycle, so the model is invalid")

    def leaves(self, x: Value) -> Value:
        """`[rows, trees]`"""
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
                result = one_of("a node's mode", test, TESTS)(value, take(splits, 0, nodes))
                applies = constant([fork.test == test for fork in self.forks], BOOL)
                passes |= result & take(applies, 0, nodes) if tests[1:] else result
            return [take(children, 0, nodes * 2 + cast(passes, I64))], []

        roots = expand(constant(self.roots, I64), (x.shape[0], len(self.roots)))
        return loop(self.depth, [roots], descend)[0][0] if tests else roots

    def scores(self, x: Value, targets: int, aggregate: str) -> Value:
        x = with_rank(x if x.dtype is F64 else cast(x, F32), 2)
        weights, voted = np.zeros((len(self.forks), targets)), np.zeros((len(self.forks), targets), bool)
        for leaf, target, weight in self.votes:
            weights[leaf, target] += weight
            voted[leaf, target] = True
        extreme = {"MIN": np.inf, "MAX": -np.inf}.get(aggregate)
        table = constant(weights if extreme is None else np.where(voted, weights, extreme), x.dtype)
        scores = one_of("aggregate_function", aggregate, AGGREGATES)(take(table, 0, self.leaves(x)), [1], keep=False)
        return scores if extreme is None else where(is_inf(scores), 0, scores)


def _either(listed: Floats, tensor: Array | None) -> list[float]:
    return listed or [] if tensor is None else tensor.ravel().tolist()


def _forest(
    prefix: str,
    *,
    nodes_treeids: list[int],
    nodes_nodeids: list[int],
    nodes_featureids: list[int],
    nodes_modes: list[str],
    nodes_truenodeids: list[int],
    nodes_falsenodeids: list[int],
    nodes_values: Floats = None,
    nodes_values_as_tensor: Array | None = None,
    nodes_missing_value_tracks_true: Ints = None,
    nodes_hitrates: Floats = None,  # a hint for speed
    nodes_hitrates_as_tensor: Array | None = None,
    **votes: Any,
) -> Forest:
    """The forest of the two older operators, whose votes' attributes start with `prefix`."""
    place = {key: k for k, key in enumerate(zip(nodes_treeids, nodes_nodeids, strict=True))}
    splits, missing = _either(nodes_values, nodes_values_as_tensor), nodes_missing_value_tracks_true or [0] * len(place)
    forks, roots = [], dict[int, int]()
    for k, (tree, test) in enumerate(zip(nodes_treeids, nodes_modes, strict=True)):
        roots.setdefault(tree, k)
        children = (k, k) if test == "LEAF" else (place[tree, nodes_truenodeids[k]], place[tree, nodes_falsenodeids[k]])
        forks.append(Fork(test, nodes_featureids[k], splits[k], *children, missing[k]))
    trees, nodes, targets = (votes.pop(f"{prefix}_{name}") for name in ("treeids", "nodeids", "ids"))
    weights = _either(votes.pop(f"{prefix}_weights", None), votes.pop(f"{prefix}_weights_as_tensor", None))
    for name in votes:
        raise Refusal(f"attribute {quoted(name)} is not known")
    return Forest(
        forks, list(roots.values()), list(zip(map(place.__getitem__, zip(trees, nodes)), targets, weights, strict=True))
    )


@operator("TreeEnsembleRegressor", domain=ML)
def tree_regressor(
    x: Value,
    *,
    n_targets: int,
    aggregate_function: str = "SUM",
    base_values: Floats = None,
    base_values_as_tensor: Array | None = None,
    post_transform: str = "NONE",
    **trees: Any,
) -> Value:
    scores = _forest("target", **trees).scores(x, n_targets, aggregate_function)
    scores += constant(_either(base_values, base_values_as_tensor) or 0, scores.dtype)
    return transformed(cast(scores, F32), post_transform)


@operator("TreeEnsembleClassifier", domain=ML)
def tree_classifier(
    x: Value,
    *,
    base_values: Floats = None,
    base_values_as_tensor: Array | None = None,
    classlabels_int64s: Ints = None,
    classlabels_strings: Strings = None,
    post_transform: str = "NONE",
    **trees: Any,
) -> list[Value]:
    no_strings(classlabels_strings)
    forest, base, classes = (
        _forest("class", **trees),
        _either(base_values, base_values_as_tensor),
        len(classlabels_int64s or []),
    )
    scores = cast(forest.scores(x, classes, "SUM"), F32)
    if classes != 2 or len({target for _, target, _ in forest.votes}) > 1:
        scores += constant(base or 0, F32)
        return [best_label(scores, classlabels_int64s), transformed(scores, post_transform)]
    # With two classes, the leaves may score only the second: as a probability if none is negative.
    score, is_probability = (
        total(scores, [1]) + (base[-1] if base else 0),
        all(weight >= 0 for *_, weight in forest.votes),
    )
    label = best_label(for_two_classes(score, "NONE", is_probability), classlabels_int64s)
    return [label, for_two_classes(score, post_transform, is_probability)]


@operator("TreeEnsemble", domain=ML)
def tree_ensemble(
    x: Value,
    *,
    leaf_targetids: list[int],
    leaf_weights: Array,
    nodes_falseleafs: list[int],
    nodes_falsenodeids: list[int],
    nodes_featureids: list[int],
    nodes_modes: Array,
    nodes_splits: Array,
    nodes_trueleafs: list[int],
    nodes_truenodeids: list[int],
    tree_roots: list[int],
    aggregate_function: int = 1,
    membership_values: Array | None = None,
    n_targets: int = 1,
    nodes_hitrates: Array | None = None,  # a hint for speed
    nodes_missing_value_tracks_true: Ints = None,
    post_transform: int = 0,
) -> Value:
    count, members = len(nodes_modes), iter(_either(None, membership_values))
    leaves = [Fork("LEAF", 0, 0, k, k) for k in range(count, count + len(leaf_weights))]
    forks, chained = [], list[Fork]()
    for k, mode in enumerate(nodes_modes):
        if_true, if_false = (
            nodes_truenodeids[k] + count * nodes_trueleafs[k],
            nodes_falsenodeids[k] + count * nodes_falseleafs[k],
        )
        missing = nodes_missing_value_tracks_true[k] if nodes_missing_value_tracks_true else 0
        test, (split, *others) = (
            "BRANCH_EQ",
            list(takewhile(lambda v: v == v, members)) or [np.nan] if mode == len(TESTS) else [nodes_splits[k]],
        )
        for other in others:  # membership is a chain of tests for equality
            chained.append(Fork(test, nodes_featureids[k], other, if_true, if_false))
            if_false = count + len(leaves) + len(chained) - 1
        forks.append(Fork([*TESTS, test][mode], nodes_featureids[k], split, if_true, if_false, missing))
    votes = list(zip(range(count, count + len(leaves)), leaf_targetids, leaf_weights.tolist(), strict=True))
    scores = Forest([*forks, *leaves, *chained], tree_roots, votes).scores(
        x, n_targets, list(AGGREGATES)[aggregate_function]
    )
    return cast(transformed(scores, list(TRANSFORMS)[post_transform]), x.dtype)
