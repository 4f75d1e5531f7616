"""Carries the weights of one graph over.

Both converters convert the model as it is, and again with marked weights. A tensor that is the same on both sides in
both runs is one weight. What only one side folds goes back into the model, which is converted once more.
"""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from pyburnonnx.compiler import Conversion, convert
from pyburnonnx.errors import MigrationError, PyBurnOnnxError, quoted
from pyburnonnx.ir.dtypes import Array, DType
from pyburnonnx.migration import marking
from pyburnonnx.migration.converter import OldConverter
from pyburnonnx.migration.pairing import ROUNDING, Carried, Sample, carry, differing, in_proportion
from pyburnonnx.progress import report
from pyburnonnx.settings import LoadStrategy

Weights = Mapping[str, Array]
Samples = Mapping[str, Sample]

MOST_NAMED = 5


def migrated(trained: Weights, old: Weights, converter: OldConverter, file: Path, conversion: Conversion) -> Weights:
    """`old` is what the old converter makes of the model in `file`, and `trained` has the same keys."""
    new, model = _weights(conversion), marking.whole_model(file)
    constants = marking.values_of(model)
    size = sum(x.nbytes for x in constants.values())
    sources, targets, marks = _samples(old, old), _samples(new, new), dict[str, Array]()
    report("converting the model with marked weights")
    # Marks are of use only if they change no key. Without any, equal contents are all that pairs two tensors.
    for tried in marking.ways_to_mark(model, constants):
        marked = marking.with_values(model, tried)
        with suppress(PyBurnOnnxError):
            marked_new = _weights(convert(marked, conversion.settings))
            marked_old = converter.convert_message(marked, size, file.name).tensors
            if (_outline(marked_old), _outline(marked_new)) == (_outline(old), _outline(new)):
                sources, targets, marks = _samples(old, marked_old), _samples(new, marked_new), tried
                break
    report("pairing the weights")
    direct = carry(sources, trained, targets)
    is_stale = any(x.has_marks for key, x in targets.items() if key not in direct.whole)
    if not (is_stale or _left_behind(trained, old, direct)):
        return {**new, **direct.values}
    originals = _samples(constants, constants | marks)
    into_model = carry(sources, trained, originals)
    folded = _left_behind(trained, old, direct, into_model)
    factors = {place: originals[place] for place in marks}
    changed = marking.with_values(model, into_model.values | _unfolded(folded, sources, trained, factors))
    if folded:  # only the old converter can tell whether the unfolded values are right
        again = converter.convert_message(changed, size, file.name).tensors
        if lost := [key for key in folded if not _is_close(again.get(key), trained[key])]:
            raise _cannot_hold(lost, conversion)
    refolded = convert(changed, conversion.settings)
    if _code(refolded) != _code(conversion):
        raise _cannot_hold(_left_behind(trained, old, direct) or list(trained), conversion)
    return {**_weights(refolded), **{key: direct.values[key] for key in direct.whole}}


def _unfolded(keys: list[str], sources: Samples, trained: Weights, constants: Samples) -> dict[str, Array]:
    """New values for the constants that the old converter has multiplied by fixed numbers, to give these keys."""
    candidates = ((key, place) for key in keys for place, x in constants.items() if x.plain.size <= trained[key].size)
    values = ((place, in_proportion(sources[key], trained[key], constants[place])) for key, place in candidates)
    return {place: value for place, value in values if value is not None}


def _is_close(found: Array | None, wanted: Array) -> bool:
    return found is not None and found.shape == wanted.shape and np.allclose(found, wanted, ROUNDING, 0)


def _weights(conversion: Conversion) -> Weights:
    """As a file holds them."""
    weights = conversion.source.weights().items()
    return {key: np.atleast_1d(x).astype(DType.of(x.dtype).on_device.numpy, copy=False) for key, x in weights}


def _outline(weights: Weights) -> dict[str, tuple[int, ...]]:
    return {key: array.shape for key, array in weights.items()}


def _samples(plain: Weights, marked: Weights) -> dict[str, Sample]:
    return {key: Sample(array, marked[key]) for key, array in plain.items()}


def _left_behind(trained: Weights, old: Weights, *ways: Carried) -> list[str]:
    """The keys with an element that was trained, and that none of the ways has carried."""

    def is_left(key: str) -> bool:
        used = [way.used[key] for way in ways if key in way.used]
        return not any(map(np.all, used)) and bool((differing(trained[key], old[key]) > np.any(used, 0)).any())

    return list(filter(is_left, trained))


def _code(conversion: Conversion) -> str:
    """Without its header, which names the file."""
    return conversion.rust(strategy=LoadStrategy.NONE, named_values=False).partition("\n")[2]


def _cannot_hold(keys: list[str], conversion: Conversion) -> MigrationError:
    names = ", ".join(map(quoted, keys[:MOST_NAMED])) + (
        f" and {len(keys) - MOST_NAMED} more" if keys[MOST_NAMED:] else ""
    )
    ways = "go on converting with the command after --from"
    if conversion.settings.simplify:
        ways = f"migrate and convert with --no-simplify, which folds less, or {ways}"
    return MigrationError(f"the new code has no place for the trained values of {names}; to keep them, {ways}")
