"""Finds the state: the inputs that a step takes from the step before."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from pyburnonnx.errors import UsageError, quoted
from pyburnonnx.frontend.model import Graph
from pyburnonnx.ir.control import CheckShape, Dims
from pyburnonnx.ir.dtypes import BOOL
from pyburnonnx.ir.graph import Argument
from pyburnonnx.ir.ops import Concat
from pyburnonnx.ir.program import Carried, Port, Program, State
from pyburnonnx.ir.values import ShapeArray, Tensor
from pyburnonnx.passes.interface import pairs
from pyburnonnx.passes.interface.flows import Flows
from pyburnonnx.passes.interface.growth import alternatives, growths

SWITCH = "use_cache_branch"  # optimum's name for the input that tells a merged decoder whether it has a past


def find_state(graph: Graph, program: Program, given: Mapping[str, str]) -> State:
    """`given` are the pairs that the user has named: for an input, its output."""
    inputs = {port.name: k for k, port in enumerate(program.inputs)}
    outputs = {port.name: k for k, port in enumerate(program.outputs)}

    def fits(before: str, after: str) -> bool:
        return _can_feed(program, inputs[before], outputs[after])

    for before, after in given.items():
        _check_name(before, inputs, "input")
        _check_name(after, outputs, "output")
        if not fits(before, after):
            types = f"{program.outputs[outputs[after]]} is not {program.inputs[inputs[before]]}"
            raise UsageError(f"output {quoted(after)} cannot come back as input {quoted(before)}: {types}")
    found, taken, flows = dict(given), set(given.values()), Flows(graph)

    def add(candidates: Iterable[pairs.Pair]) -> None:
        free = ((before, after) for before, after in candidates if before not in found and after not in taken)
        for before, after in pairs.unambiguous(pair for pair in free if fits(*pair)):
            found[before] = after
            taken.add(after)

    add(pairs.by_name(graph))
    add(flows.around_recurrent_layers())
    add(_caches(program))
    add(_windows(program, flows))
    if found:  # a sum alone makes no state
        add(pair for pair in flows.counters() if program.inputs[inputs[pair[0]]].dtype.is_int)
    if taken == outputs.keys():  # a model with state has something else to say
        found = dict(given)
    if not found:
        return State()
    members = [
        _carried(program, k, outputs[found[name]] if name in found else None)
        for name, k in inputs.items()
        if name in found or pairs.is_named_as_cache(name)
    ]
    has_switch = SWITCH in inputs and SWITCH not in found and any(x.growing_axis is not None for x in members)
    return State(tuple(members), inputs[SWITCH] if has_switch and _is_flag(program.inputs[inputs[SWITCH]]) else None)


def _check_name(name: str, known: Mapping[str, int], what: str) -> None:
    if name not in known:
        raise UsageError(f"the model has no {what} {quoted(name)}; it has: {', '.join(map(quoted, known)) or 'none'}")


def _is_flag(port: Port) -> bool:
    return port.dtype is BOOL and not port.wrappers and port.shape in ((), (1,))


def _can_feed(program: Program, input: int, output: int) -> bool:
    before, after = program.inputs[input], program.outputs[output]
    are_arrays = [isinstance(x, ShapeArray) for x in (program.body.parameters[input], program.body.results[output])]
    sizes_fit = all(a == b or isinstance(a, str) or isinstance(b, str) for a, b in zip(before.shape, after.shape))
    types = [(port.dtype, port.wrappers, len(port.shape)) for port in (before, after)]
    return sizes_fit and types[0] == types[1] and are_arrays[0] == are_arrays[1]


def _caches(program: Program) -> Iterator[pairs.Pair]:
    """Inputs that are only ever extended by computed entries, to give an output that the model also reads."""
    body = program.body
    uses = Counter(x for node in body.walk() if not isinstance(node.op, Dims | CheckShape) for x in node.op.operands())
    ports = dict(zip(body.parameters, program.inputs))
    for result, port in zip(body.results, program.outputs):
        for growth in growths(result):
            past, present = growth.past, growth.node.defined[0]
            if past not in ports or growth.new in ports or isinstance(ports[past].shape[growth.axis], int):
                continue
            if uses[past] == 1 and uses[present] and past.dtype.is_float and past.rank > 2:
                yield ports[past].name, port.name


def _windows(program: Program, flows: Flows) -> Iterator[pairs.Pair]:
    """Those that extend a whole axis of their input. A coupling layer also joins a part of its input to new values."""
    parameters = {port.name: x for port, x in zip(program.inputs, program.body.parameters)}
    joins = {x.origin.outputs[0]: x.op for x in program.body.nodes if x.origin and isinstance(x.op, Concat)}
    for pair, name in flows.windows():
        past, join = parameters[pair[0]], joins.get(name)
        if isinstance(past, Tensor) and join and join.parts[0].shape[join.axis] in past.shape:
            yield pair


def _carried(program: Program, input: int, output: int | None) -> Carried:
    parameter = program.body.parameters[input]
    result: Argument = None if output is None else program.body.results[output]
    axis = next((growth.axis for growth in growths(result) if growth.past is parameter), None)
    return Carried(
        input,
        output,
        growing_axis=axis,
        may_be_left_out=any(0 in x.shape for x in alternatives(result) if x is not result and isinstance(x, Tensor)),
    )
