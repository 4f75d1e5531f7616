"""What a user gives for an input is converted only where no value changes."""

import re

import ml_dtypes
import numpy as np
import pytest

from pyburnonnx import InputError
from pyburnonnx.ir.dtypes import BOOL, F16, F32, I32, I64, STRING, U8, DType
from pyburnonnx.ir.program import Port
from pyburnonnx.parity.values import value_for


@pytest.mark.parametrize(
    "dtype, given",
    [
        (F32, np.array([0.1, 1e-60, -np.inf, np.nan])),
        (F32, [1, 2**24 + 1]),
        (F32, np.array([1.5], ml_dtypes.bfloat16)),
        (F32, np.array([1.5], ">f4")),
        (F16, np.array([65519, 0.1], np.float32)),
        (DType.BF16, [0.1, True]),
        (I64, np.array([-1, 7], np.int32)),
        (I64, [True, False]),
        (I64, [1.0, 0.0]),
        (I64, []),
        (I32, [2**31 - 1]),
        (U8, [0, 255]),
        (DType.U64, [2**64 - 1]),
        (DType.I4, [-8, 7]),
        (BOOL, [1, 0]),
        (BOOL, np.array([1, 0], np.float16)),
    ],
)
def test_a_value_that_fits_is_converted(dtype, given):
    value = value_for(Port("x", dtype, ("n",)), given)
    assert value.dtype == dtype.numpy
    np.testing.assert_array_equal(value, np.asarray(given).astype(dtype.numpy))


@pytest.mark.parametrize(
    "dtype, given, described",
    [
        (U8, [300, -1], "int64 [2] with the value 300"),
        (U8, [3, -1], "int64 [2] with the value -1"),
        (DType.U64, [3, -1], "int64 [2] with the value -1"),
        (I64, np.array([3, 2**63], np.uint64), f"uint64 [2] with the value {2**63}"),
        (I32, [0, 2**31], f"int64 [2] with the value {2**31}"),
        (I64, [1, 0.5], "float64 [2] with the value 0.5"),
        (I64, [1, np.nan], "float64 [2] with the value nan"),
        (DType.I4, [7, 8], "int64 [2] with the value 8"),
        (BOOL, [1, 2], "int64 [2] with the value 2"),
        (F32, [0, 1e39], "float64 [2] with the value 1e+39"),
        (F16, [0, 70000], "int64 [2] with the value 70000"),
        (DType.F4E2M1, [0, 100.0], "float64 [2] with the value 100.0"),
        (F32, [1j, 0], "complex128 [2]"),
        (F32, ["1", "2"], "text [2]"),
        (F32, None, "None"),
        (F32, [[1], []], "not in rows of equal length"),
        (F32, [[1.0, 2.0]], "float64 [1, 2]"),
        (F32, np.zeros(3, np.float32), "float32 [3]"),
    ],
)
def test_another_is_refused_with_what_it_is_and_should_be(dtype, given, described):
    with pytest.raises(InputError, match=re.escape(f"input 'x' is {described}, but should be {dtype} [2]")):
        value_for(Port("x", dtype, (2,)), given)


def test_an_array_of_the_right_type_is_not_copied():
    given = np.zeros(3, np.float32)
    assert value_for(Port("x", F32, (3,)), given) is given


def test_one_number_serves_with_or_without_an_axis():
    assert value_for(Port("speed", F32, (1,)), 1.5).shape == (1,)
    assert value_for(Port("rate", I64, ()), [16000]).shape == ()


def test_sequences_optionals_and_maps_follow_the_same_rules():
    sequence, table = Port("x", U8, ("n",), ("optional", "sequence")), Port("x", F32, (), ("map",), STRING)
    assert value_for(sequence, None) is None
    assert [item.tolist() for item in value_for(sequence, [[1], [2.0, 3.0]])] == [[1], [2, 3]]
    assert value_for(table, {"a": 1}) == {"a": 1.0} and value_for(table, {}) == {}
    for port, given in (sequence, [[1], [256]]), (sequence, 1), (table, {1: 1}), (table, {"a": 1e39}), (table, [1]):
        with pytest.raises(InputError, match="input 'x' is"):
            value_for(port, given)
