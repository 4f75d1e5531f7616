"""The manual's tables of time and memory: `python benchmarks/tables.py FOLDER... [--no-plain]`.

A folder is a case in the layout of ONNX's test data, or holds such cases. OpenVINO takes part if it is installed.
"""

import json
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean, median
from typing import Annotated

import typer

from pyburnonnx import PyBurnOnnxError
from pyburnonnx.compiler import Conversion, convert
from pyburnonnx.modelgen import settings_from
from pyburnonnx.parity.compare import Tolerance, compare
from pyburnonnx.parity.compiled import CompiledModel, compile_one
from pyburnonnx.parity.given import read_proto, read_test_data
from pyburnonnx.parity.reference import Reference, thread_count
from pyburnonnx.parity.values import Values
from pyburnonnx.workbench.benchmark import call_seconds, process_memory

TURNS = 3  # the contestants take turns, so that a busy spell of the machine hits all of them
ONNXRUNTIME, OPENVINO, KERNELS, PLAIN = "onnxruntime", "OpenVINO", "Kernels", "Plain Burn"
Turn = Callable[[float], tuple[list[float], int | None]]  # from its length, to the calls' seconds and the peak bytes


@dataclass
class Result:
    name: str
    file_mb: float
    ms: dict[str, float] = field(default_factory=dict)
    mb: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)


@cache
def load_peer(name: str, model: Path) -> tuple[Callable[[Values], object], int | None]:
    """Its call, and the memory that the process held before it had the model."""
    if name == ONNXRUNTIME:
        before = process_memory("VmRSS")
        return Reference(model, optimised=True).run, before
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]  # its converter reports each import
    import openvino

    before, threads = process_memory("VmRSS"), thread_count() or os.cpu_count()
    options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
    return openvino.Core().compile_model(model, "CPU", options).create_infer_request().infer, before


def peer_turn(name: str, model: Path, feed: Values, seconds: float) -> tuple[list[float], int | None]:
    call, before = load_peer(name, model)
    calls, peak = call_seconds(lambda: call(feed), seconds), process_memory("VmHWM")
    return calls, peak and before and peak - before


def peer(name: str, model: Path, feed: Values, stack: ExitStack) -> Turn:
    """In a process of its own, so that its memory can be told."""
    pool = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
    pool.submit(peer_turn, name, model, feed, 0).result()
    return lambda seconds: pool.submit(peer_turn, name, model, feed, seconds).result()


def check(model: CompiledModel, case: Path, feed: Values) -> None:
    """Against the case's outputs, within the `rtol` and `atol` of its `data.json` if it has one."""
    limits = json.loads((case / "data.json").read_text()) if (case / "data.json").exists() else {}
    tolerance = Tolerance(limits["rtol"], 0, limits["atol"]) if {"rtol", "atol"} <= limits.keys() else None
    outputs = model.run(feed)
    for k, port in enumerate(model.outputs):
        expected = read_proto(case / "test_data_set_0" / f"output_{k}.pb", port)
        if problem := compare(outputs[port.name], expected, tolerance).problem:
            raise ValueError(f"output {k} is wrong: {problem}")


def ours(conversion: Conversion, case: Path, feed: Values, stack: ExitStack) -> Turn:
    model = compile_one(conversion, optimised=True)
    stack.callback(model.close)
    check(model, case, feed)

    def turn(seconds: float) -> tuple[list[float], int | None]:
        measured = model.measure(feed, max(seconds, 1e-9))
        return measured.call_seconds, measured.peak_bytes

    return turn


def measure(case: Path, contestants: list[str], seconds: float) -> Result:
    model = case / "model.onnx"
    files = (file for file in case.iterdir() if file.is_file())  # external weights too
    result, turns = Result(case.name, sum(file.stat().st_size for file in files) / 2**20), dict[str, Turn]()

    @cache
    def converted(kernels: bool) -> Conversion:
        return convert(model, settings_from({"kernels": kernels}))

    feed = read_test_data(case / "test_data_set_0", converted(True).program.inputs)[0]
    with ExitStack() as stack:
        for name in contestants:
            try:
                is_ours = name in (KERNELS, PLAIN)
                turns[name] = (
                    ours(converted(name == KERNELS), case, feed, stack) if is_ours else peer(name, model, feed, stack)
                )
            except (PyBurnOnnxError, RuntimeError, ValueError) as error:
                result.failures[name] = "wrong" if isinstance(error, ValueError) else "fails"
                print(f"{case.name}, {name}: {' '.join(str(error).split())[-300:]}", file=sys.stderr)
        rounds = [{name: turn(seconds / TURNS) for name, turn in turns.items()} for _ in range(TURNS)]
    for name in turns:
        result.ms[name] = median(call for taken in rounds for call in taken[name][0]) * 1e3
        if peak := rounds[0][name][1]:
            result.mb[name] = peak / 2**20
    return result


def number(x: float) -> str:
    return f"{x:,.0f}" if x >= 99.5 else f"{x:.1f}" if x >= 1 else f"{x:.2g}"


def table(
    rows: dict[str, dict[str, float]], results: list[Result], columns: list[str], bases: list[str]
) -> Iterator[str]:
    """In Markdown, with the kernels' figure over that in each of `bases`."""
    ratios = {
        base: {name: row[KERNELS] / row[base] for name, row in rows.items() if {KERNELS, base} <= row.keys()}
        for base in bases
    }
    yield f"| Model | {' | '.join([*columns, *(f'{KERNELS} / {base}' for base in bases)])} |"
    yield "|---" + "|--:" * (len(columns) + len(bases)) + "|"
    for result in results:
        row = rows[result.name]
        cells = [number(row[column]) if column in row else result.failures.get(column, "") for column in columns]
        cells += [f"{ratios[base][result.name]:.2f}" if result.name in ratios[base] else "" for base in bases]
        yield f"| {result.name} | {' | '.join(cells)} |"
    means = (f"**{geometric_mean(found.values()):.2f}**" if found else "" for found in ratios.values())
    yield f"| geometric mean {'| ' * len(columns)}| {' | '.join(means)} |"


def main(
    folders: Annotated[list[Path], typer.Argument(exists=True, file_okay=False)],
    seconds: Annotated[float, typer.Option(min=0, help="Of calls, for each contestant and case.")] = 3,
    plain: Annotated[bool, typer.Option(help="Time the code without the kernels too.")] = True,
) -> None:
    """Time each case beside onnxruntime and OpenVINO, and print tables in Markdown."""
    models = [
        model
        for folder in folders
        for pattern in ("model.onnx", "*/model.onnx")
        for model in sorted(folder.glob(pattern))
    ]
    if not models:
        raise typer.BadParameter("there is no model.onnx in these folders, or directly below them")
    peers = [ONNXRUNTIME, OPENVINO] if find_spec("openvino") else [ONNXRUNTIME]
    contestants, results = [*peers, KERNELS, *[PLAIN] * plain], []
    for case in (model.parent.resolve() for model in models):
        print(case.name, file=sys.stderr)
        try:
            results.append(measure(case, contestants, seconds))
        except PyBurnOnnxError as error:
            print(error, file=sys.stderr)
            results.append(Result(case.name, 0, failures={KERNELS: "fails"}))
    print("Median time of a call, in milliseconds.\n")
    print(*table({x.name: x.ms for x in results}, results, contestants, peers), sep="\n")
    print("\nPeak memory, in megabytes. That of onnxruntime and OpenVINO leaves out Python's own.\n")
    memory = {x.name: x.mb | {"File": x.file_mb} for x in results}
    print(*table(memory, results, ["File", *contestants], ["File"]), sep="\n")
    if any(name in result.failures for result in results for name in (KERNELS, PLAIN)):
        raise typer.Exit(1)


if __name__ == "__main__":
    typer.run(main)
