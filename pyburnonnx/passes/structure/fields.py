"""The fields of each module: its layers, its other weights and its submodules, and their keys in the weights file."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass

from pyburnonnx.ir.dtypes import Array
from pyburnonnx.ir.graph import Block, Node, Variable, variables
from pyburnonnx.ir.layers import Conv, ConvTranspose, Layer, Linear, counts_as_layer
from pyburnonnx.ir.modules import Submodule, every_node
from pyburnonnx.ir.ops import Gather
from pyburnonnx.ir.values import Stored
from pyburnonnx.names import KEYWORDS, Unique, identifier, shortest_tails
from pyburnonnx.settings import Settings

# Exporters name some weights after their own machinery, which says nothing to a reader.
MEANINGLESS = re.compile(
    r"(onnx|val|const|constant|initializer|ortshared|p2o)?(\W|_|\d|$)|.*_output_\d+$", re.IGNORECASE
)


@dataclass
class Field:
    content: Layer | Stored | Submodule
    weights: dict[str, Stored]  # by the rest of their key
    path: tuple[str, ...]  # in the model's source, where the file tells
    name: str
    is_meaningful: bool = False  # its name comes from the model, and is not a kind with a number


class Module:
    """A struct with a `forward`."""

    def __init__(self, name: str, body: Block, tree: "Tree") -> None:
        self.name, self.body = name, body
        self._tree, self._given = tree, set(body.parameters)
        self._fields: dict[Hashable, Field] = {}
        self._layers: dict[Node, Field] = {}
        self._collect(body)
        self.fields = list(self._fields.values())
        self._name_fields()

    def field_of(self, subject: Node | Variable) -> Field | None:
        """The layer that a node calls, or the field that holds a weight or a submodule."""
        return self._layers.get(subject) if isinstance(subject, Node) else self._fields.get(subject)

    def _collect(self, block: Block) -> None:
        for node in block.nodes:
            if layer := self._tree.layers.get(node):
                identity = layer.identity
                if identity not in self._fields:
                    self._fields[identity] = self._layer(layer, node)
                self._layers[node] = self._fields[identity]
            self._add([layer.x] if layer else node.op.operands(), node)
            for inner in node.blocks:
                self._collect(inner)
        self._add(variables(block.results), None)

    def _add(self, used: Iterable[Variable], user: Node | None) -> None:
        for x in used:
            if x in self._fields or x in self._given:
                continue
            if isinstance(x, Stored):
                self._fields[x] = _parameter(x, is_table=bool(user and isinstance(user.op, Gather)))
            elif isinstance(x, Submodule):
                self._fields[x] = Field(x, {}, x.scope, identifier(x.hint))

    def _layer(self, layer: Layer, node: Node) -> Field:
        kind = _kind(layer)
        self._tree.counts[kind] += 1
        weights = {f".{key}": x for key, x in layer.weights.items() if isinstance(x, Stored)}
        beside_weights = (path[:-1] for x in weights.values() if len(path := _path(x)) > 1)
        path = (node.origin.scope if node.origin else ()) or next(beside_weights, ())
        return Field(layer, weights, path, f"{kind}{self._tree.counts[kind]}")

    def _name_fields(self) -> None:
        paths = [field.path if self._tree.settings.simplify else () for field in self.fields]
        unique = Unique(KEYWORDS)
        for field, tail in zip(self.fields, shortest_tails(paths)):
            field.is_meaningful = tail[:1].isalpha() and tail not in KEYWORDS
            field.name = unique(tail if field.is_meaningful else field.name)


class Tree:
    """All modules of a model, by name."""

    def __init__(self, body: Block, settings: Settings) -> None:
        self.settings = settings
        self.layers = layers_with_own_weights(body, copy_shared=not settings.simplify)
        self.counts: Counter[str] = Counter()  # of the layers of each kind so far
        self.modules: dict[str, Module] = {}
        self.root = self._add("Model", body)

    def _add(self, name: str, body: Block) -> Module:
        module = self.modules[name] = Module(name, body, self)
        for field in module.fields:
            if isinstance(field.content, Submodule) and field.content.type not in self.modules:
                self._add(field.content.type, field.content.body)
        return module

    def weights(self) -> dict[str, Array]:
        """The contents of the weights file."""
        return {key: x.constant.array.T if turned else x.constant.array for key, x, turned in self._keys(self.root)}

    def _keys(self, module: Module) -> Iterator[tuple[str, Stored, bool]]:
        """Each key, its weight, and whether that is transposed in the file."""
        for field in module.fields:
            transposed = isinstance(field.content, Linear) and field.content.by_column
            yield from ((field.name + suffix, x, transposed) for suffix, x in field.weights.items())
            if isinstance(field.content, Submodule):
                inner, instances = list(self._keys(self.modules[field.content.type])), field.content.instances
                for k, instance in enumerate(instances):
                    prefix = f"{field.name}.{k}" if len(instances) > 1 else field.name
                    yield from ((f"{prefix}.{key}", instance.get(x, x), turned) for key, x, turned in inner)


def layers_with_own_weights(root: Block, copy_shared: bool) -> dict[Node, Layer]:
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


def _kind(layer: Layer) -> str:
    """What burn-onnx calls such a field, before its number."""
    kind = layer.name.replace("_norm", "normalization").replace("_", "")
    return f"{kind}{len(layer.strides)}d" if isinstance(layer, Conv | ConvTranspose) else kind


def _parameter(x: Stored, is_table: bool) -> Field:
    path = _path(x)
    if len(path) > 1 and path[-1] in ("weight", "bias", "gamma", "beta"):
        path = path[:-1] if is_table else (*path[:-2], "_".join(path[-2:]))
    return Field(x, {"": x}, path, f"constant{x.constant.number or ''}")


def _path(x: Stored) -> tuple[str, ...]:
    name = x.constant.name
    return () if MEANINGLESS.match(name.lstrip("/")) else tuple(filter(None, re.split(r"[./]", name.partition(":")[0])))
