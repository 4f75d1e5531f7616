"""RNN, GRU and LSTM. The input's part of every gate is computed for all steps at once, before the loop."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TypedDict, Unpack

from pyburnonnx.algebra.control import loop, stacked
from pyburnonnx.algebra.creation import full
from pyburnonnx.algebra.homes import elements
from pyburnonnx.algebra.movement import chunks, flip, move_axis, pick, stack, swap_axes, unsqueeze
from pyburnonnx.algebra.network import linear
from pyburnonnx.algebra.pointwise import clip as clamp
from pyburnonnx.algebra.pointwise import sigmoid, tanh, where
from pyburnonnx.ir.scalars import Dim
from pyburnonnx.ir.values import Tensor, Value
from pyburnonnx.ops import activations as functions
from pyburnonnx.ops import check
from pyburnonnx.ops.registry import one_of, operator

Activation = Callable[[Value], Value]
Cell = Callable[[Value, list[Value]], list[Value]]  # from the input's part and the state, to the next state

# Each function, and the defaults of those among alpha and beta that it takes.
ACTIVATIONS: dict[str, tuple[Callable[..., Value], dict[str, float]]] = {
    "relu": (functions.relu, {}),
    "tanh": (tanh, {}),
    "sigmoid": (sigmoid, {}),
    "affine": (lambda x, alpha, beta: x * alpha + beta, {"alpha": 1, "beta": 0}),
    "leakyrelu": (functions.leaky_relu, {"alpha": 0.01}),
    "thresholdedrelu": (functions.thresholded_relu, {"alpha": 1}),
    "scaledtanh": (lambda x, alpha, beta: tanh(x * beta) * alpha, {"alpha": 1, "beta": 1}),
    "hardsigmoid": (functions.hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "elu": (functions.elu, {"alpha": 1}),
    "softsign": (functions.softsign, {}),
    "softplus": (functions.softplus, {}),
}
# The cells that the kernels have, by their activations.
KERNELS = {
    ("sigmoid", "tanh", "tanh"): "lstm",
    ("sigmoid", "tanh"): "gru",
    ("tanh",): "tanh_rnn",
    ("relu",): "relu_rnn",
}


class Options(TypedDict, total=False):
    """The attributes that all three operators have."""

    activation_alpha: list[float]
    activation_beta: list[float]
    activations: list[str]
    clip: float
    direction: str
    hidden_size: int
    layout: int


@dataclass(frozen=True)
class Direction:
    """The parameters of one direction."""

    index: int
    recurrence: Value  # `[hidden, gates * hidden]`
    input_bias: Value | None
    hidden_bias: Value | None
    activations: list[Activation]
    limit: float | None

    def gate(self, k: int, x: Value) -> Value:
        return self.activations[k](x if self.limit is None else clamp(x, -self.limit, self.limit))

    def from_state(self, hidden: Value) -> Value:
        return linear(hidden, self.recurrence, self.hidden_bias)


def activations_named(names: list[str], alphas: list[float], betas: list[float]) -> Iterator[Activation]:
    """Each function takes the next alpha and the next beta, if it has such a parameter."""
    given = {"alpha": iter(alphas), "beta": iter(betas)}
    for name in names:
        function, defaults = one_of("an activation", name.lower(), ACTIVATIONS)
        yield partial(function, **{key: next(given[key], default) for key, default in defaults.items()})


def _run(
    cell: Callable[[Direction, Value, list[Value]], list[Value]],
    is_plain: bool,
    gates: int,
    usual_activations: list[str],
    inputs: tuple[Value, Value, Value, Value | None, Value | None],
    initial: list[Value | None],
    *,
    activation_alpha: list[float] | None = None,
    activation_beta: list[float] | None = None,
    activations: list[str] | None = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> list[Value]:
    x, weights, recurrences, biases, lengths = inputs
    backwards = one_of("direction", direction, {"forward": [False], "reverse": [True], "bidirectional": [False, True]})
    check.rank("input", x, 3)
    check.rank("R", recurrences, 3)
    x = swap_axes(x, 0, 1) if one_of("layout", layout, [0, 1]) else x
    directions, batch, hidden = len(backwards), x.shape[1], hidden_size or recurrences.shape[2]
    check.shape("W", weights, directions, gates * hidden, x.shape[2])
    check.shape("R", recurrences, directions, gates * hidden, hidden)
    check.shape("B", biases, directions, 2 * gates * hidden)
    check.shape("sequence_lens", lengths, batch)
    for given in initial:
        check.shape("initial state", given, *((batch, directions) if layout else (directions, batch)), hidden)
    names, count = activations or usual_activations * 2, len(usual_activations)
    check.count("activations", names, directions * count, 2 * count)
    chosen = list(activations_named(names, activation_alpha or [], activation_beta or []))
    passes, is_plain = [], is_plain and clip is None
    for d, backward in enumerate(backwards):
        pair = (None, None) if biases is None else chunks(pick(biases, 0, d), 0, 2)
        own = Direction(
            d, swap_axes(pick(recurrences, 0, d)), pair[0], pair[1], chosen[d * count : (d + 1) * count], clip
        )
        state = [full((batch, hidden), 0, x.dtype) if s is None else pick(s, layout, d) for s in initial]
        projected = linear(x, swap_axes(pick(weights, 0, d)), own.input_bias)
        kernel = KERNELS.get(tuple(map(str.lower, names[d * count : (d + 1) * count])))
        passes.append(_sweep(partial(cell, own), projected, state, lengths, backward, kernel if is_plain else None))
    outputs, *states = zip(*passes)
    y = stack(outputs, 1)
    return [move_axis(y, 2, 0) if layout else y, *(stack(state, layout) for state in states)]


def _sweep(
    cell: Cell, projected: Value, state: list[Value], lengths: Value | None, backward: bool, kernel: str | None
) -> list[Value]:
    """The hidden state after each step, and the last state."""
    steps = projected.shape[0]

    def advance(k: Dim, old: list[Value]) -> tuple[list[Value], list[Value]]:
        time = steps - 1 - k if backward else k
        new = cell(pick(projected, 0, time), old)
        if lengths is None:
            return new, new[:1]
        active = unsqueeze(lengths > time, 1)
        return [where(active, a, b) for a, b in zip(new, old)], [where(active, new[0], 0)]

    if steps == 1:
        final, (output,) = advance(0, state)
        outputs = unsqueeze(output, 0)
    else:
        # The kernel takes the lengths as a tensor; on the host, they must all be the whole sequence.
        fits = lengths is None or isinstance(lengths, Tensor) or _are_all(lengths, steps)
        purpose = ("recur", kernel, "backward" if backward else "forward") if kernel and fits else None
        final, (collected,) = loop(steps, state, advance, purpose=purpose)
        outputs = stacked(collected, length=steps)
    if lengths is not None:
        final = [where(unsqueeze(lengths > 0, 1), part, 0) for part in final]
    return [flip(outputs, 0) if backward else outputs, *final]


def _are_all(lengths: Value, steps: Dim) -> bool:
    return all(length == steps for length in elements(lengths).flat)


@operator("RNN", precise=True)
def rnn(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    h: Value | None = None,
    **options: Unpack[Options],
) -> list[Value]:
    def cell(own: Direction, given: Value, state: list[Value]) -> list[Value]:
        return [own.gate(0, given + own.from_state(state[0]))]

    return _run(cell, True, 1, ["tanh"], (x, w, r, b, lengths), [h], **options)


@operator("GRU", precise=True)
def gru(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    h: Value | None = None,
    *,
    linear_before_reset: int = 0,
    **options: Unpack[Options],
) -> list[Value]:
    def cell(own: Direction, given: Value, state: list[Value]) -> list[Value]:
        (hidden,), (given_update, given_reset, given_new) = state, chunks(given, 1, 3)
        if linear_before_reset:
            kept_update, kept_reset, kept_new = chunks(own.from_state(hidden), 1, 3)
            kept_new *= own.gate(0, given_reset + kept_reset)
        else:
            biases = [None] * 3 if own.hidden_bias is None else chunks(own.hidden_bias, 0, 3)
            update, reset, new = (
                partial(linear, weight=m, bias=bias) for m, bias in zip(chunks(own.recurrence, 1, 3), biases)
            )
            kept_update, kept_new = update(hidden), new(hidden * own.gate(0, given_reset + reset(hidden)))
        share = own.gate(0, given_update + kept_update)
        return [(1 - share) * own.gate(1, given_new + kept_new) + share * hidden]

    return _run(cell, True, 3, ["sigmoid", "tanh"], (x, w, r, b, lengths), [h], **options)


@operator("LSTM", precise=True)
def lstm(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    h: Value | None = None,
    c: Value | None = None,
    peepholes: Value | None = None,
    *,
    input_forget: int = 0,
    **options: Unpack[Options],
) -> list[Value]:
    def cell(own: Direction, given: Value, state: list[Value]) -> list[Value]:
        hidden, memory = state
        gates = chunks(given + own.from_state(hidden), 1, 4)  # input, output, forget, candidate

        def opened(k: int, memory: Value) -> Value:
            peek = 0 if peepholes is None else memory * chunks(pick(peepholes, 0, own.index), 0, 3)[k]
            return own.gate(0, gates[k] + peek)

        admitted = opened(0, memory)
        memory = (1 - admitted if input_forget else opened(2, memory)) * memory + admitted * own.gate(1, gates[3])
        return [opened(1, memory) * own.activations[2](memory), memory]

    check.rank("R", r, 3)
    check.shape("P", peepholes, r.shape[0], 3 * r.shape[2])
    is_plain = peepholes is None and not input_forget
    return _run(cell, is_plain, 4, ["sigmoid", "tanh", "tanh"], (x, w, r, b, lengths), [h, c], **options)
