"""The programs in `examples`, but for the two of `test_published.py`, which are only compiled here."""

import csv
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import numpy as np
import onnx
import onnxruntime
import pytest

from pyburnonnx.parity import cache
from pyburnonnx.parity.reference import Reference
from tests.support.models import ROOT, normal, parse
from tests.support.programs import linted

EXAMPLES = ROOT / "examples"
STEP = """(int64[n, s] input_ids, {}, float[n, p, 8] past) => (float[n, s, 8] logits, float[n, q, 8] present) {{
    logits = Gather(table, input_ids)
    present = Concat<axis=1>(past, logits)
}}"""
# Models with the signatures of SmolLM2 and Whisper.
STAND_INS = {
    "SMOLLM/model": STEP.format("int64[n, t] attention_mask, int64[n, s] position_ids"),
    "WHISPER/decoder_model_merged": STEP.format("float[n, t, 8] encoder_hidden_states"),
    "WHISPER/encoder_model": """(float[n, t, 9] input_features) => (float[n, t, 8] last_hidden_state) {
        last_hidden_state = MatMul(input_features, table)
    }""",
}
HELLO_WORLD = [101, 7592, 2088, 102]


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    for name, text in STAND_INS.items():
        file = folder / f"{name}.onnx"
        file.parent.mkdir(exist_ok=True)
        onnx.save(parse(text, table=normal(9, 8)), file)
        for other in ("tokenizer.json", "generation_config.json"):
            file.with_name(other).touch()
    return {export.name: str(export) for export in folder.iterdir()}


@pytest.fixture(scope="module")
def programs(exports):
    """They are built together, so that they share one build of Burn."""
    linted(EXAMPLES, "build", "--workspace", **exports)
    return cache.folder() / "target/release"


@pytest.fixture
def example(programs):
    return lambda name, *arguments: subprocess.check_output([programs / name, *arguments], text=True)


def test_the_one_line_switch_with_each_load_strategy(example):
    assert example("drop-in") == "file: 1\nembedded: 1\nbytes: 1\nnone: 1\na missing file is an error: true\n"


def test_a_second_build_compiles_nothing(programs, exports):
    assert "Compiling" not in linted(EXAMPLES, "build", "--workspace", **exports).stderr


def test_fine_tuning(example, tmp_path):
    assert example("fine-tune", tmp_path / "tuned.bpk") == "before: 1\nafter: 7\nthe frozen layer is unchanged: true\n"


def test_custom_operators(example):
    assert example("custom-op") == f"[0.000, {1 + np.sin(2) ** 2 / 2:.3f}, 6.000]\n"


def test_a_csv_file_is_scored_as_onnxruntime_scores_it(example):
    table = EXAMPLES / "table/tickets.csv"
    subjects, plans, months = np.array(list(csv.reader(table.read_text("utf-8").splitlines()))[1:], object).T[..., None]
    feed = {"subject": subjects, "plan": plans, "months": months.astype(np.float32)}
    labels, scores = Reference(table.with_suffix(".onnx")).run(feed).values()
    expected = [[subject, label, f"{row[label]:.2f}"] for (subject,), label, row in zip(subjects, labels, scores)]
    assert list(csv.reader(example("table", table).splitlines()))[1:] == expected
    assert list(labels) == ["billing", "bugs", "accounts"]


def test_no_std(example):
    assert example("digits-no-std") == "digit: 1\n"


@pytest.fixture(scope="module")
def post(programs):
    """Sends a body to the embedding server, and gives the status and the answer."""

    def send(body):
        connection = HTTPConnection(address, timeout=600)
        connection.request("POST", "/", body if isinstance(body, bytes) else json.dumps(body))
        with connection.getresponse() as response:
            return response.status, json.load(response)

    with subprocess.Popen([programs / "embed", "127.0.0.1:0"], stdout=subprocess.PIPE, text=True) as server:
        address = server.stdout.readline().split("//")[1].strip()
        yield send
        server.kill()


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        (b"{", "EOF"),
        (b"\xff", "UTF-8"),
        ([], "needs a string `text`"),
        ({"input_ids": []}, "0 tokens"),
        ({"input_ids": [1.5]}, "expected i64"),
        ({"input_ids": [101, 30522]}, "30522"),
        ({"input_ids": [101] * 513}, "512"),
    ],
)
def test_the_server_answers_a_bad_request_with_400(post, body, problem):
    status, answer = post(body)
    assert status == 400 and problem in answer["error"]


def test_a_head_of_ones_own_is_trained_saved_and_served(programs, tmp_path):
    def topic(text):
        connection = HTTPConnection(address, timeout=600)
        connection.request("POST", "/", text)
        with connection.getresponse() as response:
            return response.status, response.read().decode()

    command = [programs / "classify", "127.0.0.1:0", tmp_path / "classifier.bpk"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server, ThreadPoolExecutor() as pool:
        try:
            address = server.stdout.readline().split("//")[1].strip()
            food, weather, bad = pool.map(topic, ["Pizza", "Snow", b"\xff"])
        finally:
            server.kill()
    assert (food, weather, bad[0]) == ((200, "food\n"), (200, "weather\n"), 400)


def test_the_server_gives_onnxruntimes_embedding(post, minilm):
    ids = np.array([HELLO_WORLD])
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    mean = onnxruntime.InferenceSession(minilm).run(None, inputs)[0][0].mean(axis=0)
    status, answer = post({"text": "Hello World"})
    assert status == 200
    np.testing.assert_allclose(answer["embedding"], mean / np.linalg.norm(mean), atol=1e-5)


def test_the_server_reads_a_text_beyond_the_limit_in_the_tokenizers_file(post):
    """That is 128 tokens, and the model's is 512."""
    first, hello, world, last = HELLO_WORLD
    assert post({"text": "hello " * 130 + "world"}) == post({"input_ids": [first, *[hello] * 130, world, last]})
