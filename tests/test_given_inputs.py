"""`--inputs` are read as people save them, and those that do not fit are an error."""

import re

import numpy as np
import onnx
import pytest

import pyburnonnx
from pyburnonnx import InputError
from tests.support import decoders
from tests.support.models import normal, parse
from tests.support.programs import cli

ONE = parse("(float[n, 3] x) => (y) { y = Tanh(x) }")
TEXT = parse(
    """(int64[batch, length] ids, int64[batch, length] mask) => (y) {
        words = Gather(table, ids) n = Shape<start=1>(ids) places = Slice(positions, zero, n) sum = Add(words, places)
        kept = Cast<to=1>(mask) y = Mul(sum, kept) }""",
    table=normal(9),
    positions=normal(6),
    zero=[0],
)
IDS, MASK = np.array([[1, 2, 8]]), np.array([[1, 1, 0]])


def recorded(crate):
    return {file.name: file.read_bytes() for file in crate.glob("examples/recorded/*")}


@pytest.mark.parametrize("save", [lambda file, x: np.savez(file, x=x), np.savez, np.save])
def test_one_array_of_float64_needs_no_name(save, tmp_path):
    x = normal(2, 3)
    with (tmp_path / "inputs").open("wb") as file:
        save(file, x.astype(float))
    assert pyburnonnx.crate(ONE, tmp_path / "crate", inputs=tmp_path / "inputs").untested is None
    assert recorded(tmp_path / "crate")["0.bin"] == x.tobytes()


@pytest.mark.parametrize("mask", [MASK.astype(bool), MASK.astype(np.float32)])
def test_other_types_give_the_same_test(mask, tmp_path):
    for name, arrays in {"a": {"ids": IDS, "mask": MASK}, "b": {"ids": IDS.astype(np.int32), "mask": mask}}.items():
        np.savez(tmp_path / f"{name}.npz", **arrays)
        assert not pyburnonnx.crate(TEXT, tmp_path / name, name="m", inputs=tmp_path / f"{name}.npz").untested
    assert recorded(tmp_path / "a") == recorded(tmp_path / "b")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"ids": IDS + 0.5}, "input 'ids' is float64 [1, 3] with the value 1.5, but should be int64 [batch, length]"),
        ({"ids": IDS[0]}, "input 'ids' is int64 [3], but should be int64 [batch, length]"),
        ({"ids": IDS + 1}, "input 'ids' is int64 [1, 3] with the index 9, but should have indices from -9 to 8"),
        ({"ids": IDS, "mask": MASK[:, :2]}, "input 'mask' is int64 [1, 2], but should be int64 [1, 3]"),
        (
            {"ids": IDS.repeat(3, 1)},
            "input 'ids' is int64 [1, 9], but should be int64 [batch, length] with `length <= 6`",
        ),
        ({"ids": IDS[:0]}, "every output is empty"),
        ({"words": IDS}, "no input 'words'; it takes 'ids' (int64 [batch, length])"),
        ({"arr_0": IDS}, "the array has no name"),
        ({}, "holds no array"),
    ],
)
@pytest.mark.parametrize("command", ["crate", "verify"])
def test_inputs_that_do_not_fit_are_named(command, arrays, message, tmp_path):
    np.savez(tmp_path / "inputs.npz", **arrays)
    with pytest.raises(InputError, match=re.escape(message)):
        getattr(pyburnonnx, command)(TEXT, *[tmp_path / "crate"] * (command == "crate"), inputs=tmp_path / "inputs.npz")
    assert not (tmp_path / "crate").exists()


def test_left_padding_is_refused_where_the_model_would_misread_it(tmp_path):
    with pytest.raises(InputError, match=re.escape("input 'mask' is int64 [1, 3] with padding before a token")):
        pyburnonnx.crate(decoders.grouped(), tmp_path, inputs={"ids": IDS, "mask": MASK[:, ::-1]})


def test_inputs_that_only_onnxruntime_refuses_fail_the_command(tmp_path):
    onnx.save(
        parse("(float[6] x, float[2] sizes) => (y) { s = Cast<to=7>(sizes) y = Reshape(x, s) }"), tmp_path / "m.onnx"
    )
    np.savez(tmp_path / "inputs.npz", sizes=[4.0, 4.0])
    done = cli("crate", "m.onnx", "crate", "--inputs", "inputs.npz", cwd=tmp_path)
    assert done.returncode == 1 and "input 'sizes' is float32 [2]" in done.stderr
