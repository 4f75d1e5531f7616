"""Made-up inputs for a model."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from pyburnonnx.compiler import Conversion
from pyburnonnx.errors import UsageError
from pyburnonnx.frontend.load import ModelSource
from pyburnonnx.ir.dtypes import STRING, Array
from pyburnonnx.parity.conditions import Conditions, Sizes
from pyburnonnx.parity.configuration import Configuration
from pyburnonnx.parity.roles import Role, role_of, words_of
from pyburnonnx.parity.sample_sizes import MOST_ELEMENTS, SAMPLE_RATE, Sizer, Wish
from pyburnonnx.parity.sample_strings import made_up_words
from pyburnonnx.parity.values import ModelValue, Values

# For a model with limits that only the run can tell, these lengths are tried in turn.
LENGTHS = (8, 32, 64, 48, 128, 256, 512, 576, 16, 4, 3, 2, 1, 224, 1024)
SOME_PAST = 3
PLAIN_IDS = 16  # below the size of any vocabulary


class Sampler:
    def __init__(self, source: ModelSource, conversion: Conversion) -> None:
        self.conditions = Conditions(conversion)
        self.sizer = Sizer(self.conditions, Configuration(source))
        self._program, self._graph = conversion.program, conversion.model.graph
        self._state = {x.input: x for x in self._program.state.values}

    def first(self, given: Values) -> Values:
        """`given`, completed without asking onnxruntime."""
        for inputs in self.candidates(Wish(), given):
            return inputs
        raise UsageError("no valid inputs of a modest size can be made up; supply them with --inputs")

    def candidates(self, wish: Wish, given: Values) -> Iterator[Values]:
        """`given`, completed as wished and then in other sizes."""
        ports, switch = self._program.inputs, self._program.state.switch
        if any(
            math.prod(x for x in p.shape if isinstance(x, int)) > MOST_ELEMENTS for p in ports if p.name not in given
        ):
            return
        if switch is not None and np.any(given.get(ports[switch].name, False)):  # type: ignore[arg-type]
            wish = replace(wish, past=SOME_PAST)
        known, seen = self.conditions.measured(given), list[tuple[Sizes, bool]]()
        for attempt in _attempts(wish):
            sizes = self.sizer.solved(attempt, known)
            if sizes is None and attempt is wish and wish.branch:
                return
            if sizes is not None and (sizes, attempt.is_padded) not in seen:
                seen.append((sizes, attempt.is_padded))
                random = np.random.default_rng([wish.batch, wish.length])
                yield {
                    port.name: given[port.name] if port.name in given else self._value(k, sizes, attempt, random)
                    for k, port in enumerate(ports)
                }

    def _value(self, input: int, sizes: Sizes, wish: Wish, random: np.random.Generator) -> ModelValue:
        port, shape = self._program.inputs[input], self.conditions.shape(input, sizes)
        if port.keys or port.dtype is STRING:
            return made_up_words(port, shape, self._graph, random)
        array = np.asarray(self._numbers(input, shape, sizes, wish, random)).astype(port.dtype.numpy)
        for element in (x for x in self.conditions.elements if x.input == input):
            array.flat[element.position] = sizes[element]
        return [array, array[::-1].copy() if shape else array] if "sequence" in port.wrappers else array

    def _numbers(
        self, input: int, shape: list[int], sizes: Sizes, wish: Wish, random: np.random.Generator
    ) -> ArrayLike:
        port, past = self._program.inputs[input], self.sizer.past(sizes)
        if input == self._program.state.switch:
            return np.full(shape, past > 0)
        if input in self._state and self._state[input].output is not None and not past:
            return np.zeros(shape)
        match role_of(port):
            case Role.MASK:
                mask = np.ones(shape, bool)
                if wish.is_padded and mask.ndim > 1 and mask.size:
                    mask[-1, ..., _without_padding(shape[-1]) :] = False
                return ~mask if words_of(port) & {"pad", "padding"} else mask
            case Role.FACTOR:
                return np.ones(shape)
            case Role.RATE:
                return np.full(shape, SAMPLE_RATE)
            case Role.LENGTHS:
                lengths = np.full(shape, self.sizer.length(sizes) or wish.length)
                if wish.is_padded and lengths.size > 1:
                    lengths.flat[-1] = _without_padding(lengths.flat[-1])
                return lengths
            case Role.POSITIONS if shape:
                return np.broadcast_to(past + np.arange(shape[-1]), shape)
        return random.standard_normal(shape) if port.dtype.is_float else self._integers(input, shape, sizes, random)

    def _integers(self, input: int, shape: list[int], sizes: Sizes, random: np.random.Generator) -> Array:
        port, at = self._program.inputs[input], self.conditions.at(sizes)
        if not port.dtype.is_int:
            return np.asarray(random.integers(0, 2, shape) * ("cache" not in words_of(port)))
        limits = [x for x in self._program.limits.indices if x.blamed == input and x.computation is None]
        if ends := [(x.least, x.greatest) for x in limits if self.conditions.holds(sizes, x.when)]:
            least, greatest = max(at.of(x).item() for x, _ in ends), min(at.of(x).item() for _, x in ends)
            least = min(max(least, 0), greatest)
        elif words_of(port) & {"type", "segment"}:
            least, greatest = 0, 1
        else:  # a single number may be a count, and 0 would leave nothing to compare
            least, greatest = 2 * (math.prod(shape) == 1), 255 if port.dtype.bits == 8 else PLAIN_IDS - 1
        is_divisor = any(x.blamed == input and x.role == "divisor" for x in self._program.limits.values)
        return np.asarray(random.integers(min(max(least, 1), greatest) if is_divisor else least, greatest + 1, shape))


def _attempts(wish: Wish) -> Iterator[Wish]:
    yield wish
    yield replace(wish, is_uneven=False)
    yield replace(wish, is_padded=False)
    yield replace(wish, past=SOME_PAST)
    for batch in dict.fromkeys([wish.batch, 1]):
        plain = replace(wish, batch=batch, is_uneven=False, is_configured=False, grows=False)
        yield from (replace(plain, length=length) for length in LENGTHS)


def _without_padding(length: int) -> int:
    return length - (length + 1) // 3
