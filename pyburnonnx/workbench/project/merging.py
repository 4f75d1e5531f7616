"""Merges the files that both the generator and the user write in.

Each function takes what was generated last time (`old`), what the user has made of that (`edited`), and what is
generated now (`new`). Every change of the user's stays.
"""

from collections import defaultdict
from difflib import SequenceMatcher
from typing import Any

import tomlkit

from pyburnonnx.progress import note
from pyburnonnx.workbench.project.documents import Table

ABSENT = object()


def merged_lines(old: str, edited: str, new: str) -> str:
    """Where both have changed a line, both versions stay, and the generator's comes first."""
    base = _lines(old)
    (ours, our_gaps), (theirs, their_gaps) = _changes(base, _lines(new)), _changes(base, _lines(edited))
    lines = []
    for position in range(len(base) + 1):
        lines += ours[position] + (theirs[position] if theirs[position] != ours[position] else [])
        if position not in our_gaps and position not in their_gaps:
            lines += base[position : position + 1]
    return "".join(f"{line}\n" for line in lines)


def _lines(text: str) -> list[str]:
    """`splitlines` would also cut at U+2028 and the like, which a string may hold."""
    return text.removesuffix("\n").split("\n") if text else []


def _changes(base: list[str], lines: list[str]) -> tuple[defaultdict[int, list[str]], set[int]]:
    """The lines that are put before each line of `base`, and those of `base` that are gone."""
    added, gone = defaultdict[int, list[str]](list), set[int]()
    for kind, start, end, first, last in SequenceMatcher(None, base, lines, autojunk=False).get_opcodes():
        if kind != "equal":
            added[start] += lines[first:last]
            gone.update(range(start, end))
    return added, gone


def merged_tables(old: Table, edited: Table, new: Table, path: tuple[str, ...] = ()) -> Table:
    """Those of a manifest. Where both have changed a value, the user's stays."""
    sides = old, edited, new
    merged = {key: _merged(*(side.get(key, ABSENT) for side in sides), path=(*path, key)) for key in edited | new}
    return {key: value for key, value in merged.items() if value is not ABSENT}


def _merged(*sides: Any, path: tuple[str, ...]) -> Any:
    old, edited, new = sides
    if new in (old, edited) or (edited is ABSENT and old is not ABSENT):
        return edited
    if edited == old:
        return new
    if isinstance(edited, dict) and not _must_stay_whole(edited, new, path):
        return merged_tables(old if isinstance(old, dict) else {}, edited, {} if new is ABSENT else new, path)
    if isinstance(edited, list) and isinstance(new, list):
        before = old if isinstance(old, list) else []
        return list(merged_tables(_by_identity(before), _by_identity(edited), _by_identity(new), path).values())
    if new is not ABSENT:
        shown = tomlkit.item(new, _parent=tomlkit.inline_table()).as_string()
        note(f"Cargo.toml keeps your `{'.'.join(path)}`, in place of {shown}")
    return edited


def _must_stay_whole(table: Table, new: object, path: tuple[str, ...]) -> bool:
    """A dependency is of no use without its source, nor with a second one."""
    if not isinstance(new, dict):
        return new is not ABSENT or (len(path) > 1 and path[-2].endswith("dependencies"))
    return "workspace" in table or ("git" in table and "path" in new)


def _by_identity(items: list[Any]) -> Table:
    """A target, such as an example, is known by its file."""
    return {str(item.get("path", item) if isinstance(item, dict) else item): item for item in items}
