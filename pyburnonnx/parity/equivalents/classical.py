"""Patches for the operators of `ai.onnx.ml`."""

import math
from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper

from pyburnonnx.parity.equivalents.patches import Patch, Patches

ML = "ai.onnx.ml"
STAND_IN_FOR_NAN = -1.2345e37
INTEGERS = (TensorProto.INT32, TensorProto.INT64)


def _transformed(patch: Patch, scores: str, columns: int, transform: bytes) -> str:
    match transform:
        case b"NONE":
            return scores
        case b"LOGISTIC":
            return patch.add("Sigmoid", scores)
        case b"SOFTMAX":
            return patch.add("Softmax", scores, axis=1)
        case b"SOFTMAX_ZERO" if columns == 1:
            return patch.add("Div", scores, scores)
    identity = np.eye(columns).ravel().tolist()
    return patch.add(
        "LinearRegressor", scores, domain=ML, coefficients=identity, targets=columns, post_transform=transform
    )


def _transform_of(patch: Patch) -> bytes:
    return bytes(patch.attributes.get("post_transform", b"NONE"))


def _floats(patch: Patch, name: str) -> list[float]:
    """An attribute that has a second spelling as a tensor."""
    tensor = patch.attributes.get(f"{name}_as_tensor")
    return list(patch.attributes.get(name) or (numpy_helper.to_array(tensor).ravel().tolist() if tensor else []))


def regressor(patch: Patch) -> list[str] | None:
    if _transform_of(patch) == b"NONE" or patch.attributes.get("targets", 1) > 1:
        return None
    return [_transformed(patch, patch.again(post_transform=None)[0], 1, _transform_of(patch))]


def linear_classifier(patch: Patch) -> list[str] | None:
    labels = patch.attributes.get("classlabels_ints") or patch.attributes.get("classlabels_strings") or []
    if _transform_of(patch) == b"NONE" or len(labels) != 1:
        return None
    label, scores = patch.again(outputs=2, post_transform=None)
    return [label, _transformed(patch, scores, 1, _transform_of(patch))]


def _tree_scores(patch: Patch, prefix: str, columns: int) -> str:
    """From a regressor that has no base values, no transform, and in a leaf at most one vote for each target."""
    aggregate = patch.attributes.get("aggregate_function", b"SUM")
    combine = {b"MIN": min, b"MAX": max}.get(aggregate, math.fsum)
    votes: dict[tuple[int, ...], list[float]] = {}
    places = zip(*(patch.attributes[f"{prefix}_{name}"] for name in ("treeids", "nodeids", "ids")))
    for place, weight in zip(places, _floats(patch, f"{prefix}_weights")):
        votes.setdefault(place, []).append(weight)
    attributes = {name: value for name, value in patch.attributes.items() if name.startswith("nodes_") and value}
    attributes |= dict(zip(("target_treeids", "target_nodeids", "target_ids"), zip(*votes)))
    attributes |= {"target_weights": list(map(combine, votes.values())), "aggregate_function": aggregate}
    x = patch.input(0)
    x = patch.add("Cast", x, to=TensorProto.FLOAT) if patch.type_of(x).elem_type in INTEGERS else x
    scores = patch.add("TreeEnsembleRegressor", x, domain=ML, n_targets=columns, **attributes)
    base = _floats(patch, "base_values")
    return patch.add("Add", scores, patch.constant(base, TensorProto.FLOAT)) if base else scores


def tree_regressor(patch: Patch) -> list[str] | None:
    columns, transform = patch.attributes.get("n_targets", 1), _transform_of(patch)
    if columns == 1:
        leaves = list(zip(patch.attributes["target_treeids"], patch.attributes["target_nodeids"]))
        is_right = transform == b"NONE" and len(set(leaves)) == len(leaves)
    else:
        is_right = not _floats(patch, "base_values")
    return None if is_right else [_transformed(patch, _tree_scores(patch, "target", columns), columns, transform)]


def tree_classifier(patch: Patch) -> list[str] | None:
    numbers, words = patch.attributes.get("classlabels_int64s"), patch.attributes.get("classlabels_strings")
    classes = len(numbers or words or [])
    if classes > 2 or len(set(patch.attributes.get("class_ids", []))) != classes:
        return None
    labels = patch.constant(numbers) if numbers else patch.constant(words or [], TensorProto.STRING)
    scores = _tree_scores(patch, "class", classes)
    label = patch.add("Gather", labels, patch.add("ArgMax", scores, axis=1, keepdims=0))
    return [label, _transformed(patch, scores, classes, _transform_of(patch))]


def tree_ensemble(patch: Patch) -> list[str] | None:
    columns, number = patch.attributes.get("n_targets", 1), patch.attributes.get("post_transform", 0)
    transform = {1: b"SOFTMAX", 2: b"LOGISTIC", 3: b"SOFTMAX_ZERO" * (columns == 1)}.get(number)
    return [_transformed(patch, patch.again(post_transform=None)[0], columns, transform)] if transform else None


def label_encoder(patch: Patch) -> list[str] | None:
    if patch.opset >= 4:
        return _without_repeated_keys(patch)
    keys, x = patch.attributes.get("keys_floats", []), patch.input(0)
    if not any(map(math.isnan, keys)):
        return None
    x = patch.add("Where", patch.add("IsNaN", x), patch.constant(STAND_IN_FOR_NAN, TensorProto.FLOAT), x)
    return patch.again(x, keys_floats=[STAND_IN_FOR_NAN if math.isnan(key) else key for key in keys])


def _without_repeated_keys(patch: Patch) -> list[str] | None:
    lists = {name: x for name, x in patch.attributes.items() if name.startswith(("keys_", "values_")) and x}
    arrays = {name: numpy_helper.to_array(x) if isinstance(x, TensorProto) else x for name, x in lists.items()}
    keys: Any = next((array for name, array in arrays.items() if name.startswith("keys_")), [])
    last = list({repr(key): k for k, key in enumerate(keys)}.values())  # by its text, since a NaN equals no other
    if len(last) == len(keys):
        return None
    kept: dict[str, Any] = {
        name: numpy_helper.from_array(x[last]) if isinstance(x, np.ndarray) else [x[k] for k in last]
        for name, x in arrays.items()
    }
    return patch.again(**kept)


def imputer(patch: Patch) -> list[str] | None:
    values = patch.attributes.get("imputed_value_floats") or patch.attributes.get("imputed_value_int64s") or []
    if len(values) < 2 or len(patch.type_of(x := patch.input(0)).shape.dim) in (1, 2):
        return None
    rows = patch.add("Reshape", x, patch.constant([-1, len(values)]))
    return [patch.add("Reshape", *patch.again(rows), patch.add("Shape", x))]


PATCHES: Patches = {
    (ML, "Imputer"): imputer,
    (ML, "LabelEncoder"): label_encoder,
    (ML, "LinearClassifier"): linear_classifier,
    (ML, "LinearRegressor"): regressor,
    (ML, "SVMRegressor"): regressor,
    (ML, "TreeEnsemble"): tree_ensemble,
    (ML, "TreeEnsembleClassifier"): tree_classifier,
    (ML, "TreeEnsembleRegressor"): tree_regressor,
}
