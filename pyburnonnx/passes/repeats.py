"""Finds runs of nodes that repeat, and makes one struct of each."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pyburnonnx.ir.builder import fingerprint
from pyburnonnx.ir.graph import Block, Node, Submodule, Variable
from pyburnonnx.ir.scalars import Native, Scalar, Size
from pyburnonnx.ir.values import Stored, Tensor
from pyburnonnx.passes.modules import Modules, adopting, call, operands
from pyburnonnx.passes.stock import has_a_better_call

SHORTEST_BLOCK = 4  # nodes
LEAST_SAVED = 6  # nodes
MOST_PERIODS = 48  # lengths of a block that are tried
MOST_PHASES = 48  # places at which a block may start that are tried
WORKS_ON_FEATURES = {
    "linear",
    "integer_linear",
    "quantized_linear",
    "packed_linear",
    "conv",
    "rms_norm",
    "attend",
    "attend_or_zero",
}


def fold_repeats(block: Block, modules: Modules) -> None:
    for inner in (inner for node in block.nodes for inner in node.blocks):
        fold_repeats(inner, modules)
    nodes, kinds = _shared_work_first(block.nodes), dict[Hashable, int]()
    pattern = np.array([kinds.setdefault(_kind(node), len(kinds)) for node in nodes], int)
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
    features: set[Any] = set()
    users: Counter[Variable] = Counter()
    for node in nodes:
        if node.layer or node.blocks or node.op in WORKS_ON_FEATURES or not features.isdisjoint(operands(node)):
            features.update(x for x in node.outputs if x is not None)
            users.update(set(operands(node)))
    early, needed = set[Node](), set[Any]()
    for node in reversed(nodes):
        wanted = any(x in needed or users[x] > 1 or isinstance(x, Scalar) for x in node.outputs if x is not None)
        if features.isdisjoint(node.outputs) and (wanted or (not node.outputs and features.isdisjoint(operands(node)))):
            early.add(node)
            needed.update(operands(node))
    return sorted(nodes, key=lambda node: node not in early)


def _abstract(arg: Any) -> Hashable:
    """An argument without the identity of its variables."""
    match arg:
        case Stored():
            return arg.dtype, arg.shape, arg.constant.learned
        case Tensor():
            return arg.dtype, arg.rank
        case Scalar():
            return arg.rust
        case Size():
            return tuple((_abstract(monomial), factor) for monomial, factor in arg.terms), arg.bounds[0] >= 0
        case Native():
            return _abstract(arg.element), arg.dtype
        case list() | tuple():
            return tuple(map(_abstract, arg))
    return fingerprint(arg)


def _kind(node: Node) -> Hashable:
    if node.blocks or node.op in ("push", "call", "each"):
        return node
    layer = node.layer and (node.layer.config, repr(node.layer.settings))
    # The choice of call counts with kernels too, so that the modules, and the weights' keys, are the same without them.
    return node.template, has_a_better_call(node), layer, _abstract(node.args), _abstract(node.outputs)


def _stretches(flags: Any, offset: int = 0) -> Iterator[tuple[int, int]]:
    """The ranges over which `flags` is true."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)) + offset
    return zip(edges[::2].tolist(), edges[1::2].tolist())


def _runs(pattern: Any) -> list[tuple[int, int, int]]:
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
        (a, b + p, p)
        for p in periods
        for a, b in _stretches(pattern[p:] == pattern[:-p])
        if (b - a) // p * p >= LEAST_SAVED
    ]
    return sorted(runs, key=lambda run: (-((run[1] - run[0]) // run[2] - 1) * run[2], run))


@dataclass
class Copy:
    """One occurrence of a block."""

    nodes: list[Node]
    inputs: list[Variable]
    weights: list[Stored]
    outputs: list[Variable]

    @property
    def made(self) -> list[Any]:
        return [x for node in self.nodes for x in node.outputs]

    @property
    def wiring(self) -> Hashable:
        places = {x: k for k, x in enumerate([*self.inputs, *self.weights, *self.made])}
        return len(self.inputs), tuple(places[x] for node in self.nodes for x in node.operands())

    @property
    def scope(self) -> Sequence[str]:
        """The exporter's module that holds all of its layers."""
        scopes = [node.origin.scope for node in self.nodes if node.layer and node.origin and node.origin.scope]
        return os.path.commonprefix(scopes)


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


def _as_module(copies: list[Copy], modules: Modules) -> list[Node]:
    first = copies[0]
    given = sorted({k for copy in copies for k, x in enumerate(copy.made) if x in copy.outputs})
    results = [[made[k] for k in given] for made in (copy.made for copy in copies)]
    carried = _carried(copies, results, modules)
    order = list(dict.fromkeys([*(carried or []), *range(len(first.inputs))]))
    inputs = [[copy.inputs[k] for k in order] for copy in copies]
    instances: list[dict[Any, Any]] = [dict(zip(first.weights, copy.weights)) for copy in copies]
    numbers = [k for k, part in enumerate(first.scope) if part.isdigit()]
    container = tuple(first.scope[: numbers[-1]]) if numbers else ()
    name = next((part for part in reversed(container or first.scope) if not part.isdigit()), "")
    type = modules.type_name(_type_name(name))
    field = re.sub(r"(\d*)$", lambda number: "s" + f"_{number[1]}" * bool(number[1]), type, count=1)
    submodule = Submodule(type, Block(inputs[0], first.nodes, [*results[0]]), instances, field)
    submodule.scope = (*container[:-1], re.sub("(layer|block)$", r"\1s", name)) if container else ()
    for x, *twins in zip(*(copy.made for copy in copies)):
        if x is not None:
            x.labels += tuple(label for twin in twins for label in twin.labels)
    fold_repeats(submodule.body, modules.within(submodule.body))
    if carried:
        calls = [adopting(Node("each", "", (submodule, *inputs[0]), [*results[-1]]))]
    else:
        calls = [call(submodule, k, *ports) for k, ports in enumerate(zip(inputs, results))]
    modules.moved([node for copy in copies for node in copy.nodes], *calls)
    return calls


def _carried(copies: list[Copy], results: list[list[Variable]], modules: Modules) -> list[int] | None:
    """Which input takes each result of the previous copy, if the copies can run in a loop."""
    if not set(results[0]) <= set(copies[1].inputs):
        return None
    places = [copies[1].inputs.index(x) for x in results[0]]
    for before, copy, previous in zip(copies, copies[1:], results):
        expected = dict(zip(places, previous))
        used = Counter(x for node in (*before.nodes, *copy.nodes) for x in operands(node))
        if any(x is not expected.get(k, copies[0].inputs[k]) for k, x in enumerate(copy.inputs)):
            return None
        if any(modules.uses[x] > used[x] for x in previous):
            return None
    return places
