"""The flags that commands share, and what all of them do about progress and errors."""

import functools
import inspect
import io
import logging
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stderr
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.text import Text
from typer import Option

from pyburnonnx.errors import InputError, PyBurnOnnxError, UsageError, printable, quoted, stage
from pyburnonnx.progress import NOTES, reporting_to
from pyburnonnx.settings import VERSION, WEIGHTS_LAYOUT, Backend, BurnVersion, CustomOp, LoadStrategy, WeightType


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"pyburnonnx {VERSION}")
        raise typer.Exit


Model = Annotated[
    Path,
    typer.Argument(
        metavar="MODEL", help="An ONNX file, an export's folder, or hf://OWNER/REPO/PATH.", show_default=False
    ),
]
Models = Annotated[
    list[Path],
    typer.Argument(
        metavar="MODEL...", help="ONNX files, an export's folder, or hf://OWNER/REPO/PATH.", show_default=False
    ),
]
Json = Annotated[bool, Option("--json", help="Print the report as JSON.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Print no progress and no notes.")]
Force = Annotated[bool, Option("--force", help="Overwrite files that were edited, written by hand or fine-tuned.")]
Version = Annotated[bool, Option("--version", "-V", callback=_print_version, is_eager=True, help="Print the version.")]
Inputs = Annotated[Path | None, Option(help="A .npz or .npy file, or ONNX test data; what it lacks is made up.")]
BackendChoice = Annotated[Backend, Option(help="The Burn backend to run on.")]


def conversion_settings(
    burn: Annotated[BurnVersion, Option(help="The version of Burn to write for.")] = BurnVersion.V0_22,
    load_strategy: Annotated[LoadStrategy, Option(help="How the model loads its weights.")] = LoadStrategy.FILE,
    embed_states: Annotated[bool, Option("--embed-states", help="The same as --load-strategy embedded.")] = False,
    simplify: Annotated[bool, Option(help="Fuse operators, and recover the model's blocks and names.")] = True,
    partition: Annotated[bool, Option(help="Cut a long function into private methods.")] = True,
    development: Annotated[bool, Option(help="Also write the graph as text.")] = False,
    kernels: Annotated[
        bool | None,
        Option("--kernels/--no-kernels", help="Use the fast CPU kernels. [default: `crate` does; `verify` tries both]"),
    ] = None,
    weights: Annotated[WeightType, Option(help="The type that the file holds f32 weights in.")] = WeightType.F32,
    weights_layout: Annotated[
        int | None, Option(metavar="N", help=f"Fail unless the weights layout is N; it is {WEIGHTS_LAYOUT}.")
    ] = None,
    dim: Annotated[list[str] | None, Option(metavar="NAME=SIZE", help="Fix a named size.")] = None,
    shape: Annotated[list[str] | None, Option(metavar="INPUT=1,3,h,w", help="Supply an input's shape.")] = None,
    state: Annotated[
        list[str] | None, Option(metavar="INPUT=OUTPUT", help="Feed an output back as an input, through the `State`.")
    ] = None,
    custom_op: Annotated[
        list[str] | None,
        Option(
            metavar="OP=FUNCTION",
            help="Call a Rust function for [DOMAIN:]OP[@NODE]; add ,float32:2 for each output of another type.",
        ),
    ] = None,
    include: Annotated[
        list[Path] | None, Option(metavar="FILE.rs", help="Copy a Rust file into the generated one.")
    ] = None,
) -> dict[str, Any]:
    """The flags as keyword arguments of the Python API."""
    return {
        "burn_version": burn,
        "load_strategy": LoadStrategy.EMBEDDED if embed_states else load_strategy,
        "simplify": simplify,
        "partition": partition,
        "development": development,
        "kernels": kernels,
        "weights": weights,
        "weights_layout": weights_layout,
        "dims": {
            name: int(size) for name, size in (_parts(r"(.+)=([0-9]{1,10})", text, "NAME=SIZE") for text in dim or [])
        },
        "shapes": dict(map(_shape, shape or [])),
        "state": dict(map(_pair, state or [])),
        "custom_ops": list(map(_custom_op, custom_op or [])),
        "includes": include or [],
    }


def _parts(pattern: str, text: str, form: str) -> tuple[str, ...]:
    if not (found := re.fullmatch(pattern, text)):
        raise UsageError(f"{quoted(text)} is not of the form {form}")
    return found.groups()


def _shape(text: str) -> tuple[str, tuple[int | str, ...]]:
    name, sizes = _parts(r"(.+)=((?:[^,=-]+(?:,[^,=-]+)*)?)", text, "INPUT=1,3,h,w")
    return name, tuple(int(size) if size.isdecimal() else size for size in map(str.strip, sizes.split(",")) if size)


def _pair(text: str) -> tuple[str, str]:
    input, output = _parts(r"([^=]+)=(.+)", text, "INPUT=OUTPUT")
    return input, output


def _custom_op(text: str) -> CustomOp:
    form = "[DOMAIN:]OP[@NODE]=FUNCTION[,TYPE:RANK...]"
    domain, op, node, function, outputs = _parts(r"(?:([^:@]*):)?([^:@=]+)(?:@(.+))?=([^,=]+)(.*)", text, form)
    return CustomOp(op, function, domain, node, tuple(outputs.split(",")[1:]))


class NotePrinter(logging.Handler):
    """Looks up standard error each time, since the display of progress replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(f"note: {printable(record.getMessage())}", file=sys.stderr)


@contextmanager
def session(quiet: bool) -> Iterator[None]:
    """Shows progress on standard error, and turns an error into a message and an exit status."""
    console, said = Console(stderr=True), set[str]()

    def say_once(activity: str) -> None:
        if activity.startswith("downloading"):
            activity = activity.rpartition(" [")[0]  # without its bar
        elif activity.startswith(("compiling", "fetching", "waiting")):
            activity = re.sub(r"\d+(?=%)", lambda share: str(int(share[0]) // 10 * 10), activity)
        else:
            return
        if activity not in said:
            said.add(activity)
            print(activity, file=sys.stderr)

    NOTES.setLevel(logging.WARNING if quiet else logging.INFO)
    NOTES.handlers, NOTES.propagate = [NotePrinter()], False
    try:
        if console.is_terminal and not quiet:
            with console.status("") as status, reporting_to(lambda activity: status.update(Text(activity))):
                yield
        else:
            with reporting_to(str if quiet else say_once):
                yield
    except (PyBurnOnnxError, OSError, MemoryError) as error:
        print(f"error: {'out of memory' if isinstance(error, MemoryError) else error}", file=sys.stderr)
        raise typer.Exit(2 if isinstance(error, UsageError) and not isinstance(error, InputError) else 1) from None


def muted(quiet: bool) -> AbstractContextManager[object]:
    """For the notes of a report."""
    return redirect_stderr(io.StringIO() if quiet else sys.stderr)


def with_settings(command: Callable[..., Callable[[], object]]) -> Callable[..., None]:
    """Gives a command the shared flags in place of its `settings`. It does its work, and returns what prints that."""
    own = [p for p in inspect.signature(command).parameters.values() if p.name != "settings"]
    shared = inspect.signature(conversion_settings).parameters
    common = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=False, annotation=type)
        for name, type in (("quiet", Quiet), ("version", Version))
    ]

    @functools.wraps(command)
    def run(quiet: bool, version: bool, **arguments: Any) -> None:
        with session(quiet), stage(f"running `{command.__name__}`"):
            settings = conversion_settings(**{name: arguments.pop(name) for name in shared})
            show = command(settings=settings, **arguments)
        with muted(quiet):
            show()

    parameters = [*own, *shared.values(), *common]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in parameters}
    return run
