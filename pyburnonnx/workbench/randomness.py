"""What can be compared of a model that draws random numbers."""

from collections.abc import Collection
from contextlib import suppress
from itertools import combinations

import numpy as np

from pyburnonnx.compiler import Conversion
from pyburnonnx.errors import ReferenceRunError, quoted
from pyburnonnx.ir.graph import Effect
from pyburnonnx.ir.modules import every_node
from pyburnonnx.parity.compare import EXACT, compare, flattened
from pyburnonnx.parity.noise import Call
from pyburnonnx.parity.reference import Reference
from pyburnonnx.parity.values import Values

DISCRETE = ("Bernoulli", "Multinomial")  # whose draws may repeat by chance
MOST_KNOBS = 6  # numbers that may set the level of the noise
REPEATS = 3


class Randomness:
    def __init__(self, conversion: Conversion) -> None:
        self._program = conversion.program
        origins = {x.origin for x in every_node(self._program.body) if x.op.effect is Effect.RANDOM and x.origin}
        self._is_discrete = any(origin.op in DISCRETE for origin in origins)
        reached = {name for origin in origins for name in origin.outputs}
        for operation in conversion.model.graph.operations:
            if not reached.isdisjoint(operation.reads()):
                reached.update(operation.outputs)
        self.outputs = {port.name for port in self._program.outputs} & reached  # those that a draw may reach

    def silencing(self, call: Call, given: Collection[str], reference: Reference) -> Values | None:
        """Made-up inputs of `call` with as few numbers set to 0 as make the model repeatable. None if none do."""
        if not self.outputs or self._is_discrete:
            return None if self.outputs else {}
        ports = (x for x in self._program.inputs if x.dtype.is_float and not x.wrappers and x.name not in given)
        fixed = {x.name: np.asarray(call.inputs[x.name]) for x in ports if all(isinstance(dim, int) for dim in x.shape)}
        knobs = [(name, k) for name, x in fixed.items() if x.size <= MOST_KNOBS for k in range(x.size)][:MOST_KNOBS]
        for count in range(len(knobs) + 1):
            found: list[tuple[int, Values]] = []
            for zeros in combinations(knobs, count):
                levels = {name: fixed[name].copy() for name, _ in zeros}
                for name, k in zeros:
                    levels[name].flat[k] = 0
                with suppress(ReferenceRunError):
                    first = reference.run(call.inputs | levels)
                    if all(_are_equal(reference.run(call.inputs | levels), first) for _ in range(REPEATS)):
                        found.append((sum(int(np.count_nonzero(flattened(x))) for x in first.values()), {**levels}))
            if found:  # a zero may also silence the model by shortening its output
                return max(found, key=lambda pair: pair[0])[1]
        return None

    def check_has_other_outputs(self) -> None:
        """A random state would spoil every later step."""
        outputs, state = self._program.outputs, self._program.state.values
        carried = {outputs[x.output].name for x in state if x.output is not None}
        if len(self.outputs) == len(outputs) or self.outputs & carried:
            names = ", ".join(quoted(port.name) for port in self._program.inputs if port.dtype.is_float)
            advice = f"; with --inputs, supply values of {names} that turn the noise off" if names else ""
            raise ReferenceRunError(f"the model draws random numbers, so no two runs agree{advice}")


def _are_equal(got: Values, expected: Values) -> bool:
    return not any(compare(got[name], value, EXACT).problem for name, value in expected.items())
