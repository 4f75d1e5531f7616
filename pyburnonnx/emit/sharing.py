"""Finds the weights that are equal, so that a file holds each of them once."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pyburnonnx.emit.burnpack import ALIGNMENT, bytes_of
from pyburnonnx.ir.dtypes import Array, DType
from pyburnonnx.progress import note

SAMPLED = 16  # elements along each axis
LARGE_TRANSPOSE = 2**24  # bytes
NOTHING = np.empty(0, np.uint8)


@dataclass(frozen=True)
class Original:
    key: str
    transposed: bool


def originals(weights: Mapping[str, Array], transposing: bool = True) -> dict[str, Original]:
    """For each weight that repeats another bit for bit, the one to keep.

    Of a matrix and its transpose the taller is kept: it may be a table, whose rows are read one at a time.
    """
    alike: dict[object, list[str]] = {}
    for key in sorted(weights, key=lambda key: (_is_wide(weights[key]), key)):
        if (array := weights[key]).nbytes > ALIGNMENT:  # a smaller one takes less room than a link to it
            alike.setdefault(_outline(array), []).append(key)
    found: dict[str, Original] = {}
    for keys in (keys for keys in alike.values() if len(keys) > 1):
        kept: dict[object, str] = {}
        for key in keys:
            array = weights[key]
            if (contents := _digest(array)) in kept:
                found[key] = Original(kept[contents], transposed=False)
            elif transposing and array.ndim == 2 and (turned := _digest(array.T)) in kept:
                found[key] = Original(kept[turned], transposed=True)
            else:
                kept[contents] = key
    return found


def shared(weights: Mapping[str, Array], with_links: bool) -> tuple[dict[str, Array], dict[str, str]]:
    """The tensors to write, and for each other key the one whose bytes it has. Burn's own loader reads those.

    A link is an empty tensor named `KEY=ORIGINAL`, or `KEY=ORIGINAL'` for a transpose, by which the crate's loader
    shares the memory too. For a large transpose there is only the link.
    """
    found = originals(weights) if with_links else {}
    links = {f"{key}={original.key}" + "'" * original.transposed: NOTHING for key, original in found.items()}
    only_linked = [
        key for key, original in found.items() if original.transposed and weights[key].nbytes > LARGE_TRANSPOSE
    ]
    if only_linked:
        note(f"the file holds {only_linked[0]} only as a transpose; for Burn's `load_from`, use --load-strategy none")
    stored = {key: array for key, array in weights.items() if key not in only_linked}
    is_turned = any(original.transposed for original in found.values())
    repeats = found if with_links and not is_turned else originals(stored, transposing=False)
    copies = {key: original.key for key, original in repeats.items()}
    return {key: array for key, array in stored.items() if key not in copies} | links, copies


def _is_wide(array: Array) -> bool:
    return array.ndim == 2 and array.shape[0] < array.shape[1]


def _outline(array: Array) -> object:
    """Quick to compute, and the same for equal arrays, also if one is transposed."""
    sample = array[tuple(slice(None, None, size // SAMPLED + 1) for size in array.shape)]
    forms = {sample.tobytes(), sample.T.tobytes()} if array.ndim == 2 else {sample.tobytes()}
    return array.dtype, *sorted(array.shape), frozenset(forms)


def _digest(array: Array) -> object:
    digest = hashlib.sha256()
    for chunk in bytes_of(array, DType.of(array.dtype).on_device):
        digest.update(chunk)
    return array.shape, digest.digest()
