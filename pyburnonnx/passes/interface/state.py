"""Finds the state: the inputs that a step takes from the step before."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping

from pyburnonnx.errors import UsageError, quoted
from pyburnonnx.frontend.model import Graph
from pyburnonnx.ir.control import CheckShape, Dims
from pyburnonnx.ir.dtypes import BOOL
from pyburnonnx.ir.graph import Argument
from pyburnonnx.ir.program import Carried, Port, Program, State
from pyburnonnx.ir.values import ShapeArray, Tensor
from pyburnonnx.passes.interface import pairs
from pyburnonnx.passes.interface.growth import alternatives, growths

SWITCH = "use_cache_branch"  # optimum's name for the input that tells a merged decoder whether it has a past
LENGTH_LABEL = re.compile(r"seq|len|past|time|total|frame", re.IGNORECASE)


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
    found, taken = dict(given), set(given.values())
    for before, after in (*pairs.by_name(graph), *pairs.around_recurrent_layers(graph), *_caches(program)):
        if before not in found and after not in taken and fits(before, after):
            found[before] = after
            taken.add(after)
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


def _caches(program: Program) -> list[pairs.Pair]:
    """Inputs that are only ever extended by computed entries, to give an output that the model also reads."""
    body = program.body
    uses = Counter(x for node in body.walk() if not isinstance(node.op, Dims | CheckShape) for x in node.op.operands())
    ports = dict(zip(body.parameters, program.inputs))

    def candidates() -> Iterator[pairs.Pair]:
        for result, port in zip(body.results, program.outputs):
            for growth in growths(result):
                past, present = growth.past, growth.nodes[-1].defined[0]
                if past not in ports or growth.new in ports or isinstance(ports[past].shape[growth.axis], int):
                    continue
                if uses[past] == 1 and uses[present] and past.dtype.is_float and past.rank > 2:
                    yield ports[past].name, port.name

    return pairs.unambiguous(list(dict.fromkeys(candidates())))


def _carried(program: Program, input: int, output: int | None) -> Carried:
    parameter = program.body.parameters[input]
    result: Argument = None if output is None else program.body.results[output]
    axis = next((growth.axis for growth in growths(result) if growth.past is parameter), None)
    return Carried(
        input,
        output,
        growing_axis=axis,
        batch_axis=_batch_axis(program.inputs[input], axis),
        may_be_left_out=any(0 in x.shape for x in alternatives(result) if x is not result and isinstance(x, Tensor)),
    )


def _batch_axis(port: Port, growing_axis: int | None) -> int | None:
    """The axis that is called so, or else the first that varies and is no length."""
    labels = {k: dim for k, dim in enumerate(port.shape) if isinstance(dim, str) and k != growing_axis}
    called_so = [k for k, label in labels.items() if "batch" in label.lower()]
    return next(iter(called_so or [k for k, label in labels.items() if not LENGTH_LABEL.search(label)]), None)
