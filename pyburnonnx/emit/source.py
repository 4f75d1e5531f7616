"""Assembles the generated file from a tree of modules."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path

from pyburnonnx._runner import format_rust
from pyburnonnx.emit.interface.fields import plain
from pyburnonnx.emit.interface.module import interface, needs_of_inputs
from pyburnonnx.emit.methods import structs_of
from pyburnonnx.emit.pieces import Pieces
from pyburnonnx.emit.tokens import indented
from pyburnonnx.errors import UsageError, printable
from pyburnonnx.ir.dtypes import F32, Array, DType
from pyburnonnx.ir.program import Port, Program
from pyburnonnx.names import Unique, identifier
from pyburnonnx.passes.structure.members import Layout
from pyburnonnx.settings import VERSION, WEIGHTS_LAYOUT, BurnVersion, LoadStrategy, Settings
from pyburnonnx.targets import literals
from pyburnonnx.targets.target import Target
from rust_templates import render

MOST_DOCUMENTED_PORTS = 16
LONGEST_NEEDS = 160  # characters for the limits of one input
LARGE_MODEL = 2**20  # bytes of weights


@dataclass(frozen=True)
class Loading:
    """How the model finds its weights. The paths are Rust expressions."""

    strategy: LoadStrategy
    default_path: str | None  # the file that `Default` opens, unless that is `embedded_path`
    embedded_path: str  # relative to the generated file
    mark: str
    flags: str = ""
    prefix: str | None = None  # of its keys, if it shares the loader `crate::weights` and has none of its own


class Source:
    def __init__(self, program: Program, tree: Layout, settings: Settings, marking: str | None = None) -> None:
        self._program, self._settings, self._tree = program, settings, tree
        self._target = Target(settings)
        self._structs = structs_of(tree, self._target, marking)
        self._forward = self._structs[0].functions[0]
        self.signature = self._forward.signature

    @cached_property
    def _weights(self) -> dict[str, Array]:
        return self._tree.weights()

    def weights(self) -> dict[str, Array]:
        """The contents of the weights file, by key."""
        return self._weights

    @cached_property
    def only_f32(self) -> bool:
        return only_f32(self._weights)

    def pieces(self, model_name: str, loading: Loading, named_values: bool = True) -> Pieces:
        needs: set[str] = set()

        def use(name: str) -> str:
            needs.add(name)
            return self._target.renamed.get(name, name)

        def code_of(template: str, **context: object) -> str:
            generic = self._target.generic
            return formatted(render(template, generic=generic, use=use, needs=needs.add, **context))

        names = [parameter.partition(":")[0] for parameter in self._forward.body.parameters]
        limits = needs_of_inputs(self._program, self._settings) if named_values else {}
        checked = ", whose limits [`Model::try_forward`] checks" if any(limits.values()) else ""
        ports = [
            (f"Inputs{checked}", _documented(names, self._program.inputs, limits)),
            ("Outputs", _documented([port.name for port in self._program.outputs], self._program.outputs, {})),
        ]
        wrapper = self._forward if self._tree.is_wrapper else None
        floats = _float_types(self._weights)
        dtype = floats.pop().name if len(floats) == 1 else None
        structs = code_of("model.rs.j2", structs=self._structs, ports=ports, wrapper=wrapper, dtype=dtype)
        additions: dict[str, str] = {}  # in a crate, each is a file
        if wrapper:
            additions["positional"] = code_of("wrapper.rs.j2", function=wrapper, documented=ports)
        unique, own_loader = Unique([identifier(path.stem) for path in self._settings.includes]), []
        if loading.strategy is not LoadStrategy.NONE:
            context = loaders_context("Model", self._weights, self._settings, loading)
            if loading.prefix is None:
                context["loader"] = name = unique("weights_file")
                own_loader = [f"mod {name} {{\n{indented(loader_text(self._settings, loading))}}}\n"]
            additions["loaders"] = code_of("loaders.rs.j2", **context)
        crates, imports, helpers = self._target.support(needs)
        modules = {}
        if named_values:
            modules[unique("named_values")] = formatted(interface(self._program, self._settings))
        return Pieces(
            header=f"// Generated from ONNX {literals.string(model_name)} by pyburnonnx {VERSION}\n",
            crates=[*crates, "std"] if loading.strategy is LoadStrategy.FILE else crates,
            imports=format_rust("\n".join(["use burn::prelude::*;", *imports])),
            structs=structs,
            additions=additions,
            helpers=[*helpers, *own_loader, *map(_read_rust, self._settings.includes)],
            modules=modules,
        )


def _float_types(weights: Mapping[str, Array]) -> set[DType]:
    dtypes = map(DType.of, {array.dtype for array in weights.values()})
    return {dtype.on_device for dtype in dtypes if dtype.is_float}


def only_f32(weights: Mapping[str, Array]) -> bool:
    """Whether all floats among the weights are f32, so that the loaders can widen a narrower file."""
    return _float_types(weights) == {F32}


def loaders_context(name: str, weights: Mapping[str, Array], settings: Settings, loading: Loading) -> dict[str, object]:
    """What the template of the loaders needs to know about the struct `name`."""
    return {
        "name": name,
        "loading": loading,
        "loader": "crate::weights",
        "only_f32": only_f32(weights),
        "kernels": settings.kernels,
        "is_large": sum(array.nbytes for array in weights.values()) >= LARGE_MODEL,
    }


def loader_text(settings: Settings, loading: Loading) -> str:
    """The module that reads and checks a weights file."""
    return render("weights.rs.j2", generic=settings.burn is BurnVersion.V0_21, loading=loading, layout=WEIGHTS_LAYOUT)


def _read_rust(path: Path) -> str:
    """In a module of its own, so that its imports cannot collide with the generated ones."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise UsageError(f"cannot read {printable(str(path))}: {getattr(error, 'strerror', error)}") from error
    return f"mod {identifier(path.stem)} {{\n{indented(text.rstrip())}\n}}\n"


def _documented(names: list[str], ports: list[Port], limits: Mapping[int, list[str]]) -> list[str]:
    lines = [
        f"`{plain(name)}`: `{plain(str(port))}`{_needs_text(limits.get(k, []))}"
        for k, (name, port) in enumerate(zip(names, ports))
    ]
    more = len(lines) - MOST_DOCUMENTED_PORTS
    return lines[:MOST_DOCUMENTED_PORTS] + [f"and {more} more"] * (more > 0)


def _needs_text(needs: list[str]) -> str:
    """As many as fit, the simplest first. `Inputs` has more room."""
    needs = list(dict.fromkeys(needs))
    ranked = sorted(needs, key=lambda text: (bool(re.fullmatch(r"`\w+ (>= 1|!= 0)`", text)), len(text)))
    fitting = {text for text, length in zip(ranked, accumulate(map(len, ranked))) if length <= LONGEST_NEEDS}
    shown = [text for text in needs if text in fitting] + ["more"] * (len(fitting) < len(needs))
    return f"; needs {', '.join(shown)}" if fitting else ""


def formatted(code: str) -> str:
    """The formatter leaves no blank lines between items, and breaks lines inside `Tensor::<2, Int>`."""
    code = re.sub(r"<\n([\w\s,]*),\s*>", lambda broken: f"<{' '.join(broken[1].split())}>", format_rust(code))
    code = re.sub(r"^( +)\[\w+,\n[\w\s,]*\](?=: )", _array_pattern, code, flags=re.MULTILINE)
    code = re.sub(
        r"(?<=vec!\[\n)( +)(\w+::new\([^;{}]*?device\))(?=\n +\])", _one_call_to_a_line, code, flags=re.MULTILINE
    )
    code = re.sub(r"^(\S.*(?:;|\{\}))\n(?=///|fn )", r"\1\n\n", code, flags=re.MULTILINE)
    return re.sub(r"^((?:    )?\})\n(?=(?:    )?[^\s}])", r"\1\n\n", code, flags=re.MULTILINE)


def _array_pattern(broken: re.Match[str]) -> str:
    return broken[1] + " ".join(broken[0].split()).replace(", ]", "]")


def _one_call_to_a_line(calls: re.Match[str]) -> str:
    """Inside `vec!`, the formatter fills the lines as with prose."""
    text = " ".join(calls[2].split()).replace("- ", "-")
    return "\n".join(f"{calls[1]}{call}," for call in re.split(r"(?<=device\)), ", text))
