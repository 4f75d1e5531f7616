"""The linear models and support vector machines of `ai.onnx.ml`."""

import itertools

import numpy as np

from pyburnonnx.algebra.homes import call, constant
from pyburnonnx.algebra.movement import concat, pick, unsqueeze
from pyburnonnx.algebra.network import linear, matmul
from pyburnonnx.algebra.pointwise import cast, clip, exp, is_nan, powf, sigmoid, square, tanh, where
from pyburnonnx.algebra.reduction import greatest, total
from pyburnonnx.ir.dtypes import F32, Array
from pyburnonnx.ir.values import Constant, Value
from pyburnonnx.ops.ml.checks import Floats, Ints, Strings, as_rows, check_at_least, check_length, class_labels, invalid
from pyburnonnx.ops.ml.scores import best_label, for_two_classes, transformed
from pyburnonnx.ops.registry import ML, one_of, operator


def _matrix(name: str, values: Floats, rows: int, x: Value) -> Array:
    """An attribute as `rows` rows, each with a number for each feature of `x`."""
    features = as_rows(x).shape[1]
    if isinstance(features, int):
        check_length(name, values, rows * features)
    if not values or len(values) % rows:
        raise invalid(f"{name} does not make {rows} rows of equal length")
    return np.asarray(values, np.float32).reshape(rows, -1)


def _affine(x: Value, rows: Array, intercepts: Floats = None) -> Value:
    weight = Constant(rows.T, learned=True)
    bias = Constant(np.asarray(intercepts, np.float32), learned=True) if intercepts else None
    return linear(as_rows(cast(x, F32)), weight, bias)


@operator("LinearRegressor", domain=ML)
def linear_regressor(
    x: Value, *, coefficients: list[float], intercepts: Floats = None, post_transform: str = "NONE", targets: int = 1
) -> Value:
    check_at_least("targets", targets, 1)
    check_length("intercepts", intercepts, 0, targets)
    return transformed(_affine(x, _matrix("coefficients", coefficients, targets, x), intercepts), post_transform)


@operator("LinearClassifier", domain=ML)
def linear_classifier(
    x: Value,
    *,
    coefficients: list[float],
    classlabels_ints: Ints = None,
    classlabels_strings: Strings = None,
    intercepts: Floats = None,
    multi_class: int = 0,  # records how the model was trained; `post_transform` has what follows from that
    post_transform: str = "NONE",
) -> list[Value]:
    labels = class_labels(classlabels_ints, classlabels_strings)
    if len(labels.array) == 2 and len(intercepts or []) == 1:
        score = _affine(x, _matrix("coefficients", coefficients, 1, x), intercepts)
        label = best_label(concat([-score, score], 1), labels)
        return [label, for_two_classes(score, post_transform, is_probability=True)]
    check_length("intercepts", intercepts, 0, len(labels.array))
    scores = _affine(x, _matrix("coefficients", coefficients, len(labels.array), x), intercepts)
    return [best_label(scores, labels), transformed(scores, post_transform)]


def _kernel(x: Value, support_vectors: Floats, count: int, kind: str, parameters: Floats) -> Value:
    """`[rows, count]`: how near each row is to each support vector."""
    one_of("kernel_type", kind, ["LINEAR", "POLY", "RBF", "SIGMOID"])
    check_length("kernel_params", parameters, 0, 3)
    gamma, offset, degree = parameters or (0, 0, 0)
    vectors = _matrix("support_vectors", support_vectors, count, x)
    if kind == "RBF":
        differences = unsqueeze(as_rows(cast(x, F32)), 1) - constant(vectors, F32)
        return exp(total(square(differences), [2], keep=False) * -gamma)
    products = _affine(x, vectors)
    if kind == "LINEAR":
        return products
    return powf(products * gamma + offset, degree) if kind == "POLY" else tanh(products * gamma + offset)


@operator("SVMRegressor", domain=ML)
def svm_regressor(
    x: Value,
    *,
    coefficients: list[float],
    rho: list[float],
    kernel_params: Floats = None,
    kernel_type: str = "LINEAR",
    n_supports: int = 0,
    one_class: int = 0,
    post_transform: str = "NONE",
    support_vectors: Floats = None,
) -> Value:
    check_at_least("n_supports", n_supports, 0)
    check_length("rho", rho, 1)
    features = _kernel(x, support_vectors, n_supports, kernel_type, kernel_params) if n_supports else x
    y = _affine(features, _matrix("coefficients", coefficients, 1, features), rho)
    return transformed(cast(y > 0, F32) * 2 - 1 if one_class else y, post_transform)


@operator("SVMClassifier", domain=ML)
def svm_classifier(
    x: Value,
    *,
    coefficients: list[float],
    rho: list[float],
    classlabels_ints: Ints = None,
    classlabels_strings: Strings = None,
    kernel_params: Floats = None,
    kernel_type: str = "LINEAR",
    post_transform: str = "NONE",
    prob_a: Floats = None,
    prob_b: Floats = None,
    support_vectors: Floats = None,
    vectors_per_class: Ints = None,
) -> list[Value]:
    labels = class_labels(classlabels_ints, classlabels_strings)
    classes = len(labels.array)
    check_length("prob_b", prob_b, len(prob_a or []))
    if not vectors_per_class or not any(vectors_per_class):
        label, scores = _without_vectors(x, coefficients, rho, labels, has_probabilities=bool(prob_a))
        return [label, transformed(scores, post_transform)]

    # Each pair of classes has a machine, made of the support vectors of those two.
    pairs = list(itertools.combinations(range(classes), 2))
    check_at_least("the number of classes", classes, 2)
    check_length("vectors_per_class", vectors_per_class, classes)
    check_at_least("a count in vectors_per_class", min(vectors_per_class), 0)
    check_length("coefficients", coefficients, (classes - 1) * sum(vectors_per_class))
    check_length("rho", rho, len(pairs))
    check_length("prob_a", prob_a, 0, len(pairs))
    owner = np.repeat(range(classes), vectors_per_class)
    duals = np.array(coefficients, np.float32).reshape(classes - 1, -1)
    machines = np.array([duals[j - 1] * (owner == i) + duals[i] * (owner == j) for i, j in pairs])
    margins = _affine(_kernel(x, support_vectors, len(owner), kernel_type, kernel_params), machines, rho)

    first, second = (np.eye(classes)[list(side)] for side in zip(*pairs))
    votes = matmul(cast(margins > 0, F32), constant(first - second, F32), as_layer=False) + constant(second.sum(0), F32)
    label = best_label(votes, labels)
    if prob_a:
        pairwise = clip(sigmoid(-(margins * constant(prob_a, F32) + constant(prob_b, F32))), 1e-7, 1 - 1e-7)
        pairwise = where(is_nan(pairwise), 0.5, pairwise)  # to onnxruntime, a NaN makes all classes equally likely
        return [label, transformed(call("couple_pairs", pairwise, classes, shape=votes.shape), post_transform)]
    if classes == 2:
        return [label, for_two_classes(margins, post_transform, is_probability=post_transform != "NONE")]
    return [label, transformed(margins, post_transform)]


def _without_vectors(
    x: Value, coefficients: list[float], rho: list[float], labels: Constant, has_probabilities: bool
) -> tuple[Value, Value]:
    """The label and the scores of a machine with a row of coefficients for each class, by onnxruntime's rules."""
    check_at_least("the length of rho", len(rho), 1)
    scores = _affine(x, _matrix("coefficients", coefficients, len(labels.array), x), rho[:1] * len(labels.array))
    label = best_label(scores, labels)
    if len(labels.array) == 2 and not has_probabilities:
        # A high score of either class chooses the second.
        highest = greatest(scores, [1], keep=False)
        label = where(highest >= 0.5 if min(coefficients) >= 0 else highest > 0, pick(labels, 0, 1), label)
    return label, scores
