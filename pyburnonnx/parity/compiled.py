"""A model that has been compiled, and can be called from Python."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgpack
import numpy as np

from pyburnonnx._runner import Program
from pyburnonnx.compiler import Conversion
from pyburnonnx.errors import BuildError, InputError, ModelPanicError, UsageError, printable, quoted
from pyburnonnx.files import write_files
from pyburnonnx.ir.dtypes import BOOL, I64, Array
from pyburnonnx.ir.program import Port
from pyburnonnx.parity import cache, wire
from pyburnonnx.parity.cargo import build_program
from pyburnonnx.parity.values import Values, value_for
from pyburnonnx.settings import Backend


@dataclass
class Measurement:
    """All that one request brings back."""

    outputs: Values
    load_seconds: float
    call_seconds: list[float]
    peak_bytes: int | None  # where the system tells
    probes: dict[int, Array]
    ticks: dict[int, float]  # seconds before each mark, over all timed calls
    panic: str | None


class CompiledModel:
    """Its program starts with the first call, and ends with `close()` or with this object."""

    def __init__(self, conversion: Conversion, folder: "tempfile.TemporaryDirectory[str]", number: int) -> None:
        self.inputs, self.outputs = conversion.program.inputs, conversion.program.outputs
        self._state = conversion.program.state
        self._folder, self._number = folder, number
        self._weights = Path(folder.name) / f"m{number}.bpk"
        self._program: Program | None = None
        write_files({self._weights: conversion.weights()})

    def run(self, inputs: Mapping[str, object]) -> dict[str, Any]:
        """The outputs by name. A sequence is a list, and an empty optional is None."""
        measurement = self.measure(inputs)
        if measurement.panic is not None:
            raise ModelPanicError(f"the model panicked: {measurement.panic}")
        return measurement.outputs

    def measure(self, inputs: Mapping[str, object], seconds: float = 0) -> Measurement:
        """Call the model once, and then again and again for `seconds`."""
        request = {"inputs": _encoded(inputs, self.inputs), "seconds": float(seconds)}
        # A program that was interrupted may still answer, so it is kept only after a whole exchange.
        program, self._program = self._program, None
        program = program or Program(Path(self._folder.name) / "program", [str(self._number), str(self._weights)])
        reply = _exchange(program, request)
        self._program = program
        outputs = {port.name: wire.decode(value, port) for port, value in zip(self.outputs, reply["outputs"])}
        probes = {k: wire.decode_tensor(value["Tensor"]) for k, value in reply["probes"].items()}
        panic = reply["panic"] and printable(" ".join(reply["panic"].split()))
        reply.update(outputs=outputs, probes=probes, panic=panic)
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
        return [float(wire.decode_tensor(x["Tensor"])) for x in self._steps(batch, [steps[:1], steps], {}, timed=True)]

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
        head = [wire.encode(np.array(batch), Port("", I64, ())), wire.encode(np.array(timed), Port("", BOOL, ()))]
        program = Program(Path(self._folder.name) / "program", [f"steps of {self._number}", str(self._weights)])
        for steps in rounds:
            inputs = [*head, *first, *({"Sequence": _encoded(step, given)} for step in steps)]
            reply = _exchange(program, {"inputs": inputs, "seconds": 0.0})
            if reply["panic"] is not None:
                raise ModelPanicError(f"the model panicked: {printable(' '.join(reply['panic'].split()))}")
        return list(reply["outputs"])

    def close(self) -> None:
        """End its program. A later call starts it again."""
        self._program = None


def _encoded(inputs: Mapping[str, object], ports: Sequence[Port]) -> list[wire.Encoded]:
    names = [port.name for port in ports]
    for name in sorted({*inputs} ^ {*names}):
        problem = "is missing" if name in names else "is not among the model's"
        raise InputError(f"input {quoted(name)} {problem}; it takes: {', '.join(map(quoted, names)) or 'none'}")
    return [wire.encode(value_for(port, inputs[port.name]), port) for port in ports]


def _exchange(program: Program, request: object) -> dict[str, Any]:
    try:
        return dict(msgpack.unpackb(program.call(msgpack.packb(request)), strict_map_key=False))
    except ChildProcessError as error:
        raise ModelPanicError(f"the model's program died: {error}") from None


def compile_all(
    conversions: Sequence[Conversion], backend: Backend = Backend.FLEX, optimised: bool = False
) -> list[CompiledModel | BuildError]:
    """One crate holds them all. Burn is always optimised; `optimised` is for the models' own code."""
    (cache.folder() / "programs").mkdir(parents=True, exist_ok=True)
    folder = tempfile.TemporaryDirectory(dir=cache.folder() / "programs", ignore_cleanup_errors=True)
    rejected = build_program(conversions, Path(folder.name) / "program", backend, optimised)
    return [
        BuildError(f"the generated Rust does not compile:\n{rejected[k]}")
        if k in rejected
        else CompiledModel(conversion, folder, k)
        for k, conversion in enumerate(conversions)
    ]


def compile_one(conversion: Conversion, backend: Backend = Backend.FLEX, optimised: bool = False) -> CompiledModel:
    """Like `compile_all`, but Rust that does not compile raises its error."""
    (result,) = compile_all([conversion], backend, optimised)
    if isinstance(result, BuildError):
        raise result
    return result
