"""Text files that the user writes in too. They are read as cargo reads them, and an edit of TOML is checked."""

import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, TypeAlias

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import Array

from pyburnonnx.errors import OutputError, printable

BYTE_ORDER_MARK = "\ufeff"
STRING_OR_COMMENT = re.compile(r'''"""(?:\\.|[^\\])*?"{3,5}|'{3}.*?'{3,5}|"(?:\\.|[^"\\])*"|'[^']*'|(#[^\n]*)''', re.S)

Table: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Document:
    path: Path
    text: str  # without a byte-order mark, and with Unix's line endings
    contents: bytes = b""  # as on disk

    @classmethod
    def at(cls, path: Path) -> Self:
        """Empty if there is no such file."""
        try:
            contents = path.read_bytes() if path.is_file() else b""
        except OSError as error:
            raise OutputError(f"cannot read {printable(str(path))}: {error.strerror}") from error
        return cls(path, contents.decode("utf-8-sig", "surrogateescape").replace("\r\n", "\n"), contents)

    def encoded(self, text: str) -> bytes:
        """With the file's own line endings and byte-order mark."""
        if text == self.text:
            return self.contents
        mark = BYTE_ORDER_MARK * self.contents.startswith(BYTE_ORDER_MARK.encode())
        ending = "\r\n" if b"\r\n" in self.contents else "\n"
        return (mark + text.replace("\n", ending)).encode(errors="surrogateescape")

    def data(self) -> Table:
        """Python's own parser of TOML lacks version 1.1."""
        try:
            return tomlkit.parse(self.text).unwrap()
        except (TOMLKitError, ValueError) as error:
            raise OutputError(f"cannot read {printable(f'{self.path}: {error}')}") from error

    def holding(self, wanted: Table, example: str = "") -> str:
        """The TOML, changed to hold `wanted`, with all of its comments. New values are laid out as in `example`."""
        if _same(self.data(), wanted):
            return self.text
        # tomlkit garbles or drops some edits, depending on the layout around them. The second way is the plainer.
        for layout in (tomlkit.parse(example), None):
            with suppress(TOMLKitError, ValueError, LookupError, OutputError):
                _edit(document := tomlkit.parse(self.text), self.data(), wanted, layout)
                text = _with_comments_of(self.text, tomlkit.dumps(document))
                if _same(replace(self, text=text).data(), wanted) and not _comments(self.text) - _comments(text):
                    return text
        changes = "\n".join(map(printable, tomlkit.dumps(_news(self.data(), wanted)).splitlines()))
        raise OutputError(f"cannot edit {printable(str(self.path))} safely; set this in it, and try again:\n{changes}")


def read_toml(path: Path) -> Table:
    """Empty if there is no such file."""
    return Document.at(path).data()


def table_at(table: Mapping[str, Any], *keys: str) -> Table:
    """Empty if there is none."""
    for key in keys:
        table = inner if isinstance(inner := table.get(key), dict) else {}
    return dict(table)


def _same(one: Any, other: Any) -> bool:
    """NaN equals itself here."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same, one, other))
    return bool(one == other) or repr(one) == repr(other)


def _edit(table: Any, now: Table, wanted: Table, layout: Mapping[str, Any] | None) -> None:
    """Without a `layout`, a list is replaced as a whole."""
    for key in [key for key in now if key not in wanted]:
        del table[key]
    for key, value in wanted.items():
        if key in now and _same(now[key], value):
            continue
        if isinstance(value, dict) and isinstance(now.get(key), dict):
            inner = layout.get(key) if layout else None
            _edit(table[key], now[key], value, inner if layout is None or isinstance(inner, dict) else {})
        elif layout is not None and isinstance(value, list) and isinstance(now.get(key), list):
            if (text := _with_last_comma(table[key])) is not None:
                table[key] = tomlkit.array(text)
            _edit_list(table[key], now[key], value)
        else:
            table[key] = layout[key] if layout and layout.get(key) == value else value


def _with_last_comma(items: Any) -> str | None:
    """tomlkit cannot append to a list that ends in a comment, unless its last item has a comma."""
    if not isinstance(items, Array) or not items or not _comments(text := items.as_string()):
        return None
    code = STRING_OR_COMMENT.sub(lambda found: (" " if found[1] else "x") * len(found[0]), text)[:-1].rstrip()
    return None if code.endswith(",") else f"{text[: len(code)]},{text[len(code) :]}"


def _edit_list(items: Any, now: list[Any], wanted: list[Any]) -> None:
    if len(now) == len(wanted) and all(isinstance(item, dict) for item in now + wanted):
        for item, before, after in zip(items, now, wanted):
            _edit(item, before, after, {})
        return
    for position in reversed([k for k, item in enumerate(now) if item not in wanted]):
        del items[position]
    items.extend([item for item in wanted if item not in now])


def _comments(text: str) -> Counter[str]:
    return Counter(comment.rstrip() for comment in STRING_OR_COMMENT.findall(text) if comment)


def _with_comments_of(earlier: str, text: str) -> str:
    """A comment goes with the key or the table before it. It is put back above the next line that is left."""
    lost, lines = _comments(earlier) - _comments(text), text.rstrip("\n").split("\n")
    place = len(lines)
    for line in reversed(earlier.split("\n")):
        if line.strip() and line in lines:
            place = lines.index(line)
        if comment := next((comment for comment in +lost if line.rstrip().endswith(comment)), None):
            lines.insert(place, comment)
            lost[comment] -= 1
    return "".join(f"{line}\n" for line in lines)


def _news(now: Table, wanted: Table) -> Table:
    changed = {key: value for key, value in wanted.items() if not _same(now.get(key), value)}
    return {key: _news(table_at(now, key), x) if isinstance(x, dict) else x for key, x in changed.items()}
