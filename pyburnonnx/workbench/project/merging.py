"""Merges the files that both the generator and the user write in.

Each function takes what was generated last time (`old`), what the user has made of that (`edited`), and what is
generated now (`new`). Every change of the user's stays.
"""

import re
import tomllib
from collections import defaultdict
from collections.abc import Mapping, MutableMapping
from difflib import SequenceMatcher
from typing import Any

import tomlkit
from tomlkit.items import InlineTable

from pyburnonnx.progress import note

ABSENT = object()


def merged_lines(old: str, edited: str, new: str) -> str:
    """Where both have changed a line, both versions stay, and the generator's comes first."""
    base = old.splitlines()
    (ours, our_gaps), (theirs, their_gaps) = _changes(base, new.splitlines()), _changes(base, edited.splitlines())
    lines = []
    for position in range(len(base) + 1):
        lines += ours[position] + (theirs[position] if theirs[position] != ours[position] else [])
        if position not in our_gaps and position not in their_gaps:
            lines += base[position : position + 1]
    return "".join(f"{line}\n" for line in lines)


def _changes(base: list[str], lines: list[str]) -> tuple[defaultdict[int, list[str]], set[int]]:
    """The lines that are put before each line of `base`, and those of `base` that are gone."""
    added, gone = defaultdict[int, list[str]](list), set[int]()
    for kind, start, end, first, last in SequenceMatcher(None, base, lines, autojunk=False).get_opcodes():
        if kind != "equal":
            added[start] += lines[first:last]
            gone.update(range(start, end))
    return added, gone


def generated_part(edited: str, new: str, outdated: re.Pattern[str]) -> str:
    """Stands in for `old` where that was not kept: the lines that are still generated, or that once were."""
    lines = edited.splitlines()
    _, others = _changes(lines, new.splitlines())
    return "".join(f"{line}\n" for k, line in enumerate(lines) if k not in others or outdated.fullmatch(line))


def merged_toml(old: str, edited: str, new: str) -> str:
    """Where both have changed a value, the user's stays."""
    document = tomlkit.parse(edited)
    _merge_tables(tomllib.loads(old), document, tomlkit.parse(new), "")
    outdated = {line for line in old.splitlines()[1:] if line.startswith("#")} - set(new.splitlines())
    lines = [line for line in tomlkit.dumps(document).rstrip().split("\n") if line not in outdated]
    # A comment belongs to the table above it, and has gone with that.
    place = len(lines)
    for line in reversed(edited.split("\n")):
        if line.strip() and line in lines:
            place = lines.index(line)
        elif line.lstrip().startswith("#") and line not in old.splitlines():
            lines.insert(place, line)
    return "".join(f"{line}\n" for line in lines)


def _merge_tables(old: Mapping[str, Any], edited: MutableMapping[str, Any], new: Mapping[str, Any], path: str) -> None:
    for key in dict.fromkeys([*new, *old]):
        before, now, wanted = (side.get(key, ABSENT) for side in (old, edited, new))
        if wanted in (before, now) or (now is ABSENT and before is not ABSENT):
            continue
        if now == before and wanted is ABSENT:
            del edited[key]
        elif isinstance(now, dict) and not _must_stay_whole(now, wanted):
            _merge_tables(_table(before), now, _table(wanted), f"{path}{key}.")
        elif now == before:
            edited[key] = wanted
        elif isinstance(now, list) and isinstance(wanted, list):
            _merge_lists(before if isinstance(before, list) else [], now, wanted)
        elif wanted is not ABSENT:
            note(f"Cargo.toml keeps your `{path}{key}`, in place of {tomlkit.item(wanted).as_string().strip()}")


def _must_stay_whole(table: Mapping[str, Any], wanted: object) -> bool:
    """A dependency is of no use without its source, nor with a second one."""
    if not isinstance(wanted, dict):
        return isinstance(table, InlineTable) or wanted is not ABSENT
    return any(key in table and key not in wanted for key in ("git", "workspace")) and "path" in wanted


def _table(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else {}


def _merge_lists(old: list[Any], edited: list[Any], new: list[Any]) -> None:
    for item in old:
        if item in edited and item not in new:
            edited.remove(item)
    edited.extend([item for item in new if item not in old and item not in edited])
