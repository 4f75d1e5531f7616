"""Results as text. They go to standard output, and notes to standard error."""

import json
import math
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import typer

from pyburnonnx.errors import UnsupportedModelError, UsageError, printable, quoted
from pyburnonnx.settings import VERSION

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

    from pyburnonnx.migration.files import Migration
    from pyburnonnx.workbench.benchmark import Benchmark
    from pyburnonnx.workbench.crates import Crate
    from pyburnonnx.workbench.inspection import Inspection, Part
    from pyburnonnx.workbench.judge import Check
    from pyburnonnx.workbench.verification import Verification

Lines = Iterator[str]
Result = TypeVar("Result", bound="DataclassInstance")
MOST_ROWS = 25
MOST_SHAPES = 6
MOST_OUTPUTS = 4
ADD_DEPENDENCY = "the code needs another crate; add to [dependencies]: "


@dataclass
class Converted:
    files: list[str]
    sources: list[str]
    read_backs: list[str]
    dependencies: list[str]  # lines for Cargo.toml, of the crates that only some models need


@dataclass
class Fetched:
    file: str


@dataclass
class Cache:
    folder: str
    bytes: int


def show(result: Result, as_json: bool, lines: Callable[[Result], Lines], failed: bool = False) -> None:
    """Print a result, and end the program."""
    if as_json:
        print(json.dumps(asdict(result, dict_factory=_json_fields), indent=2))
    else:
        for line in lines(result):
            print(printable(line))
    raise typer.Exit(int(failed))


def _json_fields(fields: list[tuple[str, object]]) -> dict[str, object]:
    """JSON has no infinity, and the Rust is `convert`'s to write."""
    return {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in fields if k != "rust"}


def _note(text: str) -> None:
    print(f"note: {printable(text)}", file=sys.stderr)


def check_build_crate(version: str | None) -> None:
    """Refuse a call from a build crate of another minor version, and have cargo warn of any other difference."""
    if not version or version == VERSION:
        return
    problem = f"pyburnonnx {VERSION} does not match pyburnonnx-build {version}; install both from the same revision"
    if version.split(".")[:2] != VERSION.split(".")[:2]:
        raise UsageError(problem)
    print(f"cargo:warning={problem}")


def converted(result: Converted) -> Lines:
    for place in result.read_backs:
        _note(f"a tensor is read back from the device for {place}")
    for line in result.dependencies:
        _note(ADD_DEPENDENCY + line)
    yield from result.files


def for_cargo(result: Converted) -> Lines:
    """What a build script prints, so that it runs again when a source changes, and then the files."""
    yield from (f"cargo:rerun-if-changed={source}" for source in result.sources)
    manifest = Path(os.environ.get("CARGO_MANIFEST_DIR", ""), "Cargo.toml")
    text = manifest.read_text(encoding="utf-8") if result.dependencies and manifest.is_file() else ""
    for line in result.dependencies:
        if not re.search(rf"(?m)(^\s*|dependencies\.){line.split()[0]}\s*[]=.]", text):
            yield f"cargo:warning={ADD_DEPENDENCY}{line}"
    yield from (f"wrote {file}" for file in result.files)


def migration(result: "Migration") -> Lines:
    if result.others:
        _note(f"{len(result.others)} other tensors, such as {quoted(result.others[0])}, were copied as they are")
    yield result.file


def fetched(result: Fetched) -> Lines:
    yield result.file


def cache(result: Cache) -> Lines:
    yield f"{result.folder}: {result.bytes / 2**20:,.0f} MB"


def crate(result: "Crate") -> Lines:
    if result.untested:
        _note(f"the crate's test only runs the model, since {' '.join(result.untested.split())}")
    for weakness in result.weaknesses[:MOST_SHAPES]:
        warning = f"warning: the crate's test proves little, since {weakness}; typical --inputs may help"
        print(printable(warning), file=sys.stderr)
    modules = f", with the modules {', '.join(result.modules)}," if result.modules else ""
    yield f"Wrote the crate {result.name}{modules} to {result.folder}. In that folder:"
    yield f"  cargo run --release --example {result.example}"
    yield "  cargo test --release"


def _shapes(shapes: Mapping[str, list[int]]) -> str:
    entries = [f"{name} {shape}" for name, shape in shapes.items()]
    if len(entries) > MOST_SHAPES:
        entries[MOST_SHAPES:] = ["..."]
    return ", ".join(entries) or "no inputs"


def verification(result: "Verification") -> Lines:
    for (graph, kernels), own in groupby(result.checks, lambda check: (check.graph, check.kernels)):
        yield f"{graph}{', w' if graph else 'W'}ith{'' if kernels else 'out'} the kernels:"
        for _, checks in groupby(own, lambda check: (id(check.shapes), check.step)):
            yield from (f"  {line}" for line in _call(list(checks)))
    if found := result.divergence:
        yield f"The first node that differs is {quoted(found.node)} ({found.operator}): {found.problem}"
        if found.line:
            yield f"Line {found.line} of the Rust that is generated with --{'' if found.kernels else 'no-'}kernels:"
            yield from (f"  {line}" for line in found.code.splitlines())
        yield f"A small model that shows it, with its inputs, is in {found.reproducer}"
    yield from (f"The check does not reach {part}." for part in result.unreached[:MOST_ROWS])
    if result.passed and any(check.unsteady for check in result.checks):
        yield "Every inner value on which onnxruntime is steady agrees; the undecided outputs cannot be compared."
    else:
        yield "The model agrees with onnxruntime." if result.passed else "The model differs from onnxruntime."


def _call(checks: list["Check"]) -> Lines:
    """Many outputs that agree share a line."""
    yield f"step {checks[0].step}: " * bool(checks[0].step) + _shapes(checks[0].shapes)
    agreeing = [check for check in checks if not check.problem]
    are_many = len(agreeing) > MOST_OUTPUTS
    for check in [check for check in checks if check.problem or not are_many][:MOST_ROWS]:
        yield f"  {check.output or 'forward'}: {check.problem or f'agrees, largest error {check.largest_error:.2g}'}"
        if check.unsteady:
            yield "    undecided: onnxruntime differs from itself as much when its numbers change in their last bits"
    if are_many:
        yield f"  {len(agreeing)} outputs agree, largest error {max(check.largest_error for check in agreeing):.2g}"


def benchmark(result: "Benchmark") -> Lines:
    yield _shapes(result.shapes)
    yield f"{'':12}" + "".join(
        f"{heading:>10}" for heading in ("load ms", "first ms", "p50 ms", "p90 ms", "p99 ms", "peak MB", "calls")
    )
    for name, t in (("Burn", result.burn), ("onnxruntime", result.onnxruntime)):
        times = "".join(f"{ms:10.3f}" for ms in (t.load_ms, t.first_ms, t.p50_ms, t.p90_ms, t.p99_ms))
        yield f"{name:12}{times}{'-' if t.peak_mb is None else round(t.peak_mb):>10}{t.calls:10}"
    yield f"A call takes {result.ratio:.2f} times onnxruntime's time with its {result.provider}."
    if steps := result.generation:
        speeds = (
            f"{steps.burn_per_second:,.1f} {steps.unit} a second, and onnxruntime {steps.onnxruntime_per_second:,.1f}"
        )
        yield f"Over {steps.count} {steps.unit} from an empty state, Burn makes {speeds}."
    for row in result.profile[:MOST_ROWS]:
        yield f"{row.share:6.1%}{row.ms:10.3f} ms  {row.operation:16}{row.layer}"


def inspection(result: "Inspection") -> Lines:
    def counts(entries: Mapping[str, int]) -> str:
        return ", ".join(f"{name} {count}" for name, count in entries.items()) or "none"

    yield f"{result.model}: {result.parameters:,} parameters"
    yield f"Opsets: {counts(result.opsets)}"
    yield f"Operators: {counts(result.operators)}"
    if result.modules is None:
        yield from str(UnsupportedModelError(result.model, result.blockers)).splitlines()
        return
    yield f"Multiply-adds in a call: {result.multiply_adds}"
    yield f"Bytes of tensors at a call's peak, besides the weights: {result.peak_bytes}"
    yield f"Fusions: {counts(result.fusions)}"
    sections = {
        "Inputs": [f"{name}: {type}" for name, type in result.inputs.items()],
        "Outputs": [f"{name}: {type}" for name, type in result.outputs.items()],
        "State": result.state_pairs(),
        "Fusions narrowly missed": result.missed_fusions,
        "Tensors read back from the device": result.read_backs,
        "Signature": [result.signature],
    }
    for heading, rows in sections.items():
        if rows:
            yield f"{heading}:"
        yield from (f"  {row}" for row in rows[:MOST_ROWS])
        if len(rows) > MOST_ROWS:
            yield f"  and {len(rows) - MOST_ROWS} more"
    yield "Modules:"
    yield from _tree(result.modules, "  ")


def _tree(part: "Part", indent: str) -> Lines:
    repeats = f"{part.instances} x " if part.instances > 1 else ""
    yield f"{indent}{part.name}: {repeats}{part.type} ({part.parameters:,})"
    for inner in part.parts[:MOST_ROWS]:
        yield from _tree(inner, indent + "  ")
    if len(part.parts) > MOST_ROWS:
        yield f"{indent}  and {len(part.parts) - MOST_ROWS} more"
