"""The operators that prepare features: those of `ai.onnx.ml` on numbers, and TfIdfVectorizer."""

from typing import Any

import numpy as np

from pyburnonnx.algebra.creation import full, pad
from pyburnonnx.algebra.homes import constant, device, item, require
from pyburnonnx.algebra.movement import concat, flatten, narrow, reshape, swap_axes, take, unsqueeze, with_rank
from pyburnonnx.algebra.pointwise import absolute, cast, equal, is_nan, minimum, sqrt, square, where
from pyburnonnx.algebra.reduction import arg_extreme, greatest, least, total
from pyburnonnx.errors import Refusal
from pyburnonnx.ir import sizes
from pyburnonnx.ir.builder import builder
from pyburnonnx.ir.dtypes import F32, I64, Array
from pyburnonnx.ir.graph import Node
from pyburnonnx.ir.values import Constant, Maps, Value
from pyburnonnx.ops.indexing import scatter_rows
from pyburnonnx.ops.registry import ML, one_of, operator

Floats = list[float] | None
Ints = list[int] | None
Strings = list[str] | None


def no_strings(*attributes: Strings) -> None:
    if any(attributes):
        raise Refusal("Burn has no tensors of strings; use integer labels, and keep their names outside the model")


@operator("ArrayFeatureExtractor", domain=ML)
def extract_features(x: Value, indices: Value) -> Value:
    return take(with_rank(x, 2), -1, flatten(indices))


@operator("Binarizer", domain=ML)
def binarize(x: Value, *, threshold: float = 0) -> Value:
    return cast((x if x.dtype.is_float else cast(x, F32)) > threshold, x.dtype)


@operator("Scaler", domain=ML)
def scaler(x: Value, *, offset: Floats = None, scale: Floats = None) -> Value:
    x = x if x.dtype.is_float else cast(x, F32)
    return cast((x - constant(offset or 0, x.dtype)) * constant(scale or 1, x.dtype), F32)


@operator("Normalizer", domain=ML)
def normalize(x: Value, *, norm: str = "MAX") -> Value:
    x = cast(x, F32)
    size = one_of(
        "norm", norm, {"MAX": greatest(x, [-1]), "L1": total(absolute(x), [-1]), "L2": sqrt(total(square(x), [-1]))}
    )
    return x / where(equal(size, 0), 1, size)


@operator("Imputer", domain=ML)
def impute(
    x: Value,
    *,
    imputed_value_floats: Floats = None,
    imputed_value_int64s: Ints = None,
    replaced_value_float: float = 0,
    replaced_value_int64: int = 0,
) -> Value:
    if x.dtype.is_float:
        missing = is_nan(x) if np.isnan(replaced_value_float) else equal(x, replaced_value_float)
        return where(missing, constant(imputed_value_floats, x.dtype), x)
    return where(equal(x, replaced_value_int64), constant(imputed_value_int64s, x.dtype), x)


@operator("OneHotEncoder", domain=ML)
def one_hot_encode(x: Value, *, cats_int64s: Ints = None, cats_strings: Strings = None, zeros: int = 1) -> Value:
    no_strings(cats_strings)
    hits = equal(unsqueeze(cast(x, I64), -1), constant(cats_int64s, I64))
    if not zeros:
        require(item(least(greatest(hits, [-1]))), "a OneHotEncoder met a category that it does not know")
    return cast(hits, F32)


@operator("FeatureVectorizer", domain=ML)
def join_features(*inputs: Value, inputdimensions: list[int]) -> Value:
    rows = [flatten(with_rank(cast(x, F32), 2), 1) for x in inputs]
    return concat([pad(x, [(0, width - x.shape[1])]) for x, width in zip(rows, inputdimensions, strict=True)], 1)


@operator("LabelEncoder", domain=ML)
def encode_labels(
    x: Value,
    *,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "",
    default_tensor: Array | None = None,
    keys_floats: Floats = None,
    keys_int64s: Ints = None,
    keys_strings: Strings = None,
    keys_tensor: Array | None = None,
    values_floats: Floats = None,
    values_int64s: Ints = None,
    values_strings: Strings = None,
    values_tensor: Array | None = None,
) -> Value:
    no_strings(keys_strings, values_strings)
    keys = constant(keys_floats or keys_int64s if keys_tensor is None else keys_tensor, x.dtype)
    if values_tensor is None:
        values_tensor = np.asarray(values_floats or values_int64s, np.float32 if values_floats else np.int64)
    values = Constant(values_tensor)
    default: Any = (
        default_tensor if default_tensor is not None else default_float if values.dtype.is_float else default_int64
    )
    column = unsqueeze(x, -1)
    hits = equal(column, keys) | (is_nan(column) & is_nan(keys)) if x.dtype.is_float else equal(column, keys)
    found = take(values, 0, reshape(arg_extreme("argmax", cast(hits, F32), -1), x.shape))
    return where(greatest(hits, [-1], keep=False), found, reshape(constant(default, values.dtype), ()))


@operator("ZipMap", domain=ML)
def zip_map(scores: Value, *, classlabels_int64s: Ints = None, classlabels_strings: Strings = None) -> Any:
    no_strings(classlabels_strings)
    sizes.agree(scores.shape[-1], len(classlabels_int64s or []))
    args = device(with_rank(scores, 2)), list(classlabels_int64s or [])
    return builder().append(Node("read", "zip_map({}, {})", args, [Maps("i64", F32)])).output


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
    rows, pool = with_rank(cast(x, I64), 2), np.asarray(pool_int64s, np.int64)
    counts, columns = full((max(ngram_indexes) + 1, rows.shape[0]), 0, F32), iter(ngram_indexes)
    for length, flat in enumerate(np.split(pool, ngram_counts[1:]), 1):
        grams = flat.reshape(-1, length)
        places = constant([next(columns) for _ in grams], I64)
        if min_gram_length <= length <= max_gram_length and grams.size:
            for gap in range(1, 2 if length == 1 else max_skip_count + 2):
                counts = scatter_rows(counts, places, _occurrences(rows, grams, gap), "add")
    counts = swap_axes(minimum(counts, 1) if one_of("mode", mode, ["TF", "IDF", "TFIDF"]) == "IDF" else counts)
    return reshape(
        counts * constant(weights, F32) if weights and mode != "TF" else counts, x.shape_with(-1, counts.shape[1])
    )


def _occurrences(rows: Value, grams: Array, gap: int) -> Value:
    """How often each n-gram occurs in each row, with its items `gap` apart."""
    width = rows.shape[1]
    starts = sizes.maximum(width - (grams.shape[1] - 1) * gap, 0)
    hits: Value = Constant(True)
    for k, items in enumerate(grams.T):
        first = sizes.minimum(k * gap, width)
        hits &= equal(narrow(rows, 1, first, starts), Constant(items[:, None, None]))
    return total(cast(hits, F32), [2], keep=False)
