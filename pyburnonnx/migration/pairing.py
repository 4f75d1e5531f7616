"""Finds where the elements of one set of tensors lie in another, by their values, and carries trained values there."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from numpy.typing import NDArray

from pyburnonnx.emit.burnpack import bytes_of
from pyburnonnx.errors import MigrationError, quoted
from pyburnonnx.ir.dtypes import Array, DType

Mask = NDArray[np.bool_]

ROUNDING = 1e-6  # of a few operations in f32


@dataclass(frozen=True)
class Sample:
    """A tensor as it comes from the model itself, and from the model with marked weights."""

    plain: Array
    marked: Array

    @property
    def has_marks(self) -> bool:
        return not is_same(self.plain, self.marked)

    def transposed(self) -> "Sample":
        return Sample(self.plain.T, self.marked.T)

    def digest(self, dtype: np.dtype) -> bytes:
        digest = hashlib.sha256()
        for array in (self.plain, self.marked):
            for part in bytes_of(array, DType.of(dtype)):
                digest.update(part)
        return digest.digest()

    def codes(self) -> tuple[NDArray[np.uint64], Mask]:
        """One number for each element, and whether the element is marked."""
        plain, marked = (x.astype(np.float32).view(np.uint32).ravel() for x in (self.plain, self.marked))
        return np.stack([plain, marked], axis=1).view(np.uint64).ravel(), plain != marked


@dataclass
class Carried:
    values: dict[str, Array] = field(default_factory=dict)  # for the targets that have any source
    whole: set[str] = field(default_factory=set)  # the targets of which every element has one
    used: dict[str, Mask] = field(default_factory=dict)  # of each source, the elements that a target has


def is_same(a: Array, b: Array) -> bool:
    return not differing(a, b).any()


def differing(a: Array, b: Array) -> Mask:
    """For each element, in a flat array."""
    mask: Mask = ((a != b) & ((a == a) | (b == b))).ravel()  # NaN equals NaN
    return mask


def carry(sources: Mapping[str, Sample], trained: Mapping[str, Array], targets: Mapping[str, Sample]) -> Carried:
    """`trained` has the present values of the sources. Whole tensors are paired first, and then single elements."""
    carried = Carried()
    _carry_tensors(sources, trained, targets, carried)
    left = {key: x for key, x in targets.items() if key not in carried.whole and x.has_marks}
    if left and (unused := {key: x for key, x in sources.items() if key not in carried.used and x.has_marks}):
        _carry_elements(unused, trained, left, carried)
    return carried


def _carry_tensors(
    sources: Mapping[str, Sample], trained: Mapping[str, Array], targets: Mapping[str, Sample], carried: Carried
) -> None:
    kinds, alike = defaultdict[int, set[np.dtype]](set), defaultdict[bytes, list[str]](list)
    for key, source in sources.items():
        kinds[source.plain.size].add(source.plain.dtype)
        alike[source.digest(source.plain.dtype)].append(key)

    def sources_of(target: Sample) -> Iterator[tuple[str, bool]]:
        """Each with whether it is transposed. A file may hold floats in a narrower type."""
        own = DType.of(target.plain.dtype)
        for dtype in (x for x in kinds[target.plain.size] if DType.of(x).is_float == own.is_float):
            yield from ((key, False) for key in alike[target.digest(dtype)])
            if target.plain.ndim == 2 and min(target.plain.shape) > 1:
                yield from ((key, True) for key in alike[target.transposed().digest(dtype)])

    found = {key: dict(reversed(list(sources_of(target)))) for key, target in targets.items()}
    takers = defaultdict[frozenset[str], set[str]](set)
    for key, own in found.items():
        takers[frozenset(own)].add(key)

    @cache
    def is_trained(source: str) -> bool:
        return not is_same(trained[source], sources[source].plain)

    for key, own in found.items():
        target, others = targets[key], takers[frozenset(own)]
        if others == own.keys():  # the copies have kept their keys
            own = {key: own[key]}
        elif not target.has_marks and len(own) + len(others) > 2 and _is_uniform(target.plain):
            continue  # being zeros does not make two tensors the same weight
        shape = target.plain.shape
        values = {
            x: trained[x].reshape(shape[::-1]).T if turns else trained[x].reshape(shape) for x, turns in own.items()
        }
        if values:
            first, *copies = values
            if any(map(is_trained, own)) and not all(is_same(values[first], values[x]) for x in copies):
                raise _trained_apart(list(own))
            carried.values[key] = values[first].astype(target.plain.dtype, copy=False)
            carried.whole.add(key)
            carried.used |= {x: np.broadcast_to(True, trained[x].size) for x in own}


def _carry_elements(
    sources: Mapping[str, Sample], trained: Mapping[str, Array], targets: Mapping[str, Sample], carried: Carried
) -> None:
    """For weights that were cut, joined or reordered, as the gates of recurrent layers are."""
    keys, ends = list(sources), np.cumsum([x.plain.size for x in sources.values()])
    codes = np.concatenate([x.codes()[0] for x in sources.values()])
    values = np.concatenate([trained[key].ravel() for key in keys], dtype=np.float64)
    distinct, first, groups = np.unique(codes, return_index=True, return_inverse=True)
    is_taken = np.zeros(len(distinct), bool)
    for key, target in targets.items():
        wanted, is_marked = target.codes()
        places = np.searchsorted(distinct, wanted).clip(max=len(distinct) - 1)
        if (is_found := is_marked & (distinct[places] == wanted)).any():
            is_taken[places[is_found]] = True
            value = np.where(is_found, values[first[places]], target.plain.ravel())
            carried.values[key] = value.astype(target.plain.dtype).reshape(target.plain.shape)
            carried.whole |= {key} if is_found.all() else set()
    for place in np.flatnonzero(is_taken[groups] & differing(values, values[first[groups]]))[:1]:
        raise _trained_apart([keys[k] for k in np.searchsorted(ends, [first[groups[place]], place], "right")])
    carried.used |= dict(zip(keys, np.split(is_taken[groups], ends[:-1])))


def in_proportion(source: Sample, trained: Array, constant: Sample) -> Array | None:
    """If each element of `source` is a multiple of one of `constant`, the constant that gives the trained values."""
    with np.errstate(all="ignore"):
        ratios, growth, own = (
            np.divide(a, b, dtype=np.float64).ravel()
            for a, b in ((source.marked, source.plain), (trained, source.plain), (constant.marked, constant.plain))
        )
    ratios, growth, order = ratios[is_known := np.isfinite(ratios)], growth[is_known], np.argsort(own)
    nearest = order[np.searchsorted((own[order][1:] + own[order][:-1]) / 2, ratios)]
    if not ratios.size or not np.allclose(own[nearest], ratios, ROUNDING, 0):
        return None
    factors = np.ones(len(own))
    factors[nearest] = growth
    return (constant.plain * factors.reshape(constant.plain.shape)).astype(constant.plain.dtype)


def _is_uniform(array: Array) -> bool:
    return bool((array == array.flat[0]).all()) if array.size else True


def _trained_apart(keys: Sequence[str]) -> MigrationError:
    return MigrationError(
        f"{' and '.join(map(quoted, keys[:4]))} are copies of one weight of the model, and were trained apart; "
        "give each its own initializer in the model, and migrate with that"
    )
