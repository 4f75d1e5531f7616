"""Writes a whole Cargo crate for a model of one or several graphs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from onnx import ModelProto

from pyburnonnx.compiler import Conversion
from pyburnonnx.emit import burnpack, sharing
from pyburnonnx.emit.mark import flags_of, joint_mark
from pyburnonnx.emit.seals import Changes
from pyburnonnx.emit.source import Loading, loader_text, only_f32
from pyburnonnx.emit.together import models_text
from pyburnonnx.errors import OutputError, UsageError, printable, quoted
from pyburnonnx.files import Content
from pyburnonnx.frontend.load import ModelSource, file_name
from pyburnonnx.ir.dtypes import Array
from pyburnonnx.names import KEYWORDS, Unique, identifier
from pyburnonnx.parity.given import GivenInputs, given_inputs
from pyburnonnx.settings import VERSION, LoadStrategy, Settings, WeightType
from pyburnonnx.several import convert_each
from pyburnonnx.workbench.browser import browser_files, check_suits_browsers
from pyburnonnx.workbench.project.edits import STAMP, merge_into, names_in
from pyburnonnx.workbench.project.kernels import add_kernels
from pyburnonnx.workbench.project.ledger import LEDGER, Ledger
from pyburnonnx.workbench.project.recipe import RECIPE, SAVED_INPUTS, Recipe
from pyburnonnx.workbench.project.versions import crate_version, new_tag
from pyburnonnx.workbench.project.workspaces import MANIFEST, Project, project_around
from pyburnonnx.workbench.recording import Recorder, Recording
from rust_templates import render

FILES = ["examples/run.rs", "examples/recorded/mod.rs", "tests/onnxruntime.rs"]
OPEN_FILES = [MANIFEST, "README.md", ".gitignore", "src/lib.rs"]  # which the user may add to
PROFILES = ".cargo/config.toml"
TAKEN_NAMES = {
    "alloc",
    "burn",
    "burn_store",
    "core",
    "half",
    "mimalloc",
    "pyburnonnx_kernels",
    "recorded",
    "regex",
    "run",
    "std",
    "test",
}
TAKEN_MODULES = TAKEN_NAMES | {"bin", "lib", "main", "models", "wasm", "weights"}
DEFAULT_PATH = 'concat!(env!("CARGO_MANIFEST_DIR"), "/model.bpk")'


@dataclass
class Crate:
    folder: str
    name: str
    files: list[str]
    untested: str | None  # why its test has no outputs to compare with
    modules: list[str] = field(default_factory=list)  # one for each graph, if there are several
    example: str = ""
    weaknesses: list[str] = field(default_factory=list)  # of outputs for which its test proves little


@dataclass
class Graph:
    module: str
    conversion: Conversion
    recording: Recording


def write_crate(recipe: Recipe, folder: Path, name: str | None = None, force: bool = False) -> Crate:
    """The folder may hold an earlier crate of ours, but no other."""
    manifest, settings = folder / MANIFEST, recipe.settings
    has_records = any((folder / record).is_file() for record in (LEDGER, RECIPE))
    if manifest.is_file() and not (has_records or STAMP.encode() in manifest.read_bytes()):
        raise OutputError(f"{printable(str(folder))} holds another crate; choose a new folder, or use `convert`")
    if recipe.wasm:
        check_suits_browsers(settings)
    project = project_around(folder)
    package, library = _names(folder, name, project)
    recipe, sources, inputs = recipe.downloaded()
    graphs, files = _generated(recipe, sources, inputs)
    files |= browser_files(library, {graph.module: graph.conversion for graph in graphs}) if recipe.wasm else {}
    changes, several, example = Changes(), len(graphs) > 1, f"run_{library}"
    ledger = Ledger(folder, changes)
    tag = new_tag(project, files)
    context = {
        "package": package,
        "version": crate_version(folder, tag),
        "name": library,
        "example": example,
        "stamp": f"{STAMP} {VERSION}",
        "burn": settings.burn.value,
        "kernels": settings.kernels and add_kernels(folder, package, tag, project, ledger, changes),
        "crates": {name for graph in graphs for name in graph.conversion.crates()},
        "strategy": settings.load_strategy.value,
        "graphs": graphs,
        "several": several,
        "wasm": recipe.wasm,
        "has_links": "src/weights.rs" in files,
        "compares": any(graph.recording.untested is None for graph in graphs),
    }
    context["usage"] = render("crate/usage.rs.j2", **context).lstrip()

    def rendered(names: list[str]) -> dict[str, str]:
        return {name: render(f"crate/{Path(name).name.lstrip('.')}.j2", **context) for name in names}

    ledger.replace({**files, **rendered(FILES)})
    merge_into(ledger, rendered(OPEN_FILES))
    ledger.offer({} if project and project.is_workspace else rendered([PROFILES]))
    changes.contents[folder / RECIPE] = recipe.contents(folder, SAVED_INPUTS in files)
    changes.contents |= project.admitting(folder.resolve(), settings.kernels) if project else {}
    ledger.close()
    changes.apply(force)
    modules = [graph.module for graph in graphs] if several else []
    weaknesses = [weakness for graph in graphs for weakness in graph.recording.weaknesses]
    return Crate(
        str(folder), package, list(map(str, changes.contents)), _untested(graphs), modules, example, weaknesses
    )


def _generated(
    recipe: Recipe, sources: list[ModelSource], inputs: GivenInputs
) -> tuple[list[Graph], dict[str, Content]]:
    """The graphs, and the files with their code, their weights and their recorded calls."""
    settings = recipe.settings
    conversions, recorder = convert_each(sources, settings), Recorder()
    recordings = map(recorder.graph, sources, conversions, (sets[0] for sets in given_inputs(inputs, conversions)))
    graphs = list(map(Graph, module_names(sources), conversions, recordings))
    files = _model_files(graphs, settings)
    files |= {f"examples/recorded/{file}": data for file, data in recorder.files.items()}
    if saved := recipe.saved_inputs():
        files[SAVED_INPUTS] = saved
    return graphs, files


def _model_files(graphs: list[Graph], settings: Settings) -> dict[str, Content]:
    """A folder of Rust for each graph, and one weights file in which no weight repeats."""
    several, has_loaders = len(graphs) > 1, settings.load_strategy is not LoadStrategy.NONE
    marks = {graph.module: graph.conversion.weights_mark for graph in graphs}
    mark = joint_mark(marks) if several else graphs[0].conversion.weights_mark
    loading = Loading(settings.load_strategy, DEFAULT_PATH, '"../model.bpk"', mark, flags_of(settings), prefix="")
    files: dict[str, Content] = {}
    weights: dict[str, Array] = {}
    for graph in graphs:
        source, prefix = graph.conversion.source, f"{graph.module}." if several else ""
        pieces = source.pieces(graph.conversion.model.name, replace(loading, prefix=prefix))
        files |= {f"src/{file}": text for file, text in pieces.split(graph.module).items()}
        weights |= {prefix + key: array for key, array in source.weights().items()}
    if several:
        files["src/models.rs"] = models_text(list(marks), weights, settings, loading)
    if has_loaders:
        files["src/weights.rs"] = loader_text(settings, loading)
    return files | {"model.bpk": _weights_file(weights, mark, settings)}


def _weights_file(weights: Mapping[str, Array], mark: str, settings: Settings) -> Content:
    if settings.weights is not WeightType.F32 and not only_f32(weights):
        raise UsageError("only a model whose float weights are all f32 can store them in another type")
    stored, copies = sharing.shared(weights, with_links=settings.load_strategy is not LoadStrategy.NONE)
    write = partial(burnpack.write, mark=mark, flags=flags_of(settings))
    return partial(write, weights=stored, copies=copies, precision=settings.weights)


def _untested(graphs: list[Graph]) -> str | None:
    if len(graphs) == 1:
        return graphs[0].recording.untested
    return "; ".join(f"for {x.module}, {x.recording.untested}" for x in graphs if x.recording.untested) or None


def module_names(sources: Sequence[ModelSource]) -> list[str]:
    """Each is named after its file, or after its folder where files are named alike."""
    if len(sources) == 1:
        return ["model"]
    stems = [Path(file_name(source)).stem for source in sources]
    unique, names = Unique(()), []
    for source, stem in zip(sources, stems):
        name = identifier(stem)
        if stems.count(stem) > 1 and not isinstance(source, ModelProto):
            name = identifier(Path(source).absolute().parent.name)
        is_usable = name[:1].isalpha() and name not in KEYWORDS | TAKEN_MODULES
        names.append(unique(name if is_usable else f"model_{name.strip('_') or 'graph'}"))
    return names


def _names(folder: Path, wanted: str | None, project: Project | None) -> tuple[str, str]:
    """Of the package and its library. A crate keeps those that it has, and a new one is named after its folder."""
    if names := names_in(folder):
        if wanted not in (None, names[0]):
            raise UsageError(f"the crate is named {quoted(names[0])}; to rename it, edit its Cargo.toml first")
        return names
    if wanted is not None:
        library = wanted.replace("-", "_")
        if not re.fullmatch("[a-z][a-z0-9_]*", library) or library in KEYWORDS | TAKEN_NAMES:
            raise UsageError(f"{quoted(wanted)} cannot name a crate; choose another, of small letters, digits and -")
        if project and project.is_workspace and library in project.package_names():
            raise UsageError(f"the workspace has a crate named {quoted(wanted)} already; choose another name")
        return wanted, library
    name = identifier(folder.resolve().name)
    if not name[:1].isalpha() or name in KEYWORDS | TAKEN_NAMES:
        name = f"model_{name.strip('_') or 'crate'}"
    name = Unique([*project.package_names()] if project else [])(name)
    return name, name
