"""Which output comes back as which input, as far as the flow of data tells."""

from collections.abc import Iterator, Set

import numpy as np

from pyburnonnx.frontend.model import Graph, Operation
from pyburnonnx.passes.interface.pairs import Pair

# For each recurrent operator, the positions of an initial value among its inputs and of the last among its outputs.
CARRIED = {"RNN": [(5, 1)], "GRU": [(5, 1)], "LSTM": [(5, 1), (6, 2)]}
REARRANGING = {"Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}
SELECTING = REARRANGING | {"Gather", "Slice", "Split"}
JOINING = REARRANGING | {"Concat"}
CAPPING = REARRANGING | {"Clip", "Min"}


class Flows:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._inputs = graph, {port.name for port in graph.inputs}
        self._producers = {name: operation for operation in graph.operations for name in operation.outputs if name}

    def around_recurrent_layers(self) -> Iterator[Pair]:
        """An input from which layers take their initial values, and the output that collects their last ones."""
        for port in self._graph.outputs:
            parts = (name for name in self._before(port.name, JOINING) if self._op(name) not in JOINING)
            starts = set(map(self._start_of, parts))
            if len(starts) == 1 and starts <= self._inputs:
                yield starts.pop(), port.name

    def windows(self) -> Iterator[tuple[Pair, str]]:
        """An input that is extended and read, the output that cuts or stacks the result, and that result."""
        moves, read = SELECTING | JOINING, self._computed_with()
        for port in self._graph.outputs:
            joins = (name for name in self._before(port.name, moves) if self._op(name) == "Concat")
            for join in (name for name in joins if name in read and name != self._source(port.name, REARRANGING)):
                sources = [self._source(name, SELECTING) for name in self._producers[join].reads()]
                if sources and sources[0] in self._inputs and sources[-1] != sources[0]:
                    yield (sources[0], port.name), join

    def counters(self) -> Iterator[Pair]:
        """An input, and the output that adds to it."""
        for port in self._graph.outputs:
            total = self._source(port.name, CAPPING)
            if self._op(total) == "Add" and len(summands := self._producers[total].reads()) == 2:
                for count, step in (summands, summands[::-1]):
                    if (start := self._source(count, REARRANGING)) in self._inputs and not self._is_negative(step):
                        yield start, port.name

    def _op(self, name: str) -> str:
        return self._producers[name].op if name in self._producers else ""

    def _source(self, name: str, through: Set[str]) -> str:
        while self._op(name) in through and (reads := self._producers[name].reads()):
            name = reads[0]
        return name

    def _before(self, name: str, through: Set[str]) -> list[str]:
        """This value, and those whose elements come to it."""
        found, seen = [name], {name}
        for name in found:
            parts = _data_of(self._producers[name]) if self._op(name) in through else []
            found += [part for part in dict.fromkeys(parts) if part not in seen]
            seen.update(parts)
        return found

    def _computed_with(self) -> set[str]:
        """The values whose elements are used for more than being moved or counted."""
        found = set[str]()
        for operation in reversed(self._graph.operations):
            if operation.op in SELECTING | JOINING:
                found.update(() if found.isdisjoint(operation.outputs) else _data_of(operation))
            elif operation.op not in ("Shape", "Size"):
                found.update(operation.reads())
        return found

    def _start_of(self, last: str) -> str:
        """The value that a layer's initial value is taken from, if `last` is that layer's last value; or else ""."""
        if (layer := self._producers.get(last)) is None:
            return ""
        carried = CARRIED.get(layer.op, [])
        initial = [x for given, made in carried if layer.outputs.index(last) == made for x in layer.inputs[given:][:1]]
        return self._source(initial[0], SELECTING) if initial and isinstance(initial[0], str) else ""

    def _is_negative(self, name: str) -> bool:
        values = self._producers[name].attributes.values() if self._op(name) == "Constant" else []
        constant = next(iter(values), self._graph.initializers.get(name, 0))
        return bool(np.any(np.asarray(constant) < 0))


def _data_of(move: Operation) -> list[str]:
    return move.reads() if move.op == "Concat" else move.reads()[:1]
