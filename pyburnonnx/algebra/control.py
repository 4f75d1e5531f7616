"""Branches and loops."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pyburnonnx.algebra.forms import (
    Form,
    HostType,
    arguments,
    as_vector,
    create,
    form_of,
    join,
    received,
    variables_for,
)
from pyburnonnx.algebra.homes import call, device, held, item, on_host
from pyburnonnx.algebra.movement import move_axis, reshape
from pyburnonnx.ir.builder import builder
from pyburnonnx.ir.dtypes import BOOL
from pyburnonnx.ir.graph import Block, Node
from pyburnonnx.ir.scalars import Dim, Scalar, Size
from pyburnonnx.ir.values import AnyValue, Listed, SequenceType, Value, Vector


def _flat(groups: Iterator[list[Any]] | Sequence[list[Any]]) -> list[Any]:
    return [part for group in groups for part in group]


def _finish(op: str, args: Sequence[Any], blocks: Sequence[Block], forms: Sequence[Form]) -> list[Any]:
    outputs = [variables_for(form) for form in forms]
    builder().append(Node(op, "", tuple(args), _flat(outputs), blocks=tuple(blocks)))
    return list(map(received, outputs, forms))


class Undecided(Exception):
    """The branches of an If differ in rank, so what follows must be traced for one of them at a time."""

    def __init__(self, condition: Scalar) -> None:
        self.condition = condition


def assume(condition: Scalar, holds: bool) -> None:
    builder().known["outcome", condition] = holds


def outcome(condition: Scalar | bool) -> Scalar | bool:
    """The truth of `condition` if this block runs only for one outcome, or else the condition."""
    return builder().known.get(("outcome", condition), condition)  # type: ignore[no-any-return]


def branch(condition: Scalar, *arms: Callable[[], Sequence[AnyValue]]) -> list[Any]:
    """`if condition { arms[0]() } else { arms[1]() }`"""
    blocks, results = [Block(), Block()], []
    for block, arm, holds in zip(blocks, arms, (True, False)):
        with builder().inside(block):
            assume(condition, holds)
            results.append(arm())
    forms = [join(form_of(a), form_of(b)) for a, b in zip(*results, strict=True)]
    for block, values in zip(blocks, results):
        with builder().inside(block):
            block.results = _flat(map(arguments, values, forms))
    return _finish("if", [condition], blocks, forms)


# From the iteration's number and the state: the next state, and values to collect.
Body = Callable[[Dim, list[Any]], tuple[Sequence[AnyValue], Sequence[Value]]]


def loop(
    count: Dim | None, state: Sequence[AnyValue], body: Body, until_false: bool = False
) -> tuple[list[Any], list[Vector]]:
    """Run `body` `count` times; with `until_false`, only while the first value of the state is true.

    Returns the last state and the collected values. The body is traced again until the state's forms are stable.
    """
    forms = [HostType(BOOL, ()) if until_false and k == 0 else form_of(x) for k, x in enumerate(state)]
    while True:
        index, carried = Scalar("usize", hint="step"), [variables_for(form) for form in forms]
        with builder().inside(Block([index, *_flat(carried)])) as block:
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
        block.results = _flat(map(arguments, updated, forms))
        for x, form in zip(collected, lists):
            block.parameters.append(Vector(form))
            block.results.append(create(form, "push", "{}.push({})", block.parameters[-1], device(x)))
    initial = _flat(map(arguments, [*state, *(Listed(form.dtype) for form in lists)], [*forms, *lists]))
    results = _finish("while" if until_false else "for", [count, *initial], [block], [*forms, *lists])
    return results[: len(forms)], results[len(forms) :]


def truth(x: Value) -> Value:
    """A condition as one native bool."""
    return on_host(item(x), BOOL)


def stacked(sequence: Listed | Vector, axis: int = 0, length: Dim | None = None) -> Value:
    """The items along a new axis. Without items, sizes that vary are 0."""
    vector = as_vector(sequence)
    shape = vector.type.shape or ()
    if_empty = [0, *held([dim or 0 for dim in shape])]
    result = call(
        "stack_items({}, {}, {options})", vector, if_empty, shape=(length, *(shape or (1,))), dtype=vector.type.dtype
    )
    return move_axis(result if shape else reshape(result, result.shape[:1]), 0, axis)
