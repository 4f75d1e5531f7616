"""The linear models and support vector machines of `ai.onnx.ml`."""

import itertools
import math

import numpy as np

from pyburnonnx.algebra.homes import call, constant
from pyburnonnx.algebra.movement import concat, flatten, take, unsqueeze, with_rank
from pyburnonnx.algebra.network import linear, matmul, softmax
from pyburnonnx.algebra.pointwise import absolute, cast, clip, exp, log, powf, sigmoid, sign, sqrt, square, tanh, where
from pyburnonnx.algebra.reduction import arg_extreme, greatest, total
from pyburnonnx.ir.dtypes import F32, I64
from pyburnonnx.ir.values import Constant, Value
from pyburnonnx.ops.ml.features import Floats, Ints, Strings, no_strings
from pyburnonnx.ops.registry import ML, one_of, operator


def _softmax_of_nonzero(scores: Value) -> Value:
    powers = where(absolute(scores) > 1e-7, exp(scores - greatest(scores, [1])), 0)
    return powers / total(powers, [1])


def _probit(p: Value) -> Value:
    """With Winitzki's approximation of the inverse of erf, as onnxruntime has it."""
    x, a = p * 2 - 1, 0.147
    logarithm = log((1 - x) * (1 + x))
    middle = logarithm * 0.5 + 2 / (math.pi * a)
    return sign(x) * sqrt(sqrt(square(middle) - logarithm / a) - middle) * math.sqrt(2)


TRANSFORMS = {
    "NONE": lambda x: x,
    "SOFTMAX": lambda x: softmax(x, 1),
    "LOGISTIC": sigmoid,
    "SOFTMAX_ZERO": _softmax_of_nonzero,
    "PROBIT": _probit,
}


def transformed(scores: Value, transform: str) -> Value:
    return one_of("post_transform", transform, TRANSFORMS)(scores)  # type: ignore[no-any-return]


def best_label(scores: Value, labels: Ints) -> Value:
    return take(constant(labels, I64), 0, flatten(arg_extreme("argmax", scores, 1)))


def for_two_classes(score: Value, transform: str, is_probability: bool) -> Value:
    """A score for each class, from that of the second."""
    if is_probability:
        return concat([1 - score, score], 1)
    return transformed(concat([-score, score], 1), "LOGISTIC" if transform == "LOGISTIC" else "NONE")


def _affine(x: Value, coefficients: Floats, intercepts: Floats, outputs: int) -> Value:
    weight = Constant(np.asarray(coefficients, np.float32).reshape(outputs, -1).T, learned=True)
    bias = Constant(np.broadcast_to(np.float32(intercepts), outputs), learned=True) if intercepts else None  # type: ignore[arg-type]
    return linear(with_rank(cast(x, F32), 2), weight, bias)


@operator("LinearRegressor", domain=ML)
def linear_regressor(
    x: Value, *, coefficients: Floats, intercepts: Floats = None, post_transform: str = "NONE", targets: int = 1
) -> Value:
    return transformed(_affine(x, coefficients, intercepts, targets), post_transform)


@operator("LinearClassifier", domain=ML)
def linear_classifier(
    x: Value,
    *,
    coefficients: Floats,
    classlabels_ints: Ints = None,
    classlabels_strings: Strings = None,
    intercepts: Floats = None,
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> list[Value]:
    # `multi_class` records how the model was trained; `post_transform` has what follows from that.
    no_strings(classlabels_strings)
    scores = _affine(x, coefficients, intercepts, len(intercepts or classlabels_ints or []))
    if scores.shape[1] == 1 and len(classlabels_ints or []) == 2:
        return [
            best_label(concat([-scores, scores], 1), classlabels_ints),
            for_two_classes(scores, post_transform, True),
        ]
    return [best_label(scores, classlabels_ints), transformed(scores, post_transform)]


def _kernel(x: Value, vectors: Floats, count: int, kind: str, parameters: Floats) -> Value:
    gamma, offset, degree = parameters or (0, 0, 0)
    if one_of("kernel_type", kind, ["LINEAR", "POLY", "RBF", "SIGMOID"]) == "RBF":
        differences = unsqueeze(with_rank(cast(x, F32), 2), 1) - constant(np.reshape(vectors, (count, -1)), F32)  # type: ignore[arg-type]
        return exp(total(square(differences), [2], keep=False) * -gamma)
    products = _affine(x, vectors, None, count)
    if kind == "LINEAR":
        return products
    return powf(products * gamma + offset, degree) if kind == "POLY" else tanh(products * gamma + offset)


@operator("SVMRegressor", domain=ML)
def svm_regressor(
    x: Value,
    *,
    coefficients: Floats,
    rho: Floats,
    kernel_params: Floats = None,
    kernel_type: str = "LINEAR",
    n_supports: int = 0,
    one_class: int = 0,
    post_transform: str = "NONE",
    support_vectors: Floats = None,
) -> Value:
    features = _kernel(x, support_vectors, n_supports, kernel_type, kernel_params) if n_supports else x
    y = _affine(features, coefficients, rho, 1)
    return transformed(cast(y > 0, F32) * 2 - 1 if one_class else y, post_transform)


@operator("SVMClassifier", domain=ML)
def svm_classifier(
    x: Value,
    *,
    coefficients: Floats,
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
    no_strings(classlabels_strings)
    classes = len(classlabels_ints or [])
    if not (vectors_per_class and sum(vectors_per_class)):
        scores = _affine(x, coefficients, rho[:1], classes)
        return [best_label(scores, classlabels_ints), transformed(scores, post_transform)]
    # Each pair of classes has a machine, made of the support vectors of those two.
    owner, duals = np.repeat(range(classes), vectors_per_class), np.array(coefficients).reshape(classes - 1, -1)
    pairs = list(itertools.combinations(range(classes), 2))
    machines = np.array([duals[j - 1] * (owner == i) + duals[i] * (owner == j) for i, j in pairs])
    kernel = _kernel(x, support_vectors, len(owner), kernel_type, kernel_params)
    margins = _affine(kernel, machines.ravel().tolist(), rho, len(pairs))
    first, second = (np.eye(classes)[list(side)] for side in zip(*pairs))
    votes = matmul(cast(margins > 0, F32), constant(first - second, F32), as_layer=False) + constant(second.sum(0), F32)
    label = best_label(votes, classlabels_ints)
    if prob_a:
        pairwise = clip(sigmoid(-(margins * constant(prob_a, F32) + constant(prob_b, F32))), 1e-7, 1 - 1e-7)
        return [label, transformed(call("couple_pairs({}, {})", pairwise, classes, shape=votes.shape), post_transform)]
    return [
        label,
        for_two_classes(margins, post_transform, post_transform != "NONE")
        if classes == 2
        else transformed(margins, post_transform),
    ]
