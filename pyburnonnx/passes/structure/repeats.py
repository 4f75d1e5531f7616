"""Finds runs of nodes that repeat, and makes one struct of each."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pyburnonnx.ir.dtypes import Array
from pyburnonnx.ir.graph import Block, Node, Variable
from pyburnonnx.ir.layers import Conv, counts_as_layer
from pyburnonnx.ir.modules import Call, CallEach, Submodule
from pyburnonnx.ir.ops import Attention, IntegerLinear, PackedLinear, QuantizedLinear, RmsNorm
from pyburnonnx.ir.scalars import Scalar
from pyburnonnx.ir.values import Stored
from pyburnonnx.passes.structure.layout import LEAST_SAVED, MOST_PERIODS, MOST_PHASES, SHORTEST_BLOCK
from pyburnonnx.passes.structure.likeness import likeness
from pyburnonnx.passes.structure.modules import Modules, outer_uses

WORKS_ON_FEATURES = (Attention, Conv, IntegerLinear, PackedLinear, QuantizedLinear, RmsNorm)  # besides the layers


def fold_repeats(block: Block, modules: Modules) -> None:
    for inner in (inner for node in block.nodes for inner in node.blocks):
        fold_repeats(inner, modules)
    nodes, kinds = _shared_work_first(block.nodes), dict[Hashable, int]()
    pattern = np.array([kinds.setdefault(likeness(node, modules.settings), len(kinds)) for node in nodes], int)
    free, groups = np.ones(len(nodes), bool), {}
    for start, stop, period in _runs(pattern):
        for low, high in _stretches(free[start:stop], start):
            if high - low >= 2 * period and (found := _best_phase(nodes, low, high, period, modules)):
                first, copies = found
                groups[first] = copies
                free[first : first + period * len(copies)] = False
    if groups:
        block.nodes = []
        for k, node in enumerate(nodes):
            block.nodes += _as_module(groups[k], modules) if k in groups else [node] * int(free[k])


def _shared_work_first(nodes: list[Node]) -> list[Node]:
    """Masks and sizes that all layers share are computed in the first one, which would make it differ."""
    features: set[Variable] = set()  # what layers give, and all that follows from it
    users: Counter[Variable] = Counter()
    for node in nodes:
        used = outer_uses(node)
        is_layer = counts_as_layer(node.op) or isinstance(node.op, WORKS_ON_FEATURES)
        if is_layer or node.blocks or not features.isdisjoint(used):
            features.update(node.defined)
            users.update(set(used))
    early, needed = set[Node](), set[Variable]()
    for node in reversed(nodes):
        if node.op.effect.must_run:
            is_early = features.isdisjoint(outer_uses(node))
        else:
            is_shared = any(x in needed or users[x] > 1 or isinstance(x, Scalar) for x in node.defined)
            is_early = is_shared and features.isdisjoint(node.defined)
        if is_early:
            early.add(node)
            needed.update(outer_uses(node))
    return sorted(nodes, key=lambda node: node not in early)


def _stretches(flags: Array, offset: int = 0) -> Iterator[tuple[int, int]]:
    """The ranges over which `flags` is true."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)) + offset
    return zip(edges[::2].tolist(), edges[1::2].tolist())


def _runs(pattern: Array) -> list[tuple[int, int, int]]:
    """Ranges in which the pattern repeats, with their period; those that save the most nodes come first."""
    distances: Counter[int] = Counter()
    for width in (1, 4, 16):
        last: dict[bytes, int] = {}
        for k in range(len(pattern) - width + 1):
            key = pattern[k : k + width].tobytes()
            distances[k - last.get(key, k)] += 1
            last[key] = k
    periods = [period for period, _ in distances.most_common(MOST_PERIODS) if period >= SHORTEST_BLOCK]
    runs = [
        (start, stop + period, period)
        for period in periods
        for start, stop in _stretches(pattern[period:] == pattern[:-period])
        if (stop - start) // period * period >= LEAST_SAVED
    ]

    def saved(start: int, stop: int, period: int) -> int:
        return ((stop - start) // period - 1) * period

    return sorted(runs, key=lambda run: (-saved(*run), run))


@dataclass
class Copy:
    """One occurrence of a block."""

    nodes: list[Node]
    inputs: list[Variable]
    weights: list[Stored]
    outputs: list[Variable]

    @property
    def made(self) -> list[Variable | None]:
        return [x for node in self.nodes for x in node.outputs]

    @property
    def wiring(self) -> Hashable:
        """Equal for copies whose nodes take their operands from the same places."""
        places = {x: k for k, x in enumerate([*self.inputs, *self.weights, *self.made])}
        return len(self.inputs), tuple(places[x] for node in self.nodes for x in node.op.operands())

    @property
    def scope(self) -> Sequence[str]:
        """The exporter's module that holds all of its layers."""
        origins = [node.origin for node in self.nodes if counts_as_layer(node.op)]
        return os.path.commonprefix([origin.scope for origin in origins if origin and origin.scope])


def _best_phase(nodes: list[Node], low: int, high: int, period: int, modules: Modules) -> tuple[int, list[Copy]] | None:
    """Where the copies start: at the boundary of the exporter's module, or where the fewest values cross."""

    def copy_at(start: int) -> Copy:
        return Copy(nodes[start : start + period], *modules.boundary(nodes[start : start + period]))

    def merit(start: int) -> tuple[int, int, int, int]:
        copy = copy_at(start + period)
        scope = tuple(copy.scope)
        inside = sum(node.origin.scope[: len(scope)] == scope for node in copy.nodes if node.origin)
        # Of equal places the last is best: an activation belongs to the layer before it.
        return len(scope), inside, -len(copy.inputs) - len(copy.outputs), start

    first = max(range(low, low + min((high - low) % period, MOST_PHASES) + 1), key=merit)
    copies = list(map(copy_at, range(first, high - period + 1, period)))
    alike = max((list(group) for _, group in itertools.groupby(copies, lambda copy: copy.wiring)), key=len)
    if (len(alike) - 1) * period < LEAST_SAVED or not alike[0].outputs:
        return None
    return first + period * next(k for k, copy in enumerate(copies) if copy is alike[0]), alike


def _type_name(container: str) -> str:
    """What one element of a list of modules is called."""
    name = "".join(word.capitalize() for word in re.findall("[A-Za-z]+", container))[:40]
    if found := re.fullmatch("(.*)(layer|block)s?", name, re.IGNORECASE):
        return found[1] + found[2].capitalize()
    return f"{name * (len(name) > 2)}Block"


def _submodule(copies: list[Copy], body: Block, modules: Modules) -> Submodule:
    """Named after the exporter's list of modules, where the file tells."""
    scope = copies[0].scope
    numbers = [k for k, part in enumerate(scope) if part.isdigit()]
    container = tuple(scope[: numbers[-1]]) if numbers else ()
    name = next((part for part in reversed(container or scope) if not part.isdigit()), "")
    type = modules.type_name(_type_name(name))
    plural = re.sub(r"(\d*)$", lambda number: "s" + f"_{number[1]}" * bool(number[1]), type, count=1)
    submodule = Submodule(type, body, [dict(zip(copies[0].weights, copy.weights)) for copy in copies], plural)
    submodule.scope = (*container[:-1], re.sub("(layer|block)$", r"\1s", name)) if container else ()
    return submodule


def _as_module(copies: list[Copy], modules: Modules) -> list[Node]:
    """The calls that replace the copies."""
    first = copies[0]
    given = sorted({k for copy in copies for k, x in enumerate(copy.made) if x in copy.outputs})
    results = [[x for k in given if (x := made[k]) is not None] for made in (copy.made for copy in copies)]
    carried = _carried(copies, results, modules)
    order = list(dict.fromkeys([*(carried or []), *range(len(first.inputs))]))
    inputs = [tuple(copy.inputs[k] for k in order) for copy in copies]
    submodule = _submodule(copies, Block([*inputs[0]], first.nodes, [*results[0]]), modules)
    for x, *twins in zip(*(copy.made for copy in copies)):
        if x is not None:
            x.labels += tuple(label for twin in twins if twin is not None for label in twin.labels)
    fold_repeats(submodule.body, modules.within(submodule.body))
    if carried:
        calls = [Node(CallEach(submodule, inputs[0]), [*results[-1]])]
    else:
        calls = [Node(Call(submodule, k, inputs[k]), [*results[k]]) for k in range(len(copies))]
    modules.moved([node for copy in copies for node in copy.nodes], *calls)
    return calls


def _carried(copies: list[Copy], results: list[list[Variable]], modules: Modules) -> list[int] | None:
    """Which input takes each result of the previous copy, if the copies can run in a loop."""
    if not set(results[0]) <= set(copies[1].inputs):
        return None
    places = [copies[1].inputs.index(x) for x in results[0]]
    for before, copy, previous in zip(copies, copies[1:], results):
        expected = dict(zip(places, previous))
        used = Counter(x for node in (*before.nodes, *copy.nodes) for x in outer_uses(node))
        if any(x is not expected.get(k, copies[0].inputs[k]) for k, x in enumerate(copy.inputs)):
            return None
        if any(modules.uses[x] > used[x] for x in previous):
            return None
    return places
