"""A model that has been compiled, and can be called from Python."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pyburnonnx.compiler import Conversion
from pyburnonnx.errors import BuildError, InputError, ModelPanicError, UsageError, printable, quoted
from pyburnonnx.files import write_files
from pyburnonnx.ir.dtypes import Array
from pyburnonnx.ir.program import Port
from pyburnonnx.parity import cache, wire
from pyburnonnx.parity.cargo import build_program
from pyburnonnx.parity.processes import Processes
from pyburnonnx.parity.values import Values, value_for
from pyburnonnx.settings import Backend


@dataclass
class Measurement:
    """All that one request brings back."""

    outputs: Values
    load_seconds: float
    first_seconds: float  # of the call that gave the outputs
    call_seconds: list[float]  # of those after it
    peak_bytes: int | None  # where the system tells
    probes: dict[int, Array]
    ticks: dict[int, float]  # seconds before each mark, over all timed calls
    panic: str | None  # why there are no outputs
    refused: bool  # whether that is an error of `try_forward`

    def check(self) -> None:
        """Raises the reason why there are no outputs."""
        _check(self.panic, self.refused)


class CompiledModel:
    """Its program starts with the first call, and ends with `close()` or with this object.

    Threads, forked processes and pickled copies may all call it.
    """

    def __init__(
        self, conversion: Conversion, program: cache.Entry, weights: cache.Entry, number: int, checked: bool
    ) -> None:
        self.inputs, self.outputs = conversion.program.inputs, conversion.program.outputs
        self._state, self._checked = conversion.program.state, checked
        self._weights = weights.path / f"m{number}.bpk"
        write_files({self._weights: conversion.weights()})
        self._calling = Processes(program, weights, str(number), self._weights)
        self._stepping = Processes(program, weights, f"steps of {number}", self._weights)

    def run(self, inputs: Mapping[str, object]) -> dict[str, Any]:
        """The outputs by name. A sequence is a list, and an empty optional is None."""
        measurement = self.measure(inputs)
        measurement.check()
        return measurement.outputs

    def measure(self, inputs: Mapping[str, object], seconds: float = 0) -> Measurement:
        """Call the model once, and then again and again for `seconds`."""
        values = _encoded(inputs, self.inputs)
        if self._checked and self._state.switch is not None:
            # `try_forward` sets the switch itself, so it knows no limits for a past that is there but is not used.
            cached = next(x for x in self._state.values if x.growing_axis is not None)
            has_past = values[cached.input]["Tensor"].shape[cached.growing_axis or 0] > 0
            values.insert(0, {"Tensor": np.array(values[self._state.switch]["Tensor"].item() == has_past)})
        with self._calling.one() as program:
            reply = wire.exchange(program, values, seconds)
        outputs = {port.name: wire.decode(value, port) for port, value in zip(self.outputs, reply["outputs"])}
        probes = {k: value["Tensor"] for k, value in reply["probes"].items()}
        reply.update(outputs=outputs, probes=probes, panic=_in_one_line(reply["panic"]))
        return Measurement(**reply)

    def step(
        self, batch: int, steps: Sequence[Mapping[str, object]], start: Mapping[str, object] | None = None
    ) -> list[Values]:
        """The outputs of each step through `try_forward`, from `State::empty` or the values that `start` gives it.

        A step has the inputs that are not in the `State`. Its outputs include those that are, except any that the
        model may leave out.
        """
        left_out = {x.output for x in self._state.values if x.may_be_left_out}
        ports = [port for k, port in enumerate(self.outputs) if k not in left_out]
        return [
            {port.name: wire.decode(value, port) for port, value in zip(ports, step["Sequence"])}
            for step in self._steps(batch, [steps], start or {}, timed=False)
        ]

    def time_steps(self, batch: int, steps: Sequence[Mapping[str, object]]) -> list[float]:
        """The seconds of each step, after one that packs the weights."""
        return [float(x["Tensor"]) for x in self._steps(batch, [steps[:1], steps], {}, timed=True)]

    def _steps(
        self, batch: int, rounds: Sequence[Sequence[Mapping[str, object]]], start: Mapping[str, object], timed: bool
    ) -> list[wire.Encoded]:
        """The reply to the last round."""
        if not self._state.values:
            raise UsageError("the model was compiled without a state")
        carried = [self.inputs[x.input] for x in self._state.values]
        given = [port for k, port in enumerate(self.inputs) if port not in carried and k != self._state.switch]
        first = [
            wire.encode(value_for(port, start[port.name]) if port.name in start else None, port) for port in carried
        ]
        head: list[wire.Encoded] = [{"Tensor": np.array(batch, np.int64)}, {"Tensor": np.array(timed)}]
        program = self._stepping.start()
        for steps in rounds:
            rest: list[wire.Encoded] = [{"Sequence": _encoded(step, given)} for step in steps]
            reply = wire.exchange(program, head + first + rest)
            _check(_in_one_line(reply["panic"]), reply["refused"])
        return list(reply["outputs"])

    def close(self) -> None:
        """End its program. A later call starts it again."""
        self._calling.close()


def _encoded(inputs: Mapping[str, object], ports: Sequence[Port]) -> list[wire.Encoded]:
    names = [port.name for port in ports]
    for name in sorted({*inputs} ^ {*names}):
        problem = "is missing" if name in names else "is not among the model's"
        raise InputError(f"input {quoted(name)} {problem}; it takes: {', '.join(map(quoted, names)) or 'none'}")
    return [wire.encode(value_for(port, inputs[port.name]), port) for port in ports]


def _in_one_line(panic: str | None) -> str | None:
    return panic and printable(" ".join(panic.split()))


def _check(panic: str | None, refused: bool) -> None:
    if panic is not None:
        raise InputError(panic) if refused else ModelPanicError(f"the model panicked: {panic}")


def compile_all(
    conversions: Sequence[Conversion], backend: Backend = Backend.FLEX, optimised: bool = False, checked: bool = True
) -> list[CompiledModel | BuildError]:
    """One crate holds them all. Burn is always optimised; `optimised` is for the models' own code.

    Unless it is `checked`, a call skips `try_forward`, and the crate compiles sooner.
    """
    program, rejected = build_program(conversions, backend, optimised, checked)
    weights = cache.Entry.of_weights()
    return [
        BuildError(f"the generated Rust does not compile:\n{rejected[k]}")
        if k in rejected
        else CompiledModel(conversion, program, weights, k, checked)
        for k, conversion in enumerate(conversions)
    ]


def compile_one(conversion: Conversion, backend: Backend = Backend.FLEX, optimised: bool = False) -> CompiledModel:
    """Like `compile_all`, but Rust that does not compile raises its error."""
    (result,) = compile_all([conversion], backend, optimised)
    if isinstance(result, BuildError):
        raise result
    return result
