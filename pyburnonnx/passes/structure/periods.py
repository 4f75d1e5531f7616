"""Finds the layers that repeat in a model whose names do not tell."""

from collections import Counter
from collections.abc import Hashable

import numpy as np

from pyburnonnx.passes.structure.paths import is_local
from pyburnonnx.passes.structure.units import Found

MOST_PERIODS = 48  # lengths of a block that are tried
LEAST_SAVED = 3  # layers and weights


def find_periods(units: list[Found]) -> None:
    """Give each block that repeats with the same sizes the path of an element of a list."""
    units, kinds = list(filter(is_local, units)), dict[Hashable, int]()
    keys = ((x.role, x.member.kind, *(weight.shape for weight in x.weights)) for x in units)
    pattern = [kinds.setdefault(key, len(kinds)) for key in keys]
    free, found = np.ones(len(units), bool), []
    for start, stop, period in _runs(pattern):
        while start < stop and not free[start]:
            start += 1
        while start < stop and not free[stop - 1]:
            stop -= 1
        copies, spare = divmod(stop - start, period)
        if (copies - 1) * period >= LEAST_SAVED and free[start:stop].all():
            starts = range(start, start + spare + 1)
            first = next((k for k in starts if units[k + period].starts_block), starts[-1])
            free[first : first + copies * period] = False
            found.append((first, copies, period))
    for number, (first, copies, period) in enumerate(sorted(found), 1):
        for k, unit in enumerate(units[first : first + copies * period]):
            unit.path, unit.is_named = (f"layers{number}" if len(found) > 1 else "layers", str(k // period)), False


def _runs(pattern: list[int]) -> list[tuple[int, int, int]]:
    """Ranges in which the pattern repeats, with their period; those that save the most come first."""
    distances: Counter[int] = Counter()
    for width in (1, 4, 16):
        last: dict[tuple[int, ...], int] = {}
        for k in range(len(pattern) - width + 1):
            key = tuple(pattern[k : k + width])
            distances[k - last.get(key, k)] += 1
            last[key] = k
    runs, array = [], np.array(pattern)
    for period in (period for period, _ in distances.most_common(MOST_PERIODS) if period > 1):
        edges = np.flatnonzero(np.diff(array[period:] == array[:-period], prepend=False, append=False)).tolist()
        runs += [(start, stop + period, period) for start, stop in zip(edges[::2], edges[1::2])]
    return sorted(runs, key=lambda run: (-((run[1] - run[0]) // run[2] - 1) * run[2], run))
