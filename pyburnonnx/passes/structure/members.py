"""The tree of a model's weights: which struct holds each, and in which field."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

from pyburnonnx.ir.dtypes import Array
from pyburnonnx.ir.graph import Block, Node, Number
from pyburnonnx.ir.layers import Layer
from pyburnonnx.ir.modules import Method
from pyburnonnx.ir.values import Stored

Path: TypeAlias = tuple[str, ...]  # among the modules of the model's source
Route: TypeAlias = tuple[str | int, ...]  # names of fields and positions in lists


class Member:
    """What a field or an element of a list holds."""

    def __init__(self) -> None:
        self.owner: Instance | Series | None = None
        self.step: str | int = ""  # from its owner to it
        self.is_optional = False  # other instances of its owner's struct lack it

    @property
    def kind(self) -> Hashable:
        """Equal for members that one field can hold."""
        raise NotImplementedError

    def within(self, struct: "Struct") -> "Instance | None":
        """The instance of `struct` that holds it, or that it is."""
        if isinstance(self, Instance) and self.struct is struct:
            return self
        return self.owner.within(struct) if self.owner else None

    def chain(self, struct: "Struct") -> list["Member"]:
        """The members that lead to it from the instance of `struct` around it."""
        if isinstance(self, Instance) and self.struct is struct:
            return []
        assert self.owner, "a method reaches only its own fields"
        return [*self.owner.chain(struct), self]

    def route(self, struct: "Struct") -> Route:
        return tuple(member.step for member in self.chain(struct))

    def weights(self) -> Iterator[tuple[Route, Array]]:
        """What the weights file holds for it."""
        raise NotImplementedError


class Unit(Member):
    """One of Burn's layers, or a single weight."""

    def __init__(self, content: Layer | Stored) -> None:
        super().__init__()
        self.content = content
        self.is_shared = False  # layers far apart depend on it

    @property
    def kind(self) -> Hashable:
        x = self.content
        if isinstance(x, Stored):
            return x.dtype, x.rank, x.constant.learned
        return x.name, getattr(x, "epsilon", None), tuple((key, w.dtype, w.rank) for key, w in x.weights.items())

    def weights(self) -> Iterator[tuple[Route, Array]]:
        x = self.content
        if isinstance(x, Stored):
            yield (), x.constant.array
            return
        for key, weight in x.weights.items():
            assert weight.constant is not None
            yield (key,), weight.constant.array


class Instance(Member):
    """A value of one of the generated structs."""

    def __init__(self, struct: "Struct", members: dict[Path, Member]) -> None:
        super().__init__()
        self.struct, self.members = struct, members
        self.settings: dict[str, Number] = {}  # the numbers in which its code differs from that of other instances
        struct.instances.append(self)
        for member in members.values():
            member.owner = self

    @property
    def kind(self) -> Hashable:
        return self.struct

    def field(self, name: str | int) -> Member | None:
        return self.members.get(self.struct.fields[str(name)])

    def weights(self) -> Iterator[tuple[Route, Array]]:
        for member in self.members.values():
            yield from (((member.step, *route), array) for route, array in member.weights())


class Series(Member):
    """A `Vec` of instances of one struct."""

    def __init__(self, items: list[Instance]) -> None:
        super().__init__()
        self.items = items
        for position, item in enumerate(items):
            item.owner, item.step = self, position

    @property
    def kind(self) -> Hashable:
        return self.items[0].struct, len(self.items)

    def weights(self) -> Iterator[tuple[Route, Array]]:
        for item in self.items:
            yield from (((item.step, *route), array) for route, array in item.weights())


@dataclass(eq=False)
class Struct:
    name: str
    is_matrix: bool = False  # it holds the parts of one quantised or transposed matrix
    is_one_product: bool = False  # a single operation takes all of its weights
    instances: list[Instance] = field(default_factory=list)
    fields: dict[str, Path] = field(default_factory=dict)
    unnamed: set[str] = field(default_factory=set)  # the fields that the model has no name for
    settings: list[str] = field(default_factory=list)
    methods: list[Method] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Use:
    """One call of a layer or an instance. A product with a matrix may take several nodes."""

    member: Member


@dataclass
class Layout:
    """The structs of a model, and the fields that its code refers to."""

    body: Block  # of the model's `forward`
    structs: list[Struct] = field(default_factory=list)  # each after those that it holds, so the model is last
    targets: dict[Node, Member] = field(default_factory=dict)  # the layer or the instance that a node calls
    homes: dict[Stored, Unit] = field(default_factory=dict)  # of the weights that belong to no layer
    products: dict[Node, Use] = field(default_factory=dict)  # the product with a matrix that a node is part of
    is_wrapper: bool = False  # `forward` only packs and unpacks lists around another method

    @property
    def model(self) -> Instance:
        return self.structs[-1].instances[0]

    def weights(self) -> dict[str, Array]:
        """The contents of the weights file."""
        return {".".join(map(str, route)): array for route, array in self.model.weights()}
