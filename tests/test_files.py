"""Files as users have them, good and bad."""

import os
import resource
import signal

import numpy as np
import onnx
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

import pyburnonnx
from pyburnonnx import ModelGen, PyBurnOnnxError
from tests.support.batch import agreement_test
from tests.support.models import DIGITS, Case, normal, parse
from tests.support.networks import convolutional, encoder
from tests.support.programs import cli
from tests.test_control_flow import CASES as CONTROL_FLOW

PORTS = "(float[2] x) => (float[2] y)"
RECURSIVE = '{ y = local.F(x) } <domain: "local", opset_import: ["": 21, "local": 1]> F (x) => (y) { y = local.F(x) }'


def graph(body, **weights):
    return parse(f"{PORTS} {body}", **weights).SerializeToString()


def with_weight(**fields):
    model = parse(f"{PORTS} {{ y = Add(x, w) }}")
    model.graph.initializer.add(name="w", data_type=onnx.TensorProto.FLOAT, **{"dims": [2], **fields})
    return model.SerializeToString()


def external(location):
    return with_weight(data_location=onnx.TensorProto.EXTERNAL, external_data=[{"key": "location", "value": location}])


BAD_FILES = {
    "is empty": b"",
    "cut off": DIGITS.read_bytes()[:5000],
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
    "PyTorch": b"PK\x03\x04" + bytes(40),
    ".ort format": b"\x14\0\0\0ORTM" + bytes(40),
    "is missing": external("absent.bin"),
    "too short": external("short.bin"),
    "outside the model's folder": external("../secret.bin"),
    "cycle": graph("{ a = Add(x, y) y = Relu(a) }"),
    "never defined": graph("{ y = Add(x, ghost) }"),
    "calls itself": graph(RECURSIVE),
    "does not fit": with_weight(dims=[2**40], raw_data=bytes(8)),
    "does not fit its type": with_weight(dims=[2**15], raw_data=bytes(2**17 + 4)),
    "cut off, damaged": with_weight(dims=[2**15], raw_data=bytes(2**17))[:-1000],
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_named_and_earlier_output_stays(cause, tmp_path):
    (folder := tmp_path / "in").mkdir()
    files = {"in/model.onnx": BAD_FILES[cause], "in/short.bin": b"1234", "secret.bin": bytes(8), "model.rs": b"earlier"}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    with pytest.raises(PyBurnOnnxError, match=cause):
        ModelGen().input(folder / "model.onnx").out_dir(tmp_path).run_from_cli()
    assert (tmp_path / "model.rs").read_bytes() == b"earlier"


def test_a_failed_write_leaves_earlier_output_whole(tmp_path):
    def allow_only_small_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    assert cli("convert", DIGITS, tmp_path).returncode == 0
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    done = cli("convert", DIGITS, tmp_path, "--no-simplify", preexec_fn=allow_only_small_files)
    assert (done.returncode, done.stderr.startswith("error: cannot write")) == (1, True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("in_one_file", [True, False])
def test_external_data_behind_the_links_of_a_hub_cache(in_one_file, tmp_path):
    model, blobs, snapshot = convolutional().model, tmp_path / "blobs", tmp_path / "snap shöt"
    expected, _ = ModelGen().input(model).out_dir(tmp_path / "plain").run_from_cli()
    for folder in (blobs, snapshot):
        folder.mkdir()
    options = {"save_as_external_data": True, "size_threshold": 0, "all_tensors_to_one_file": in_one_file}
    onnx.save(model, snapshot / "model.onnx", **options)
    for k, path in enumerate(list(snapshot.iterdir())):
        path.symlink_to(os.path.relpath(path.rename(blobs / str(k)), snapshot))
    weights, _ = ModelGen().input(snapshot / "model.onnx").out_dir(tmp_path / "linked").run_from_cli()
    assert weights.read_bytes() == expected.read_bytes()


@pytest.mark.parametrize("rows", [64, 4100])
def test_weights_that_stay_in_the_file_equal_parsed_ones(rows, tmp_path):
    int4 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4)
    weights = {"w": normal(rows, 1024), "q": (normal(1024, 301) * 2).astype(int4), "s": np.float32(0.5)}
    body = "{ h = MatMul(x, w) v = DequantizeLinear(q, s) y = MatMul(h, v) }"
    model = parse(f"(float[1, {rows}] x) => (float[1, 301] y) {body}", **weights)
    onnx.save(model, tmp_path / "model.onnx")
    parsed, _ = ModelGen().input(model).out_dir(tmp_path / "parsed").run_from_cli()
    viewed, _ = ModelGen().input(tmp_path / "model.onnx").out_dir(tmp_path / "viewed").run_from_cli()
    assert viewed.read_bytes() == parsed.read_bytes()


def test_a_missing_shape_can_be_supplied():
    model = parse("(float[] x) => (float[] y) { y = Relu(x) }")
    assert "--shape" in pyburnonnx.inspect(model).blockers[0].reason
    assert "x: Tensor<4>" in pyburnonnx.inspect(model, shapes={"x": (1, 3, "h", "w")}).signature


def with_names(*names):
    model = parse("(float[n, 2] a, float[2] b) => (float[n, 2] d) { c = MatMul(a, w) d = Add(c, b) }", w=normal(2, 2))
    renamed = dict(zip("abcdw", names))
    for item in (*model.graph.input, *model.graph.output, *model.graph.initializer):
        item.name = renamed[item.name]
    for node in model.graph.node:
        node.name = names[2]
        node.input[:], node.output[:] = ([renamed[name] for name in side] for side in (node.input, node.output))
    model.graph.node[1].name = ""
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = model.doc_string = names[3]
    return Case(ascii(names), model, {names[0]: normal(3, 2), names[1]: normal(2)})


test_names_stay_text = agreement_test(
    [
        with_names("self", "Self", "fn", "type", "crate.match.weight"),
        with_names("a.b", "a/b", "a_b", "0", "1"),
        with_names("é", "输入", "/*/x/", '"); panic!("{}\n*/ `', "\x1b[31m.\\"),
        with_names("device", "linear", "lazy", "kernels", "forward.new"),
    ]
)

VALID = [case.model.SerializeToString() for case in (convolutional(), encoder(1), *CONTROL_FLOW)]
NUMBERS = st.sampled_from([-(2**63), -9, -1, 0, 1, 2, 3, 5, 100, 2**31, 2**63 - 1])


def mutate(model, draw):
    node, weight = (draw(st.sampled_from(list(items))) for items in (model.graph.node, model.graph.initializer))
    names = st.sampled_from(["", *(name for other in model.graph.node for name in (*other.input, *other.output))])
    match draw(st.integers(0, 7)):
        case 0:
            node.op_type = draw(st.sampled_from(sorted({schema.name for schema in onnx.defs.get_all_schemas()})))
        case 1:
            node.input[:] = draw(st.lists(names, max_size=4))
        case 2:
            for attribute in node.attribute:
                attribute.i, attribute.ints[:] = draw(NUMBERS), draw(st.lists(NUMBERS, max_size=4))
        case 3:
            array = np.int64(draw(st.lists(NUMBERS, max_size=4)))
            weight.CopyFrom(onnx.numpy_helper.from_array(array, weight.name))
        case 4:
            weight.data_type = draw(st.integers(0, 30))
        case 5:
            dims = model.graph.input[0].type.tensor_type.shape.dim
            del dims[:]
            dims.extend(onnx.TensorShapeProto.Dimension(dim_value=n) for n in draw(st.lists(NUMBERS, max_size=5)))
        case 6:
            model.opset_import[0].version = draw(st.integers(0, 30))
        case 7:
            model.graph.input[0].type.tensor_type.elem_type = draw(st.integers(0, 30))


def test_a_mutated_model_converts_or_is_refused(request, tmp_path):
    long = request.config.getoption("--long")

    @seed(long or 0)
    @settings(max_examples=6000 if long else 400, deadline=None, database=None)
    @given(st.data())
    def check(data):
        contents = bytearray(data.draw(st.sampled_from(VALID)))
        if data.draw(st.integers(0, 3)):
            mutate(model := onnx.ModelProto.FromString(contents), data.draw)
            contents = model.SerializeToString()
        else:
            contents[data.draw(st.integers(0, len(contents) - 1))] = data.draw(st.integers(0, 255))
        (tmp_path / "model.onnx").write_bytes(contents)
        try:
            files = ModelGen().input(tmp_path / "model.onnx").out_dir(tmp_path).run_from_cli()
        except PyBurnOnnxError as error:
            assert str(error).replace("\n", "").isprintable()
            assert not isinstance(error, pyburnonnx.InternalError), error
        else:
            assert "pub fn forward" in files[1].read_text()

    check()
