"""Assembles the generated file from a tree of modules, and lists the weights that it loads."""

import re
import textwrap
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pyburnonnx._runner import format_rust
from pyburnonnx.emit import literals
from pyburnonnx.emit.body import Body
from pyburnonnx.emit.dialect import dialect_of
from pyburnonnx.emit.fields import Fields, owned_layers
from pyburnonnx.emit.names import KEYWORDS, identifier
from pyburnonnx.errors import UsageError, printable
from pyburnonnx.ir.dtypes import F32, Array
from pyburnonnx.ir.graph import Block
from pyburnonnx.ir.program import Port, Program
from pyburnonnx.ir.values import Stored
from pyburnonnx.settings import VERSION, LoadStrategy, Settings
from rust_templates import render

MOST_DOCUMENTED_PORTS = 16
LARGE_MODEL = 2**20  # bytes of weights
# A model's numbers may lie near those of `core::f32::consts`, and must stay as they are.
NEAR_CONSTANT = re.compile(
    r"\b(3\.14|6\.28|2\.718|1\.414|0\.707|0\.693|2\.302|1\.442|0\.434|0\.318|0\.636|1\.570|1\.128|1\.047|0\.785|0\.523|0\.392|3\.321|0\.301|1\.618|0\.577)"
)


@dataclass
class Module:
    name: str
    fields: Fields
    body: Body

    @property
    def signature(self) -> str:
        return f"fn forward({', '.join(['&self', *self.body.parameters])}) -> {self.body.result}"

    @property
    def allowed_lints(self) -> list[str]:
        """What clippy objects to, but the model dictates."""
        signature = " ".join([*self.body.parameters, self.body.result])
        lints = {
            "approx_constant": NEAR_CONSTANT.search(self.body.text),
            "eq_op": "1.0_f32 - 1.0" in self.body.text.replace(")", ""),
            "needless_range_loop": re.search(r"\[\(*step", self.body.text),
            "too_many_arguments": len(self.body.parameters) > 6,
            "type_complexity": self.body.result.count("<") > 3 or "Option<Vec<" in signature,
        }
        return [f"clippy::{lint}" for lint, applies in lints.items() if applies]


class Source:
    def __init__(self, program: Program, settings: Settings, marking: str | None = None) -> None:
        self._program, self._settings, self._marking = program, settings, marking
        self._dialect = dialect_of(settings)
        self._layers = owned_layers(program.body, copy_shared=not settings.simplify)
        self._numbers: Counter[str] = Counter()
        self.modules: dict[str, Module] = {}
        self.root = self._module("Model", program.body)

    def _module(self, name: str, block: Block) -> Module:
        fields = Fields(block, self._layers, self._numbers, from_scopes=self._settings.simplify)
        reserved = KEYWORDS | self._dialect.library.names | {"layer"}
        module = self.modules[name] = Module(name, fields, Body(block, fields, reserved, self._marking))
        for field in fields:
            if field.submodule and field.submodule.type not in self.modules:
                self._module(field.submodule.type, field.submodule.body)
        return module

    @property
    def signature(self) -> str:
        return self._dialect.translate(self.root.signature)

    @cached_property
    def only_f32(self) -> bool:
        """Whether all floats among the weights are f32, so that the loaders can widen a narrower file."""
        return {x.dtype.held_as for _, x, _ in self._weights(self.root) if x.dtype.is_float} == {F32}

    def weights(self) -> dict[str, Array]:
        return {key: x.constant.array.T if turn else x.constant.array for key, x, turn in self._weights(self.root)}

    def _weights(self, module: Module) -> Iterator[tuple[str, Stored, bool]]:
        """Each key, its weight, and whether that is transposed in the file."""
        for field in module.fields:
            yield from ((field.name + suffix, x, field.transposed) for suffix, x in field.weights.items())
            if field.submodule:
                inner, instances = list(self._weights(self.modules[field.submodule.type])), field.submodule.instances
                for k, instance in enumerate(instances):
                    prefix = f"{field.name}.{k}" if len(instances) > 1 else field.name
                    yield from ((f"{prefix}.{key}", instance.get(x, x), turn) for key, x, turn in inner)

    def text(self, model_name: str, weights_path: str, embedded_path: str, strategy: LoadStrategy, mark: str) -> str:
        """The paths are Rust expressions: one that `Default` opens, and one relative to the generated file."""
        names = [parameter.partition(":")[0] for parameter in self.root.body.parameters]
        context: dict[str, Any] = {
            "modules": self.modules.values(),
            "strategy": strategy.value,
            "mark": mark,
            "only_f32": self.only_f32,
            "is_large": sum(array.nbytes for array in self.weights().values()) >= LARGE_MODEL,
            "generic": self._dialect.generic,
            "weights_path": weights_path,
            "embedded_path": embedded_path,
            "inputs": _documented(names, self._program.inputs),
            "outputs": _documented([port.name for port in self._program.outputs], self._program.outputs),
        }
        code = self._dialect.translate(render("model.rs.j2", **context))
        included = list(map(_read_rust, self._settings.includes))
        imports, helpers = self._dialect.library.needed_by(code, self._dialect.helper)
        prelude = ["extern crate alloc;"] * any("alloc::" in line for line in imports)
        prelude += ["extern crate std;"] * ("std::path" in code)
        preamble = format_rust("\n".join([*prelude, "use burn::prelude::*;", *imports]))
        header = f"// Generated from ONNX {literals.string(model_name)} by pyburnonnx {VERSION}\n"
        return "\n".join([header, preamble, _spaced(format_rust(code)), *helpers, *included])


def _read_rust(path: Path) -> str:
    """In a module of its own, so that its imports cannot collide with the generated ones."""
    try:
        text = path.read_text(encoding="utf-8")
    except (OSError, UnicodeError) as error:
        raise UsageError(f"cannot read {printable(str(path))}: {getattr(error, 'strerror', error)}") from error
    return f"mod {identifier(path.stem)} {{\n{textwrap.indent(text.rstrip(), '    ')}\n}}\n"


def _documented(names: list[str], ports: list[Port]) -> list[str]:
    def plain(text: str) -> str:
        return re.sub(r"[^\w ,.*+?/:\[\]-]", "_", printable(text), flags=re.ASCII)[:100]

    lines = [f"`{plain(name)}`: `{plain(str(port))}`" for name, port in zip(names, ports)]
    more = len(lines) - MOST_DOCUMENTED_PORTS
    return lines[:MOST_DOCUMENTED_PORTS] + [f"and {more} more"] * (more > 0)


def _spaced(code: str) -> str:
    """The formatter leaves no blank lines between items, and breaks lines inside `Tensor::<2, Int>`."""
    code = re.sub(r"<\n([\w\s,]*),\s*>", lambda broken: f"<{' '.join(broken[1].split())}>", code)
    return re.sub(r"^((?:    )?\})\n(?=(?:    )?[^\s}])", r"\1\n\n", code, flags=re.MULTILINE)
