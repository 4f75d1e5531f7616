"""The operators of `ai.onnx.ml` that prepare features and present results, on numbers."""

import numpy as np

from pyburnonnx.algebra.creation import pad
from pyburnonnx.algebra.homes import constant, device, item, require
from pyburnonnx.algebra.movement import concat, flatten, reshape, take, unsqueeze, with_rank
from pyburnonnx.algebra.pointwise import absolute, cast, equal, is_nan, sqrt, square, where
from pyburnonnx.algebra.reduction import arg_extreme, greatest, least, total
from pyburnonnx.ir import sizes
from pyburnonnx.ir.builder import builder
from pyburnonnx.ir.dtypes import BOOL, F32, F64, I64, Array
from pyburnonnx.ir.graph import Node
from pyburnonnx.ir.ops import Helper
from pyburnonnx.ir.values import Constant, Maps, Value
from pyburnonnx.ops.ml.checks import (
    Floats,
    Ints,
    Strings,
    as_rows,
    check_at_least,
    check_length,
    class_labels,
    invalid,
    no_strings,
)
from pyburnonnx.ops.registry import ML, Site, one_of, operator

LOWEST_F32 = float(np.finfo(np.float32).min)


def _per_feature(name: str, values: list[float] | list[int], x: Value) -> Value:
    """An attribute that has one number for all features of `x`, or one for each."""
    features = x.shape[-1] if x.rank else 1
    check_length(name, values, 1, features if isinstance(features, int) else max(len(values), 1))
    return constant(values if x.rank else values[0], x.dtype)


@operator("ArrayFeatureExtractor", domain=ML)
def extract_features(x: Value, indices: Value) -> Value:
    return take(with_rank(x, 2), -1, flatten(indices))


@operator("Binarizer", domain=ML)
def binarize(x: Value, *, threshold: float = 0) -> Value:
    return cast((x if x.dtype.is_float else cast(x, F32)) > threshold, x.dtype)


@operator("Scaler", domain=ML)
def scaler(x: Value, *, offset: Floats = None, scale: Floats = None) -> Value:
    y = x if x.dtype.is_float else cast(x, F32)
    y -= _per_feature("offset", offset, y) if offset else constant(0, y.dtype)
    y *= _per_feature("scale", scale, y) if scale else constant(1, y.dtype)
    return cast(y, F32)


@operator("Normalizer", domain=ML)
def normalize(x: Value, *, norm: str = "MAX") -> Value:
    one_of("norm", norm, ["MAX", "L1", "L2"])
    x = cast(x, F32)
    if norm == "MAX":
        size = greatest(where(x > LOWEST_F32, x, LOWEST_F32), [-1])  # a NaN does not count
    elif norm == "L1":
        size = total(absolute(x), [-1])
    else:
        size = sqrt(total(square(x), [-1]))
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
        imputed = _per_feature("imputed_value_floats", imputed_value_floats or [], x)
    else:
        missing = equal(x, replaced_value_int64)
        imputed = _per_feature("imputed_value_int64s", imputed_value_int64s or [], x)
    return where(missing, imputed, x)


@operator("OneHotEncoder", domain=ML)
def one_hot_encode(x: Value, *, cats_int64s: Ints = None, cats_strings: Strings = None, zeros: int = 1) -> Value:
    no_strings(cats_strings)
    if not cats_int64s:
        raise invalid("it has no categories")
    hits = equal(unsqueeze(cast(x, I64), -1), constant(cats_int64s, I64))
    last_place = {category: k for k, category in enumerate(cats_int64s)}
    if len(last_place) < len(cats_int64s):
        hits &= constant([last_place[category] == k for k, category in enumerate(cats_int64s)], BOOL)
    if x.dtype.is_float and 0 in last_place:  # which is what the cast makes of a NaN
        hits &= unsqueeze(~is_nan(x), -1)
    if not zeros:
        require(item(least(greatest(hits, [-1]))), "a OneHotEncoder met a category that it does not know")
    return cast(hits, F32)


@operator("FeatureVectorizer", domain=ML)
def join_features(*inputs: Value, inputdimensions: list[int]) -> Value:
    check_at_least("the number of inputs", len(inputs), 1)
    check_length("inputdimensions", inputdimensions, len(inputs))
    check_at_least("a size in inputdimensions", min(inputdimensions), 0)
    rows = [flatten(with_rank(cast(x, F32), 2), 1) for x in inputs]
    return concat([pad(x, [(0, width - x.shape[1])]) for x, width in zip(rows, inputdimensions, strict=True)], 1)


def _one_list(name: str, floats: Floats, ints: Ints, tensor: Array | None) -> Array:
    """The keys or the values of a LabelEncoder, from whichever attribute has them."""
    arrays = np.array(floats or [], np.float32), np.array(ints or [], np.int64), tensor
    given = [array.ravel() for array in arrays if array is not None and array.size]
    if len(given) != 1:
        raise invalid(f"it has {len(given)} lists of {name} and not 1")
    return given[0]


@operator("LabelEncoder", domain=ML)
def encode_labels(
    x: Value,
    *,
    site: Site,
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
    key_array = _one_list("keys", keys_floats, keys_int64s, keys_tensor)
    value_array = _one_list("values", values_floats, values_int64s, values_tensor)
    check_length("the values", value_array, len(key_array))
    if (key_array.dtype.kind == "f") != x.dtype.is_float:
        raise invalid("its keys are not of its input's type")
    if site.opset >= 4 and len(np.unique(key_array)) < len(key_array):
        # The search finds the first of equal keys, and from this version on the last one counts.
        key_array, value_array = key_array[::-1], value_array[::-1]
    keys, values = constant(key_array, x.dtype), Constant(value_array)

    if default_tensor is not None:
        check_length("default_tensor", default_tensor.ravel(), 1)
        default = default_tensor.item()
    elif values.dtype is F64:
        default = -0.0  # `default_float` goes with f32 only
    else:
        default = default_float if values.dtype.is_float else default_int64

    column = unsqueeze(x, -1)
    hits = equal(column, keys)
    if x.dtype.is_float:
        hits |= is_nan(column) & is_nan(keys)
    found = take(values, 0, reshape(arg_extreme("argmax", cast(hits, F32), -1), x.shape))
    return where(greatest(hits, [-1], keep=False), found, constant(default, values.dtype))


@operator("ZipMap", domain=ML)
def zip_map(scores: Value, *, classlabels_int64s: Ints = None, classlabels_strings: Strings = None) -> Maps:
    labels, rows = class_labels(classlabels_int64s, classlabels_strings), as_rows(scores)
    sizes.agree(rows.shape[1], len(labels))
    maps = Maps(F32)
    builder().append(Node(Helper("zip_map", (device(rows), tuple(labels))), [maps]))
    return maps
