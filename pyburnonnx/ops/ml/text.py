"""TfIdfVectorizer, on words or on the numbers of tokens."""

import numpy as np

from pyburnonnx.algebra.creation import full
from pyburnonnx.algebra.homes import call, constant
from pyburnonnx.algebra.movement import narrow, reshape, swap_axes
from pyburnonnx.algebra.pointwise import cast, equal, minimum
from pyburnonnx.algebra.reduction import total
from pyburnonnx.algebra.strings import place_among, vocabulary
from pyburnonnx.errors import Refusal
from pyburnonnx.ir import sizes
from pyburnonnx.ir.dtypes import F32, I64, STRING, Array
from pyburnonnx.ir.scalars import LONGEST_AXIS
from pyburnonnx.ir.values import Constant, Value
from pyburnonnx.ops.indexing import scatter_rows
from pyburnonnx.ops.ml.checks import (
    Floats,
    Ints,
    Strings,
    as_rows,
    check_at_least,
    check_ids,
    check_length,
    invalid,
)
from pyburnonnx.ops.registry import one_of, operator


@operator("TfIdfVectorizer")
def count_ngrams(
    x: Value,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: list[int],
    ngram_indexes: list[int],
    pool_int64s: Ints = None,
    pool_strings: Strings = None,
    weights: Floats = None,
) -> Value:
    if (x.dtype is STRING) != bool(pool_strings):
        raise invalid("its pool is not of its input's type")
    if pool_strings:
        numbers = {word: k for k, word in enumerate(vocabulary(pool_strings).array)}
        x, pool_int64s = place_among(x, list(numbers)), [numbers[word] for word in pool_strings]
    one_of("mode", mode, ["TF", "IDF", "TFIDF"])
    check_at_least("min_gram_length", min_gram_length, 1)
    check_at_least("max_gram_length", max_gram_length, min_gram_length)
    check_at_least("max_skip_count", max_skip_count, 0)
    check_at_least("the rank of its input", x.rank, 1)
    grams_by_length = _grams_by_length(pool_int64s or [], ngram_counts)
    check_length("ngram_indexes", ngram_indexes, sum(map(len, grams_by_length)))
    check_at_least("the number of n-grams", len(ngram_indexes), 1)
    check_at_least("an index in ngram_indexes", min(ngram_indexes), 0)
    check_length("weights", weights, 0, len(ngram_indexes))

    rows, width = as_rows(cast(x, I64)), max(ngram_indexes) + 1
    by_search = bool(pool_strings)  # a vocabulary may be far too large to compare each token with each n-gram
    counts = full((rows.shape[0], width) if by_search else (width, rows.shape[0]), 0, F32)
    columns = iter(ngram_indexes)
    for length, grams in enumerate(grams_by_length, 1):
        places = constant([next(columns) for _ in grams], I64)
        if min_gram_length <= length <= max_gram_length and grams.size:
            longest_gap = 1 if length == 1 else max_skip_count + 1
            if by_search:
                counts = _with_found(counts, rows, grams, places.array, longest_gap)
                continue
            for gap in range(1, longest_gap + 1):
                counts = scatter_rows(counts, places, _occurrences(rows, grams, gap), "add")
    counts = minimum(counts, 1) if mode == "IDF" else counts
    counts = counts if by_search else swap_axes(counts)
    if weights and mode != "TF":
        counts *= constant(_by_column(weights, ngram_indexes), F32)
    return reshape(counts, x.shape_with(-1, width))


def _grams_by_length(pool: list[int], starts: list[int]) -> list[Array]:
    """The 1-grams, the 2-grams and so on, each as a matrix with an n-gram in a row."""
    check_ids("ngram_counts", starts, len(pool) + 1)
    matrices = []
    for length, (start, end) in enumerate(zip(starts, [*starts[1:], len(pool)]), 1):
        if end < start or (end - start) % length:
            raise invalid(f"ngram_counts does not cut the pool into whole {length}-grams")
        matrices.append(np.array(pool[start:end], np.int64).reshape(-1, length))
    return matrices


def _by_column(weights: list[float], columns: list[int]) -> Array:
    """The weights, which are in the order of the pool, in the order of the output."""
    arranged = np.zeros(max(columns) + 1)
    arranged[columns] = weights
    if not np.array_equal(arranged[columns], weights, equal_nan=True):
        raise Refusal("n-grams with different weights share a column; give each its own in ngram_indexes")
    return arranged


def _with_found(counts: Value, rows: Value, grams: Array, columns: Array, longest_gap: int) -> Value:
    """`counts`, plus the n-grams that a search on the host finds in each row."""
    ordered, order = np.unique(grams, axis=0, return_index=True)
    if len(ordered) < len(grams):
        raise invalid("its pool has an n-gram twice")
    tables = Constant(ordered, name="ngrams"), Constant(columns[order], name="ngram_columns")
    return call("count_sorted_grams", counts, rows, *tables, min(longest_gap, LONGEST_AXIS))


def _occurrences(rows: Value, grams: Array, gap: int) -> Value:
    """How often each n-gram occurs in each row, with its items `gap` apart."""
    width = rows.shape[1]
    starts = sizes.maximum(width - (grams.shape[1] - 1) * gap, 0)
    hits: Value = Constant(True)
    for k, items in enumerate(grams.T):
        first = sizes.minimum(k * gap, width)
        hits &= equal(narrow(rows, 1, first, starts), Constant(items[:, None, None]))
    return total(cast(hits, F32), [2], keep=False)
