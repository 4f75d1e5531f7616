"""The three operators for ensembles of trees. Each reads its attributes into a `Forest`."""

import math
from dataclasses import replace
from typing import NotRequired, TypedDict, Unpack

from pyburnonnx.algebra.homes import constant
from pyburnonnx.algebra.movement import narrow
from pyburnonnx.algebra.pointwise import cast, where
from pyburnonnx.algebra.reduction import total
from pyburnonnx.errors import Refusal
from pyburnonnx.ir.dtypes import F32, Array
from pyburnonnx.ir.values import Constant, Value
from pyburnonnx.ops.ml.checks import Floats, Ints, Strings, check_ids, check_length, class_labels, invalid
from pyburnonnx.ops.ml.forest import AGGREGATES, TESTS, Forest, Fork, Vote
from pyburnonnx.ops.ml.scores import TRANSFORMS, best_label, for_two_classes, transformed
from pyburnonnx.ops.registry import ML, operator

BRANCH_MEMBER = len(TESTS)


class Nodes(TypedDict):
    """The attributes that the two older operators share, each with an item for each node."""

    nodes_treeids: list[int]
    nodes_nodeids: list[int]
    nodes_featureids: list[int]
    nodes_modes: list[str]
    nodes_truenodeids: list[int]
    nodes_falsenodeids: list[int]
    nodes_values: NotRequired[list[float]]
    nodes_values_as_tensor: NotRequired[Array]
    nodes_missing_value_tracks_true: NotRequired[list[int]]
    nodes_hitrates: NotRequired[list[float]]  # a hint for speed
    nodes_hitrates_as_tensor: NotRequired[Array]


def _either(listed: Floats, tensor: Array | None) -> list[float]:
    """An attribute that has a second spelling as a tensor."""
    if tensor is None or not tensor.size:
        return listed or []
    if listed:
        raise invalid("an attribute is given both as a list and as a tensor")
    return list(tensor.ravel().tolist())


def _forest(nodes: Nodes, trees: list[int], leaves: list[int], targets: list[int], weights: list[float]) -> Forest:
    """The forest of the two older operators. The four lists have an item for each vote."""
    count = len(nodes["nodes_treeids"])
    splits = _either(nodes.get("nodes_values"), nodes.get("nodes_values_as_tensor"))
    missing = nodes.get("nodes_missing_value_tracks_true") or [0] * count
    check_length("nodes_values", splits, count)
    check_length("nodes_missing_value_tracks_true", missing, count)
    check_length("nodes_nodeids", nodes["nodes_nodeids"], count)
    check_length("nodes_featureids", nodes["nodes_featureids"], count)
    check_length("nodes_modes", nodes["nodes_modes"], count)
    check_length("nodes_truenodeids", nodes["nodes_truenodeids"], count)
    check_length("nodes_falsenodeids", nodes["nodes_falsenodeids"], count)
    if not len(trees) == len(leaves) == len(targets) == len(weights):
        raise invalid("the lists that describe the leaves' votes differ in length")
    places = {key: k for k, key in enumerate(zip(nodes["nodes_treeids"], nodes["nodes_nodeids"]))}
    if len(places) < count:
        raise invalid("two nodes of a tree have the same id")

    def place(tree: int, node: int) -> int:
        if (tree, node) not in places:
            raise invalid(f"tree {tree} has no node {node}")
        return places[tree, node]

    forks, roots = [], dict[int, int]()
    for k, (tree, test) in enumerate(zip(nodes["nodes_treeids"], nodes["nodes_modes"])):
        roots.setdefault(tree, k)
        if_true = k if test == "LEAF" else place(tree, nodes["nodes_truenodeids"][k])
        if_false = k if test == "LEAF" else place(tree, nodes["nodes_falsenodeids"][k])
        forks.append(Fork(test, nodes["nodes_featureids"][k], splits[k], if_true, if_false, missing[k]))
    return Forest(forks, list(roots.values()), list(map(Vote, map(place, trees, leaves), targets, weights)))


@operator("TreeEnsembleRegressor", domain=ML)
def tree_regressor(
    x: Value,
    *,
    n_targets: int,
    target_ids: list[int],
    target_nodeids: list[int],
    target_treeids: list[int],
    aggregate_function: str = "SUM",
    base_values: Floats = None,
    base_values_as_tensor: Array | None = None,
    post_transform: str = "NONE",
    target_weights: Floats = None,
    target_weights_as_tensor: Array | None = None,
    **nodes: Unpack[Nodes],
) -> Value:
    weights, base = _either(target_weights, target_weights_as_tensor), _either(base_values, base_values_as_tensor)
    forest = _forest(nodes, target_treeids, target_nodeids, target_ids, weights)
    scores = forest.scores(x, n_targets, aggregate_function)
    check_length("base_values", base, 0, n_targets)
    scores += constant(base or 0, scores.dtype)
    return transformed(cast(scores, F32), post_transform)


@operator("TreeEnsembleClassifier", domain=ML)
def tree_classifier(
    x: Value,
    *,
    class_ids: list[int],
    class_nodeids: list[int],
    class_treeids: list[int],
    base_values: Floats = None,
    base_values_as_tensor: Array | None = None,
    class_weights: Floats = None,
    class_weights_as_tensor: Array | None = None,
    classlabels_int64s: Ints = None,
    classlabels_strings: Strings = None,
    post_transform: str = "NONE",
    **nodes: Unpack[Nodes],
) -> list[Value]:
    labels = class_labels(classlabels_int64s, classlabels_strings)
    weights, base = _either(class_weights, class_weights_as_tensor), _either(base_values, base_values_as_tensor)
    forest, classes = _forest(nodes, class_treeids, class_nodeids, class_ids, weights), len(labels.array)
    check_ids("class_ids", class_ids, classes)
    if classes == 2 and len(set(class_ids)) == 1:
        return _classify_by_one_score(x, forest, labels, base, post_transform)
    check_length("base_values", base, 0, classes)
    if classes > 2 and not base and _may_favour_unvoted(forest, classes):
        # Only a class that got a vote can win, so further columns count the votes.
        counts = [Vote(vote.leaf, classes + vote.target, 1) for vote in forest.votes]
        columns = cast(replace(forest, votes=forest.votes + counts).scores(x, 2 * classes, "SUM"), F32)
        scores, is_voted = narrow(columns, 1, 0, classes), narrow(columns, 1, classes, classes) > 0
        return [best_label(where(is_voted, scores, -math.inf), labels), transformed(scores, post_transform)]
    scores = cast(forest.scores(x, classes, "SUM"), F32) + constant(base or 0, F32)
    return [best_label(scores, labels), transformed(scores, post_transform)]


def _may_favour_unvoted(forest: Forest, classes: int) -> bool:
    """Whether the 0 of a class that got no vote can be a row's highest score."""
    has_negative = any(vote.weight < 0 for vote in forest.votes)
    leaves_with_only_zeros = {vote.leaf for vote in forest.votes} - {vote.leaf for vote in forest.votes if vote.weight}
    return (has_negative or bool(leaves_with_only_zeros)) and len(forest.always_voted()) < classes


def _classify_by_one_score(
    x: Value, forest: Forest, labels: Constant, base: list[float], transform: str
) -> list[Value]:
    """Two classes, of which the leaves name only one. Whichever that is, their votes are for the second."""
    names_second = forest.votes[0].target == 1
    if len(base) > (0 if names_second else 1):
        raise Refusal("its leaves vote for one of two classes, and it has a base value for the other; give both votes")
    scores = cast(forest.scores(x, 2, "SUM"), F32)
    score = total(scores, [1]) + (base[0] if base else 0)
    is_probability = all(vote.weight >= 0 for vote in forest.votes)
    label = best_label(for_two_classes(score, "NONE", is_probability), labels)
    if names_second:  # onnxruntime then leaves the first score at 0
        return [label, transformed(scores, transform)]
    return [label, for_two_classes(score, transform, is_probability)]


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
    modes, splits, weights = nodes_modes.ravel().tolist(), nodes_splits.ravel().tolist(), leaf_weights.ravel().tolist()
    count = len(modes)
    missing = nodes_missing_value_tracks_true or [0] * count
    check_length("nodes_splits", splits, count)
    check_length("nodes_featureids", nodes_featureids, count)
    check_length("nodes_missing_value_tracks_true", missing, count)
    check_length("leaf_targetids", leaf_targetids, len(weights))
    check_ids("nodes_modes", modes, BRANCH_MEMBER + 1)
    check_ids("tree_roots", tree_roots, count)
    check_ids("aggregate_function", [aggregate_function], len(AGGREGATES))
    check_ids("post_transform", [post_transform], len(TRANSFORMS))
    if_true = _children("true", nodes_truenodeids, nodes_trueleafs, count, len(weights))
    if_false = _children("false", nodes_falsenodeids, nodes_falseleafs, count, len(weights))
    sets = _sets(_either(None, membership_values))
    if len(sets) < modes.count(BRANCH_MEMBER):
        raise invalid("membership_values has fewer sets than the nodes test")

    leaves = range(count, count + len(weights))
    forks, chained, remaining = [], list[Fork](), iter(sets)
    for k, mode in enumerate(modes):
        test, split, otherwise = "BRANCH_EQ", splits[k], if_false[k]
        if mode == BRANCH_MEMBER:  # a chain of tests for equality; nothing equals the NaN of an empty set
            split, *others = next(remaining) or [math.nan]
            for other in others:
                chained.append(Fork(test, nodes_featureids[k], other, if_true[k], otherwise))
                otherwise = leaves.stop + len(chained) - 1
        else:
            test = list(TESTS)[mode]
        forks.append(Fork(test, nodes_featureids[k], split, if_true[k], otherwise, missing[k]))
    forks += [Fork("LEAF", 0, 0, k, k) for k in leaves] + chained
    forest = Forest(forks, tree_roots, list(map(Vote, leaves, leaf_targetids, weights)))
    scores = forest.scores(x, n_targets, AGGREGATES[aggregate_function])
    return cast(transformed(scores, list(TRANSFORMS)[post_transform]), x.dtype)


def _children(side: str, ids: list[int], are_leaves: list[int], forks: int, leaves: int) -> list[int]:
    """Each fork's child on one side, as a place in a list of the forks and then the leaves."""
    check_length(f"nodes_{side}nodeids", ids, forks)
    check_length(f"nodes_{side}leafs", are_leaves, forks)
    for child, is_leaf in zip(ids, are_leaves):
        check_ids(f"nodes_{side}nodeids", [child], leaves if is_leaf else forks)
    return [forks + child if is_leaf else child for child, is_leaf in zip(ids, are_leaves)]


def _sets(members: list[float]) -> list[list[float]]:
    """The sets in a list where a NaN ends each. The last may lack it."""
    sets: list[list[float]] = [[]]
    for member in members:
        if math.isnan(member):
            sets.append([])
        else:
            sets[-1].append(member)
    return sets if sets[-1] else sets[:-1]
