"""A divisor of 0, a length beyond its axis and a string that is no number are errors of `try_forward`, not panics."""

import numpy as np
import pytest

from pyburnonnx.compiler import convert
from pyburnonnx.modelgen import settings_from
from pyburnonnx.parity.reference import Reference
from tests.support.models import normal, parse
from tests.support.named import Refused, serve
from tests.support.projects import BURN

A, B = np.int64([7, -8, 9]), np.int64([2, 3, -4])
PAIR, WITH_NUMBER = "(int64[n] a, int64[n] b) => (y)", "(int64[n] a, int64 b) => (y)"
WORDS = np.array(["1", " 2.5"], object)
ZERO, DERIVED_ZERO = ("b", "divisor 0", "divisor != 0"), ("b", "derived divisor 0", "derived divisor != 0")
REVERSING = "(float[t, n] x, int64[n] lengths) => (y) { y = ReverseSequence(x, lengths) }"
BAD_LENGTHS = [np.int64([4, 1]), np.int64([-1, 1])]
# For each model: inputs that it takes, a change that spoils them, and the error.
MODELS = {
    "quotient": (f"{PAIR} {{ y = Div(a, b) }}", {"a": A, "b": B}, {"b": B * [1, 0, 1]}, ZERO),
    "remainder": (f"{PAIR} {{ y = Mod(a, b) }}", {"a": A, "b": B}, {"b": B * 0}, ZERO),
    "truncated": (f"{PAIR} {{ y = Mod<fmod=1>(a, b) }}", {"a": A, "b": B}, {"b": B * 0}, ZERO),
    "by_a_sum": (f"{PAIR} {{ s = ReduceSum(b) y = Div(a, s) }}", {"a": A, "b": B}, {"b": B - [1, 0, 0]}, DERIVED_ZERO),
    **{
        f"{op}_by_a_number": (
            f"{WITH_NUMBER} {{ y = {op}(a, b) }}",
            {"a": A, "b": np.array(2)},
            {"b": np.array(0)},
            ("b", "n = 3 and b = 0", "b != 0"),
        )
        for op in ("Div", "Mod")
    },
    **{
        f"length_of_{bad[0]}": (
            REVERSING,
            {"x": normal(3, 2), "lengths": np.int64([3, 0])},
            {"lengths": bad},
            ("lengths", f"index {bad[0]}", "0 <= index <= 3"),
        )
        for bad in BAD_LENGTHS
    },
    "floats": (
        "(string[n] s) => (y) { y = Cast<to=1>(s) }",
        {"s": WORDS},
        {"s": np.array(["1", "one"], object)},
        ("s", 'the text "one"', "a number"),
    ),
    "last_is_an_integer": (
        "(string[n] s) => (y) { k = Constant<value_ints=[-1]>() t = Gather(s, k) y = Cast<to=7>(t) }",
        {"s": np.array(["one", "2"], object)},
        {"s": np.array(["1", ""], object)},
        ("s", 'the text ""', "an integer"),
    ),
}
# Only the run can tell these divisors.
LOOKED_UP = (
    f"{PAIR} {{ d = Gather(table, b) q = Div(a, d) r = Mod(a, d) z = Div(a, zero) s = Add(q, r) y = Add(s, z) }}"
)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    models = {name: parse(text) for name, (text, *_) in MODELS.items()}
    models["looked_up"] = parse(LOOKED_UP, table=np.arange(9), zero=0)
    conversions = [convert(model, settings_from({"burn_version": BURN})) for model in models.values()]
    return dict(zip(models, serve(conversions, tmp_path_factory.mktemp("unusable"), "unusable")))


@pytest.mark.parametrize("name", MODELS)
def test_it_is_an_error_that_names_the_input(name, served):
    text, good, change, error = MODELS[name]
    np.testing.assert_array_equal(served[name](good)["y"], Reference(parse(text)).run(good)["y"])
    with pytest.raises(Refused) as refusal:
        served[name](good | change)
    assert (refusal.value.input, refusal.value.got, refusal.value.needs) == error


def test_a_division_by_zero_that_no_check_foresees_gives_zero(served):
    assert served["looked_up"]({"a": A, "b": np.int64([0, 8, 2])})["y"].tolist() == [0, -1, 5]
