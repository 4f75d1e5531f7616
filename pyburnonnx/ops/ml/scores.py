"""From a model's raw scores to its outputs: `post_transform`, and the choice of a label."""

import math
from collections.abc import Callable

from pyburnonnx.algebra.movement import concat, flatten, take
from pyburnonnx.algebra.network import softmax
from pyburnonnx.algebra.pointwise import absolute, exp, log, sigmoid, sign, sqrt, square, where
from pyburnonnx.algebra.reduction import arg_extreme, greatest, total
from pyburnonnx.errors import Refusal
from pyburnonnx.ir.values import Constant, Value
from pyburnonnx.ops.registry import one_of


def _softmax_of_nonzero(scores: Value) -> Value:
    powers = where(absolute(scores) > 1e-7, exp(scores - greatest(scores, [1])), 0)
    return powers / total(powers, [1])


def _probit(p: Value) -> Value:
    """With Winitzki's approximation of the inverse of erf, as onnxruntime has it."""
    x, a = p * 2 - 1, 0.147
    logarithm = log((1 - x) * (1 + x))
    middle = logarithm * 0.5 + 2 / (math.pi * a)
    return sign(x) * sqrt(sqrt(square(middle) - logarithm / a) - middle) * math.sqrt(2)


# In the order of the numbers that TreeEnsemble gives them.
TRANSFORMS: dict[str, Callable[[Value], Value]] = {
    "NONE": lambda x: x,
    "SOFTMAX": lambda x: softmax(x, 1),
    "LOGISTIC": sigmoid,
    "SOFTMAX_ZERO": _softmax_of_nonzero,
    "PROBIT": _probit,
}


def transformed(scores: Value, transform: str) -> Value:
    one_of("post_transform", transform, TRANSFORMS)
    return TRANSFORMS[transform](scores)


def best_label(scores: Value, labels: Constant) -> Value:
    """For each row, the label of its first highest score."""
    return take(labels, 0, flatten(arg_extreme("argmax", scores, 1)))


def for_two_classes(score: Value, transform: str, is_probability: bool) -> Value:
    """A score for each class, from that of the second. ONNX does not define this; onnxruntime applies no softmax."""
    one_of("post_transform", transform, TRANSFORMS)
    if transform == "PROBIT":
        raise Refusal("PROBIT is not defined for two classes that share one score; apply it outside the model")
    if transform == "LOGISTIC":
        return sigmoid(concat([-score, score], 1))
    return concat([1 - score if is_probability else -score, score], 1)
