"""Traces a whole model."""

from contextlib import suppress
from dataclasses import replace

from pyburnonnx.algebra.ranks import KeptAxis, WithKeptAxes
from pyburnonnx.errors import Blocker, InvalidModelError, Refusal, UnsupportedModelError, printable, quoted
from pyburnonnx.frontend.load import Model
from pyburnonnx.ir.builder import builder, building
from pyburnonnx.ir.program import Program
from pyburnonnx.ir.values import Tensor
from pyburnonnx.progress import note
from pyburnonnx.settings import Settings
from pyburnonnx.trace.expansion import check_expanded_size
from pyburnonnx.trace.sequence_ranks import with_rank_of_items
from pyburnonnx.trace.signature import Signature, check_settings, declared
from pyburnonnx.trace.size_names import resolved_dims
from pyburnonnx.trace.tracer import BLOCKED, Traced, Tracer, next_guesses

MOST_ATTEMPTS = 64  # at choosing among branches that differ in rank


def trace(model: Model, settings: Settings) -> Program:
    """The program that computes the model's outputs, or else an error with every blocker."""
    check_settings(model.graph, settings)
    check_expanded_size(model)
    settings = replace(settings, dims=resolved_dims(model.graph, settings))
    # Folding fixed sizes into constants would change the weights, and no key may depend on them.
    if program := _with_open_sizes(model, settings, guessing=False):
        return program
    try:
        return _traced(model, settings)[0]
    except UnsupportedModelError:
        # The fixed sizes may be wrong only for a branch that another input rules out.
        if program := _with_open_sizes(model, settings, guessing=True):
            return program
        raise


def _traced(model: Model, settings: Settings, keeps_sizes_open: bool = False) -> tuple[Program, bool]:
    """Also whether it had to choose among branches that differ in rank."""
    guesses: list[bool] | None = []
    blockers: list[Blocker] = []
    for _ in range(MOST_ATTEMPTS):
        if guesses is None:
            break
        tracer = Tracer(model, guesses)
        try:
            with building(settings):
                program = _attempt(tracer, settings, keeps_sizes_open)
        except InvalidModelError as error:
            raise InvalidModelError(f"cannot read {printable(model.name)}: {error}") from error
        if not tracer.blockers:
            return program, bool(tracer.guesses)
        blockers, guesses = blockers or list(tracer.blockers), next_guesses(tracer.guesses)
    raise UnsupportedModelError(model.name, blockers)


def _with_open_sizes(model: Model, settings: Settings, guessing: bool) -> Program | None:
    """The program in which fixed sizes are only checked. They could contradict a guess, so that is the last resort."""
    if not settings.dims:
        return None
    with suppress(InvalidModelError, UnsupportedModelError):
        program, has_guessed = _traced(model, settings, keeps_sizes_open=True)
        return program if has_guessed == guessing else None
    return None


def _attempt(tracer: Tracer, settings: Settings, keeps_sizes_open: bool = False) -> Program:
    graph, program = tracer.model.graph, Program(builder().block, [], [], tracer.model.metadata, builder().notes)
    signature = Signature(graph)
    inputs: list[Traced] = []
    for port in graph.inputs:
        try:
            proto = with_rank_of_items(port, graph)
            program.inputs.append(declared(port.name, proto, settings))
            traced = declared(port.name, proto, replace(settings, dims={})) if keeps_sizes_open else None
            inputs.append(signature.parameter(program.inputs[-1], traced))
        except Refusal as refusal:
            tracer.blockers[Blocker("input", quoted(port.name), str(refusal))] = None
            inputs.append(BLOCKED)
    for port, value in zip(graph.outputs, tracer.trace(inputs)):
        try:
            if isinstance(value, WithKeptAxes):
                kept = tuple(sorted(value.axes)) if not value.is_shape else ()
                program.outputs.append(replace(signature.result(port.name, value.value), kept_axes=kept))
            elif value is not BLOCKED and value is not None:
                program.outputs.append(signature.result(port.name, value))
        except Refusal as refusal:
            tracer.blockers[Blocker("output", quoted(port.name), str(refusal))] = None
    signature.finish()
    _report_exclusions(program, signature, tracer)
    for name, traced_value in tracer.values.items():
        value = traced_value.value if isinstance(traced_value, WithKeptAxes) else traced_value
        if isinstance(value, Tensor):
            value.labels += (name,)
    return program


def _report_exclusions(program: Program, signature: Signature, tracer: Tracer) -> None:
    """If the settings fix an excluded size, that blocks this attempt, and the next one traces with that size."""
    excluded = (x for notes in program.notes.values() for x in notes if isinstance(x, KeptAxis))
    cases = {x.otherwise: None if x.size is None else signature.known(x.size) for x in excluded}
    for case, size in cases.items():
        if size == 1:
            tracer.blockers[Blocker("input", "a fixed size", case)] = None
    for case, size in cases.items():
        if not isinstance(size, int) and not tracer.blockers:
            note(f"the model cannot run if {case}")
