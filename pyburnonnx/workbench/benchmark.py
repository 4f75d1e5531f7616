"""Times a compiled model beside onnxruntime."""

import os
import pickle
import re
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from pyburnonnx.compiler import Conversion, convert
from pyburnonnx.errors import ReferenceRunError, printable
from pyburnonnx.frontend.load import ModelSource
from pyburnonnx.ir.graph import Effect, Node
from pyburnonnx.ir.ops import Helper
from pyburnonnx.ir.program import Program
from pyburnonnx.ir.values import Tensor
from pyburnonnx.parity.cargo import require_cargo
from pyburnonnx.parity.compiled import CompiledModel, Measurement, compile_one
from pyburnonnx.parity.given import GivenInputs, given_inputs
from pyburnonnx.parity.reference import ON_CPU, Reference
from pyburnonnx.parity.values import Values, shape_of
from pyburnonnx.progress import report
from pyburnonnx.settings import Backend, Settings
from pyburnonnx.workbench import stepping
from pyburnonnx.workbench.scenarios import Planner

FEWEST_CALLS = 3


@dataclass
class Timing:
    load_ms: float
    first_ms: float  # from the start of loading to the first result
    calls: int
    p50_ms: float
    p90_ms: float
    p99_ms: float
    peak_mb: float | None  # where the system tells

    @staticmethod
    def of(load_seconds: float, first_seconds: float, call_seconds: list[float], peak_bytes: int | None) -> "Timing":
        p50, p90, p99 = map(float, np.percentile(call_seconds, [50, 90, 99]) * 1e3)
        load_ms, first_ms = load_seconds * 1e3, (load_seconds + first_seconds) * 1e3
        return Timing(load_ms, first_ms, len(call_seconds), p50, p90, p99, peak_bytes and peak_bytes / 2**20)


@dataclass
class LayerTime:
    layer: str  # with `*` for the numbers of blocks that repeat
    operation: str
    ms: float  # in one call, over all repeats
    share: float


@dataclass
class Generation:
    """Steps from an empty state, each of which takes the state of the one before."""

    unit: str  # "tokens" for a model with a cache, or else "steps"
    count: int  # in each row of the batch
    burn_per_second: float
    onnxruntime_per_second: float


@dataclass
class Benchmark:
    shapes: dict[str, list[int]]
    burn: Timing
    onnxruntime: Timing
    ratio: float  # of the medians
    profile: list[LayerTime]
    provider: str = ON_CPU  # on which onnxruntime ran
    generation: Generation | None = None  # of a model with state


def bench(
    source: ModelSource, settings: Settings, inputs: GivenInputs, backend: Backend, seconds: float, profile: bool
) -> Benchmark:
    conversion = convert(source, settings)
    require_cargo()
    given = given_inputs(inputs, [conversion])[0][0]
    feed = Planner(source, conversion).typical(given, Reference(source)).inputs
    model = compile_one(conversion, backend, optimised=True)
    measured = _measure(model, feed, seconds)
    burn = Timing.of(measured.load_seconds, measured.first_seconds, measured.call_seconds, measured.peak_bytes)
    report("timing onnxruntime")
    reference, provider = _time_onnxruntime_apart(source, feed, seconds, backend)
    generation = _generate(model, conversion.program, source, backend, feed, seconds)
    layers = _profile(conversion, backend, feed, seconds) if profile else []
    shapes = {name: shape_of(value) for name, value in feed.items()}
    return Benchmark(shapes, burn, reference, burn.p50_ms / reference.p50_ms, layers, provider, generation)


def _measure(model: CompiledModel, feed: Values, seconds: float) -> Measurement:
    report("timing the model")
    measured = model.measure(feed, max(seconds, 1e-9))
    model.close()
    measured.check()
    return measured


def _generate(
    model: CompiledModel, program: Program, source: ModelSource, backend: Backend, feed: Values, seconds: float
) -> Generation | None:
    """Both take as many steps as onnxruntime does in the time."""
    if not stepping.can_step(program):
        return None
    report("stepping through the state")
    reference, theirs = Reference(source, optimised=True, on_gpu=backend is not Backend.FLEX), list[float]()
    reference.run(feed)
    for spent, _ in stepping.step_onnxruntime(program, reference, feed):
        theirs.append(spent)
        if len(theirs) >= FEWEST_CALLS and sum(theirs) > seconds:
            break
    del reference  # with its threads
    if not theirs:
        return None
    steps = list(islice(stepping.step_inputs(program, feed), len(theirs)))
    ours = model.time_steps(stepping.batch_size(program, feed), steps)
    unit = "tokens" if stepping.has_cache(program) else "steps"
    return Generation(unit, len(steps), len(ours) / sum(ours), len(theirs) / sum(theirs))


def call_seconds(call: Callable[[], object], seconds: float) -> list[float]:
    """Of each call, after one that is not timed."""
    call()
    deadline, calls = time.perf_counter() + seconds, list[float]()
    while len(calls) < FEWEST_CALLS or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        calls.append(time.perf_counter() - start)
    return calls


def process_memory(field: str) -> int | None:
    status = Path("/proc/self/status")
    found = re.search(rf"{field}:\s*(\d+) kB", status.read_text()) if status.exists() else None
    return int(found[1]) * 1024 if found else None


def _time_onnxruntime_apart(*arguments: object) -> tuple[Timing, str]:
    """In a process of its own, so that its memory can be told from ours.

    One from `multiprocessing` would run the caller's script again, and outlast Ctrl-C.
    """
    command = [sys.executable, "-P", "-c", f"from {__name__} import _answer; _answer()"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(command, input=pickle.dumps(arguments), capture_output=True, env=environment)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2] or f"status {done.returncode}"
        raise ReferenceRunError(f"cannot time onnxruntime: {printable(cause)}")
    timing, provider = pickle.loads(done.stdout)
    return timing, provider


def _answer() -> None:
    with redirect_stdout(sys.stderr):  # onnxruntime prints when it falls back on the CPU
        result = _time_onnxruntime(*pickle.load(sys.stdin.buffer))
    pickle.dump(result, sys.stdout.buffer)


def _time_onnxruntime(source: ModelSource, feed: Values, seconds: float, backend: Backend) -> tuple[Timing, str]:
    before, start = process_memory("VmRSS"), time.perf_counter()
    reference = Reference(source, optimised=True, on_gpu=backend is not Backend.FLEX)
    loaded = time.perf_counter()
    reference.run(feed)
    first_seconds = time.perf_counter() - loaded
    calls = call_seconds(lambda: reference.run(feed), seconds)
    peak = process_memory("VmHWM")
    return Timing.of(loaded - start, first_seconds, calls, peak and before and peak - before), reference.provider


def _profile(conversion: Conversion, backend: Backend, feed: Values, seconds: float) -> list[LayerTime]:
    labels: list[tuple[str, str]] = []

    def add_ticks(program: Program) -> None:
        nodes, program.body.nodes = program.body.nodes, []
        for node in nodes:
            program.body.nodes.append(node)
            if tensors := [x for x in node.outputs if isinstance(x, Tensor) and x.is_on_device]:
                program.body.nodes.append(Node(Helper("tick", (len(labels), tensors[0]), Effect.REPORTS), []))
                scope = node.origin.scope if node.origin else ()
                labels.append((".".join("*" if part.isdigit() else part for part in scope), node.op.name))

    model = compile_one(convert(conversion.model, conversion.settings, flat=add_ticks), backend, optimised=True)
    measured = _measure(model, feed, seconds)
    totals = defaultdict[tuple[str, str], float](float)
    for k, spent in measured.ticks.items():
        totals[labels[k]] += spent
    calls, whole = len(measured.call_seconds), sum(totals.values())
    slowest_first = sorted(totals, key=totals.__getitem__, reverse=True)
    return [LayerTime(*label, totals[label] * 1e3 / calls, totals[label] / whole) for label in slowest_first]
