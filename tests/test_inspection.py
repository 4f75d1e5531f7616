"""The costs, near misses and state that `inspect` reports."""

import numpy as np
import onnx
import pytest

import pyburnonnx
from pyburnonnx.cli import reports
from pyburnonnx.workbench.page import page
from tests.support import decoders
from tests.support.models import DIGITS, normal, parse

# The cache's length is read as a number, as exporters do to size a mask.
CACHED = """(float[1, new, 4] x, float[1, past, 4] cache0) => (y) {
    keys = Concat<axis=1>(cache0, x) shape = Shape(cache0) zeros = ConstantOfShape(shape)
    padded = Concat<axis=1>(zeros, x) both = Add(keys, padded) y = MatMul(both, w)
}"""


@pytest.mark.parametrize(
    ("model", "dims", "multiply_adds"),
    [
        (onnx.load(DIGITS), {"batch": 2}, "7.1k"),
        (parse(CACHED, w=normal(4, 3)), {}, "12 * new + 12 * past"),
        (parse(CACHED, w=normal(4, 3)), {"past": 5}, "12 * new + 60"),
        (decoders.grouped(), {}, None),
    ],
    ids=["fixed", "cache", "fixed cache", "grouped"],
)
def test_a_folder_has_the_costs_of_its_file(model, dims, multiply_adds, tmp_path):
    onnx.save(model, tmp_path / "model.onnx")
    of_file, of_folder = (pyburnonnx.inspect(path, dims=dims) for path in (tmp_path / "model.onnx", tmp_path))
    assert (of_folder.multiply_adds, of_folder.peak_bytes) == (of_file.multiply_adds, of_file.peak_bytes)
    assert multiply_adds in (None, of_folder.multiply_adds)


def test_a_near_miss_is_listed_once():
    layers = " ".join(f"s{k} = Mul(x{k}, odd) x{k + 1} = Erf(s{k})" for k in range(3))
    (missed,) = pyburnonnx.inspect(parse(f"(float[2] x0) => (x3) {{ {layers} }}", odd=np.float32(0.7))).missed_fusions
    assert missed.startswith("GELU") and missed.endswith("at 'x1' and 2 more")


def test_the_pairs_of_the_state_are_listed():
    result = pyburnonnx.inspect(decoders.recurrent())
    assert result.state == {"7": "20", "8": "21"} and "7 from 20" in page(result)
    assert "State:\n  7 from 20\n  8 from 21\n" in "\n".join(reports.inspection(result))
    assert "State:" not in reports.inspection(pyburnonnx.inspect(DIGITS))
