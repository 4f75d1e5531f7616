"""The generated Rust in pieces, which make either one file or a module with a file for each."""

import re
import textwrap
from dataclasses import dataclass

from pyburnonnx.emit.tokens import with_lines_changed

ITEM = re.compile(r"^(?=(?:const|enum|fn|mod|static|struct|trait|type|unsafe fn|use) )", re.MULTILINE)
STRUCT_OR_OWN_METHODS = re.compile(r"^(?:struct|impl)\b(?![^{;]* for )[^{;]*\{$.*?^\}", re.MULTILINE | re.DOTALL)
MEMBER = re.compile(r"^    (?=fn |const |\w+: )", re.MULTILINE)


@dataclass(frozen=True)
class Pieces:
    """Each is formatted, and ends with a line break."""

    header: str
    crates: list[str]  # to declare with `extern crate`
    imports: str
    structs: str
    additions: dict[str, str]  # further items and methods of the model, by the name of their file
    helpers: list[str]
    # Public modules that have their own imports, by name. Their items are exported too, where no other has the name.
    modules: dict[str, str]

    def joined(self) -> str:
        preamble = _declared(self.crates) + self.imports
        modules = [
            f"{_exported(name)}\npub mod {name} {{\n{textwrap.indent(code, '    ')}}}\n"
            for name, code in self.modules.items()
        ]
        own = [self.structs, *self.additions.values(), *modules]
        return "\n".join([self.header, preamble, *own, *self.helpers])

    def split(self, name: str) -> dict[str, str]:
        """`NAME.rs` with the structs, and the other files in the folder `NAME`.

        The helpers' file hands on every import, so that each is used there exactly if it is in the joined file.
        """
        crates = _declared([crate for crate in self.crates if crate != "std"])
        helpers = "\n".join([crates + self.imports, *self.helpers])
        files = {"helpers": with_lines_changed(helpers, _shared)} | {
            file: f"use super::*;\n\n{code}" for file, code in self.additions.items()
        }
        modules = "".join(f"mod {file};\n" for file in sorted(files))
        exporting = [file for file, code in files.items() if re.search("^pub ", code, re.MULTILINE)]
        uses = [f"pub use {file}::*;\n" for file in sorted(exporting)]
        uses[:0] = [] if "helpers" in exporting else ["use helpers::*;\n"]
        modules += "".join(f"pub mod {module};\n" for module in self.modules)
        uses += map(_exported, self.modules)
        files |= self.modules
        root = "\n".join([self.header, modules + "".join(uses), self.structs])
        return {f"{name}.rs": root} | {f"{name}/{file}.rs": f"{self.header}\n{code}" for file, code in files.items()}


def _exported(module: str) -> str:
    return f"#[allow(unused_imports)]\npub use self::{module}::*;\n"


def _declared(crates: list[str]) -> str:
    return "".join(f"extern crate {name};\n" for name in crates)


def _shared(code: str) -> str:
    """With its private items, and their members, visible to the module above."""
    code = STRUCT_OR_OWN_METHODS.sub(lambda block: MEMBER.sub("    pub(super) ", block[0]), code)
    return ITEM.sub("pub(super) ", code)
