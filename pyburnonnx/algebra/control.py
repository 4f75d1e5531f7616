"""Branches and loops."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Any

from pyburnonnx.algebra.forms import Form, HostType, arguments, as_vector, form_of, join, received, variables_for
from pyburnonnx.algebra.homes import device, device_shape, generate, item, on_host
from pyburnonnx.algebra.movement import move_axis, reshape
from pyburnonnx.ir.builder import builder
from pyburnonnx.ir.control import If, Loop, Push
from pyburnonnx.ir.dtypes import BOOL
from pyburnonnx.ir.graph import Argument, Block, Node, Op
from pyburnonnx.ir.scalars import Dim, Scalar, Size
from pyburnonnx.ir.values import AnyValue, Listed, SequenceType, Value, Vector


def _handed_over(values: Iterable[AnyValue], forms: Iterable[Form]) -> list[Argument]:
    return list(chain.from_iterable(map(arguments, values, forms)))


def _finish(op: Op, blocks: Sequence[Block], forms: Sequence[Form]) -> list[AnyValue]:
    outputs = [variables_for(form) for form in forms]
    builder().append(Node(op, [*chain.from_iterable(outputs)], tuple(blocks)))
    return list(map(received, outputs, forms))


class Undecided(Exception):
    """The branches of an If differ in rank, so what follows must be traced for one of them at a time."""

    def __init__(self, condition: Scalar) -> None:
        self.condition = condition


def assume(condition: Scalar, holds: bool) -> None:
    """From here to the end of the block, `condition` has this outcome."""
    builder().learn(("outcome", condition), holds)


def outcome(condition: Scalar | bool) -> Scalar | bool:
    """The truth of `condition` if this block runs only for one outcome, or else the condition."""
    return builder().recall(("outcome", condition), condition)


def branch(condition: Scalar, *arms: Callable[[], Sequence[AnyValue]]) -> list[AnyValue]:
    """The results of the first arm if `condition` holds, or else those of the second."""
    blocks, results = [Block(), Block()], []
    for block, arm, holds in zip(blocks, arms, (True, False)):
        with builder().inside(block):
            assume(condition, holds)
            results.append(arm())
    forms = [join(form_of(a), form_of(b)) for a, b in zip(*results, strict=True)]
    for block, values in zip(blocks, results):
        with builder().inside(block):
            block.results = _handed_over(values, forms)
    return _finish(If(condition), blocks, forms)


# From the iteration's number and the state: the next state, and values to collect.
Body = Callable[[Dim, list[Any]], tuple[Sequence[AnyValue], Sequence[Value]]]


def loop(
    count: Dim | None,
    state: Sequence[AnyValue],
    body: Body,
    until_false: bool = False,
    purpose: tuple[str, ...] | None = None,
) -> tuple[list[Any], list[Vector]]:
    """Run `body` `count` times; with `until_false`, only while the first value of the state is true.

    Returns the last state and the collected values. The body is traced again until the state's forms are stable.
    """
    forms = [HostType(BOOL, ()) if until_false and k == 0 else form_of(x) for k, x in enumerate(state)]
    while True:
        index, carried = Scalar(hint="step"), [variables_for(form) for form in forms]
        with builder().inside(Block([index, *chain.from_iterable(carried)])) as block:
            updated, collected = body(Size.of(index), list(map(received, carried, forms)))
        wider = [
            form if until_false and k == 0 else join(form, form_of(x))
            for k, (form, x) in enumerate(zip(forms, updated, strict=True))
        ]
        if wider == forms:
            break
        forms = wider

    def outer(dim: Dim) -> Dim | None:
        inner = isinstance(dim, Size) and any(scalar.serial >= index.serial for scalar in dim.parts())
        return None if inner else dim

    lists = [SequenceType(x.dtype, tuple(map(outer, x.shape))) for x in collected]
    with builder().inside(block):
        block.results = _handed_over(updated, forms)
        for x, form in zip(collected, lists):
            before, after = Vector(form), Vector(form)
            builder().append(Node(Push(before, device(x)), [after]))
            block.parameters.append(before)
            block.results.append(after)
    initial = _handed_over([*state, *(Listed(form.dtype) for form in lists)], [*forms, *lists])
    results = _finish(Loop(count, tuple(initial), until_false, purpose), [block], [*forms, *lists])
    return results[: len(forms)], [x for x in results[len(forms) :] if isinstance(x, Vector)]


def truth(x: Value) -> Value:
    """A condition as one native bool."""
    return on_host(item(x), BOOL)


def stacked(sequence: Listed | Vector, axis: int = 0, length: Dim | None = None) -> Value:
    """The items along a new axis. Without items, sizes that vary are 0."""
    vector = as_vector(sequence)
    shape = vector.type.shape or ()
    if_empty = [0, *device_shape([dim or 0 for dim in shape])]
    result = generate("stack_items", vector, if_empty, shape=(length, *(shape or (1,))), dtype=vector.type.dtype)
    return move_axis(result if shape else reshape(result, result.shape[:1]), 0, axis)
