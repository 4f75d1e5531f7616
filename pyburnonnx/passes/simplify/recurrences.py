"""With the kernels, the loops of an LSTM, a GRU or an RNN become one call. Their layers stay the fields they were."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

from pyburnonnx.ir.control import Loop
from pyburnonnx.ir.dtypes import F32
from pyburnonnx.ir.graph import Block, Node, Variable, variables
from pyburnonnx.ir.layers import Linear
from pyburnonnx.ir.ops import Binary, Concat, Crop, Helper, Reshape, Squeeze
from pyburnonnx.ir.values import Tensor, Vector
from pyburnonnx.passes.simplify.dead_code import remove_dead_code
from pyburnonnx.passes.simplify.wiring import Wiring


@dataclass(frozen=True)
class Sweep:
    """The loop of one direction."""

    loop: Node
    cell: str
    direction: str
    inputs: Tensor
    state: list[Variable]
    lengths: Tensor | None
    layers: list[Node]  # in the order of their gates
    weights: list[Node]  # that make the layers' operands inside the loop
    stacking: list[Node]  # that make one tensor of the steps' outputs

    @property
    def results(self) -> list[Variable | None]:
        """The outputs, and the last state."""
        return [self.stacking[-1].outputs[0] if self.stacking else None, *self.loop.outputs[: len(self.state)]]


def fuse_recurrences(block: Block) -> None:
    loops = [node for node in block.nodes if isinstance(node.op, Loop) and (node.op.purpose or ("",))[0] == "recur"]
    if not loops:
        return
    wiring, layers = Wiring(block), defaultdict[Hashable, list[Sweep]](list)
    for sweep in filter(None, (_sweep(loop, wiring) for loop in loops)):
        layers[sweep.loop.origin, sweep.cell, sweep.lengths].append(sweep)
    for sweeps in layers.values():
        both = sorted(sweeps, key=lambda sweep: sweep.direction != "forward")
        for together in [both] if _are_two_directions(both, Wiring(block)) else [[sweep] for sweep in sweeps]:
            _replace(together, block)
    remove_dead_code(block)


def _sweep(loop: Node, outer: Wiring) -> Sweep | None:
    assert isinstance(loop.op, Loop) and loop.op.purpose
    (_, cell, direction), (body,) = loop.op.purpose, loop.blocks
    inner, state = Wiring(body), [x for x in variables(loop.op.initial) if isinstance(x, Tensor)]
    inputs, lengths, layers, weights = None, None, list[Node](), set[Node]()
    for node in body.nodes:
        match node.op:
            case Crop(x, 0) if x.rank == 3 and not inner.op(x):
                inputs = x
            case Binary("greater", x) if x.dtype.is_int and not inner.op(x):
                lengths = x
            case Linear(_, weight, bias):
                layers.append(node)
                weights |= inner.sources((weight, bias))
    stacking = _stacking(loop, direction == "backward", outer)
    if inputs is None or inputs.dtype is not F32 or stacking is None or len(layers) not in (1, 3):
        return None
    if len(layers) == 3:
        # The candidate's layer comes after the reset gate's, and the update gate's stands alone.
        before = {layer: inner.sources(tuple(layer.op.operands())).intersection(layers) for layer in layers}
        candidate = max(layers, key=lambda layer: len(before[layer]))
        layers.sort(key=lambda layer: (layer is candidate, layer in before[candidate]))
    hoisted = [node for node in body.nodes if node in weights]
    return Sweep(loop, cell, direction, inputs, [*state], lengths, layers, hoisted, stacking)


def _stacking(loop: Node, is_backward: bool, wiring: Wiring) -> list[Node] | None:
    """None if a cut between modules has parted them from the loop."""
    if not isinstance(loop.outputs[-1], Vector):
        return []
    nodes = [loop]
    for function in ("stack_items", "flip")[: 1 + is_backward]:
        if not (user := wiring.only_user(nodes[-1].outputs[-1])) or user.op.name != function:
            return None
        nodes.append(user)
    return nodes[1:]


def _are_two_directions(sweeps: list[Sweep], wiring: Wiring) -> bool:
    sources = wiring.sources(tuple(x for sweep in sweeps for x in sweep.loop.uses()))
    are_independent = not any(sweep.loop in sources for sweep in sweeps)
    return [sweep.direction for sweep in sweeps] == ["forward", "backward"] and are_independent


def _replace(sweeps: list[Sweep], block: Block) -> None:
    first, wiring, origin = sweeps[0], Wiring(block), sweeps[0].loop.origin
    new, directions = list[Node](), [Variable(sweep.direction) for sweep in sweeps]
    for sweep, direction in zip(sweeps, directions):
        for layer in sweep.layers:
            assert isinstance(layer.op, Linear)
            layer.op, layer.outputs = Helper("recurrence", (layer.op.weight, layer.op.bias)), [Variable("recurrence")]
        operands = sweep.inputs, tuple(layer.outputs[0] for layer in sweep.layers), tuple(sweep.state)
        new += [*sweep.weights, *sweep.layers, Node(Helper(f"{sweep.direction}_direction", operands), [direction])]
    call = Node(Helper(first.cell, (tuple(directions), first.lengths)), [])
    new.append(call)
    old = {node for sweep in sweeps for node in (sweep.loop, *sweep.stacking)}
    for number, results in enumerate(zip(*(sweep.results for sweep in sweeps))):
        parts, axis = [x for x in results if isinstance(x, Tensor)], 0 if number else 1
        whole: Variable | None = None
        if joining := _joining(parts, axis, wiring) if len(parts) == len(sweeps) else []:
            whole = joining[-1].outputs[0]
            old.update(joining)
        elif parts:
            whole = Tensor(F32, (*parts[0].shape[:axis], len(sweeps), *parts[0].shape[axis:]))
            new += _parting(whole, axis, results)
        call.outputs.append(whole)
    for node in new:
        node.origin = node.origin or origin
    block.nodes = _with_nodes(block.nodes, old, new, last=max((x.loop for x in sweeps), key=block.nodes.index))


def _joining(parts: list[Tensor], axis: int, wiring: Wiring) -> list[Node]:
    """The nodes that stack two directions' results on a new axis, if that is their only use."""
    widenings = [node for node in map(wiring.only_user, parts) if node and isinstance(node.op, Reshape)]
    joins = {wiring.only_user(node.outputs[0]) for node in widenings}
    match [*joins]:
        case [Node(Concat(joined, along), [Tensor() as whole]) as join] if len(widenings) == 2 and along == axis:
            has_new_axis = all(x.shape == (*y.shape[:axis], 1, *y.shape[axis:]) for x, y in zip(joined, parts))
            if list(joined) == [node.outputs[0] for node in widenings] and whole.rank > parts[0].rank and has_new_axis:
                return [*widenings, join]
    return []


def _parting(whole: Tensor, axis: int, parts: tuple[Variable | None, ...]) -> list[Node]:
    """Nodes that define each direction's result."""
    if len(parts) == 1:
        return [Node(Squeeze(whole, axis), [*parts])]
    nodes = []
    for k, part in enumerate(parts):
        own = Tensor(F32, whole.shape_with(axis, 1))
        nodes += (
            [Node(Crop(whole, axis, k, k + 1, 1), [own]), Node(Squeeze(own, axis), [part])] if part is not None else []
        )
    return nodes


def _with_nodes(nodes: list[Node], old: set[Node], new: list[Node], last: Node) -> list[Node]:
    """`new` stands where `last` did. Earlier nodes that depend on the old ones move after it."""
    position, late = nodes.index(last), {x for node in old for x in node.defined}
    before, moved = list[Node](), list[Node]()
    for node in (node for node in nodes[:position] if node not in old):
        if late.isdisjoint(node.uses()):
            before.append(node)
        else:
            moved.append(node)
            late.update(node.defined)
    return [*before, *new, *moved, *(node for node in nodes[position:] if node not in old)]
