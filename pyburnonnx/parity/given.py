"""The inputs that a user gives: read as people save them, and refused if the model cannot take them."""

import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from pyburnonnx.compiler import Conversion
from pyburnonnx.emit.interface.module import needs_of_inputs
from pyburnonnx.errors import InputError, UsageError, printable, quoted
from pyburnonnx.ir.program import Port
from pyburnonnx.parity.conditions import Conditions
from pyburnonnx.parity.values import ModelValue, Values, shape_of, value_for

GivenInputs: TypeAlias = Path | Mapping[str, object] | None
UNNAMED = "arr_0"  # as `numpy.savez` calls an array without a name


def given_inputs(inputs: GivenInputs, conversions: Sequence[Conversion]) -> list[list[Values]]:
    """For each graph its sets of inputs, in its own types. A set may lack some; each graph gets the names it has."""
    graphs = [conversion.program.inputs for conversion in conversions]
    if isinstance(inputs, Path) and inputs.is_dir():
        if len(graphs) > 1:
            raise UsageError("ONNX test data fits one graph; for several, give the inputs by name in a .npz file")
        sets: Sequence[Mapping[str, object]] = read_test_data(inputs, graphs[0])
    else:
        sets = [_read_arrays(inputs) if isinstance(inputs, Path) else inputs or {}]
    named = [_named(given, conversions) for given in sets]
    return [[{p.name: value_for(p, own[p.name]) for p in ports if p.name in own} for own in named] for ports in graphs]


def read_test_data(folder: Path, ports: Sequence[Port]) -> list[Values]:
    """From a folder of `input_N.pb` files, or a folder of such folders."""
    sets = []
    for inner in sorted(folder.glob("test_data_set_*")) or [folder]:
        files = {inner / f"input_{k}.pb": port for k, port in enumerate(ports)}
        present = sorted(inner.glob("input_*.pb"))
        if ports and not present:
            raise InputError(f"{printable(str(inner))} holds no input_0.pb, so it is no ONNX test data")
        for file in (file for file in present if file not in files):
            raise InputError(f"{printable(str(file))} is one too many; the model takes {_listed(ports)}")
        with _reading(inner):
            sets.append({files[file].name: read_proto(file, files[file]) for file in present})
    return sets


def read_proto(file: Path, port: Port) -> ModelValue:
    """One value of ONNX test data."""
    match port.wrappers:
        case ("optional", *_):
            return numpy_helper.to_optional(onnx.OptionalProto.FromString(file.read_bytes()))
        case ("sequence",):
            return numpy_helper.to_list(onnx.SequenceProto.FromString(file.read_bytes()))
    return numpy_helper.to_array(onnx.load_tensor(file))


def check_limits(given: Values, conversion: Conversion, conditions: Conditions) -> None:
    """Refuse sizes, indices and prompts' masks that `try_forward` would, whatever the other inputs are."""
    ports, sizes = conversion.program.inputs, conditions.measured(given)
    arrays = {k: x for k, port in enumerate(ports) if isinstance(x := given.get(port.name), np.ndarray)}

    def refuse(input: int, has: str, should: str) -> InputError:
        return InputError(f"{described(ports[input], arrays[input])}{has}, but should {printable(should)}")

    for k, array in arrays.items():
        if (shape := conditions.shape(k, sizes)) != list(array.shape):
            raise refuse(k, "", f"be {ports[k].dtype} {shape}, to go with the other inputs")
    for condition in conditions.broken(sizes, conditions.limits):
        places = conditions.places(x.difference for x in condition[:1]) or sizes.keys()
        k = max(k for k in arrays if not conditions.places_of_input(k).isdisjoint(places))
        needs = " and ".join(needs_of_inputs(conversion.program, conversion.settings)[k])
        raise refuse(k, "", f"be {ports[k]} with {needs or 'sizes that fit together in the model'}")
    at = conditions.at(sizes)
    for limit in conversion.program.limits.indices:
        dims = [limit.least, limit.greatest, *(x.difference for x in limit.when)]
        if limit.computation is None and limit.blamed in arrays and conditions.places(dims) <= sizes.keys():
            least, greatest, indices = at.of(limit.least).item(), at.of(limit.greatest).item(), arrays[limit.blamed]
            if (
                conditions.holds(sizes, limit.when)
                and (wrong := indices[(indices < least) | (indices > greatest)]).size
            ):
                raise refuse(limit.blamed, f" with the index {wrong[0]}", f"have indices from {least} to {greatest}")
    for mask in conversion.program.limits.masks:
        dims = [mask.new, *(x.difference for x in mask.when)]
        if mask.input in arrays and conditions.places(dims) <= sizes.keys() and conditions.holds(sizes, mask.when):
            flags = arrays[mask.input]
            if at.of(mask.new) == flags.shape[1] and (flags[:, 1:] > flags[:, :-1]).any():
                raise refuse(mask.input, " with padding before a token", "have its padding on the right")


def described(port: Port, value: ModelValue) -> str:
    return f"input {quoted(port.name)} is {port.dtype} {shape_of(value)}"


def _read_arrays(file: Path) -> dict[str, object]:
    with _reading(file):
        if isinstance(loaded := np.load(file), np.ndarray):
            return {UNNAMED: loaded}
        with loaded:
            arrays = dict(loaded)
    if not arrays:
        raise InputError(f"{printable(str(file))} holds no array")
    return arrays


def _named(given: Mapping[str, object], conversions: Sequence[Conversion]) -> Mapping[str, object]:
    """An array without a name is for the only input, or the only one outside the state."""
    ports = {port.name: port for conversion in conversions for port in conversion.program.inputs}
    in_state = {c.program.inputs[x.input].name for c in conversions for x in c.program.state.values}
    if given.keys() == {UNNAMED} - ports.keys() != set():
        if len(names := ports.keys() - in_state) != 1:
            advice = "save the arrays by name, as in numpy.savez(file, name=array)"
            raise InputError(f"the array has no name, and the model takes {_listed([*ports.values()])}; {advice}")
        return {names.pop(): given[UNNAMED]}
    for name in (name for name in given if name not in ports):
        subject = "no graph has an input" if len(conversions) > 1 else "the model has no input"
        raise InputError(f"{subject} {quoted(name)}; it takes {_listed([*ports.values()])}")
    return given


def _listed(ports: Sequence[Port]) -> str:
    return ", ".join(f"{quoted(port.name)} ({printable(str(port))})" for port in ports) or "none"


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot read {printable(str(error.filename or path))}: {error.strerror}") from error
    except (ValueError, TypeError, EOFError, DecodeError, zipfile.BadZipFile) as error:
        kinds = "a .npz or .npy file of plain arrays nor ONNX test data"
        raise InputError(f"{printable(str(path))} is neither {kinds}") from error
