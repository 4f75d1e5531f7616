"""With the kernels, quantised models stay in 8 bits. Scales are powers of two, so every rounding must agree."""

import numpy as np
import pytest

from pyburnonnx import ModelGen
from tests.support.batch import agreement_test
from tests.support.models import Case, integers, normal, parse


def qdq(dtype):
    """A residual block with a depthwise convolution, pooling, and a classifier."""
    zero = np.iinfo(dtype).min
    weights = {"s": np.float32(2**-5), "z": dtype(zero + 120), "t": np.float32(2**-3), "floor": dtype(zero)}
    lines = []

    def step(name, text, scale="t, z"):
        lines.append(f"{name}0 = {text} {name}1 = QuantizeLinear({name}0, {scale})")
        lines.append(f"{name} = DequantizeLinear({name}1, {scale})")

    def weight(name, *shape):
        weights[f"{name}_bits"] = integers(-128, 128, *shape, dtype=np.int8)
        weights[f"{name}_scale"] = np.float32(2.0 ** integers(-10, -7, shape[0]))
        lines.append(f"{name} = DequantizeLinear<axis=0>({name}_bits, {name}_scale)")

    weight("stem", 128, 3, 3, 3), weight("each", 128, 1, 3, 3), weight("mix", 128, 128, 1, 1), weight("head", 10, 128)
    step("a", "Identity(x)", "s, z")
    lines.append("b2 = Conv<pads=[1, 1, 1, 1], strides=[2, 2]>(a, stem, bias)")
    step("b", "Relu(b2)")
    step("c", "MaxPool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>(b)")
    step("d", "Conv<pads=[1, 1, 1, 1], group=128>(c, each)", "s, floor")
    step("e", "Conv(d, mix, bias)")
    step("f", "Add(e, c)", "t, floor")
    lines.append("g = GlobalMaxPool(f)")
    step("h", "Flatten(g)", "t, floor")
    step("y", "Gemm<transB=1>(h, head)")
    bias = np.float32(integers(-9, 9, 128) / 8)
    return parse(f"(float[n, 3, 9, 8] x) => (y, f) {{ {' '.join(lines)} }}", bias=bias, **weights)


def qoperator(dtype):
    """Its second convolution is too deep for f32 to sum at once."""
    body = """a = QuantizeLinear(x, s, z)
        b = QLinearConv<pads=[1, 1, 1, 1]>(a, s, z, stem, v, none, t, z, bias)
        c = MaxPool<kernel_shape=[3, 3], pads=[1, 1, 1, 1], strides=[2, 2]>(b)
        d = QLinearConv<pads=[1, 1, 1, 1]>(c, t, z, deep, scales, zeros, t, z, bias)
        e = com.microsoft.QLinearAdd(d, t, z, c, t, z, t, z)
        y = QLinearMatMul(e, t, z, head, v, none, t, z)"""
    weights = {"s": np.float32(2**-5), "t": np.float32(2**-3), "v": np.float32(2**-9), "z": dtype(0)}
    # Without VNNI, onnxruntime saturates on larger weights.
    shapes = {"stem": (256, 3, 3, 3), "deep": (256, 256, 3, 3), "head": (4, 300)}
    weights |= {name: integers(-63, 64, *shape, dtype=np.int8) for name, shape in shapes.items()}
    weights |= {"scales": np.float32(2.0 ** integers(-11, -8, 256)), "bias": integers(-999, 999, 256, dtype=np.int32)}
    weights |= {"none": np.int8(0), "zeros": np.zeros(256, np.int8)}
    return parse(f"(float[n, 3, 9, 8] x) => (y, d) {{ {body} }}", **weights)


CASES = [
    Case(f"{make.__name__}-{dtype.__name__}", make(dtype), {"x": normal(2, 3, 9, 8)}, {"kernels": True})
    for make in (qdq, qoperator)
    for dtype in (np.uint8, np.int8)
]
ROUNDING = parse(
    "(float[n] x) => (y) { a = Div(x, s) b = Round(a) c = Clip(b, low, high) y = Mul(c, s) }",
    s=np.float32(0.5),
    low=np.float32(0),
    high=np.float32(255),
)
KEEPS_NAN = Case("plain_rounding_keeps_nan", ROUNDING, {"x": np.float32([np.nan, 3.3, -1])}, {"kernels": True})
test_integer_layers_agree = agreement_test([*CASES, KEEPS_NAN])


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_layer_sums_integers_from_the_same_file(case, tmp_path):
    generator = ModelGen().input(case.model)
    plain, fast = (generator.out_dir(tmp_path / str(on)).kernels(on).run_from_cli() for on in (False, True))
    assert plain[0].read_bytes() == fast[0].read_bytes()
    rust = fast[1].read_text()
    assert all(f"kernels::{name}(" in rust for name in ("integer_conv2d", "integer_linear", "max_pool2d"))
    assert not any(f"kernels::{name}(" in rust for name in ("conv2d", "linear", "once"))
