"""Finds the helper functions and the imports that generated code needs."""

import re
from collections.abc import Callable, Iterator
from functools import cache
from importlib.resources import files

import rust_templates

# A name that is not a method, a field or the rest of a path.
_NAME = re.compile(r"(?<!\w)(?<![^.]\.)(?<!::)[A-Za-z_]\w*(?!\w|:[^:])")
_NOT_CODE = re.compile(r'//.*|"(?:[^"\\]|\\.)*"')
_ITEM = re.compile(
    r"^(?:(?:///|#\[).*\n)*(?:fn|enum|struct|const|trait) (\w+)(?:.*;\n|(?s:.*?)^\}\n)(?:\nimpl(?s:.*?)^\}\n)*",
    re.MULTILINE,
)
# Methods whose trait must be in scope.
_TRAITS = {
    ".lazy(": "LazyLayer",
    ".normalize(": "Normalize",
    ".reshaped(": "Reshaped",
    ".load_from(": "ModuleSnapshot",
    ".read_scalar::": "ReadScalar",
}


class Library:
    """The Rust in `rust_templates/helpers`, by item. A folder named after a Burn version overrides items."""

    def __init__(self, *folders: str) -> None:
        self.helpers: dict[str, str] = {}
        self.imports: dict[str, tuple[str, str]] = {}  # for each name, its module and what the `use` says
        for text in (text for folder in folders for text in _sources(folder)):
            self.helpers |= {item[1]: item[0] for item in _ITEM.finditer(text)}
            for module, names in re.findall(r"^use ([\w:]+)::\{?([\w\s,]+)\}?;", text, re.MULTILINE):
                self.imports |= {name.split()[-1]: (module, name.strip()) for name in names.split(",")}
        self.names = frozenset(self.helpers.keys() | self.imports.keys())

    def needed_by(self, code: str, translate: Callable[[str], str]) -> tuple[list[str], list[str]]:
        """`use` lines and helpers."""
        wanted, pending = set[str](), [code]
        while pending:
            text = _NOT_CODE.sub("", pending.pop())
            named = {*_NAME.findall(text), *(trait for method, trait in _TRAITS.items() if method in text)}
            for name in named & self.names - wanted:
                wanted.add(name)
                pending.append(translate(self.helpers.get(name, "")))
        modules: dict[str, list[str]] = {}
        for name in sorted(wanted - self.helpers.keys(), key=lambda name: (name != "kernels", name)):
            modules.setdefault(self.imports[name][0], []).append(self.imports[name][1])
        lines = [
            f"use {module}::{{{', '.join(names)}}};"
            if names[1:] or names[0].startswith("self")
            else f"use {module}::{names[0]};"
            for module, names in sorted(modules.items())
        ]
        return lines, [translate(text) for name, text in self.helpers.items() if name in wanted]


def _sources(folder: str) -> Iterator[str]:
    for entry in sorted(files(rust_templates).joinpath(folder).iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith(".rs"):
            yield entry.read_text(encoding="utf-8")


@cache
def library(*folders: str) -> Library:
    return Library(*folders)
