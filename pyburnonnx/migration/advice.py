"""Tells users the commands that carry their files over."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote

from onnx import ModelProto

from pyburnonnx.emit.seals import work_in
from pyburnonnx.errors import OutputError, printable
from pyburnonnx.progress import note
from pyburnonnx.settings import WEIGHTS_LAYOUT, BurnVersion, Settings
from pyburnonnx.workbench.project.recipe import Recipe

LAST_WITH_LAYOUT_1 = "30c8463"  # a revision, which writes both layouts


def announce_new_layout(folder: Path, recipe: Recipe, force: bool) -> None:
    """Stops the update of a crate whose own weights were trained."""
    weights, new = folder / "model.bpk", folder / "migrated.bpk"
    models = [str(model) for model in recipe.models if not isinstance(model, ModelProto)]

    def command(old: Path) -> str:
        return printable(shlex.join(["pyburnonnx", "migrate", str(old), *models, str(new), *_flags(recipe.settings)]))

    if not force and (work := work_in(weights)):
        problem = f"nothing was written, because {printable(str(weights))} {work}, and its keys would no longer fit"
        then = f"Then update with --force, and move {printable(new.name)} to {weights.name}."
        raise OutputError(f"{problem}. Carry it over:\n  {command(weights)}\n{then}")
    note(
        f"the crate moves to weights layout {WEIGHTS_LAYOUT}; for a file that you saved, run {command(Path('OLD.bpk'))}"
    )


def how_to_name_the_converter(file: Path, metadata: Mapping[str, str], settings: Settings) -> str:
    """A file that Burn saved records neither who made its keys nor with which settings."""
    flags = _recorded_flags(metadata["settings"]) if "settings" in metadata else _flags(settings)
    layout = "2" if metadata.get("weights_layout") == "2" else "1"
    command = shlex.join(["old-pyburnonnx/bin/pyburnonnx", "convert", "--weights-layout", layout, *flags])
    ways = {
        "pyburnonnx": [
            "python3 -m venv old-pyburnonnx",
            f"old-pyburnonnx/bin/pip install git+REPOSITORY@{LAST_WITH_LAYOUT_1}   # with the git URL of pyburnonnx",
            f"--from {shlex.quote(command)}",
        ],
        "burn-onnx": [
            "cargo install burn-onnx --root old-burn-onnx   # with the --version that you used",
            "--from old-burn-onnx/bin/onnx2burn",
        ],
    }
    lines = [f"migrate needs the converter that wrote the keys of {file}."]
    for name in [x for x in ways if x == metadata.get("producer")] or ways:
        lines += [f"For {name}, install it, and add the last line to this command:", *(f"  {x}" for x in ways[name])]
    return "\n".join(map(printable, lines))


def _recorded_flags(settings: str) -> list[str]:
    flags = settings.removeprefix("flags[").removesuffix("]").split(";")
    return [unquote(word) for flag in flags if flag for word in flag.split(" ", 1)]


def _flags(settings: Settings) -> list[str]:
    """Those that bear on the keys of any layout."""
    flags = ["--burn", settings.burn.value] if settings.burn is BurnVersion.V0_21 else []
    flags += [] if settings.simplify else ["--no-simplify"]
    flags += [] if settings.partition else ["--no-partition"]
    for name, size in settings.dims.items():
        flags += ["--dim", f"{name}={size}"]
    for name, shape in settings.shapes.items():
        flags += ["--shape", f"{name}={','.join(map(str, shape))}"]
    for x in settings.custom_ops:
        subject = (f"{x.domain}:" if x.domain is not None else "") + x.op + (f"@{x.node}" if x.node else "")
        flags += ["--custom-op", ",".join([f"{subject}={x.function}", *x.outputs])]
    return flags
