"""Finds where each layer and weight was among the modules of the model's source."""

import itertools
import re
from collections import Counter, defaultdict
from os.path import commonprefix

from pyburnonnx.ir.graph import Origin
from pyburnonnx.ir.values import Stored
from pyburnonnx.names import identifier
from pyburnonnx.passes.structure.members import Path, Unit
from pyburnonnx.passes.structure.units import Found

NUMBERED = re.compile(r"[A-Za-z]{0,2}_?\d*$")  # `w18`, `B`
OWN_WEIGHTS = ("weight", "gamma", "bias", "beta")
RECURRENT = ("LSTM", "GRU", "RNN")
# Exporters name some weights after their own machinery, which says nothing to a reader.
MEANINGLESS = re.compile(
    r"(onnx|val|const|constant|initializer|ortshared|p2o)?(\W|_|\d|$)|.*_output_\d+$", re.IGNORECASE
)


def is_number(part: str) -> bool:
    return part.isascii() and part.isdigit()


def find_paths(units: list[Found]) -> None:
    lists = {path[k - 1]: path[:k] for path in map(_scope, reversed(units)) if (k := _first_number(path))}
    for found in units:
        scope, name = _scope(found), _aligned(_name(found.weights[0]), lists)
        if found.is_layer:
            names = (_aligned(_name(x), lists)[:-1] for x in found.weights)
            found.path = scope or next(filter(None, names), ())
            found.is_named = bool(found.path)
        else:
            _place_weight(found, scope, name)
    _adopt_unplaced(units)


def _place_weight(found: Found, scope: Path, name: Path) -> None:
    start = max((k for k, part in enumerate(name) if not is_number(part)), default=len(name))
    module, leaf = scope or name[:start], name[start:]
    if leaf[:1] and leaf[0] in OWN_WEIGHTS:
        module = module if module[-1:] == name[start - 1 : start] or not start else name[:start]
        if module and not is_number(module[-1]):
            suffix = "" if leaf[0] in OWN_WEIGHTS[:2] else f"_{leaf[0]}"
            module, leaf = module[:-1], (module[-1] + suffix, *leaf[1:])
    if isinstance(found.member, Unit) and found.member.is_shared and any(map(is_number, module)):
        module = ()
    found.path, found.is_named = (*module, *leaf), bool(leaf)


def _scope(found: Found) -> Path:
    scopes = [_plain(node.origin.scope) for node in found.users if node.origin]
    return scopes[0] if scopes and found.is_layer else tuple(commonprefix(scopes))


def _plain(scope: Path) -> Path:
    """Exporters repeat the name of a list before each number: `layer/layer.0`, and `cnn.0/cnn.0.1`."""
    for start, width in itertools.product(range(len(scope)), (1, 2, 3)):
        middle, end = start + width, start + 2 * width
        is_repeated = scope[start:middle] == scope[middle:end] and not is_number(scope[start])
        if is_repeated and scope[end:] and is_number(scope[end]):
            return _plain(scope[:start] + scope[middle:])
    return scope


def _name(x: Stored) -> Path:
    name = x.constant.name
    if MEANINGLESS.match(name.lstrip("/")) or NUMBERED.match(name):
        return ()
    name = re.sub(r"(_merged_\d+|_quantized|_Q4)+$", "", name.partition(":")[0])  # what tools have appended
    return tuple(filter(None, re.split(r"[./]", name)))


def _first_number(path: Path) -> int:
    return next((k for k, part in enumerate(path) if is_number(part)), 0)


def _aligned(name: Path, lists: dict[str, Path]) -> Path:
    """The names of weights and of nodes may start from different modules, but they agree from a list on."""
    k = _first_number(name)
    return (*lists[name[k - 1]], *name[k:]) if k and name[k - 1] in lists else name


def _element(found: Found) -> Path:
    """The path of the outermost element of a list that it is in."""
    k = _first_number(found.path)
    return found.path[: k + 1] if k else ()


def is_local(found: Found) -> bool:
    """Whether it belongs to one place in the sequence of layers."""
    return not (isinstance(found.member, Unit) and found.member.is_shared)


def _adopt_unplaced(units: list[Found]) -> None:
    """An optimiser's fused nodes have lost their names. They join the element of a list that they lie in, or beside."""
    units = list(filter(is_local, units))
    places = [_element(found) for found in units]
    for container in dict.fromkeys(place[:-1] for place in places if place):
        inside = [k for k, place in enumerate(places) if place and place[:-1] == container]
        leading, trailing = units[: inside[0]], units[inside[-1] + 1 :]
        first, last = list[Found](), list[Found]()
        for before, after in itertools.pairwise(inside):
            gap = units[before + 1 : after]
            if not all(map(_is_unplaced, gap)):
                continue
            if places[before] == places[after]:
                _move(gap, places[before])
            elif (cut := _cut(gap, leading, trailing)) is not None:
                _move(gap[:cut], places[before])
                _move(gap[cut:], places[after])
                if places[before] == places[inside[0]]:
                    first = leading[len(leading) - len(gap) + cut :]
                if places[after] == places[inside[-1]]:
                    last = trailing[:cut]
        _move(first, places[inside[0]])
        _move(last, places[inside[-1]])


def _is_unplaced(found: Found) -> bool:
    return len(found.path) < 2 and not _scope(found)


def _cut(gap: list[Found], leading: list[Found], trailing: list[Found]) -> int | None:
    """How many of those between two elements end the first. The last and the first element need the same ones."""

    def are_alike(some: list[Found], others: list[Found]) -> bool:
        return [x.member.kind for x in some] == [x.member.kind for x in others if _is_unplaced(x)]

    cuts = [
        cut
        for cut in range(len(gap) + 1)
        if are_alike(gap[:cut], trailing[:cut]) and are_alike(gap[cut:][::-1], leading[::-1][: len(gap) - cut])
    ]
    return next((cut for cut in cuts if cut == len(gap) or gap[cut].starts_block), cuts[-1] if cuts else None)


def _move(units: list[Found], element: Path) -> None:
    for found in units:
        found.path, found.is_named = element, False


def number_the_unnamed(units: list[Found]) -> None:
    """Make the paths distinct. Where the model has no name, the role and a count within the module serve."""
    paths = Counter(found.path for found in units)
    modules = {found.path[:k] for found in units for k in range(len(found.path))}
    for found in units:
        is_alone = paths[found.path] == 1 and found.path not in modules
        found.is_named = is_alone and (found.is_named or not all(map(is_number, found.path[-1:])))
    unnamed = [found for found in units if not found.is_named]
    _separate_recurrent_nodes(unnamed)
    counts, taken = Counter[tuple[Path, str]](), {*paths, *modules}
    for found in unnamed:
        module, role = found.path, identifier(found.role)
        while found.path == module or found.path in taken:
            counts[module, role] += 1
            found.path = (*module, f"{role}{counts[module, role]}")


def _separate_recurrent_nodes(units: list[Found]) -> None:
    """Each recurrent node is a module of its own."""
    nodes = defaultdict[Path, dict[Origin, list[Found]]](dict)
    for found in units:
        if found.users and (origin := found.users[0].origin) and origin.op in RECURRENT:
            nodes[found.path].setdefault(origin, []).append(found)
    for module, origins in nodes.items():
        for number, (origin, parts) in enumerate(origins.items(), 1):
            for found in parts if len(origins) > 1 or not module else ():
                found.path = (*module, f"{origin.op.lower()}{number}")
