"""A model computes f16 and bf16 in f32, as onnxruntime does on a processor.

A value stays unrounded from one operation to the next, also across the calls of modules. It is rounded where the model
casts it, where it joins a cache, and where it leaves the model, a branch or a loop. Weights stay narrow.
"""

from collections import ChainMap, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from pyburnonnx.ir import layers, ops
from pyburnonnx.ir.control import CheckShape, Dims
from pyburnonnx.ir.dtypes import BOOL, F32
from pyburnonnx.ir.graph import Argument, Block, Node, Op, Origin, Variable
from pyburnonnx.ir.modules import Call, CallInTurn, IfPresent, callee, every_node
from pyburnonnx.ir.values import Tensor
from pyburnonnx.passes.simplify.aliases import remove_aliases
from pyburnonnx.passes.simplify.dead_code import remove_dead_code

ARITHMETIC = (ops.Unary, ops.Binary, ops.Clamp, ops.LeakyRelu, ops.Reduce, ops.MatMul, ops.Softmax, ops.Attention)
NORMS_AND_WINDOWS = (ops.Standardize, ops.RmsNorm, ops.Pool, ops.Interpolate)
LAYERS = (layers.Linear, layers.Conv, layers.ConvTranspose, layers.LayerNorm)
MOVES = (ops.Reshape, ops.Permute, ops.Crop, ops.Concat, ops.Pad, ops.MaskFill, ops.Gather)
MOVING_HELPERS = {"split_heads", "merge_heads", "expand", "expanded", "reshape_inferring", "slice_axis", "flip"}
MOVING_HELPERS |= {"mask_where", "select", "unfold", "gather_elements", "gather_signed_elements"}
ROUNDS_ON_PURPOSE = ("Cast", "CastLike")  # the model's own operators

Operand = TypeVar("Operand", bound=Argument)


def compute_in_f32(body: Block) -> None:
    functions = [body, *dict.fromkeys(x.body for x in map(callee, every_node(body)) if x)]
    if not any(_is_half(x) for function in functions for node in function.walk() for x in node.defined):
        return
    plan = _Plan(functions)
    for function in functions:
        _Widening(function, plan)
        remove_aliases(function, merge=False)
        remove_dead_code(function)


def is_models_cast(node: Node) -> bool:
    return bool(node.origin and node.origin.op in ROUNDS_ON_PURPOSE)


def _is_half(x: object) -> bool:
    return isinstance(x, Tensor) and x.dtype.is_half


def _only_inspects(node: Node) -> bool:
    """Whether it gives sizes, truths or positions, for which either form of its operands will do."""
    is_comparison = isinstance(node.op, ops.Binary) and all(getattr(x, "dtype", None) is BOOL for x in node.defined)
    return is_comparison or isinstance(node.op, Dims | CheckShape) or node.op.name in ("argmax", "argmin", "is_nan")


class _Plan:
    """Decides which narrow values are held in f32.

    A place is a function with one of its variables, or a block with the position of a result. Modules are shared, so a
    parameter is wide if any call gives it an unrounded value.
    """

    def __init__(self, functions: Sequence[Block]) -> None:
        self._same: dict[Hashable, Hashable] = {}
        self._rules: list[tuple[list[Hashable], Hashable]] = []  # if all of these places are wide, then so is that
        self._in_lists: list[Hashable] = []
        for function in functions:
            for node in function.walk():
                self._learn(node, function)
        self._wide = self._solved()
        self.takes_wide = {body: [self.is_wide(body, x) for x in body.parameters] for body in functions}

    def is_wide(self, block: Block, place: Argument) -> bool:
        return self._first((block, place)) in self._wide

    def _learn(self, node: Node, function: Block) -> None:
        op = node.op
        if isinstance(op, Call | CallInTurn):
            self._learn_call(node, op, function)
        elif isinstance(op, IfPresent):
            for block in node.blocks:
                self._learn_results(block, function, node.outputs, function)
        elif len(node.outputs) == 1 and _is_half(y := node.outputs[0]):
            if isinstance(op, MOVES) or op.name in MOVING_HELPERS:
                self._rules.append(([(function, x) for x in op.operands() if _is_half(x)], (function, y)))
            elif isinstance(op, ops.Cast):
                self._rules += [([], (function, y))] * (op.x.dtype is F32 and not is_models_cast(node))
            elif isinstance(op, ARITHMETIC + NORMS_AND_WINDOWS + LAYERS) or op.name == "rotary":
                self._rules.append(([], (function, y)))

    def _learn_call(self, node: Node, op: Call | CallInTurn, caller: Block) -> None:
        body = op.method.body
        self._rules += [([(caller, x)], (body, y)) for x, y in zip(op.inputs, body.parameters) if _is_half(x)]
        self._learn_results(body, body, node.outputs, caller)
        if isinstance(op, CallInTurn):
            for parameter, source in zip(body.parameters, op.sources):
                if isinstance(source, int):  # it takes a result of the call before
                    self._unite((body, parameter), (body, source))
            self._in_lists += [(body, x) for x, source in zip(body.parameters, op.sources) if source == "each"]
            self._in_lists += [(body, k) for k in range(len(body.results)) if k not in op.sources]

    def _learn_results(self, block: Block, function: Block, outputs: Sequence[Variable | None], caller: Block) -> None:
        for k, (result, output) in enumerate(zip(block.results, outputs)):
            if _is_half(result):
                self._rules.append(([(function, result)], (block, k)))
            if _is_half(output):
                self._unite((caller, output), (block, k))

    def _first(self, place: Hashable) -> Hashable:
        while place in self._same:
            place = self._same[place]
        return place

    def _unite(self, a: Hashable, b: Hashable) -> None:
        if (a := self._first(a)) != (b := self._first(b)):
            self._same[a] = b

    def _solved(self) -> set[Hashable]:
        wide, narrow = set[Hashable](), set(map(self._first, self._in_lists))
        waiting, pending = defaultdict[Hashable, list[tuple[list[Hashable], Hashable]]](list), list(self._rules)
        while pending:
            premises, conclusion = rule = pending.pop()
            if missing := next((x for x in map(self._first, premises) if x not in wide), None):
                waiting[missing].append(rule)
            elif (place := self._first(conclusion)) not in narrow:
                wide.add(place)
                pending += waiting.pop(place, ())
        return wide


class _Widening:
    """Gives each value that the plan has chosen a twin in f32, from which it is rounded if anything still takes it."""

    def __init__(self, function: Block, plan: _Plan) -> None:
        self._function, self._plan = function, plan
        self._unrounded: dict[Variable, Tensor] = {}
        self._widened: ChainMap[Variable, Tensor] = ChainMap()
        self._nodes: list[Node] = []
        self._block(function)

    def _block(self, block: Block) -> None:
        outer = self._nodes, self._widened
        self._nodes, self._widened = [], self._widened.new_child()
        narrow = block.parameters
        block.parameters = [self._defined(x, None) for x in narrow]
        self._nodes += self._roundings(narrow, None)
        for node in block.nodes:
            self._add(node)
        block.results = [
            self._wide(x, None) if self._plan.is_wide(block, k) else x for k, x in enumerate(block.results)
        ]
        block.nodes, (self._nodes, self._widened) = self._nodes, outer

    def _add(self, node: Node) -> None:
        for block in node.blocks:
            self._block(block)
        node.op, narrow = self._on_wide_operands(node), node.defined
        node.outputs = [None if x is None else self._defined(x, node) for x in node.outputs]
        self._nodes += [node, *self._roundings(narrow, node.origin)]

    def _defined(self, x: Variable, producer: Node | None) -> Variable:
        if not (isinstance(x, Tensor) and self._plan.is_wide(self._function, x)):
            return x
        twin = self._unrounded[x] = Tensor(F32, x.shape, x.hint)
        twin.producer, twin.labels = producer, x.labels
        return twin

    def _roundings(self, narrow: Iterable[Variable], origin: Origin | None) -> Iterator[Node]:
        for x in narrow:
            if x in self._unrounded:
                x.producer = Node(ops.Cast(self._unrounded[x]), [x], origin=origin)
                yield x.producer

    def _on_wide_operands(self, node: Node) -> Op:
        op, gives_wide = node.op, any(self._plan.is_wide(self._function, x) for x in node.defined)
        match op, node.outputs:
            case Call() | CallInTurn(), _:
                pairs = zip(op.inputs, self._plan.takes_wide[op.method.body])
                return replace(op, inputs=tuple(self._wide(x, node.origin) if wide else x for x, wide in pairs))
            case ops.Cast(x), _ if gives_wide:
                return ops.Alias(x)
            case ops.Cast(x), [Tensor(dtype=dtype)] if dtype is F32 and x in self._unrounded:
                return ops.Alias(self._unrounded[x])
            case layers.Layer(x), _ if gives_wide:
                return replace(op, x=self._wide(x, node.origin))
        if gives_wide or (_only_inspects(node) and any(x in self._unrounded for x in op.operands())):
            return op.replacing(lambda x: self._wide(x, node.origin))
        return op

    def _wide(self, x: Operand, origin: Origin | None) -> Operand | Tensor:
        if not (isinstance(x, Tensor) and x.dtype.is_half):
            return x
        if x not in self._unrounded and x not in self._widened:
            wide = self._widened[x] = Tensor(F32, x.shape, x.hint)
            wide.producer = Node(ops.Cast(x), [wide], origin=origin)
            self._nodes.append(wide.producer)
        return self._unrounded[x] if x in self._unrounded else self._widened[x]
