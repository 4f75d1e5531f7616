"""Rewrites a stored weights file for the code that this version generates."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pyburnonnx.emit import burnpack, sharing
from pyburnonnx.emit.mark import flags_of, joint_mark
from pyburnonnx.errors import MigrationError, OutputError, printable, quoted
from pyburnonnx.files import write_files
from pyburnonnx.ir.dtypes import Array
from pyburnonnx.migration.advice import how_to_name_the_converter
from pyburnonnx.migration.converter import OldConverter
from pyburnonnx.migration.graphs import Weights, migrated
from pyburnonnx.progress import report
from pyburnonnx.settings import VERSION, Settings
from pyburnonnx.several import convert_each
from pyburnonnx.workbench.crates import module_names


@dataclass
class Migration:
    file: str
    weights: int
    others: list[str]  # the keys that are not the model's, which were copied as they are


def migrate_file(old: Path, files: Sequence[Path], new: Path, command: str | None, settings: Settings) -> Migration:
    if new.exists() or new.is_symlink():
        raise OutputError(f"{printable(str(new))} exists already; name a new file")
    stored = burnpack.read(old)
    if command is None:
        raise MigrationError(how_to_name_the_converter(old, stored.metadata, settings))
    others, weights = dict(stored.tensors), dict[str, Array]()
    conversions = dict(zip(module_names(files), convert_each(files, settings)))
    marks = {module: conversion.weights_mark for module, conversion in conversions.items()}
    mark = joint_mark(marks) if len(files) > 1 else next(iter(marks.values()))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        converter = OldConverter(command, Path(scratch))
        for file, (module, conversion) in zip(files, conversions.items()):
            report("converting the model with the old converter")
            untrained = converter.convert(file)
            prefix = f"{module}." if len(files) > 1 else _prefix(stored.tensors, untrained.tensors)
            if not prefix and len({x.metadata["mark"] for x in (stored, untrained) if "mark" in x.metadata}) > 1:
                raise _does_not_fit(old, "it is marked as the weights of another model, or of other settings")
            trained = _taken(others, prefix, untrained.tensors, old)
            own = migrated(trained, untrained.tensors, converter, file, conversion)
            weights |= {prefix + key: array for key, array in own.items()}
        tensors, copies = sharing.shared(weights | others, with_links=False)
        write = partial(burnpack.write, weights=tensors, copies=copies, mark=mark, flags=flags_of(settings))
        write_files({new: partial(write, precision=settings.weights, producer=f"pyburnonnx {VERSION} migrate")})
    return Migration(str(new), len(weights), list(others))


def _prefix(stored: Weights, own: Weights) -> str:
    """The path of the model in the user's own module, if that was saved as a whole."""
    longest = max(own, key=len, default="")
    starts = {key.removesuffix(longest) for key in stored if longest and key.endswith(f".{longest}")}
    fitting = sorted(start for start in starts if all(start + key in stored for key in own))
    if own.keys() <= stored.keys() or not fitting:
        return ""
    if len(fitting) > 1:
        places = " and ".join(map(quoted, fitting))
        raise MigrationError(
            f"the file has this graph's keys under {places}; name all graphs of the model, or save each apart"
        )
    return fitting[0]


def _taken(stored: dict[str, Array], prefix: str, untrained: Weights, file: Path) -> Weights:
    """Removes the graph's weights from `stored`."""
    for key, array in untrained.items():
        if prefix + key not in stored:
            raise _does_not_fit(file, f"it lacks {quoted(prefix + key)}")
        if (shape := stored[prefix + key].shape) != (array.shape or (1,)):
            raise _does_not_fit(
                file, f"{quoted(prefix + key)} has the shape {list(shape)}, and not {list(array.shape)}"
            )
    trained = {key: stored.pop(prefix + key) for key in untrained}
    for key in (key for key in stored if key.startswith(prefix)):
        raise _does_not_fit(file, f"it has {quoted(key)} too")
    return trained


def _does_not_fit(file: Path, reason: str) -> MigrationError:
    advice = "give --from the converter that wrote its keys, with the same settings and model"
    return MigrationError(f"{printable(str(file))} does not fit what the old converter writes: {reason}; {advice}")
