"""The commands."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import pyburnonnx
from pyburnonnx.arguments import NamedSettings
from pyburnonnx.cli import reports
from pyburnonnx.cli.options import (
    BackendChoice,
    Force,
    Inputs,
    Json,
    Model,
    Models,
    Quiet,
    Version,
    muted,
    session,
    with_settings,
)
from pyburnonnx.files import write_files
from pyburnonnx.settings import Backend

Show = Callable[[], object]
app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.callback()
def options(version: Version = False) -> None:
    """Compile an ONNX model to readable Rust for the Burn framework."""


@app.command()
@with_settings
def convert(
    settings: NamedSettings,
    model: Model,
    out_dir: Annotated[Path, Argument(metavar="OUT_DIR", show_default=False)],
    name: Annotated[str | None, Option(help="The stem of the files. [default: the model's]")] = None,
    force: Force = False,
    json: Json = False,
    cargo: Annotated[str | None, Option(hidden=True, help="The version of the build crate that is calling.")] = None,
) -> Show:
    """Write <stem>.rs and <stem>.bpk for each graph."""
    from pyburnonnx.frontend.sources import is_on_hub
    from pyburnonnx.modelgen import generator_from
    from rust_templates import render

    reports.check_build_crate(cargo)
    generator = generator_from(settings).input(model).out_dir(out_dir).force(force)
    if name is not None:
        generator.name(name)
    files, conversions = generator.run_from_cli(), generator.conversions
    external = [file for conversion in conversions for file in conversion.model.external_files]
    sources = [*generator.models, *external, *generator.settings.includes]
    if cargo and is_on_hub(model):  # it would take a new download for a change
        sources = list(generator.settings.includes)
    read_backs = [place for conversion in conversions for place in conversion.read_backs()]
    crates = {name for conversion in conversions for name in conversion.crates()}
    dependencies = render("other_crates.toml.j2", crates=crates).splitlines()
    result = reports.Converted(list(map(str, files)), list(map(str, sources)), read_backs, dependencies)
    return partial(reports.show, result, json, reports.for_cargo if cargo else reports.converted)


@app.command()
@with_settings
def crate(
    settings: NamedSettings,
    models: Models,
    folder: Annotated[Path, Argument(metavar="DIR", show_default=False)],
    inputs: Inputs = None,
    name: Annotated[str | None, Option(help="The name of a new crate. [default: the folder's]")] = None,
    force: Force = False,
    wasm: Annotated[bool, Option("--wasm", help="Add bindings for JavaScript, and a page.")] = False,
    json: Json = False,
) -> Show:
    """Write a Cargo crate, with an example and a test."""
    result = pyburnonnx.crate(models, folder, inputs=inputs, name=name, force=force, wasm=wasm, **settings)
    return partial(reports.show, result, json, reports.crate)


@app.command()
def update(
    folder: Annotated[Path, Argument(metavar="DIR", show_default=False)],
    models: Annotated[
        list[Path] | None, Argument(metavar="[MODEL]...", help="In place of the recorded ones.", show_default=False)
    ] = None,
    inputs: Inputs = None,
    force: Force = False,
    json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Generate a crate again, with the settings that it has recorded."""
    with session(quiet):
        result = pyburnonnx.update(folder, models or (), inputs=inputs, force=force)
    with muted(quiet):
        reports.show(result, json, reports.crate)


@app.command()
@with_settings
def verify(
    settings: NamedSettings,
    model: Annotated[
        Path,
        Argument(
            metavar="MODEL",
            help="An ONNX file, an export's folder, hf://OWNER/REPO/PATH, or a crate.",
            show_default=False,
        ),
    ],
    inputs: Inputs = None,
    backend: BackendChoice = Backend.FLEX,
    rtol: Annotated[float | None, Option(min=0, help="Relative tolerance, in place of the dtype's.")] = None,
    atol: Annotated[float | None, Option(min=0, help="Absolute tolerance, in place of the dtype's.")] = None,
    reproducer: Annotated[
        Path | None, Option(help="The folder for a small model that shows a difference. [default: <stem>-difference]")
    ] = None,
    json: Json = False,
) -> Show:
    """Compile the model and compare it with onnxruntime."""
    folder = reproducer or Path(f"{model.stem}-difference")
    result = pyburnonnx.verify(
        model, inputs=inputs, backend=backend, rtol=rtol, atol=atol, reproducer=folder, **settings
    )
    return partial(reports.show, result, json, reports.verification, failed=not result.passed)


@app.command()
@with_settings
def inspect(
    settings: NamedSettings,
    model: Model,
    html: Annotated[Path | None, Option(help="Also write a page with a picture of the model beside its Rust.")] = None,
    json: Json = False,
) -> Show:
    """Describe the model, and say whether it converts."""
    from pyburnonnx.workbench.page import page

    result = pyburnonnx.inspect(model, **settings)
    if html:
        write_files({html: page(result)})
    return partial(reports.show, result, json, reports.inspection, failed=bool(result.blockers))


@app.command()
@with_settings
def bench(
    settings: NamedSettings,
    model: Model,
    inputs: Inputs = None,
    backend: BackendChoice = Backend.FLEX,
    seconds: Annotated[float, Option(min=0, help="How long to call each side.")] = 3,
    profile: Annotated[bool, Option("--profile", help="Split the time by layer.")] = False,
    json: Json = False,
) -> Show:
    """Time the model beside onnxruntime."""
    result = pyburnonnx.bench(model, inputs=inputs, backend=backend, seconds=seconds, profile=profile, **settings)
    return partial(reports.show, result, json, reports.benchmark)


@app.command()
@with_settings
def migrate(
    settings: NamedSettings,
    old: Annotated[Path, Argument(metavar="OLD.bpk", show_default=False)],
    models: Models,
    new: Annotated[Path, Argument(metavar="NEW.bpk", show_default=False)],
    old_converter: Annotated[
        str | None, Option("--from", metavar="COMMAND", help="The converter that wrote the keys, with its settings.")
    ] = None,
    json: Json = False,
) -> Show:
    """Rewrite a stored weights file for the code that this version generates."""
    result = pyburnonnx.migrate(old, models, new, old_converter=old_converter, **settings)
    return partial(reports.show, result, json, reports.migration)


@app.command()
def fetch(
    file: Annotated[Path, Argument(metavar="hf://OWNER/REPO/PATH", show_default=False)],
    optional: Annotated[bool, Option("--optional", help="Show nothing if there is no such file.")] = False,
    json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Download a file that goes with a model, such as its tokenizer, and show where it is."""
    from pyburnonnx.frontend.sources import local_file

    found = ""
    with session(quiet), suppress(*[FileNotFoundError] * optional):
        path = local_file(file).absolute()
        path.stat()  # a local file must exist
        found = str(path)
    reports.show(reports.Fetched(found), json, reports.fetched)


@app.command()
def cache(clear: Annotated[bool, Option("--clear", help="Delete it.")] = False, json: Json = False) -> None:
    """Show the folder and the size of the build cache."""
    from pyburnonnx.parity import cache

    with session(quiet=False):
        if clear:
            cache.clear()
        result = reports.Cache(str(cache.folder()), cache.size())
    reports.show(result, json, reports.cache)
