"""Generation with a model that has state: the inputs of each step, and onnxruntime's way through them."""

import re
import time
from collections.abc import Iterator
from itertools import count

import numpy as np

from pyburnonnx.errors import ReferenceRunError
from pyburnonnx.ir.program import Port, Program
from pyburnonnx.parity.reference import Reference
from pyburnonnx.parity.samples import Inputs
from pyburnonnx.parity.values import ModelValue, shape_of

MOST_STEPS = 256


def can_step(program: Program) -> bool:
    """Whether it has a state, all of which it makes itself from `State::empty`."""
    values = program.state.values
    return bool(values) and all(x.output is not None and not program.inputs[x.input].wrappers for x in values)


def has_cache(program: Program) -> bool:
    return any(x.growing_axis is not None for x in program.state.values)


def batch_size(program: Program, feed: Inputs) -> int:
    ports = ((program.inputs[x.input], x.batch_axis) for x in program.state.values)
    return next((shape_of(feed[port.name])[axis] for port, axis in ports if axis is not None), 1)


def step_inputs(program: Program, feed: Inputs) -> Iterator[Inputs]:
    """For each step, what is not in the state. A model with a cache gets one token at a time; another gets `feed`."""
    left_out = {program.state.switch, *(x.input for x in program.state.values)}
    ports = [port for k, port in enumerate(program.inputs) if k not in left_out]
    for step in count():
        yield {
            port.name: _for_token(port, feed[port.name], step) if has_cache(program) else feed[port.name]
            for port in ports
        }


def _for_token(port: Port, value: ModelValue, position: int) -> ModelValue:
    """Goes by the input's name, as the inputs that are made up do."""
    words = set(re.findall("[a-z]+", port.name.lower()))
    if not isinstance(value, np.ndarray) or "encoder" in words:
        return value
    # The first axis of a matrix is its batch.
    lengths = [axis for axis, dim in enumerate(port.shape) if isinstance(dim, str) and (axis or value.ndim == 1)]
    single = value[tuple(slice(1 if axis in lengths else None) for axis in range(value.ndim))]
    if "mask" in words and lengths:
        return single.repeat(position + 1, lengths[-1])
    return np.full_like(single, position) if words & {"position", "positions"} else single


def step_onnxruntime(program: Program, reference: Reference, feed: Inputs) -> Iterator[tuple[float, Inputs]]:
    """The seconds and the outputs of each step. It ends at the first that fails, such as one beyond the positions."""
    inputs, outputs, batch = program.inputs, program.outputs, batch_size(program, feed)
    state: Inputs = {
        inputs[x.input].name: np.zeros(x.empty_shape(batch), inputs[x.input].dtype.numpy) for x in program.state.values
    }
    for step, given in zip(range(MOST_STEPS), step_inputs(program, feed)):
        if (switch := program.state.switch) is not None:
            given[inputs[switch].name] = np.full([1] * len(inputs[switch].shape), step > 0)
        start = time.perf_counter()
        try:
            results = reference.run(given | state)
        except ReferenceRunError:
            return
        yield time.perf_counter() - start, results
        for x in program.state.values:
            new = None if x.output is None else results[outputs[x.output].name]
            if isinstance(new, np.ndarray) and (new.size or not x.may_be_left_out):
                state[inputs[x.input].name] = new
