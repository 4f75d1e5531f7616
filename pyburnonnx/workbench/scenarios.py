"""The calls that `verify` and a crate's test make, with onnxruntime's results."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeAlias

from pyburnonnx.compiler import Conversion
from pyburnonnx.errors import InputError, ReferenceRunError, printable, quoted
from pyburnonnx.frontend.load import ModelSource
from pyburnonnx.ir.program import Port
from pyburnonnx.parity.compare import flattened
from pyburnonnx.parity.given import check_limits, described
from pyburnonnx.parity.noise import Call
from pyburnonnx.parity.reference import Reference
from pyburnonnx.parity.roles import Role, role_of
from pyburnonnx.parity.sample_sizes import Wish
from pyburnonnx.parity.samples import Sampler
from pyburnonnx.parity.values import Values, shape_of
from pyburnonnx.workbench import stepping
from pyburnonnx.workbench.coverage import LEAST_STEPS, Coverage
from pyburnonnx.workbench.randomness import Randomness
from pyburnonnx.workbench.sensitivity import with_range

Scenario: TypeAlias = list[Call]  # one call; with a state, the steps that follow it too

TYPICAL = Wish(batch=1, is_configured=True)
RECORDED_WISHES = (TYPICAL, Wish(batch=2, length=12, is_padded=True))
WISHES = (*RECORDED_WISHES, Wish(batch=3, length=37))
SHORT_PROMPT = Wish(length=2, grows=False)  # leaves room for steps in a short table of positions
TOKENS = (1, 3, 1)  # in each step after a prompt; only several at once show a wrong causal mask


@dataclass
class Plan:
    scenarios: list[Scenario]
    outputs: list[Port]  # those that can be compared
    unreached: list[str]  # each completes "The check does not reach"


class Planner:
    def __init__(self, source: ModelSource, conversion: Conversion) -> None:
        self._source, self._conversion, self._program = source, conversion, conversion.program
        self._sampler = Sampler(source, conversion)
        self._randomness = Randomness(conversion)

    def made_up(self, given: Values) -> Values:
        """`given`, completed without asking onnxruntime."""
        return self._sampler.first(self._checked(given))

    def typical(self, given: Values, reference: Reference) -> Call:
        """One call that onnxruntime accepts."""
        return self._accepted(TYPICAL, self._checked(given), reference)

    def plan(self, sets: Sequence[Values], reference: Reference, wishes: Sequence[Wish] = WISHES) -> Plan:
        """What the user's `sets` of inputs leave out is made up, as in each wish and then for each branch."""
        scenarios, coverage = list[Scenario](), Coverage(self._source, self._conversion, self._sampler)

        def add(call: Call) -> None:
            scenarios.append([call, *self._steps(call, reference)])
            coverage.include(scenarios[-1])

        error = InputError if any(sets) else ReferenceRunError
        sets, random = [self._checked(given) for given in sets], set[str]()
        for k, given in enumerate(sets):
            first = self._accepted(wishes[0], given, reference)
            if (levels := self._randomness.silencing(first, given, reference)) is None:
                self._randomness.check_has_other_outputs()
                random = self._randomness.outputs
            elif levels:
                sets[k], first = given | levels, Call(first.inputs | levels, reference.run(first.inputs | levels))
            calls = {self._kind(first.inputs): first}
            for wish in wishes[1:]:
                with suppress(ReferenceRunError, InputError):
                    call = self._accepted(wish, sets[k], reference, calls)
                    calls.setdefault(self._kind(call.inputs), call)
            for call in calls.values():
                add(with_range(call, {*sets[k], *self._names_in_state()}, random, reference))
        if self._program.state.values and coverage.steps < LEAST_STEPS:
            with suppress(ReferenceRunError, InputError):
                add(self._accepted(SHORT_PROMPT, sets[0], reference))
        for when in coverage.untaken_by_sizes():
            with suppress(ReferenceRunError, InputError):
                add(self._accepted(Wish(branch=when), sets[0], reference))
        for inputs in coverage.untaken_by_values(scenarios, {*sets[0], *self._names_in_state()}):
            add(Call(inputs, reference.run(inputs)))
        outputs = [port for port in self._program.outputs if port.name not in random]
        if not any(flattened(call.outputs[x.name]).size for calls in scenarios for call in calls for x in outputs):
            raise error("every output is empty, so there is nothing to compare; supply other --inputs")
        unreached = [*coverage.unreached(), *(f"the output {quoted(name)}, which is random" for name in sorted(random))]
        return Plan(scenarios, outputs, unreached)

    def _checked(self, given: Values) -> Values:
        """A merged decoder that is told to ignore its past starts without one."""
        switch = self._program.state.switch
        if switch is not None and (name := self._program.inputs[switch].name) in given and not given[name]:
            given = {name: value for name, value in given.items() if name not in self._names_in_state()}
        check_limits(given, self._conversion, self._sampler.conditions)
        return given

    def _names_in_state(self) -> set[str]:
        state, ports = self._program.state, self._program.inputs
        return {ports[k].name for k in (state.switch, *(x.input for x in state.values)) if k is not None}

    def _kind(self, inputs: Values) -> str:
        """Equal for made-up inputs that differ only in their random numbers."""
        ports = (port for port in self._program.inputs if role_of(port) in (Role.MASK, Role.LENGTHS))
        return str([*map(shape_of, inputs.values()), *(flattened(inputs[port.name]).sum() for port in ports)])

    def _accepted(self, wish: Wish, given: Values, reference: Reference, known: dict[str, Call] | None = None) -> Call:
        """The first completion of `given` that onnxruntime runs, unless one of its kind is `known`."""
        failure = None
        for inputs in self._sampler.candidates(wish, given):
            try:
                inputs = stepping.with_switch(self._program, inputs)
                return (known or {}).get(self._kind(inputs)) or Call(inputs, reference.run(inputs))
            except ReferenceRunError as error:
                failure = failure or error
        ports = self._program.inputs
        lines = [str(failure or "no sizes are both within the model's limits and modest")]
        lines += [f"{described(p, given[p.name])}, for {printable(str(p))}" for p in ports if p.name in given]
        if needed := [f"{quoted(port.name)} ({printable(str(port))})" for port in ports if port.name not in given]:
            lines.append(f"no valid inputs could be made up; supply with --inputs: {', '.join(needed)}")
        raise (InputError if given else ReferenceRunError)("\n".join(lines))

    def _steps(self, prompt: Call, reference: Reference) -> Iterator[Call]:
        """It ends at a step that the model cannot take."""
        program, conditions, call = self._program, self._sampler.conditions, prompt
        if not program.state.values:
            return
        past, after = (
            stepping.past_length(program, prompt.inputs),
            stepping.carried_on(program, prompt.inputs, prompt.outputs),
        )
        length = stepping.token_count(program, prompt.inputs)
        whole = stepping.past_length(program, after) - past if length is None else length
        done = past + whole
        for wanted in TOKENS:
            state = stepping.carried_on(program, call.inputs, call.outputs)
            for count in dict.fromkeys([whole] if length is None else [wanted, 1, whole]):
                inputs = state | stepping.next_tokens(program, prompt.inputs, done, count)
                with suppress(ReferenceRunError, InputError):
                    check_limits(inputs, self._conversion, conditions)
                    call, done = Call(inputs, reference.run(inputs)), done + count
                    break
            else:
                return
            yield call
