"""A file that an earlier converter wrote, and that was trained since, gives the trained model after `migrate`."""

import shlex
import shutil
import subprocess
import sys
import tarfile

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import pyburnonnx
from pyburnonnx import MigrationError, ModelGen, OutputError
from pyburnonnx.emit import burnpack
from pyburnonnx.migration.advice import LAST_WITH_LAYOUT_1
from pyburnonnx.migration.converter import OldConverter
from tests.support import decoders, old_converter
from tests.support.batch import compile_cases
from tests.support.layouts import NETWORKS
from tests.support.models import DIGITS, ROOT, Case, integers, normal, parse
from tests.support.networks import convolutional, encoder
from tests.support.old_converter import save, weights_of
from tests.support.programs import cli
from tests.test_release import RELEASED

FROM = shlex.join([sys.executable, old_converter.__file__])


def dense(body, **weights):
    return parse(f"(float[n, 8] x) => (y) {{ {body} }}", **weights)


MODELS = {
    "blocks": encoder(2).model,
    "a norm that is now folded": convolutional().model,
    "gates": decoders.recurrent(),
    "equal biases": dense(
        "a = MatMul(x, u) b = Add(a, p) c = Relu(b) d = MatMul(c, v) y = Add(d, q)",
        u=normal(8, 8),
        v=normal(8, 8),
        p=np.zeros(8, "f"),
        q=np.zeros(8, "f"),
    ),
    "a scale that is now apart": dense(
        "w = DequantizeLinear(q, s) y = MatMul(x, w)", q=integers(-99, 99, 8, 5, dtype=np.int8), s=normal(5) ** 2
    ),
}
TIED = dense("a = MatMul(x, w) b = Relu(a) y = MatMul(b, w)", w=normal(8, 8))


def retrained(model):
    random, copy = np.random.default_rng(0), onnx.ModelProto.FromString(model.SerializeToString())
    for tensor in copy.graph.initializer:
        if (x := numpy_helper.to_array(tensor)).dtype == np.float32 and x.size > 1:
            changed = x * random.uniform(0.8, 1.2, x.shape) + (x == 0) * random.normal(size=x.shape)
            tensor.CopyFrom(numpy_helper.from_array(changed.astype("f"), tensor.name))
    return copy


def converted(model, folder):
    weights, _ = ModelGen().input(model).out_dir(folder).run_from_cli()
    return burnpack.read(weights).tensors


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for key in expected:
        np.testing.assert_allclose(found[key], expected[key], 1e-5, err_msg=key)


@pytest.fixture
def migrate(tmp_path, monkeypatch):
    """The old converter runs in this process, since starting it would take most of the time."""

    def convert(self, model):
        return burnpack.Stored(weights_of(onnx.load(model)), {})

    monkeypatch.setattr(OldConverter, "convert", convert)

    def run(stored, *models, **options):
        files = [tmp_path / f"graph {k}.onnx" for k in range(len(models))]
        for model, file in zip(models, files):
            onnx.save(model, file)
        old = save(stored, tmp_path / "old.bpk", **options)
        pyburnonnx.migrate(old, files, tmp_path / "new.bpk", old_converter=FROM)
        return burnpack.read(tmp_path / "new.bpk").tensors

    return run


@pytest.mark.parametrize("name", MODELS)
def test_every_trained_value_arrives(name, migrate, tmp_path):
    trained = retrained(MODELS[name])
    assert_same(migrate(weights_of(trained), MODELS[name]), converted(trained, tmp_path / "expected"))


def test_the_model_may_be_a_field_of_the_users_module(migrate, tmp_path):
    trained, head = retrained(TIED), {"head.weight": normal(3, 2)}
    found = migrate({f"body.{key}": x for key, x in weights_of(trained).items()} | head, TIED)
    assert_same(found, {f"body.{key}": x for key, x in converted(trained, tmp_path / "expected").items()} | head)


def test_a_file_of_several_graphs(migrate, tmp_path):
    models = {"graph_0": TIED, "graph_1": MODELS["equal biases"]}
    stored = {f"{name}.{key}": x for name in models for key, x in weights_of(retrained(models[name])).items()}
    expected = {
        f"{name}.{k}": x for name in models for k, x in converted(retrained(models[name]), tmp_path / name).items()
    }
    assert_same(migrate(stored, *models.values()), expected)


def trained_in(model, key, change):
    weights = weights_of(model)
    return weights | {key: change(weights[key])}


REFUSED = {
    "'matmul0.0' .* were trained apart": (TIED, trained_in(TIED, "matmul0.0", lambda x: x + 1)),
    "no place for the trained values of 'constant0'; to keep": (
        MODELS["a scale that is now apart"],
        trained_in(MODELS["a scale that is now apart"], "constant0", lambda x: x + np.float32(0.01)),
    ),
    "no place for the trained values of 'mul0.0'": (
        dense("y = Mul(x, k)", k=np.float32(0.5)),
        {"mul0.0": np.float32([0.6])},
    ),
    "it lacks 'matmul2.0'": (TIED, {"matmul0.0": normal(8, 8)}),
    "it has 'more' too": (TIED, weights_of(TIED) | {"more": normal(2)}),
    "has the shape": (TIED, trained_in(TIED, "matmul0.0", lambda x: x[:4])),
}


@pytest.mark.parametrize("message", REFUSED)
def test_it_never_guesses(message, migrate, tmp_path):
    model, stored = REFUSED[message]
    with pytest.raises(MigrationError, match=message):
        migrate(stored, model)
    assert not (tmp_path / "new.bpk").exists()


def test_neither_migrate_nor_convert_overwrites_a_migrated_file(migrate, tmp_path):
    migrate(weights_of(retrained(TIED)), TIED)
    with pytest.raises(OutputError, match="exists already"):
        migrate(weights_of(TIED), TIED)
    with pytest.raises(OutputError, match="work would be lost"):
        ModelGen().input(TIED).name("new").out_dir(tmp_path).run_from_cli()


def test_a_damaged_file_is_refused(tmp_path):
    whole = save(weights_of(TIED), tmp_path / "old.bpk").read_bytes()
    flipped = whole[:-1] + bytes([whole[-1] ^ 1])
    for contents, message in ((flipped, "checksum"), (whole[:20], "cut off"), (b"", "not a BurnPack")):
        (tmp_path / "old.bpk").write_bytes(contents)
        with pytest.raises(MigrationError, match=message):
            pyburnonnx.migrate(tmp_path / "old.bpk", DIGITS, tmp_path / "new.bpk", old_converter=FROM)


def test_the_error_names_the_old_converter_with_its_settings(tmp_path):
    old = save(weights_of(TIED), tmp_path / "old.bpk", producer="pyburnonnx", flags="--no-partition;--dim n=3;")
    old.write_bytes(old.read_bytes().replace(b"weights_layouta2", b"weights_layouta1"))
    done = cli("migrate", old, DIGITS, tmp_path / "new.bpk")
    assert done.returncode == 1 and f"@{LAST_WITH_LAYOUT_1}" in done.stderr
    assert "convert --weights-layout 1 --no-partition --dim n=3'" in done.stderr


def test_update_stops_before_it_strands_trained_weights(tmp_path):
    with tarfile.open(RELEASED / "crates.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    crate = tmp_path / "alone"
    trained = save({"w": normal(2)}, crate / "model.bpk").read_bytes()
    with pytest.raises(OutputError, match=r"pyburnonnx migrate \S+model.bpk \S+onnx \S+migrated.bpk\n"):
        pyburnonnx.update(crate)
    assert (crate / "model.bpk").read_bytes() == trained
    assert "weights_layout = 1" in (crate / "pyburnonnx.toml").read_text()


def test_the_compiled_model_loads_what_the_command_wrote(tmp_path):
    trained = retrained(onnx.load(DIGITS))
    old, pixels = save(weights_of(trained), tmp_path / "öld file.bpk"), {"pixels": normal(2, 64)}
    done = cli("migrate", old, DIGITS, tmp_path / "new.bpk", "--from", FROM)
    assert done.returncode == 0, done.stderr
    model, expected = compile_cases([Case("digits", x, pixels) for x in (DIGITS, trained)])
    shutil.copy(tmp_path / "new.bpk", model._weights)
    np.testing.assert_array_equal(model.run(pixels)["probabilities"], expected.run(pixels)["probabilities"])


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    source = f"git+{ROOT.as_uri()}@{LAST_WITH_LAYOUT_1}"
    subprocess.run([sys.executable, "-m", "pip", "install", "--no-deps", "--target", folder, source], check=True)
    return ["env", f"PYTHONPATH={folder}", sys.executable, "-P", "-m", "pyburnonnx", "convert"]


@pytest.mark.platforms
@pytest.mark.parametrize("layout", [1, 2])
@pytest.mark.parametrize("model", [*MODELS.values(), *(case.model for case in NETWORKS)])
def test_files_of_the_release(model, layout, release, tmp_path):
    command, trained = [*release, "--weights-layout", str(layout)], retrained(model)
    for name, own in (("model", model), ("trained", trained)):
        onnx.save(own, tmp_path / f"{name}.onnx")
    subprocess.run([*command, tmp_path / "trained.onnx", tmp_path], check=True)
    files = [tmp_path / name for name in ("trained.bpk", "model.onnx", "new.bpk")]
    pyburnonnx.migrate(*files, old_converter=shlex.join(command))
    assert_same(burnpack.read(files[2]).tensors, converted(trained, tmp_path / "expected"))
