"""DynamicQuantizeLSTM: an LSTM with 8-bit weights, which quantises its input, and its state at each step."""

from collections.abc import Callable
from dataclasses import dataclass

from pyburnonnx.algebra.control import loop, stacked
from pyburnonnx.algebra.creation import full, positions
from pyburnonnx.algebra.movement import chunks, flatten, flip, pick, stack, unsqueeze
from pyburnonnx.algebra.pointwise import as_indices, where
from pyburnonnx.algebra.pointwise import clip as clamp
from pyburnonnx.algebra.reduction import greatest
from pyburnonnx.ir.scalars import Dim
from pyburnonnx.ir.values import Value
from pyburnonnx.ops import check
from pyburnonnx.ops.indexing import reverse_sequence
from pyburnonnx.ops.microsoft.checks import check_ranks, check_shapes
from pyburnonnx.ops.microsoft.qlinear import dynamic_matmul
from pyburnonnx.ops.recurrent import activations_named
from pyburnonnx.ops.registry import MICROSOFT, one_of, operator

DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}  # whether each pass runs backwards


@dataclass(frozen=True)
class Cell:
    """The parameters of one direction."""

    recurrence: list[Value]  # the weight, its scale and its zero point
    peepholes: Value | None
    activations: list[Callable[[Value], Value]]
    limit: float | None
    couples_gates: bool

    def advance(self, from_input: Value, hidden: Value, memory: Value) -> list[Value]:
        gates = chunks(from_input + dynamic_matmul(hidden, *self.recurrence), 1, 4)  # input, output, forget, candidate

        def limited(x: Value) -> Value:
            return x if self.limit is None else clamp(x, -self.limit, self.limit)

        def opened(k: int, memory: Value) -> Value:
            peek = 0 if self.peepholes is None else memory * chunks(self.peepholes, 0, 3)[k]
            return self.activations[0](limited(gates[k] + peek))

        admitted = opened(0, memory)
        kept = 1 - admitted if self.couples_gates else opened(2, memory)
        memory = kept * memory + admitted * self.activations[1](limited(gates[3]))
        return [opened(1, memory) * self.activations[2](memory), memory]

    def sweep(self, projected: Value, state: list[Value], lengths: Value | None) -> list[Value]:
        """The hidden state after each step, and the last state."""

        def step(time: Dim, old: list[Value]) -> tuple[list[Value], list[Value]]:
            if lengths is None:
                new = self.advance(pick(projected, 0, time), *old)
                return new, new[:1]
            # A row that ended before the last step must not widen the range of the quantised state.
            new = self.advance(pick(projected, 0, time), where(lengths >= time, old[0], 0), old[1])
            active = lengths > time
            return [where(active, a, b) for a, b in zip(new, old)], [where(active, new[0], 0)]

        final, (outputs,) = loop(projected.shape[0], state, step)
        if lengths is not None:
            final = [where(lengths > 0, part, 0) for part in final]
        return [stacked(outputs, length=projected.shape[0]), *final]


def _reversed(x: Value, lengths: Value | None) -> Value:
    """`x`, `[steps, batch, size]`, with each row's own steps in reverse."""
    return flip(x, 0) if lengths is None else reverse_sequence(x, flatten(lengths))


@operator("DynamicQuantizeLSTM", domain=MICROSOFT)
def dynamic_lstm(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None,
    lengths: Value | None,
    h: Value | None,
    c: Value | None,
    peepholes: Value | None,
    w_scale: Value,
    w_zero: Value,
    r_scale: Value,
    r_zero: Value,
    *,
    activation_alpha: list[float] | None = None,
    activation_beta: list[float] | None = None,
    activations: list[str] | None = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
) -> list[Value]:
    backwards = one_of("direction", direction, DIRECTIONS)
    check_ranks(3, X=x, R=r)
    check_ranks(1, 2, W_scale=w_scale, W_zero_point=w_zero, R_scale=r_scale, R_zero_point=r_zero)
    count, batch, size = len(backwards), x.shape[1], hidden_size or r.shape[1]
    check_shapes(count, x.shape[2], 4 * size, W=w)
    check_shapes(count, size, 4 * size, R=r)
    check_shapes(count, 8 * size, B=b)
    check_shapes(count, 3 * size, P=peepholes)
    check_shapes(count, batch, size, initial_h=h, initial_c=c)
    check_shapes(batch, sequence_lens=lengths)
    names = activations or ["sigmoid", "tanh", "tanh"] * count
    check.that(len(names) == 3 * count, "it does not have three activations for each direction")
    functions = list(activations_named(names, activation_alpha or [], activation_beta or []))
    if lengths is not None:
        lengths = unsqueeze(as_indices(lengths), 1)
        # Steps that no row reaches must not widen the range of the quantised input.
        x = where(positions(x, 0) < greatest(lengths), x, 0)

    passes = []
    for d, backward in enumerate(backwards):
        projected = dynamic_matmul(x, *(pick(part, 0, d) for part in (w, w_scale, w_zero)))
        if b is not None:
            input_bias, hidden_bias = chunks(pick(b, 0, d), 0, 2)
            projected += input_bias + hidden_bias
        recurrence = [pick(part, 0, d) for part in (r, r_scale, r_zero)]
        own_peepholes = None if peepholes is None else pick(peepholes, 0, d)
        cell = Cell(recurrence, own_peepholes, functions[3 * d : 3 * d + 3], clip, bool(input_forget))
        state = [full((batch, size), 0, x.dtype) if part is None else pick(part, 0, d) for part in (h, c)]
        y, *final = cell.sweep(_reversed(projected, lengths) if backward else projected, state, lengths)
        passes.append([_reversed(y, lengths) if backward else y, *final])
    outputs, hidden, memory = zip(*passes)
    return [stack(outputs, 1), stack(hidden, 0), stack(memory, 0)]
