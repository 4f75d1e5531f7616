"""If, Loop and Scan."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from pyburnonnx.algebra.control import Undecided, branch, loop, outcome, stacked, truth
from pyburnonnx.algebra.forms import RankMismatch
from pyburnonnx.algebra.homes import constant, item, on_host
from pyburnonnx.algebra.movement import flip, pick, with_rank
from pyburnonnx.algebra.ranks import KeptAxis, WithKeptAxes
from pyburnonnx.errors import Refusal
from pyburnonnx.frontend.opsets import LEGACY
from pyburnonnx.ir import sizes
from pyburnonnx.ir.dtypes import BOOL
from pyburnonnx.ir.scalars import LONGEST_AXIS, Dim
from pyburnonnx.ir.values import AnyValue, Value
from pyburnonnx.ops import check
from pyburnonnx.ops.registry import Subgraph, operator

Ints = list[int] | None
Result = TypeVar("Result")
IN_SOME_STEPS = KeptAxis(False, "", "it depends on a rank that changes in a loop, and Burn fixes ranks in types")


@operator("If")
def if_(condition: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> list[AnyValue]:
    holds = outcome(item(condition))
    if isinstance(holds, bool):
        return then_branch() if holds else else_branch()
    try:
        return branch(holds, then_branch, else_branch)
    except RankMismatch:
        raise Undecided(holds) from None


def _trip_count(limit: Value | None) -> Dim | None:
    """None if there is no limit. Exporters write a huge one for a `while` loop."""
    if limit is None:
        return None
    trips = item(limit)
    return None if isinstance(trips, int) and trips >= LONGEST_AXIS else sizes.maximum(trips, 0)


def _giving(results: list[Result], least: int) -> list[Result]:
    check.that(len(results) >= least, f"its body gives {len(results)} values where at least {least} are needed")
    return results


def _for_each(name: str, given: Ints, count: int) -> list[int]:
    """An attribute of Scan, which is 0 for each input or output unless it is given."""
    check.count(name, given or None, count)
    return given or [0] * count


class _RanksChange(Exception):
    """The body gives carried values of other ranks than it took, so it must be traced again."""


@operator("Loop")
def loop_(
    limit: Value | None = None, condition: Value | None = None, *state: AnyValue, body: Subgraph
) -> list[AnyValue | WithKeptAxes]:
    """A carried value whose rank changes has the higher one throughout.

    In Paddle2ONNX's loops, a counter starts as a scalar and becomes a vector. The body's locals start as scalars
    too, which it never reads.
    """
    count, changes = _trip_count(limit), dict[int, tuple[int, int]]()  # the first rank and the later one

    def raised(x: AnyValue, k: int) -> AnyValue:
        return with_rank(x, max(x.rank, *changes[k])) if k in changes and isinstance(x, Value) else x

    def marked(x: AnyValue, k: int, axis: KeptAxis | None) -> AnyValue | WithKeptAxes:
        if axis is None or k not in changes or not isinstance(x, Value):
            return x
        return WithKeptAxes(x, dict.fromkeys(range(x.rank - min(changes[k])), axis))

    def step(number: Dim, carried: list[AnyValue]) -> list[Any]:
        given = (marked(x, k, IN_SOME_STEPS) for k, x in enumerate(carried))
        goes_on, *results = _giving(body(on_host(number), constant(True, BOOL), *given), 1 + len(state))
        pairs = [(k, x, y) for k, (x, y) in enumerate(zip(carried, results)) if k not in changes]
        ranks = {k: (x.rank, y.rank) for k, x, y in pairs if isinstance(x, Value) and isinstance(y, Value)}
        if changed := {k: pair for k, pair in ranks.items() if pair[0] != pair[1]}:
            changes.update(changed)
            raise _RanksChange
        return [goes_on, *(raised(x, k) for k, x in enumerate(results))]

    while True:
        with suppress(_RanksChange):
            results = _repeated(count, condition, [raised(x, k) for k, x in enumerate(state)], step)
            break
    if not changes:
        return [*results]
    has_run = _has_a_step(count, condition)
    last = {k: has_run if first < later else IN_SOME_STEPS for k, (first, later) in changes.items()}
    return [marked(x, k, last.get(k)) for k, x in enumerate(results)]


def _has_a_step(count: Dim | None, condition: Value | None) -> KeptAxis | None:
    """An axis that the first step adds. None if there always is one."""
    may_start = constant(True, BOOL) if condition is None else truth(condition)
    starts = item(may_start if count is None else may_start & (on_host(count) > 0))
    case = "a loop takes no step, because one of its results then has a lower rank"
    return None if starts is True else KeptAxis(starts, case, "a loop that changes a value's rank took no step")


def _repeated(
    count: Dim | None, condition: Value | None, state: list[AnyValue], body: Callable[[Dim, list[AnyValue]], list[Any]]
) -> list[AnyValue]:
    """`body` gives whether to go on, the next state, and the values to collect."""
    body_may_stop = False

    def counted(step: Dim, carried: list[AnyValue]) -> tuple[list[AnyValue], list[Value]]:
        nonlocal body_may_stop
        goes_on, *results = body(step, carried)
        body_may_stop |= condition is not None and item(goes_on) is not True
        return results[: len(state)], results[len(state) :]

    def conditional(step: Dim, carried: list[AnyValue]) -> tuple[list[AnyValue], list[Value]]:
        goes_on, *results = body(step, carried[1:])
        return [truth(goes_on), *results[: len(state)]], results[len(state) :]

    if count is not None and (condition is None or item(condition) is True):
        final, collected = loop(count, state, counted)
        if not body_may_stop:
            return [*final, *(stacked(items, length=count) for items in collected)]
    # With neither a limit nor a condition, ONNX calls the loop endless, but onnxruntime lets the body stop it.
    starts = truth(constant(True, BOOL) if condition is None else condition)
    final, collected = loop(count, [starts, *state], conditional, until_false=True)
    return [*final[1:], *map(stacked, collected)]


@operator("Scan")
def scan(
    *inputs: Value,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Ints = None,
    scan_input_directions: Ints = None,
    scan_output_axes: Ints = None,
    scan_output_directions: Ints = None,
) -> list[Value]:
    check.that(0 < num_scan_inputs <= len(inputs), f"it scans {num_scan_inputs} of its {len(inputs)} inputs")
    state, scanned = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    axes = [x.axis(axis) for x, axis in zip(scanned, _for_each("scan_input_axes", scan_input_axes, len(scanned)))]
    backwards = _for_each("scan_input_directions", scan_input_directions, len(scanned))
    length = scanned[0].shape[axes[0]]
    for x, axis in zip(scanned, axes):
        sizes.agree(length, x.shape[axis])

    def step(k: Dim, carried: list[AnyValue]) -> tuple[list[AnyValue], list[Value]]:
        slices = [pick(x, axis, length - 1 - k if back else k) for x, axis, back in zip(scanned, axes, backwards)]
        results = _giving(body(*carried, *slices), len(state))
        return results[: len(state)], results[len(state) :]

    final, collected = loop(length, state, step)
    output_axes = _for_each("scan_output_axes", scan_output_axes, len(collected))
    output_directions = _for_each("scan_output_directions", scan_output_directions, len(collected))
    for items, axis, back in zip(collected, output_axes, output_directions):
        output = stacked(items, axis, length)
        final.append(flip(output, axis) if back else output)
    return final


@operator("Scan", domain=LEGACY)
def batched_scan(
    lengths: Value | None, *inputs: Value, body: Subgraph, num_scan_inputs: int, directions: Ints = None
) -> list[AnyValue]:
    if lengths is not None:
        raise Refusal("sequence_lens of opset 8 is not supported; export the model for opset 9 or later")

    check.that(inputs and all(x.rank for x in inputs), "its inputs have no batch axis")

    def one_row(k: Dim, _: list[AnyValue]) -> tuple[list[AnyValue], list[Value]]:
        rows = [pick(x, 0, k) for x in inputs]
        return [], scan(*rows, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions)

    batch = inputs[0].shape[0]
    return [stacked(items, length=batch) for items in loop(batch, [], one_row)[1]]
