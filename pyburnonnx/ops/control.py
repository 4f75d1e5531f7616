"""If, Loop and Scan."""

from typing import Any

from pyburnonnx.algebra.control import Undecided, branch, loop, outcome, stacked, truth
from pyburnonnx.algebra.forms import RankMismatch
from pyburnonnx.algebra.homes import constant, item, on_host
from pyburnonnx.algebra.movement import flip, pick
from pyburnonnx.errors import Refusal
from pyburnonnx.frontend.opsets import LEGACY
from pyburnonnx.ir import sizes
from pyburnonnx.ir.dtypes import BOOL
from pyburnonnx.ir.scalars import LONGEST_AXIS, Dim
from pyburnonnx.ir.values import Value
from pyburnonnx.ops.registry import Subgraph, operator

Ints = list[int] | None


@operator("If")
def if_(condition: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Any]:
    holds = outcome(item(condition))
    if isinstance(holds, bool):
        return then_branch() if holds else else_branch()
    try:
        return branch(holds, then_branch, else_branch)
    except RankMismatch:
        raise Undecided(holds) from None


@operator("Loop")
def loop_(limit: Value | None = None, condition: Value | None = None, *state: Any, body: Subgraph) -> list[Any]:
    trips = None if limit is None else item(limit)
    count = None if trips is None or (isinstance(trips, int) and trips >= LONGEST_AXIS) else sizes.maximum(trips, 0)
    always, stops = constant(True, BOOL), [False]

    def counted(step: Dim, carried: list[Any]) -> tuple[list[Any], list[Value]]:
        goes_on, *results = body(on_host(step), always, *carried)
        stops[0] |= condition is not None and item(goes_on) is not True
        return results[: len(state)], results[len(state) :]

    def conditional(step: Dim, carried: list[Any]) -> tuple[list[Any], list[Value]]:
        goes_on, *results = body(on_host(step), always, *carried[1:])
        return [truth(goes_on), *results[: len(state)]], results[len(state) :]

    if count is not None and (condition is None or item(condition) is True):
        final, collected = loop(count, state, counted)
        if not stops[0]:
            return [*final, *(stacked(items, length=count) for items in collected)]
    if condition is None and limit is None:
        # ONNX calls this an endless loop, but onnxruntime lets the body stop it.
        condition = always
    final, collected = loop(
        count, [truth(always if condition is None else condition), *state], conditional, until_false=True
    )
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
) -> list[Any]:
    state, scanned = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    axes, backwards = (given or [0] * len(scanned) for given in (scan_input_axes, scan_input_directions))
    length = scanned[0].shape[axes[0]]

    def step(k: Dim, carried: list[Any]) -> tuple[list[Any], list[Value]]:
        slices = [
            pick(x, axis, length - 1 - k if back else k) for x, axis, back in zip(scanned, axes, backwards, strict=True)
        ]
        results = body(*carried, *slices)
        return results[: len(state)], results[len(state) :]

    final, collected = loop(length, state, step)
    for items, axis, back in zip(
        collected, *(given or [0] * len(collected) for given in (scan_output_axes, scan_output_directions)), strict=True
    ):
        output = stacked(items, axis, length)
        final.append(flip(output, axis) if back else output)
    return final


@operator("Scan", domain=LEGACY)
def batched_scan(
    lengths: Value | None, *inputs: Value, body: Subgraph, num_scan_inputs: int, directions: Ints = None
) -> list[Any]:
    if lengths is not None:
        raise Refusal("sequence_lens of opset 8 is not supported; export the model for opset 9 or later")

    def one_row(k: Dim, _: list[Any]) -> tuple[list[Any], list[Value]]:
        rows = [pick(x, 0, k) for x in inputs]
        return [], scan(*rows, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions)

    batch = inputs[0].shape[0]
    return [stacked(items, length=batch) for items in loop(batch, [], one_row)[1]]
