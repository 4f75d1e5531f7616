"""Generation with a model that has state: the inputs of each step, and onnxruntime's way through them."""

import time
from collections.abc import Iterator
from itertools import count

import numpy as np

from pyburnonnx.errors import ReferenceRunError
from pyburnonnx.ir.program import Port, Program
from pyburnonnx.parity.reference import Reference
from pyburnonnx.parity.roles import Role, is_from_encoder, role_of
from pyburnonnx.parity.values import ModelValue, Values, shape_of

MOST_STEPS = 256


def can_step(program: Program) -> bool:
    """Whether it has a state, all of which it makes itself from `State::empty`."""
    values = program.state.values
    return bool(values) and all(x.output is not None and not program.inputs[x.input].wrappers for x in values)


def has_cache(program: Program) -> bool:
    return any(x.growing_axis is not None for x in program.state.values)


def batch_size(program: Program, feed: Values) -> int:
    for x in program.state.values:
        for size, empty in zip(shape_of(feed[program.inputs[x.input].name]), x.empty):
            if empty.per_row:
                return max(size - empty.fixed, 0) // empty.per_row
    return 1


def past_length(program: Program, feed: Values) -> int:
    caches = ((feed[program.inputs[x.input].name], x.growing_axis) for x in program.state.values)
    return max((shape_of(cache)[axis] for cache, axis in caches if axis is not None), default=0)


def token_count(program: Program, feed: Values) -> int | None:
    """None if the model fixes it."""
    ports = (port for port in _given_ports(program) if role_of(port) is not Role.MASK)
    return next((shape_of(feed[port.name])[axes[-1]] for port in ports if (axes := _token_axes(port))), None)


def without_state(program: Program, feed: Values) -> Values:
    """What `try_forward` takes as `Inputs`."""
    return {port.name: feed[port.name] for port in _given_ports(program)}


def empty_state(program: Program, batch: int) -> Values:
    """The tensors of `State::empty`."""
    ports = ((program.inputs[x.input], x) for x in program.state.values if x.empty)
    return {port.name: np.zeros(x.empty_shape(batch), port.dtype.numpy) for port, x in ports}


def own_start(program: Program, feed: Values) -> Values:
    """The values of the state that are not those of `State::empty`."""
    empty, names = (
        empty_state(program, batch_size(program, feed)),
        [program.inputs[x.input].name for x in program.state.values],
    )
    return {name: feed[name] for name in names if name not in empty or not np.array_equal(feed[name], empty[name])}  # type: ignore[arg-type]


def with_switch(program: Program, feed: Values) -> Values:
    """As `try_forward` sets it."""
    if program.state.switch is None:
        return feed
    port = program.inputs[program.state.switch]
    return feed | {port.name: np.full([1] * len(port.shape), past_length(program, feed) > 0)}


def carried_on(program: Program, feed: Values, results: Values) -> Values:
    """`feed` with the state that its step has left."""
    state: Values = {}
    for x in (x for x in program.state.values if x.output is not None):
        new = results[program.outputs[x.output or 0].name]
        if not (x.may_be_left_out and 0 in shape_of(new)):
            state[program.inputs[x.input].name] = new
    return with_switch(program, feed | state)


def next_tokens(program: Program, prompt: Values, done: int, count: int) -> Values:
    """The `Inputs` of a step. A model with a cache gets `count` tokens after `done` others; another gets the prompt."""
    if not has_cache(program):
        return without_state(program, prompt)
    return {port.name: _for_tokens(port, prompt[port.name], done, count) for port in _given_ports(program)}


def step_inputs(program: Program, feed: Values) -> Iterator[Values]:
    """The `Inputs` of each step from the empty state, one token at a time."""
    return (next_tokens(program, feed, done, 1) for done in count())


def step_onnxruntime(program: Program, reference: Reference, feed: Values) -> Iterator[tuple[float, Values]]:
    """The seconds and the outputs of each step. It ends at the first that fails, such as one beyond the positions."""
    inputs = with_switch(program, empty_state(program, batch_size(program, feed)))
    for _, given in zip(range(MOST_STEPS), step_inputs(program, feed)):
        start = time.perf_counter()
        try:
            results = reference.run(inputs | given)
        except ReferenceRunError:
            return
        yield time.perf_counter() - start, results
        inputs = carried_on(program, inputs, results)


def _given_ports(program: Program) -> list[Port]:
    left_out = {program.state.switch, *(x.input for x in program.state.values)}
    return [port for k, port in enumerate(program.inputs) if k not in left_out]


def _token_axes(port: Port) -> list[int]:
    """The first axis of a matrix is its batch."""
    if port.wrappers or is_from_encoder(port) or role_of(port) is Role.LENGTHS:
        return []
    return [axis for axis, dim in enumerate(port.shape) if isinstance(dim, str) and (axis or len(port.shape) == 1)]


def _for_tokens(port: Port, value: ModelValue, done: int, count: int) -> ModelValue:
    """The prompt's tokens come again in turn."""
    if not isinstance(value, np.ndarray) or not value.size or is_from_encoder(port):
        return value
    role, axes, places = role_of(port), _token_axes(port), done + np.arange(count)
    for axis in axes[:-1] if role is Role.MASK else axes:
        value = value.take(places, axis, mode="wrap")
    if role is Role.MASK and axes:
        # Each row's first real entry is repeated, so that its padding stays on the same side.
        first, places = (value != 0).argmax(axes[-1], keepdims=True), np.arange(done + count)
        places = places.reshape([-1 if axis == axes[-1] else 1 for axis in range(value.ndim)])
        added = max(done + count - value.shape[axes[-1]], 0)
        return np.take_along_axis(value, np.minimum(places, np.maximum(places - added, first)), axes[-1])
    if role is Role.POSITIONS:
        return np.broadcast_to(places if axes else done, value.shape).astype(value.dtype)
    return value
