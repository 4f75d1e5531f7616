"""The caches of GroupQueryAttention, `[batch, heads, length, size]`. Counts for each row are `[batch, 1, 1, 1]`."""

from dataclasses import dataclass

from pyburnonnx.algebra.creation import arange
from pyburnonnx.algebra.homes import apply, device, named, require
from pyburnonnx.algebra.movement import along, crop, flatten, reshape, take, with_rank
from pyburnonnx.algebra.pointwise import maximum, minimum, where
from pyburnonnx.ir import sizes
from pyburnonnx.ir.ops import UpdateCache
from pyburnonnx.ir.scalars import Dim
from pyburnonnx.ir.values import Value


@dataclass(frozen=True)
class Entries:
    """The keys or the values of one step."""

    seen: Value  # by this step's queries
    kept: Value  # for the next step
    first: Value | int = 0  # the place in the text at which `seen` begins


def whole_text(past: Value | None, new: Value, starts: Value, longest: Dim) -> Entries:
    cache = new if past is None else _written(past, new, starts, sizes.maximum(longest, past.shape[2]))
    return Entries(cache, cache)


def sliding(past: Value, new: Value, starts: Value, ends: Value, longest: Dim, window: int) -> Entries:
    """For a cache of fixed length. When it is full, it drops as many entries as the window can spare."""
    capacity = past.shape[2]
    require(sizes.less(window - 1, capacity), "a sliding cache is shorter than its window")
    dropped = capacity - window + 1
    before, after = ((maximum(count - capacity, 0) + (dropped - 1)) / dropped * dropped for count in (starts, ends))
    both = _written(past, new, starts - before, capacity + new.shape[2])
    batch, heads, length, size = both.shape
    places = after - before + along(arange(capacity), 2, 4)
    rows = reshape(arange(batch * heads), (batch, heads, 1, 1)) * length + minimum(places, length - 1)
    kept = reshape(take(flatten(both, 3), 0, flatten(rows)), (batch, heads, capacity, size))
    kept = where(places + before < ends, kept, 0)
    return Entries(crop(both, 2, 0, sizes.minimum(longest, length)), kept, named(before, "dropped"))


def _written(past: Value, new: Value, starts: Value, length: Dim) -> Value:
    """`length` entries. Each row has its past, then from its start on the new ones, then zeros."""
    update = UpdateCache(device(past), device(new), device(with_rank(starts, 4)), length)
    return apply(update, new, new.shape_with(2, length))
