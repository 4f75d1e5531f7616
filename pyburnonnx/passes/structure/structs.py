"""Makes a struct of each module that the model has several of. All other modules only lend their names to fields."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

from pyburnonnx.ir.layers import Layer
from pyburnonnx.names import KEYWORDS, Unique, identifier, shortest_tails
from pyburnonnx.passes.structure.members import Instance, Layout, Member, Path, Series, Struct, Unit
from pyburnonnx.passes.structure.paths import RECURRENT, find_paths, is_number, number_the_unnamed
from pyburnonnx.passes.structure.periods import find_periods
from pyburnonnx.passes.structure.projections import make_projections
from pyburnonnx.passes.structure.units import Found, find_units

Members: TypeAlias = dict[Path, Member]
LEAST_IN_COMMON = 2 / 3  # of a struct's fields are in every instance


def find_structs(layout: Layout) -> None:
    units = find_units(layout)
    find_paths(units)
    if not _has_lists(units):
        find_periods(units)
    number_the_unnamed(units)
    builder = _Builder(layout, units)
    members = builder.twins(builder.lists({found.path: found.member for found in units}))
    layout.structs.append(Instance(Struct("Model"), members).struct)
    layout.structs.sort(key=_height)
    types, unnamed = Counter(["Model"]), {found.member for found in units if not found.is_named}
    for struct in layout.structs:
        _name_fields(struct, unnamed)
    make_projections(layout)
    for struct in layout.structs[:-1]:
        struct.name = "Bottleneck" if _is_bottleneck(struct) else struct.name
        types[struct.name] += 1
        struct.name += str(types[struct.name]) * (types[struct.name] > 1)


def _height(struct: Struct) -> int:
    return 1 + max(map(_height, _inner_structs(x for y in struct.instances for x in y.members.values())), default=0)


def _inner_structs(members: Iterable[Member]) -> set[Struct]:
    instances = (member.items[0] if isinstance(member, Series) else member for member in members)
    return {instance.struct for instance in instances if isinstance(instance, Instance)}


def _has_lists(units: list[Found]) -> bool:
    """Whether the names tell of blocks: several modules beside each other, each with several layers."""
    sizes = Counter(found.path[:k] for found in units for k in range(1, len(found.path)))
    siblings = Counter((path[:-1], re.sub(r"\d+", "", path[-1])) for path, size in sizes.items() if size > 1)
    return any(count > 1 for count in siblings.values())


@dataclass(frozen=True)
class _Outline:
    """The fields of some modules that one struct could stand for."""

    kinds: dict[Path, Hashable]
    required: frozenset[Path]

    @staticmethod
    def of(members: Members) -> "_Outline":
        return _Outline({path: member.kind for path, member in members.items()}, frozenset(members))

    def merged(self, other: "_Outline") -> "_Outline | None":
        """One outline for both, if the larger has only a few more fields than the smaller."""
        kinds, required = self.kinds | other.kinds, self.required & other.required
        fits = len(kinds) == max(len(self.kinds), len(other.kinds)) and self.kinds.items() <= kinds.items()
        return _Outline(kinds, required) if fits and len(required) >= max(LEAST_IN_COMMON * len(kinds), 2) else None


class _Builder:
    def __init__(self, layout: Layout, units: list[Found]) -> None:
        self._layout = layout
        self._outlines: dict[Struct, _Outline] = {}
        self._units = {found.member: found for found in units}
        self._positions = {found: k for k, found in enumerate(units)}

    def lists(self, members: Members, name: str = "") -> Members:
        """The same members, with each run of like elements of a list as one."""
        modules = defaultdict[Path, Members](dict)
        for path, member in members.items():
            modules[path[:1]][path[1:]] = member
        for head in filter(None, modules):
            modules[head] = self.lists(modules[head], name if is_number(head[0]) else head[0])
        numbers = sorted((head for head in modules if head and is_number(head[0])), key=lambda head: int(head[0]))
        for run, outline in _like_runs(numbers, modules):
            struct = self._struct(outline, _element_type(name))
            series = Series([Instance(struct, modules[head]) for head in run])
            label = () if run[0] == numbers[0] else (f"{name}_from_{run[0][0]}",)
            modules.update({head: {} for head in run})
            modules[run[0]] = {("", *label): series}
        result: Members = {}
        for head, inner in modules.items():
            result |= {path[1:] if path[:1] == ("",) else (*head, *path): member for path, member in inner.items()}
        return result

    def twins(self, members: Members) -> Members:
        """The same members, with each module as one that is like another, or that is a list's and is called again."""
        for depth in range(max(map(len, members), default=0) - 1, 0, -1):
            modules = _modules(members)
            counts, instances = Counter(map(_kinds, modules.values())), dict[Path, Member]()
            for prefix, inner in modules.items():
                if len(prefix) == depth and self._deserves_struct(prefix, inner, has_twin=counts[_kinds(inner)] > 1):
                    struct = self._struct(_Outline.of(inner), self._module_type(prefix, inner))
                    instances[prefix] = Instance(struct, inner)
            places = {path[:depth] if path[:depth] in instances else path: member for path, member in members.items()}
            members = places | instances
        return members

    def _deserves_struct(self, prefix: Path, members: Members, has_twin: bool) -> bool:
        units = [self._units[member] for member in members.values() if member in self._units]
        if len(units) < len(members) or not any(found.is_layer for found in units):
            return False
        positions = [self._positions[found] for found in units]
        if all(path and is_number(path[0]) for path in members) and max(positions) - min(positions) >= len(units):
            return False  # a list that holds one layer of each block
        is_repeated = is_number(prefix[-1]) and all(len(found.users) > 2 for found in units)
        return has_twin or is_repeated or any(known.merged(_Outline.of(members)) for known in self._outlines.values())

    def _module_type(self, prefix: Path, members: Members) -> str:
        users = self._units[next(iter(members.values()))].users
        if users and users[0].origin and users[0].origin.op in RECURRENT:
            return f"{users[0].origin.op.capitalize()}Layer"
        return _element_type(next((part for part in reversed(prefix) if not is_number(part)), ""))

    def _struct(self, outline: _Outline, name: str) -> Struct:
        for struct, known in self._outlines.items():
            if (merged := known.merged(outline)) and not _adds_structs(known, merged):
                self._outlines[struct] = merged
                return struct
        self._layout.structs.append(struct := Struct(name))
        self._outlines[struct] = outline
        return struct


def _adds_structs(before: _Outline, after: _Outline) -> bool:
    """Whether the new fields could make a struct hold itself."""
    kinds = (after.kinds[path] for path in after.kinds.keys() - before.kinds.keys())
    structs = (kind[0] if isinstance(kind, tuple) else kind for kind in kinds)
    return any(isinstance(struct, Struct) and not struct.is_matrix for struct in structs)


def _like_runs(numbers: list[Path], modules: dict[Path, Members]) -> list[tuple[list[Path], _Outline]]:
    runs: list[tuple[list[Path], _Outline]] = []
    for head in numbers:
        outline = _Outline.of(modules[head])
        if runs and (merged := runs[-1][1].merged(outline)):
            runs[-1] = [*runs[-1][0], head], merged
        else:
            runs.append(([head], outline))
    return [run for run in runs if len(run[0]) > 1]


def _kinds(members: Members) -> Hashable:
    return frozenset((path, member.kind) for path, member in members.items())


def _modules(members: Members) -> dict[Path, Members]:
    """Each module with several members, and their paths inside it."""
    modules = defaultdict[Path, Members](dict)
    for path, member in members.items():
        for k in range(1, len(path) + 1):
            modules[path[:k]][path[k:]] = member
    return {prefix: inner for prefix, inner in modules.items() if len(inner) > 1}


def _element_type(container: str) -> str:
    """What one element of a list of modules is called. The ending keeps it apart from Burn's and Rust's names."""
    name = "".join(word.capitalize() for word in re.findall("[A-Za-z]+", container))[:40]
    if found := re.fullmatch("(.*)(layer|block)s?", name, re.IGNORECASE):
        return found[1] + found[2].capitalize()
    return f"{name * (len(name) > 2)}Block"


def _name_fields(struct: Struct, unnamed: set[Member]) -> None:
    largest = max(struct.instances, key=lambda instance: len(instance.members))
    paths, unique = list(largest.members), Unique(KEYWORDS)
    for path, tail in zip(paths, shortest_tails(_without_wrappers(paths))):
        is_usable = tail[:1].isalpha() and tail not in KEYWORDS
        name = unique(tail if is_usable else identifier(f"{_noun(largest.members[path])}_{tail}"))
        struct.fields[name] = path
        if largest.members[path] in unnamed:
            struct.unnamed.add(name)
        members = [member for instance in struct.instances if (member := instance.members.get(path))]
        for member in members:
            member.step, member.is_optional = name, len(members) < len(struct.instances)


def _without_wrappers(paths: list[Path]) -> list[Path]:
    """A module that holds only one layer names it, if others end alike: `shortcut.convolution` is `shortcut`."""
    modules = Counter(path[:k] for path in paths for k in range(1, len(path) + 1))
    endings = Counter(path[-1] for path in paths if path and not is_number(path[-1]))
    return [path[:-1] if modules[path[:-1]] == 1 and endings[path[-1]] > 1 else path for path in paths]


def _noun(member: Member) -> str:
    if isinstance(member, Series):
        return "layers"
    return "weight" if isinstance(member, Unit) and not isinstance(member.content, Layer) else "layer"


def _is_bottleneck(struct: Struct) -> bool:
    """Whether it narrows the channels, convolves, and widens them again."""
    smallest = min(struct.instances, key=lambda instance: len(instance.members))
    shapes = [array.shape for _, array in smallest.weights() if array.ndim == 4 and array.shape[1] > 1]
    return [shape[2:] for shape in shapes] == [(1, 1), (3, 3), (1, 1)] and shapes[0][0] < shapes[2][0]
