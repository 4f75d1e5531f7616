"""Crates of several graphs, the folders that they come from, and the two weights layouts."""

import json

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pyburnonnx
from pyburnonnx.emit.sharing import originals
from pyburnonnx.frontend.exports import graphs_among
from tests.support.models import DIGITS, normal, parse
from tests.support.programs import cargo, cli
from tests.support.projects import share_build
from tests.test_pairs import convert, header_of, with_header

TABLE, SQUARE = normal(300, 32), normal(32, 32)
ENCODER = parse(
    "(int64[n] ids) => (float[n, 32] h) { x = Gather(table, ids) h = MatMul(x, square) }", table=TABLE, square=SQUARE
)
DECODER = parse(
    "(float[m, 32] h) => (float[m, 300] logits) { x = MatMul(h, square) logits = MatMul(x, head) }",
    square=SQUARE.T.copy(),
    head=TABLE.T.copy(),
)
TWIN = parse("(float[m, 32] h) => (float[m, 32] y) { y = MatMul(h, w) }", w=SQUARE)


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    (folder / "onnx").mkdir()
    for name, model in {"encoder": ENCODER, "encoder_fp16": TWIN, "Decoder-1": DECODER, "lib": TWIN}.items():
        onnx.save(model, folder / f"onnx/{name}.onnx")
    return folder


def stored_bytes(weights):
    return sum(end - start for start, end in {tuple(x["data_offsets"]) for x in header_of(weights)["tensors"].values()})


@pytest.mark.parametrize(
    ("files", "chosen"),
    [
        ("model.onnx model.onnx_data onnx/other.onnx", "model.onnx"),
        ("onnx/model.onnx onnx/model_O2.onnx onnx/model_qint8_avx512.onnx onnx/model_q4f16.onnx", "onnx/model.onnx"),
        ("model_q4.onnx model_fp16.onnx model_uint8.onnx model_bnb4.onnx", "model_fp16.onnx"),
        ("text_model.onnx text_model_q4.onnx vision_model_q4.onnx", "text_model.onnx vision_model_q4.onnx"),
        ("decoder_model.onnx decoder_with_past_model.onnx", "decoder_model.onnx decoder_with_past_model.onnx"),
        (
            "encoder_model.onnx decoder_model.onnx decoder_with_past_model_q4.onnx decoder_model_merged.onnx",
            "decoder_model_merged.onnx encoder_model.onnx",
        ),
        ("model_index.json unet/model.onnx vae/model.onnx", "unet/model.onnx vae/model.onnx"),
        ("genai_config.json a.onnx b_q4.onnx b.onnx", "a.onnx b_q4.onnx"),
    ],
)
def test_the_choice_of_graphs(files, chosen):
    config = {"model": {"decoder": {"pipeline": [{"first": {"filename": "b_q4.onnx"}}]}, "x": {"filename": "./a.onnx"}}}
    assert graphs_among(files.split(), lambda _: json.dumps(config).encode()) == chosen.split()


@pytest.mark.parametrize(
    ("files", "advice"),
    [
        ({"model.safetensors": ""}, "export the model"),
        ({"cpu/int4/model.onnx": ""}, "choose among 'cpu/int4/model.onnx'"),
        ({"genai_config.json": "{"}, "not valid JSON"),
        ({"genai_config.json": "[]"}, "names no .onnx file"),
        ({"genai_config.json": '{"filename": "../model.onnx"}'}, "not in the folder"),
    ],
)
def test_a_folder_without_a_clear_model(files, advice, tmp_path):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    with pytest.raises(pyburnonnx.InvalidModelError, match=advice):
        pyburnonnx.inspect(tmp_path)


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from([9, 40]), st.booleans(), st.sampled_from([0.0, -0.0, 1.0])), max_size=8))
def test_exactly_the_equal_weights_are_shared(recipes):
    weights = {}
    for k, (rows, transposed, odd_one) in enumerate(recipes):
        array = np.zeros((rows, 40), np.float32)
        array[1, 2] = odd_one  # which the first, quick comparison does not see
        weights[f"w{k}"] = array.T if transposed else array

    def contents(array):
        return array.shape, array.tobytes()

    found = originals(weights)
    for key, original in found.items():
        kept = weights[original.key]
        assert original.key not in found and contents(kept.T if original.transposed else kept) == contents(weights[key])
    assert len(weights) - len(found) == len({frozenset({contents(x), contents(x.T)}) for x in weights.values()})


def test_a_large_transpose_is_only_a_link(export, tmp_path, monkeypatch):
    monkeypatch.setattr("pyburnonnx.emit.sharing.LARGE_TRANSPOSE", SQUARE.nbytes)
    pyburnonnx.crate(export, tmp_path)
    assert stored_bytes(tmp_path / "model.bpk") == TABLE.nbytes + 2 * SQUARE.nbytes


def test_settings_and_inputs_go_to_the_graphs_that_have_them(export, tmp_path):
    pyburnonnx.crate(export, tmp_path, dims={"n": 3}, inputs={"ids": np.array([7, 8, 9])})
    assert "int64 [3]" in (tmp_path / "src/encoder.rs").read_text()
    assert np.array([7, 8, 9]).tobytes() in [file.read_bytes() for file in tmp_path.glob("examples/recorded/*.bin")]
    for wrong in ({"dims": {"ghost": 1}}, {"inputs": {"ghost": np.zeros(1)}}):
        with pytest.raises(pyburnonnx.UsageError, match=r"no graph has .* 'ghost'"):
            pyburnonnx.crate(export, tmp_path, **wrong)
    with pytest.raises(pyburnonnx.UsageError, match="several graphs"):
        pyburnonnx.inspect(export)


def test_files_that_are_named_alike_take_the_names_of_their_folders(tmp_path):
    files = [tmp_path / part / "model.onnx" for part in ("unet", "vae")]
    for file in files:
        file.parent.mkdir()
        onnx.save(TWIN, file)
    assert json.loads(cli("crate", *files, tmp_path / "out", "--json").stdout)["modules"] == ["unet", "vae"]


def test_the_layout_can_be_pinned(tmp_path):
    assert cli("convert", DIGITS, tmp_path / "new", "--weights-layout", 2).returncode == 0
    assert header_of(tmp_path / "new/digits.bpk")["metadata"]["weights_layout"] == "2"
    for other in (1, 3):
        done = cli("convert", DIGITS, tmp_path / "other", "--weights-layout", other)
        assert (done.returncode, "pyburnonnx migrate" in done.stderr, (tmp_path / "other").exists()) == (2, True, False)


LOADING = r"""#![allow(dead_code)]
use burn::prelude::*;
use burn_store::{BurnpackStore, ModuleSnapshot};
use std::sync::Arc;
use several::{Models, decoder_1, encoder};

mod first { include!("../first/digits.rs"); }
mod fixed { include!("../fixed/digits.rs"); }

fn buffer(tensor: Tensor<2>) -> usize {
    Arc::as_ptr(&tensor.try_into_primitive::<burn::backend::Flex>().unwrap().data_arc()).addr()
}

#[test]
fn graphs_share_memory_and_stay_modules_of_their_own() {
    let device = Device::default();
    let (models, alone) = (Models::default(), decoder_1::Model::from_file("model.bpk", &device));
    let (table, head) = (&models.encoder.table, &models.decoder_1.linear2.weight);
    assert_eq!(buffer(table.val()), buffer(head.val()));
    assert_ne!(table.id, head.id);

    let saved = format!("{}/decoder.bpk", env!("CARGO_MANIFEST_DIR"));
    models.decoder_1.save_into(&mut BurnpackStore::from_file(&saved).overwrite(true)).unwrap();
    let again = decoder_1::Model::from_file(&saved, &device);
    assert_eq!(again.linear2.weight.id, head.id);
    let run = |model: &decoder_1::Model| model.forward(Tensor::ones([1, 32], &device)).into_data();
    assert_eq!([run(&alone), run(&again)], [run(&models.decoder_1), run(&models.decoder_1)]);
    let mut plain = Models::new(&device);
    plain.load_from(&mut BurnpackStore::from_file("model.bpk")).unwrap();
    assert_eq!(run(&plain.decoder_1), run(&alone));
    assert!(encoder::Model::try_from_file(&saved, &device).is_err());
}

#[test]
fn a_file_of_other_settings_names_the_flag() {
    let device = Device::default();
    for (error, advice) in [
        (first::Model::try_from_file("first/released.bpk", &device).err(), "has weights layout 1 and"),
        (encoder::Model::try_from_file("first/released.bpk", &device).err(), "`pyburnonnx migrate"),
        (first::Model::try_from_file("first/tuned.bpk", &device).err(), "`pyburnonnx migrate"),
        (first::Model::try_from_file("fixed/digits.bpk", &device).err(), "file was converted with --no-simplify"),
        (fixed::Model::try_from_file("first/digits.bpk", &device).err(), "code was converted with --no-simplify"),
        (fixed::Model::try_from_file("first/tuned.bpk", &device).err(), "the code was converted with --no-simplify"),
    ] {
        let error = error.expect("the file loaded").to_string();
        assert!(error.contains(advice), "{error}");
    }
}
"""


def test_a_crate_of_several_graphs(export, tmp_path):
    done = cli("crate", export, folder := tmp_path / "several")
    assert "left out 'onnx/encoder_fp16.onnx'" in done.stderr and "decoder_1, encoder, model_lib" in done.stdout
    assert stored_bytes(folder / "model.bpk") == 2 * (TABLE.nbytes + SQUARE.nbytes)  # each, and its transpose
    assert "struct Loader" not in (folder / "src/encoder.rs").read_text()

    weights, _ = convert(DIGITS, folder / "first")
    convert(DIGITS, folder / "fixed", simplify=False)
    tensors = header_of(weights)["tensors"]
    released = {"tensors": tensors, "metadata": {"producer": "pyburnonnx", "weights_layout": "1"}}
    tuned = {"tensors": {f"other.{key}": tensor for key, tensor in tensors.items()}, "metadata": {"producer": "burn"}}
    for name, header in {"released": released, "tuned": tuned}.items():
        weights.with_stem(name).write_bytes(with_header(weights, header))
    (folder / "tests/loading.rs").write_text(LOADING)
    share_build(folder)
    results = cargo(folder, "test", "--tests").stdout
    assert "3 passed" in results and "2 passed" in results
    assert "1 passed" in cargo(folder, "test", "--doc").stdout
    assert "warning" not in cargo(folder, "clippy", "--all-targets", "--", "-D", "warnings").stderr


@pytest.mark.parametrize(
    ("strategy", "weights", "size"),
    [
        ("embedded", "f16", TABLE.nbytes + SQUARE.nbytes),
        ("none", "f32", 2 * (TABLE.nbytes + SQUARE.nbytes)),
    ],
)
def test_other_load_strategies(strategy, weights, size, export, tmp_path):
    pyburnonnx.crate(export, tmp_path, load_strategy=strategy, weights=weights)
    assert stored_bytes(tmp_path / "model.bpk") == size
    share_build(tmp_path)
    done = cargo(tmp_path, "test", "--test", "onnxruntime")
    assert "3 passed" in done.stdout and "warning" not in done.stderr
