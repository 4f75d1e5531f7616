"""Sorts the weights into layers, quantised matrices and single weights."""

import bisect
import re
from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field

from pyburnonnx.ir.dtypes import I32
from pyburnonnx.ir.graph import Block, Effect, Node, Origin, Variable, replaced, variables
from pyburnonnx.ir.layers import Conv, ConvTranspose, Layer, Linear, counts_as_layer
from pyburnonnx.ir.modules import every_node
from pyburnonnx.ir.ops import Gather, IntegerLinear, MatMul, PackedLinear, QuantizedLinear, RmsNorm
from pyburnonnx.ir.values import Stored
from pyburnonnx.passes.structure.members import Instance, Layout, Member, Path, Struct, Unit, Use

QUANTISED = (IntegerLinear, PackedLinear, QuantizedLinear)
PRODUCTS = (*QUANTISED, Conv, ConvTranspose, Linear, MatMul)
WHOLE_OPERATORS = {"QLinearConv", "QLinearMatMul", "QGemm", "ConvInteger", "MatMulInteger", "MatMulNBits"}
WHOLE_OPERATORS |= {"DynamicQuantizeMatMul", "MatMulIntegerToFloat"}
# What an unnamed weight is called, by the operator of the model that uses it.
ROLES = {"Gather": "table", "Mul": "scale", "Div": "divisor", "Add": "offset", "Sub": "offset", "Where": "mask"}
ROLES |= {"MatMul": "matrix", "Gemm": "matrix", "Conv": "kernel", "Concat": "part"}
ROLES |= dict.fromkeys(["GroupQueryAttention", "RotaryEmbedding"], "rotary_table")
REARRANGEMENTS = {"reshape", "permute", "cast", "crop", "expanded", "decode"}


@dataclass(eq=False)
class Found:
    """A member that has no place in a struct yet."""

    member: Member
    role: str  # what it is called if the model has no name for it
    weights: list[Stored]
    users: list[Node] = field(default_factory=list)
    is_layer: bool = True  # or else a weight that some other operation takes
    starts_block: bool = False  # its input also goes past it, as at the start of a residual block
    path: Path = ()
    is_named: bool = False  # the last part of its path is its own name

    @property
    def time(self) -> int:
        """When the model's graph first uses it."""
        return min(map(_time, self.users), default=self.weights[0].serial)


def _time(node: Node) -> int:
    return min((x.serial for x in node.defined), default=0)


def find_units(layout: Layout) -> list[Found]:
    """In the order of the model's graph. Afterwards each weight that the code names belongs to exactly one of them."""
    _merge_copies(layout.body)
    return _Finder(layout).found


def _merge_copies(body: Block) -> None:
    """Each branch of an `If` has made its own copy of what it derived from a weight."""
    known = defaultdict[Hashable, list[Stored]](list)
    first: dict[Variable, Variable] = {}
    for x in dict.fromkeys(body.uses()):
        if isinstance(x, Stored) and x.constant.learned:
            others = known[x.constant.name, x.constant.number, x.dtype, x.shape]
            if (twin := next((y for y in others if _is_same_view(x, y)), None)) is not None:
                first[x] = twin
            else:
                others.append(x)
    for node in body.walk() if first else ():
        node.op = node.op.replacing(lambda x: first.get(x, x))
        for block in node.blocks:
            block.results = [replaced(lambda x: first.get(x, x), x) for x in block.results]


def _is_same_view(a: Stored, b: Stored) -> bool:
    """Values are not compared, since a retrained model must get the same keys."""
    first, second = a.constant.array, b.constant.array
    return first.strides == second.strides and first.ctypes.data == second.ctypes.data


def _module_of(node: Node) -> Hashable:
    """Equal for all calls of one module of the model's source. Exporters number the later calls."""
    if not node.origin:
        return None
    return tuple(re.sub(r"_\d+$", "", part) for part in node.origin.scope) or node.origin.outputs


class _Finder:
    def __init__(self, layout: Layout) -> None:
        self._layout, nodes = layout, list(layout.body.walk())
        self._users = defaultdict[Variable, list[Node]](list)
        self._sources: dict[Variable, list[Node]] = {}  # of each value that only weights go into
        self._by_origin = defaultdict[Origin | None, list[Node]](list)
        for node in nodes:
            self._by_origin[node.origin].append(node)
            for x in node.op.operands():
                self._users[x].append(node)
            self._note_sources(node)
        blocks = [layout.body, *(block for node in nodes for block in node.blocks)]
        self._results = dict.fromkeys(x for block in blocks for x in variables(block.results))
        self._found: dict[Hashable, Found] = {}
        self._structs: dict[Hashable, Struct] = {}
        layers = _layers_with_own_weights(layout.body, copy_shared=False)
        for node in nodes:
            if node in layers:
                self._layer(node, layers[node])
            elif isinstance(node.op, RmsNorm) and isinstance(node.op.gamma, Stored):
                self._scale(node, node.op.gamma)
            else:
                self._quantised(node)
        self._single_weights(nodes)
        self.found = sorted(self._found.values(), key=lambda found: found.time)
        self._mark_shared(nodes)

    def _note_sources(self, node: Node) -> None:
        operands = node.op.operands()
        is_plain = node.op.effect is Effect.PURE and not node.blocks and len(node.outputs) == 1
        if is_plain and operands and all(isinstance(x, Stored) or x in self._sources for x in operands):
            earlier = (source for x in operands for source in self._sources.get(x, ()))
            self._sources[node.defined[0]] = [*dict.fromkeys(earlier), node]

    def _add(self, key: Hashable, found: Found, node: Node) -> Found:
        found = self._found.setdefault(key, found)
        found.users.append(node)
        users = self._users[node.op.operands()[0]]
        found.starts_block |= sum(user.op.name != "dims" for user in users) > 1
        return found

    def _layer(self, node: Node, layer: Layer) -> None:
        """Exporters store equal vectors once, but each layer gets its own."""
        weights = [x for x in layer.weights.values() if isinstance(x, Stored)]
        key = layer.identity, _module_of(node) if all(x.rank < 2 for x in weights) else None
        role = "conv" if isinstance(layer, Conv) else layer.name
        self._layout.targets[node] = self._add(key, Found(Unit(layer), role, weights), node).member

    def _scale(self, node: Node, gamma: Stored) -> None:
        found = Found(Unit(own := Stored(gamma.constant)), "rms_norm", [own])
        self._adopt([node], [gamma], self._add((gamma, _module_of(node)), found, node))

    def _adopt(self, nodes: list[Node], weights: list[Stored], found: Found) -> None:
        """Make `nodes` use the member's own copies of `weights`."""
        own: dict[Variable, Variable] = dict(zip(weights, found.weights))
        for node in nodes:
            node.op = node.op.replacing(lambda x: own.get(x, x))
        units = found.member.members.values() if isinstance(found.member, Instance) else [found.member]
        self._layout.homes |= {x: unit for x, unit in zip(found.weights, units) if isinstance(unit, Unit)}

    def _quantised(self, node: Node) -> None:
        if not isinstance(node.op, PRODUCTS) or node.defined[0] in self._sources or node in self._layout.products:
            return
        products = [node, *self._rest_of_operator(node)]
        steps = dict.fromkeys(
            step for user in products for x in user.op.operands() for step in self._sources.get(x, ())
        )
        nodes = [*steps, *products]
        weights = [x for x in dict.fromkeys(x for user in nodes for x in user.op.operands()) if isinstance(x, Stored)]
        matrix = max(weights, key=lambda x: (x.dtype.is_int and x.rank > 1, x.constant.array.size), default=None)
        if matrix is None or not matrix.dtype.is_int or matrix.rank < (2 if isinstance(node.op, MatMul) else 1):
            return
        if any(x in self._results or not {*self._users[x]} <= {*nodes} for step in steps for x in step.defined):
            return
        if any(self._product_after(user) != node.op.name for user in self._users[matrix] if user not in nodes):
            return  # a table of embeddings that is also a layer's matrix is stored once
        key = node.op.name, *weights
        found = self._found.get(key) or self._matrix(node, {x: _part(x, matrix, nodes) for x in weights})
        self._adopt(nodes, weights, self._add(key, found, node))
        self._layout.products |= dict.fromkeys(nodes, Use(found.member))

    def _rest_of_operator(self, node: Node) -> list[Node]:
        """The later steps that take weights, if the model has one operator for a product and its rescaling."""
        if not (node.origin and node.origin.op in WHOLE_OPERATORS):
            return []
        steps = self._by_origin[node.origin]
        later = (x for x in steps[steps.index(node) + 1 :] if x.defined and x.defined[0] not in self._sources)
        return [x for x in later if any(isinstance(y, Stored) or y in self._sources for y in x.op.operands())]

    def _product_after(self, node: Node) -> str:
        """The name of the operation that takes the matrix which `node` helps to decode."""
        while node.defined and node.defined[0] in self._sources and len(later := self._users[node.defined[0]]) == 1:
            node = later[0]
        return node.op.name

    def _matrix(self, node: Node, parts: dict[Stored, str]) -> Found:
        counts, members, weights = Counter[str](), dict[Path, Member](), [Stored(x.constant) for x in parts]
        for x, role in zip(weights, parts.values()):
            counts[role] += 1
            members[(role if counts[role] == 1 else f"{role}_{counts[role]}",)] = Unit(x)
        role = "conv" if isinstance(node.op, Conv | ConvTranspose) else "linear"
        name = type(node.op).__name__ if isinstance(node.op, QUANTISED) else f"Quantized{role.capitalize()}"
        name = "PackedLinear" if isinstance(node.op, PackedLinear) else name
        kind = name, *((path, member.kind) for path, member in members.items())
        if kind not in self._structs:
            self._structs[kind] = Struct(
                name, is_matrix=True, is_one_product=isinstance(node.op, PackedLinear | QuantizedLinear)
            )
            self._layout.structs.append(self._structs[kind])
        return Found(Instance(self._structs[kind], members), role, weights)

    def _single_weights(self, nodes: list[Node]) -> None:
        owned = set(self._layout.homes)
        users = defaultdict[Variable, list[Node]](list, {x: [] for x in self._results})
        for node in nodes:
            for x in node.op.operands()[: 1 if node in self._layout.targets else None]:
                users[x].append(node)
        for x, takers in users.items():
            if isinstance(x, Stored) and x not in owned:
                unit = self._layout.homes[x] = Unit(x)
                self._found[x] = Found(unit, self._role(takers), [x], takers, is_layer=False)

    def _role(self, users: list[Node]) -> str:
        if not users:
            return "output"
        user = users[0]
        while user.op.name in REARRANGEMENTS and (later := self._users[user.defined[0]]):
            user = later[0]
        operator = user.origin.op if user.origin else ""
        if operator == "Gather" and isinstance(user.op, Gather) and user.op.x.dtype.is_float and user.op.x.rank == 2:
            return "embedding"
        return ROLES.get(operator) or f"{operator}_operand"

    def _mark_shared(self, nodes: list[Node]) -> None:
        """A mask or a table of positions is prepared once, where it is first needed, and serves many layers."""
        layers = {node for found in self.found if found.is_layer for node in found.users}
        times, features = sorted(map(_time, layers)), set[Variable]()
        for node in nodes:
            if node in layers or node.blocks or not features.isdisjoint(node.op.operands()):
                features.update(node.defined)
        spans: dict[Variable, list[int]] = {}  # how many layers precede its first and its last use
        for node in reversed(nodes):
            if features.isdisjoint(node.defined):
                ends = [end for x in node.defined for end in spans.get(x, ())]
            else:  # what goes into a layer is the model's main path
                ends = [] if node in layers else [bisect.bisect(times, _time(node))]
            for x in node.op.operands() if ends else ():
                spans[x] = [min(*ends, *spans.get(x, ends)), max(*ends, *spans.get(x, ends))]
        for found in self.found:
            first, last = spans.get(found.weights[0], (0, 0))
            if not found.is_layer and isinstance(found.member, Unit):
                found.member.is_shared = last - first > 1


def _part(x: Stored, matrix: Stored, nodes: list[Node]) -> str:
    """What a weight is to a quantised matrix."""
    user, name = next(
        (node, name) for node in nodes for name, value in vars(node.op).items() if x in variables([value])
    )
    if x is matrix or name == "bias" or user.op.name == "add":
        return "weight" if x is matrix else "bias"
    if user.op.name in ("gather", "decode") and user.op.operands()[0] is x:
        return "table"
    if x.dtype is I32 and user.op.name == "reshape":
        return "bias"
    return "zero_points" if x.dtype.is_int or name.startswith("zero") or user.op.name == "sub" else "scales"


def _layers_with_own_weights(root: Block, copy_shared: bool) -> dict[Node, Layer]:
    """The nodes that become fields. A layer that shares a matrix with other nodes stays a function call."""
    nodes = list(every_node(root))
    layers = {node: node.op for node in nodes if counts_as_layer(node.op)}
    users: dict[Stored, set[Hashable]] = {}
    for node in nodes:
        for x in node.op.operands() + [x for block in node.blocks for x in variables(block.results)]:
            if isinstance(x, Stored):
                users.setdefault(x, set()).add(layers[node].identity if node in layers else None)

    def is_own(x: Variable) -> bool:
        return isinstance(x, Stored) and (copy_shared or x.rank < 2 or len(users[x]) == 1)

    return {node: layer for node, layer in layers.items() if all(map(is_own, layer.weights.values()))}
