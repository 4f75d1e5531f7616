"""The helpers and imports that generated code may use.

Each helper starts with a line `// helper NAME: WHAT, IT, NEEDS`. The `use` lines above the first one offer imports.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import rust_templates

MARKER = "// helper "


@dataclass(frozen=True)
class Item:
    code: str
    needs: tuple[str, ...]


class Library:
    """A later folder overrides the items of an earlier one."""

    def __init__(self, *folders: str) -> None:
        self.helpers: dict[str, Item] = {}
        self.imports: dict[str, tuple[str, str]] = {}  # for each name, its module and what the `use` says
        for text in (text for folder in folders for text in _sources(folder)):
            head, *items = text.split(MARKER)
            for module, names in re.findall(r"^use ([\w:]+)::\{?([\w\s,]+)\}?;", head, re.MULTILINE):
                self.imports |= {name.split()[-1]: (module, name.strip()) for name in names.split(",")}
            for item in items:
                declaration, _, code = item.partition("\n")
                name, _, needs = declaration.partition(":")
                self.helpers[name] = Item(code.rstrip() + "\n", tuple(needs.replace(",", " ").split()))
        self.names = frozenset(self.helpers.keys() | self.imports.keys())

    def closure(self, names: Iterable[str], renamed: Mapping[str, str]) -> set[str]:
        """Those of `names` that the library has, and all that they need in turn."""
        wanted, pending = set[str](), list(names)
        while pending:
            name = pending.pop()
            name = renamed.get(name, name)
            if name in self.names and name not in wanted:
                wanted.add(name)
                pending += self.helpers[name].needs if name in self.helpers else ()
        return wanted

    def use_lines(self, wanted: set[str]) -> list[str]:
        modules: dict[str, list[str]] = {}
        for name in sorted(wanted - self.helpers.keys(), key=lambda name: (name != "kernels", name)):
            module, spelling = self.imports[name]
            modules.setdefault(module, []).append(spelling)
        return [f"use {module}::{_group(names)};" for module, names in sorted(modules.items())]

    def code_of(self, wanted: set[str]) -> list[str]:
        return [item.code for name, item in self.helpers.items() if name in wanted]


def _group(names: list[str]) -> str:
    return names[0] if len(names) == 1 and not names[0].startswith("self") else f"{{{', '.join(names)}}}"


def _sources(folder: str) -> Iterator[str]:
    for entry in sorted(files(rust_templates).joinpath(folder).iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith(".rs"):
            yield entry.read_text(encoding="utf-8")


@cache
def library(*folders: str) -> Library:
    return Library(*folders)
