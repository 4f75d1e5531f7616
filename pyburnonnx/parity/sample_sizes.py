"""Sizes for made-up inputs: near those that are wished for, within the limits, and large enough for every layer."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from pyburnonnx.ir.dtypes import BOOL
from pyburnonnx.ir.limits import AllOf, AnyOf, Given, Measured
from pyburnonnx.parity.conditions import Conditions, Place, Sizes
from pyburnonnx.parity.configuration import Configuration
from pyburnonnx.parity.roles import Role, is_batch, is_from_encoder, role_of
from pyburnonnx.passes.interface.formulas import Numbers
from pyburnonnx.trace.size_names import ANY_SIZE

SEVERAL = 4  # elements, on an axis that follows from a free size
MOST_ELEMENTS = 2**24  # of an input
MOST_INNER_ELEMENTS = 2**26  # of an inner value; only the least sizes, and configured ones, may give more
MOST_COLUMNS = 1024  # of a table, whose batch is as long as a sequence
MOST_DOUBLINGS = 16
SCANS = (2**10, 2**15)  # every number below the first is tried, and below the second if that does not help
NEAR = np.arange(-64, 65)
SAMPLE_RATE = 16000


@dataclass(frozen=True)
class Wish:
    batch: int = 1
    length: int = 8
    is_padded: bool = False  # the last row is shorter than the others
    is_configured: bool = False  # images and sounds have the sizes of the export's configuration
    is_uneven: bool = True  # lengths of different names differ, so that a mix-up of two axes shows
    grows: bool = True  # lengths double until each inner axis has several elements
    is_modest: bool = True  # they stop before the inputs or the inner values get too large
    past: int = 0  # the length of the caches; with 0, the state is the empty one
    branch: AllOf = ()


class Sizer:
    def __init__(self, conditions: Conditions, configuration: Configuration) -> None:
        self._conditions, self._configuration, program = conditions, configuration, conditions.program
        self._ports, self._state = program.inputs, {x.input: x for x in program.state.values}
        self._axes: dict[Measured, list[Measured]] = {}  # the open ones, by their place
        for k, port in sorted(enumerate(self._ports), key=lambda pair: pair[0] in self._state):
            for axis in (axis for axis, dim in enumerate(port.shape) if isinstance(dim, str)):
                self._axes.setdefault(conditions.place(k, axis), []).append(Measured(k, axis))
        self._caches = [place for place, axes in self._axes.items() if any(map(self._is_growing, axes))]
        others = [x for x in self._axes if x not in self._caches and not all(map(self._is_in_state, self._axes[x]))]
        self.batches = {x for x in others if any(is_batch(self._ports[y.input], y.axis) for y in self._axes[x])}
        self.lengths = [x for x in others if x not in self.batches]
        columns = sum(math.prod(x for x in port.shape if isinstance(x, int)) for port in self._ports)
        are_flat = all(len(port.shape) <= 2 for port in self._ports)
        self._takes_table = are_flat and columns <= MOST_COLUMNS and not (self.lengths or self._state)
        self._masks = [x for x in self.lengths if self._follows_tokens(x)]
        own = [x for x in self.lengths if x not in self._masks and not self._is_from_encoder(x)]
        self._other_past = next((x for x in own if "past" in self._name(x)), None)  # of a cache outside the state
        self._tokens = next((x for x in own if "past" not in self._name(x)), None)

    def solved(self, wish: Wish, given: Sizes) -> Sizes | None:
        """`given` stay as they are. None if no valid sizes are found, or only too large ones."""
        wished, best, most, tried = self._wished(wish, given), None, -1, list[Sizes]()
        counts = (x for x in self._conditions.elements if self._is_count(x))
        free = set[Place]([*self.lengths, *counts]).difference(given)
        while len(tried) < MOST_DOUBLINGS and (sizes := self._repaired(wished, given, wish.branch)) is not None:
            is_least = not tried and not wish.branch
            if sizes in tried or (wish.is_modest and self._is_too_large(sizes, given, is_least)):
                break
            tried.append(sizes)
            axes = self._conditions.axes(sizes)
            if (score := sum(min(length, SEVERAL) for length in axes.values())) > most:
                best, most = sizes, score
            short = free & self._conditions.places(dim for (dim, _), length in axes.items() if length < SEVERAL)
            if not (short and wish.grows):
                break
            wished |= {place: 2 * sizes[place] for place in short}
        return best

    def past(self, sizes: Sizes) -> int:
        return max((sizes[x] for x in (*self._caches, self._other_past) if x), default=0)

    def length(self, sizes: Sizes) -> int | None:
        """Of the first sequence among the inputs."""
        return None if self._tokens is None else sizes[self._tokens]

    def _wished(self, wish: Wish, given: Sizes) -> Sizes:
        """Axes of one name get one size."""
        named = {self._name(x): size for x, size in given.items() if isinstance(x, Measured)}
        rows = (
            wish.length if self._takes_table and wish.batch > 1 else wish.batch
        )  # each row meets few leaves of a tree
        batch = next((given[x] for x in self._axes if x in self.batches and x in given), rows)
        past = next((given[x] for x in self._caches if x in given), wish.past)
        wished: Sizes = {}
        for place, (first, *_) in self._axes.items():
            port, carried = self._ports[first.input], self._state.get(first.input)
            empty = carried.empty_shape(batch)[first.axis] if carried and carried.empty else 0
            if place in self._caches:
                size = past
            elif carried and carried.output is not None and (empty or not past):
                size = empty
            elif place in self.batches:
                size = named.setdefault(self._name(place), batch)
            else:
                earlier = len(named.keys() & map(self._name, self.lengths)) % 4 * wish.is_uneven
                configured = self._configuration.size(port, first.axis, wish.is_configured)
                size = named.setdefault(self._name(place), empty or configured or wish.length * (4 + earlier) // 4)
            wished[place] = size
        wished |= {x: self._wished_element(x, wish, past) for x in self._conditions.elements}
        return wished | given

    def _wished_element(self, element: Given, wish: Wish, past: int) -> int:
        port = self._ports[element.input]
        if element.input in self._state:
            return past
        return {Role.RATE: SAMPLE_RATE, Role.MASK: 1, Role.FACTOR: 1}.get(
            role_of(port), wish.length * port.dtype.is_int
        )

    def _repaired(self, wished: Sizes, given: Sizes, branch: AllOf) -> Sizes | None:
        """Changes one size at a time: the one that mends the most, and of those the one that strays the least."""
        if self._tokens:
            wished = wished | {x: self.past(wished) + wished[self._tokens] for x in self._masks if x not in given}
        weights = dict.fromkeys(self._conditions.limits, 1)
        weights |= {(x,): len(weights) + 1 for x in branch}
        sizes = dict(wished)
        while broken := self._conditions.broken(sizes, weights):
            suspects = self._conditions.places(x.difference for condition in broken for x in condition) - given.keys()
            for scan in SCANS:
                moves = self._moves(sizes, wished, suspects, weights, scan)
                gain, _, place, size = max(moves, key=lambda move: move[:2], default=(0, 0, None, 0))
                if place and gain > 0:
                    sizes[place] = size
                    break
            else:
                return None
        return sizes

    def _moves(
        self, sizes: Sizes, wished: Sizes, suspects: Collection[Place], weights: Mapping[AnyOf, int], scan: int
    ) -> Iterator[tuple[int, float, Place, int]]:
        """For each place its best number, with the weight that this mends and its nearness to the wish."""
        for place in (place for place in sizes if place in suspects):
            own = [x for x in weights if place in self._conditions.places(y.difference for y in x)]
            marks = np.array([wished[place], *sizes.values(), *self._conditions.constants(own)])
            numbers = np.concatenate([[sizes[place]], self._possible(place, wished[place], scan, marks)])
            at = self._conditions.at({**sizes, place: numbers})
            met = sum((at.any_holds(x) * weights[x] for x in own), np.zeros_like(numbers))
            stray = np.arcsinh(numbers) - math.asinh(wished[place])
            stray = np.where(stray < 0, -2 * stray, stray)  # too small is worse
            best = np.lexsort((stray, -met))[0]
            yield int(met[best] - met[0]), -float(stray[best]), place, int(numbers[best])

    def _possible(self, place: Place, wished: int, scan: int, marks: Numbers) -> Numbers:
        numbers = np.unique(np.concatenate([np.arange(scan), (marks[:, None] + NEAR).ravel()]))
        if isinstance(place, Measured):
            return numbers[numbers >= min(wished, 1)]
        dtype, numbers = self._ports[place.input].dtype, np.concatenate([numbers, -numbers])
        return numbers[numbers.astype(dtype.numpy) == numbers] if dtype is not BOOL else np.arange(2)

    def _is_too_large(self, sizes: Sizes, given: Sizes, is_least: bool) -> bool:
        made_up = {x.input for place, axes in self._axes.items() if place not in given for x in axes}
        if any(math.prod(self._conditions.shape(k, sizes)) > MOST_ELEMENTS for k in made_up):
            return True
        return not is_least and self._conditions.most_elements(sizes) > MOST_INNER_ELEMENTS

    def _name(self, place: Measured) -> str:
        """Axes without one are alike if they have the same position."""
        label = str(self._ports[place.input].shape[place.axis])
        return f"{place.axis} {place in self.batches}" if label.lower() in ANY_SIZE else label

    def _follows_tokens(self, place: Measured) -> bool:
        """Whether it is the length of a mask alone, which covers the past and the new tokens."""
        ports = [(self._ports[x.input], x.axis) for x in self._axes[place]]
        is_of_masks = all(role_of(port) is Role.MASK and axis == len(port.shape) - 1 for port, axis in ports)
        is_named_alone = sum(self._name(x) == self._name(place) for x in self._axes) == 1
        return is_of_masks and not self._is_from_encoder(place) and (is_named_alone or bool(self._caches))

    def _is_from_encoder(self, place: Measured) -> bool:
        return any(is_from_encoder(self._ports[x.input]) for x in self._axes[place])

    def _is_in_state(self, axis: Measured) -> bool:
        return axis.input in self._state

    def _is_growing(self, axis: Measured) -> bool:
        return self._is_in_state(axis) and self._state[axis.input].growing_axis == axis.axis

    def _is_count(self, element: Given) -> bool:
        port = self._ports[element.input]
        return port.dtype.is_int and element.input not in self._state and role_of(port) in (Role.LENGTHS, Role.OTHER)
