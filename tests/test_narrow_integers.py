"""Integers of 8 and 16 bits wrap and keep their types. `test_wgpu` runs the same on a device that lacks them."""

import numpy as np

from pyburnonnx.ir.dtypes import DType
from tests.support.batch import agreement_test
from tests.support.models import Case, integers, normal, parse

TYPES = (np.uint8, np.int8, np.uint16, np.int16)


def any_of(dtype, *shape):
    return integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, *shape, dtype=dtype)


def arithmetic(dtype):
    """The large weight is packed on such a device, and does not fill its last word."""
    name, number = np.dtype(dtype).name, DType.of(dtype).value
    text = f"""({name}[33, 35] x, int64[35] wide, float[35] real) => (sums, products, cut, whole, floats) {{
        sums = Add(x, large) products = Mul(sums, small)
        cut = Cast<to={number}>(wide) whole = Cast<to={number}>(real) floats = Cast<to=1>(products)
    }}"""
    x, large, small = any_of(dtype, 33, 35), any_of(dtype, 33, 35), any_of(dtype, 35)
    wide, real, products = integers(-(2**40), 2**40, 35), abs(normal(35)) * 20, (x + large) * small
    expected = {"sums": x + large, "products": products, "cut": dtype(wide), "whole": dtype(real)}
    model, inputs = parse(text, large=large, small=small), {"x": x, "wide": wide, "real": real}
    return Case(name, model, inputs, {}, expected | {"floats": np.float32(products)})


BITS = parse(
    """(uint8[n] x) => (shifted, flipped, steps, scale, zero) {
        shifted = BitShift<direction="LEFT">(x, three) flipped = BitwiseNot(x)
        real = Cast<to=1>(x) steps, scale, zero = DynamicQuantizeLinear(real)
    }""",
    three=np.uint8([3]),
)
CASES = list(map(arithmetic, TYPES))
CASES.append(Case("bits", BITS, {"x": any_of(np.uint8, 9)}))
test_narrow_integers_agree = agreement_test(CASES)

MASKED = parse("(int64[n] x) => (y) { y = BitwiseAnd(x, mask) }", mask=[2**40 + 5])
test_a_wide_mask_serves_on_burn_0_21 = agreement_test(
    [Case("mask", MASKED, {"x": integers(0, 2**50, 9)}, {"burn_version": "0.21", "kernels": False})]
)
