"""TfIdfVectorizer, on the numbers of tokens."""

import numpy as np

from pyburnonnx.algebra.creation import full
from pyburnonnx.algebra.homes import constant
from pyburnonnx.algebra.movement import narrow, reshape, swap_axes
from pyburnonnx.algebra.pointwise import cast, equal, minimum
from pyburnonnx.algebra.reduction import total
from pyburnonnx.errors import Refusal
from pyburnonnx.ir import sizes
from pyburnonnx.ir.dtypes import F32, I64, Array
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
    no_strings,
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
    no_strings(pool_strings)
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
    counts, columns = full((width, rows.shape[0]), 0, F32), iter(ngram_indexes)
    for length, grams in enumerate(grams_by_length, 1):
        places = constant([next(columns) for _ in grams], I64)
        if min_gram_length <= length <= max_gram_length and grams.size:
            longest_gap = 1 if length == 1 else max_skip_count + 1
            for gap in range(1, longest_gap + 1):
                counts = scatter_rows(counts, places, _occurrences(rows, grams, gap), "add")
    counts = swap_axes(minimum(counts, 1) if mode == "IDF" else counts)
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


def _occurrences(rows: Value, grams: Array, gap: int) -> Value:
    """How often each n-gram occurs in each row, with its items `gap` apart."""
    width = rows.shape[1]
    starts = sizes.maximum(width - (grams.shape[1] - 1) * gap, 0)
    hits: Value = Constant(True)
    for k, items in enumerate(grams.T):
        first = sizes.minimum(k * gap, width)
        hits &= equal(narrow(rows, 1, first, starts), Constant(items[:, None, None]))
    return total(cast(hits, F32), [2], keep=False)
