"""Inputs for a model: read from files, or made up so that onnxruntime accepts them."""

import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import ArrayLike
from onnx import numpy_helper

from pyburnonnx.compiler import Conversion
from pyburnonnx.errors import ReferenceRunError, UsageError, printable, quoted
from pyburnonnx.ir.dtypes import STRING
from pyburnonnx.ir.program import Port
from pyburnonnx.parity.compare import EXACT, compare
from pyburnonnx.parity.reference import Reference
from pyburnonnx.parity.sample_strings import made_up_words
from pyburnonnx.parity.values import ModelValue, Values, shape_of

Inputs = Values
LENGTHS = (8, 32, 13, 64, 48, 128, 256, 512, 576, 1, 2, 3, 4, 16, 224, 1024)  # tried in turn for sizes that vary
SMALLEST_IMAGE = 48  # a smaller one can shrink to less than a pooling window, for which ONNX defines no result
MOST_ELEMENTS = 2**24  # of an input that is made up
PLAIN_IDS = 16  # below the size of any vocabulary
SAMPLE_RATE = 16000
NUDGE = np.float32(1 + 2**-21)


def read_inputs(path: Path, ports: Sequence[Port]) -> list[Inputs]:
    """From a `.npz` file, a folder of `input_N.pb` files, or a folder of such folders."""
    try:
        if not path.is_dir():
            with np.load(path) as archive:
                return [dict(archive)]
        folders = sorted(path.glob("test_data_set_*")) or [path]
        return [
            {port.name: read_proto(folder / f"input_{k}.pb", port) for k, port in enumerate(ports)}
            for folder in folders
        ]
    except OSError as error:
        raise UsageError(f"cannot read {printable(str(error.filename or path))}: {error.strerror}") from error
    except (ValueError, TypeError, EOFError, DecodeError, zipfile.BadZipFile) as error:
        raise UsageError(f"{printable(str(path))} is neither a .npz file of arrays nor ONNX test data") from error


def read_proto(file: Path, port: Port) -> ModelValue:
    """One value of ONNX test data."""
    match port.wrappers:
        case ("optional", *_):
            return numpy_helper.to_optional(onnx.OptionalProto.FromString(file.read_bytes()))
        case ("sequence",):
            return numpy_helper.to_list(onnx.SequenceProto.FromString(file.read_bytes()))
    return numpy_helper.to_array(onnx.load_tensor(file))


def with_results(
    given: Sequence[Inputs], conversion: Conversion, reference: Reference, count: int
) -> list[tuple[Inputs, Inputs]]:
    """Inputs with onnxruntime's outputs. What `given` leaves out is made up, in up to `count` sizes."""
    ports, samples = conversion.program.inputs, []
    for partial in given or [{}]:
        for name in partial.keys() - {port.name for port in ports}:
            raise UsageError(
                f"the model has no input {quoted(name)}; it has: {', '.join(quoted(p.name) for p in ports)}"
            )
        found, failure = list[tuple[Inputs, Inputs]](), ReferenceRunError("its inputs are too large")
        for attempt, inputs in enumerate(_candidates(conversion, partial)):
            try:
                found.append((inputs, reference.run(inputs)))
            except ReferenceRunError as error:
                failure = failure if attempt else error
            if len(found) == count:
                break
        if not found:
            needed = [f"{quoted(port.name)} ({printable(str(port))})" for port in ports if port.name not in partial]
            if not needed:
                raise failure
            advice = f"no valid inputs could be made up; supply with --inputs: {', '.join(needed)}"
            raise ReferenceRunError(f"{failure}\n{advice}")
        samples += found
    return samples


def made_up(conversion: Conversion, given: Inputs) -> Inputs:
    """`given`, completed without asking onnxruntime."""
    for inputs in _candidates(conversion, given):
        return inputs
    raise UsageError("the model's inputs are too large to make up; supply them with --inputs")


def check_repeatable(sample: tuple[Inputs, Inputs], conversion: Conversion, reference: Reference) -> None:
    """Refuse a model whose results differ from one run to the next."""
    inputs, outputs = sample
    if any(compare(again, outputs[name], EXACT).problem for name, again in reference.run(inputs).items()):
        levels = [quoted(port.name) for port in conversion.program.inputs if port.dtype.is_float]
        advice = f"; with --inputs, supply values of {', '.join(levels)} that turn the noise off" if levels else ""
        raise ReferenceRunError(f"the model draws random numbers, so no two runs agree{advice}")


def nudged(inputs: Inputs) -> Inputs:
    """With each f32 changed in its last bits."""
    floats = {name: x for name, x in inputs.items() if isinstance(x, np.ndarray) and x.dtype == np.float32}
    return inputs | {name: np.asarray(x * NUDGE) for name, x in floats.items()}


def _table_sizes(conversion: Conversion) -> dict[str, int]:
    """For each input that indexes a table, the number of its rows."""
    graph = conversion.model.graph
    lookups = [
        op.reads()
        for op in graph.operations
        if op.op == "Gather" and not op.attributes.get("axis") and len(op.reads()) == 2
    ]
    return {indices: len(graph.initializers[table]) for table, indices in lookups if table in graph.initializers}


def _candidates(conversion: Conversion, given: Inputs) -> Iterator[Inputs]:
    """`given`, completed in one size after another."""
    ports, tables, graph = conversion.program.inputs, _table_sizes(conversion), conversion.model.graph
    random, seen = np.random.default_rng(0), set[str]()
    known = {
        dim: size
        for port in ports
        if port.name in given and not port.wrappers
        for dim, size in zip(port.shape, shape_of(given[port.name]))
    }
    known.pop("", None)
    images = [port for port in ports if port.name not in given and len(port.shape) == 4 and port.shape[1] in (1, 3)]
    least = SMALLEST_IMAGE * any(isinstance(port.shape[3], str) for port in images)
    for batches in (1, 2), (1,):
        for attempt, length in enumerate(length for length in LENGTHS if length >= least):
            batch = batches[attempt % len(batches)]
            shapes = {port.name: _shape(port, known, batch, length) for port in ports if port.name not in given}
            fits = all(np.prod(shape, dtype=float) <= MOST_ELEMENTS for shape in shapes.values())
            if fits and str(shapes) not in seen:
                seen.add(str(shapes))
                yield given | {
                    port.name: made_up_words(port, shapes[port.name], graph, random)
                    if port.keys or port.dtype is STRING
                    else _made_up(port, shapes[port.name], length, tables, random)
                    for port in ports
                    if port.name in shapes
                }


def _shape(port: Port, known: Mapping[int | str, int], batch: int, length: int) -> list[int]:
    """The first size that varies counts as the batch, unless its name or its place says otherwise."""
    first = next((axis for axis, dim in enumerate(port.shape) if isinstance(dim, str)), 0)

    def size(axis: int, dim: int | str) -> int:
        if isinstance(dim, int):
            return dim
        if dim in known:
            return known[dim]
        if "past" in dim:
            return length if "+" in dim else 0
        if "batch" in dim.lower():
            return batch
        is_length = re.search("seq|len|time|frame|sample|height|width", dim, re.IGNORECASE)
        is_unnamed = not dim.strip("?")
        return batch if axis == first and not is_length and (axis == 0 or is_unnamed) else length

    return [size(axis, dim) for axis, dim in enumerate(port.shape)]


def _made_up(
    port: Port, shape: list[int], length: int, tables: Mapping[str, int], random: np.random.Generator
) -> ModelValue:
    """Values that suit what the input's name suggests."""
    words, count = set(re.findall("[a-z]+", port.name.lower())), int(np.prod(shape))
    values: ArrayLike
    if "mask" in words or words & {"speed", "scale", "scales", "temperature"}:
        values = np.ones(shape)
    elif port.dtype.is_float:
        values = random.standard_normal(shape)
    elif not port.dtype.is_int:
        values = random.integers(0, 2, shape) * ("cache" not in words)
    elif words & {"sr", "rate"}:
        values = np.full(shape, SAMPLE_RATE)
    elif words & {"len", "lens", "length", "lengths"}:
        values = np.full(shape, length)
    elif words & {"position", "positions"} and shape and count:
        values = np.broadcast_to(np.arange(shape[-1]), shape)
    else:
        values = random.integers(0, tables.get(port.name, 2 if words & {"type", "segment"} else PLAIN_IDS), shape)
    array = np.asarray(values).astype(port.dtype.numpy)
    return [array, array] if "sequence" in port.wrappers else array
