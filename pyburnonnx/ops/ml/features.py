"""The operators of `ai.onnx.ml` that prepare features."""

import numpy as np

from pyburnonnx.algebra.creation import pad
from pyburnonnx.algebra.homes import constant, item, require
from pyburnonnx.algebra.movement import concat, flatten, reshape, take, unsqueeze, with_rank
from pyburnonnx.algebra.pointwise import absolute, cast, equal, is_nan, sqrt, square, where
from pyburnonnx.algebra.reduction import arg_extreme, greatest, least, total
from pyburnonnx.algebra.strings import place_among, vocabulary
from pyburnonnx.ir.dtypes import BOOL, F32, F64, I64, STRING, Array
from pyburnonnx.ir.values import Constant, Value
from pyburnonnx.ops.ml.checks import (
    Floats,
    Ints,
    Strings,
    check_at_least,
    check_length,
    invalid,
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
    if x.dtype is STRING and cats_strings:
        x, cats_int64s = place_among(x, cats_strings), list(range(len(cats_strings)))
    if not cats_int64s or x.dtype is STRING:
        raise invalid("it has no categories of its input's type")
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


def _one_list(name: str, floats: Floats, ints: Ints, strings: Strings, tensor: Array | None) -> Array:
    """The keys or the values of a LabelEncoder, from whichever attribute has them."""
    arrays = np.array(floats or [], np.float32), np.array(ints or [], np.int64), np.array(strings or [], object), tensor
    given = [array.ravel() for array in arrays if array is not None and array.size]
    if len(given) != 1:
        raise invalid(f"it has {len(given)} lists of {name} and not 1")
    return given[0]


@operator("LabelEncoder", domain=ML)
def encode_labels(
    x: Value,
    *,
    site: Site,
    classes_strings: Strings = None,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "_Unused",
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
    if classes_strings:  # version 1
        if x.dtype is STRING:
            keys_strings, values_int64s = classes_strings[::-1], list(range(len(classes_strings)))[::-1]
        else:
            keys_int64s, values_strings = list(range(len(classes_strings))), classes_strings
    key_array = _one_list("keys", keys_floats, keys_int64s, keys_strings, keys_tensor)
    value_array = _one_list("values", values_floats, values_int64s, values_strings, values_tensor)
    check_length("the values", value_array, len(key_array))
    if (key_array.dtype.kind == "f") != x.dtype.is_float or key_array.dtype.hasobject != (x.dtype is STRING):
        raise invalid("its keys are not of its input's type")
    if site.opset >= 4 and len(np.unique(key_array)) < len(key_array):
        # The search finds the first of equal keys, and from this version on the last one counts.
        key_array, value_array = key_array[::-1], value_array[::-1]
    values = Constant(value_array)

    if default_tensor is not None:
        check_length("default_tensor", default_tensor.ravel(), 1)
        default = default_tensor.item()
        if default_tensor.dtype.hasobject != (values.dtype is STRING):
            raise invalid("its default is not of its values' type")
    elif values.dtype is STRING:
        default = default_string
    elif values.dtype is F64:
        default = -0.0  # `default_float` goes with f32 only
    else:
        default = default_float if values.dtype.is_float else default_int64
    if STRING in (x.dtype, values.dtype):
        return _encoded(x, key_array, values, default)
    return _number_encoded(x, constant(key_array, x.dtype), values, default)


def _number_encoded(x: Value, keys: Constant, values: Constant, default: object) -> Value:
    column = unsqueeze(x, -1)
    hits = equal(column, keys)
    if x.dtype.is_float:
        hits |= is_nan(column) & is_nan(keys)
    found = take(values, 0, reshape(arg_extreme("argmax", cast(hits, F32), -1), x.shape))
    return where(greatest(hits, [-1], keep=False), found, constant(default, values.dtype))


def _encoded(x: Value, keys: Array, values: Constant, default: object) -> Value:
    """The value of each key, where the keys or the values are strings. Of equal keys, the first counts."""
    if x.dtype is STRING:
        by_word = dict(zip(keys[::-1], values.array[::-1]))
        words = vocabulary(list(by_word))
        table = constant([*map(by_word.get, words.array), default], values.dtype)
        return take(table, 0, place_among(x, words.array.tolist()))
    places = _number_encoded(x, constant(keys, x.dtype), constant(range(len(keys)), I64), len(keys))
    return take(constant([*values.array, default], STRING), 0, places)


@operator("CategoryMapper", domain=ML)
def map_categories(
    x: Value,
    *,
    cats_int64s: list[int],
    cats_strings: list[str],
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Value:
    check_at_least("the number of categories", len(cats_strings), 1)
    check_length("cats_int64s", cats_int64s, len(cats_strings))
    # Here the last of equal keys counts.
    numbers, names = constant(cats_int64s[::-1], I64), constant(cats_strings[::-1], STRING)
    if x.dtype is STRING:
        return _encoded(x, names.array, numbers, default_int64)
    return _encoded(x, numbers.array, names, default_string)
