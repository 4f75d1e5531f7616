"""Optimiser steps. The inputs after the rate and the count are groups of equal length: values, gradients, state."""

from collections.abc import Callable, Sequence

from pyburnonnx.algebra.pointwise import as_value, cast, powf, sqrt, square, where
from pyburnonnx.ir.values import Value
from pyburnonnx.ops import check
from pyburnonnx.ops.registry import one_of, operator

TRAINING = "ai.onnx.preview.training"


def _each_tensor(step: Callable[..., Sequence[Value]], inputs: Sequence[Value], groups: int) -> list[Value]:
    check.divides("number of groups", groups, len(inputs))
    count = len(inputs) // groups
    updated = [step(*inputs[k::count]) for k in range(count)]
    return [x for group in zip(*updated) for x in group]


@operator("Momentum", domain=TRAINING)
def momentum(
    rate: Value, count: Value, *inputs: Value, alpha: float, beta: float, mode: str, norm_coefficient: float
) -> list[Value]:
    def step(x: Value, gradient: Value, velocity: Value) -> list[Value]:
        gradient = x * norm_coefficient + gradient
        velocity = velocity * alpha + gradient * where(count > 0, as_value(beta, x.dtype), 1)
        change = one_of("mode", mode, {"standard": velocity, "nesterov": gradient + velocity * alpha})
        return [x - change * cast(rate, x.dtype), velocity]

    return _each_tensor(step, inputs, 3)


@operator("Adagrad", domain=TRAINING)
def adagrad(
    rate: Value,
    count: Value,
    *inputs: Value,
    decay_factor: float = 0,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0,
) -> list[Value]:
    def step(x: Value, gradient: Value, squares: Value) -> list[Value]:
        gradient = x * norm_coefficient + gradient
        squares += square(gradient)
        decayed = cast(rate, x.dtype) / (cast(count, x.dtype) * decay_factor + 1)
        return [x - gradient * decayed / (sqrt(squares) + epsilon), squares]

    return _each_tensor(step, inputs, 3)


@operator("Adam", domain=TRAINING)
def adam(
    rate: Value,
    count: Value,
    *inputs: Value,
    alpha: float = 0.9,
    beta: float = 0.999,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0,
    norm_coefficient_post: float = 0,
) -> list[Value]:
    def step(x: Value, gradient: Value, first: Value, second: Value) -> list[Value]:
        gradient, steps = x * norm_coefficient + gradient, cast(count, x.dtype)
        first, second = first * alpha + gradient * (1 - alpha), second * beta + square(gradient) * (1 - beta)
        correction = where(count > 0, sqrt(1 - powf(beta, steps)) / (1 - powf(alpha, steps)), 1)
        moved = x - first * (cast(rate, x.dtype) * correction) / (sqrt(second) + epsilon)
        return [moved * (1 - norm_coefficient_post), first, second]

    return _each_tensor(step, inputs, 4)
