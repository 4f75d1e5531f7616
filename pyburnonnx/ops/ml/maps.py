"""The operators of `ai.onnx.ml` that take or give maps."""

from pyburnonnx.algebra.creation import arange
from pyburnonnx.algebra.homes import call, constant, device, emit
from pyburnonnx.algebra.movement import concat, take, with_rank
from pyburnonnx.algebra.pointwise import cast
from pyburnonnx.algebra.strings import call_on_strings
from pyburnonnx.ir import sizes
from pyburnonnx.ir.builder import builder
from pyburnonnx.ir.dtypes import F32, I64, STRING, DType
from pyburnonnx.ir.graph import Node
from pyburnonnx.ir.ops import Helper, OnStrings
from pyburnonnx.ir.values import Map, Maps, Value
from pyburnonnx.ops.casts import convert
from pyburnonnx.ops.ml.checks import Ints, Strings, as_rows, check_at_least, class_labels, invalid
from pyburnonnx.ops.registry import ML, one_of, operator


@operator("ZipMap", domain=ML)
def zip_map(scores: Value, *, classlabels_int64s: Ints = None, classlabels_strings: Strings = None) -> Maps:
    labels, rows = class_labels(classlabels_int64s, classlabels_strings), as_rows(scores)
    sizes.agree(rows.shape[1], labels.size)
    if labels.dtype is STRING:
        op: Helper = OnStrings("zip_named_scores", (device(rows), device(labels)))
    else:
        op = Helper("zip_map", (device(rows), tuple(labels.array.tolist())))
    maps = Maps(labels.dtype, F32, rows.shape[0])
    builder().append(Node(op, [maps]))
    return maps


def _listed(x: Map, side: str, dtype: DType) -> Value:
    """The keys or the values, in the order of the keys."""
    function = f"{'string' if dtype is STRING else 'number'}_{side}"
    return emit(OnStrings(function, (x,)), [(dtype, (None,))])[0]


def _looked_up(x: Map, values: Value, wanted: Value, default: Value) -> Value:
    """One row with the value of each wanted key. `default` is a vector of one element."""
    keys = _listed(x, "keys", x.keys)
    if x.keys is STRING:
        places = call_on_strings("find_strings", wanted, keys, dtype=I64)
    else:
        places = call("find_integers", wanted, keys)
    return with_rank(take(concat([values, default], 0), 0, places), 2)


@operator("DictVectorizer", domain=ML)
def vectorize_map(x: Map, *, int64_vocabulary: Ints = None, string_vocabulary: Strings = None) -> Value:
    words = string_vocabulary if x.keys is STRING else int64_vocabulary
    if not words:
        raise invalid(f"it has no vocabulary of {x.keys}")
    default = with_rank(constant(0, x.dtype), 1)
    return _looked_up(x, _listed(x, "values", x.dtype), constant(words, x.keys), default)


@operator("CastMap", domain=ML)
def cast_map(x: Map, *, cast_to: str = "TO_FLOAT", map_form: str = "DENSE", max_map: int = 1) -> Value:
    dtype = one_of("cast_to", cast_to, {"TO_FLOAT": F32, "TO_INT64": I64, "TO_STRING": STRING})
    values = _listed(x, "values", x.dtype)
    if dtype is STRING and x.dtype is not STRING:
        values = call_on_strings("format_six_decimals", cast(values, F32))
    values = convert(values, to=dtype.value)
    if one_of("map_form", map_form, ["DENSE", "SPARSE"]) == "DENSE":
        return with_rank(values, 2)
    check_at_least("max_map", max_map, 1)
    return _looked_up(x, values, arange(max_map), constant(["0.f" if dtype is STRING else 0], dtype))
