"""The fields of a module: its layers, its other weights and its submodules, and their keys in the weights file."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

from pyburnonnx.emit import literals
from pyburnonnx.emit.names import KEYWORDS, Unique, identifier, shortest_tails
from pyburnonnx.ir.dtypes import BOOL, F32
from pyburnonnx.ir.graph import Block, Node, Submodule, every_node, variables
from pyburnonnx.ir.values import Stored

# Exporters name some weights after their own machinery, which says nothing to a reader.
MEANINGLESS = re.compile(
    r"(onnx|val|const|constant|initializer|ortshared|p2o)?(\W|_|\d|$)|.*_output_\d+$", re.IGNORECASE
)


@dataclass
class Field:
    type: str
    initial: str  # the expression that `new` sets it to
    weights: dict[str, Stored]  # by the rest of their key
    path: tuple[str, ...]  # in the model's source, where the file tells
    fallback: str
    submodule: Submodule | None = None
    transposed: bool = False  # whether the file holds the transpose of its matrix
    name: str = ""
    is_meaningful: bool = False  # its name comes from the model, and is not a kind with a number

    def type_for(self, backend: str) -> str:
        """The type, with the parameter that a module takes in this version of Burn."""
        return self.type if self.type.startswith("Param") else re.sub(r"(>?)$", rf"{backend}\1", self.type, count=1)


def layer_weights(node: Node) -> dict[str, Any]:
    places = node.layer.weights.items() if node.layer else ()
    return {name: node.args[k] for name, k in places if node.args[k] is not None}


def owned_layers(root: Block, copy_shared: bool) -> set[Node]:
    """The nodes that become `burn::nn` modules. One that shares a matrix with other nodes stays a function call."""
    nodes = list(every_node(root))
    users: dict[Stored, set[Hashable]] = {}
    for node in nodes:
        for x in variables([node.args, [block.results for block in node.blocks]]):
            if isinstance(x, Stored):
                users.setdefault(x, set()).add(layer_identity(node) if node.layer else None)

    def owns(x: Any) -> bool:
        return isinstance(x, Stored) and (copy_shared or x.rank < 2 or len(users[x]) == 1)

    return {node for node in nodes if node.layer and all(map(owns, layer_weights(node).values()))}


def layer_identity(node: Node) -> Hashable:
    assert node.layer
    return node.layer.config, repr(node.layer.settings), *layer_weights(node).values()


class Fields:
    """`numbers` counts the layers of each kind across the whole model."""

    def __init__(self, body: Block, layers: set[Node], numbers: Counter[str], from_scopes: bool) -> None:
        self._fields: dict[Hashable, Field] = {}
        self._layers, self._numbers, self._given = layers, numbers, set(body.parameters)
        self._collect(body)
        paths = [field.path if from_scopes else () for field in self]
        unique = Unique(KEYWORDS)
        for field, tail in zip(self, shortest_tails(paths)):
            field.is_meaningful = tail[:1].isalpha() and tail not in KEYWORDS
            field.name = unique(tail if field.is_meaningful else field.fallback)

    def __iter__(self) -> Iterator[Field]:
        return iter(self._fields.values())

    def of(self, subject: Node | Stored | Submodule) -> Field | None:
        if isinstance(subject, Node):
            return self._fields[layer_identity(subject)] if subject in self._layers else None
        return self._fields.get(subject)

    def _collect(self, block: Block) -> None:
        for node in block.nodes:
            if node in self._layers and layer_identity(node) not in self._fields:
                self._fields[layer_identity(node)] = self._layer(node)
            self._add(node.args[0] if node in self._layers else list(node.operands()), node)
            for inner in node.blocks:
                self._collect(inner)
        self._add(block.results, None)

    def _add(self, args: Any, user: Node | None) -> None:
        for x in variables(args):
            if x in self._fields or x in self._given:
                continue
            if isinstance(x, Stored):
                self._fields[x] = self._parameter(x, user)
            elif isinstance(x, Submodule):
                self._fields[x] = _submodule(x)

    def _layer(self, node: Node) -> Field:
        assert node.layer
        self._numbers[node.layer.key] += 1
        config = node.layer.config.format(*map(_setting, node.layer.settings))
        weights = layer_weights(node)
        named = (path[:-1] for x in weights.values() if len(path := _path(x)) > 1)
        path = (node.origin.scope if node.origin else ()) or next(named, ())
        fallback = f"{node.layer.key}{self._numbers[node.layer.key]}"
        keyed = {f".{key}": x for key, x in weights.items()}
        return Field(node.layer.type, f"{config}.init(device)", keyed, path, fallback, transposed=node.layer.transposed)

    def _parameter(self, x: Stored, user: Node | None) -> Field:
        options = "device" if x.dtype in (F32, BOOL) else literals.creation_options(x.dtype, "device")
        function = "learned" if x.constant.learned and x.dtype.is_float else "fixed"
        initial = f"{function}({list(x.shape) or [1]}, {options})"
        path = _path(x)
        if len(path) > 1 and path[-1] in ("weight", "bias", "gamma", "beta"):
            path = path[:-1] if user and user.op == "gather" else (*path[:-2], "_".join(path[-2:]))
        fallback = f"constant{x.constant.number or ''}"
        return Field(f"Param<{literals.type_of(x)}>", initial, {"": x}, path, fallback)


def _submodule(x: Submodule) -> Field:
    type, initial = x.type, f"{x.type}::new(device)"
    if len(x.instances) > 1:
        type, initial = f"Vec<{type}>", f"(0..{len(x.instances)}).map(|_| {initial}).collect()"
    return Field(type, initial, {}, x.scope, identifier(x.hint), x)


def _path(x: Stored) -> tuple[str, ...]:
    name = x.constant.name
    return () if MEANINGLESS.match(name.lstrip("/")) else tuple(filter(None, re.split(r"[./]", name.partition(":")[0])))


def _setting(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_setting, value))}]"
    return value if isinstance(value, str) else literals.number(value)
