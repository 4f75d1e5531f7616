"""If, Loop and Scan."""

from typing import TypeVar

from pyburnonnx.algebra.control import Undecided, branch, loop, outcome, stacked, truth
from pyburnonnx.algebra.forms import RankMismatch
from pyburnonnx.algebra.homes import constant, item, on_host
from pyburnonnx.algebra.movement import flip, pick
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


@operator("Loop")
def loop_(
    limit: Value | None = None, condition: Value | None = None, *state: AnyValue, body: Subgraph
) -> list[AnyValue]:
    count = _trip_count(limit)
    always, body_may_stop = constant(True, BOOL), False

    def counted(step: Dim, carried: list[AnyValue]) -> tuple[list[AnyValue], list[Value]]:
        nonlocal body_may_stop
        goes_on, *results = _giving(body(on_host(step), always, *carried), 1 + len(state))
        body_may_stop |= condition is not None and item(goes_on) is not True
        return results[: len(state)], results[len(state) :]

    def conditional(step: Dim, carried: list[AnyValue]) -> tuple[list[AnyValue], list[Value]]:
        goes_on, *results = _giving(body(on_host(step), always, *carried[1:]), 1 + len(state))
        return [truth(goes_on), *results[: len(state)]], results[len(state) :]

    if count is not None and (condition is None or item(condition) is True):
        final, collected = loop(count, state, counted)
        if not body_may_stop:
            return [*final, *(stacked(items, length=count) for items in collected)]
    # With neither a limit nor a condition, ONNX calls the loop endless, but onnxruntime lets the body stop it.
    starts = truth(always if condition is None else condition)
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
