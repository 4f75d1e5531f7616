"""`hf://` addresses, against a stand-in for the hub on this machine."""

import hashlib
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import onnx
import pytest

import pyburnonnx
from tests.support.models import normal, parse
from tests.support.programs import cli
from tests.test_pairs import header_of

COMMIT = "c" * 40


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    """Serves the repository `owner/repo`, and gives the variables that point to it."""
    repo = tmp_path_factory.mktemp("repo")
    (repo / "onnx").mkdir()
    for name in ("model", "model_q4"):
        model = parse("(float[n, 32] x) => (float[n, 64] y) { y = MatMul(x, w) }", w=normal(32, 64))
        onnx.save(model, repo / f"onnx/{name}.onnx", save_as_external_data=True, location=f"{name}.weights")
    (repo / "tokenizer.json").write_text("{}")
    files = {path.relative_to(repo).as_posix(): path.read_bytes() for path in repo.rglob("*.*")}
    listing = [{"type": "file", "path": name, "size": len(data), "oid": COMMIT} for name, data in files.items()]
    pages = {f"/owner/repo/resolve/{at}/{name}": data for name, data in files.items() for at in ("main", COMMIT)}
    pages |= {f"/api/models/owner/repo/tree/{at}": json.dumps(listing).encode() for at in ("main", COMMIT)}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = self.path.partition("?")[0]
            body = pages.get(path, b"")
            self.send_response(200 if path in pages else 404)
            if path not in pages:
                self.send_header("X-Error-Code", "EntryNotFound" if "owner/repo" in path else "RepoNotFound")
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body * (self.command == "GET"))

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "NO_PROXY": "127.0.0.1"}
        server.shutdown()


@pytest.fixture
def run(hub, tmp_path):
    own = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    environment = own | hub | {"HF_HOME": str(tmp_path / "cache")}
    return lambda *arguments, **more: cli(*arguments, env=environment | more)


def test_a_folder_comes_with_its_external_data_and_nothing_else(run, tmp_path):
    done = run("crate", "hf://owner/repo", tmp_path / "out", "--json")
    assert json.loads(done.stdout)["untested"] is None, "onnxruntime reads the files in the cache"
    assert "downloading model.weights" in done.stderr and "left out 'onnx/model_q4.onnx'" in done.stderr
    assert {path.name for path in tmp_path.glob("cache/hub/*/snapshots/*/*/*")} == {"model.onnx", "model.weights"}
    assert header_of(tmp_path / "out/model.bpk")["metadata"]["weights_layout"] == "2"


def test_a_file_serves_offline_once_it_is_in_the_cache(run, tmp_path):
    arguments = ["convert", "hf://owner/repo@main/onnx/model_q4.onnx", tmp_path, "--quiet"]
    assert "HF_HUB_OFFLINE" in run(*arguments, HF_HUB_OFFLINE="1").stderr
    for done in (run(*arguments), run(*arguments, HF_HUB_OFFLINE="1")):
        assert (done.returncode, done.stderr) == (0, "") and "model_q4.rs" in done.stdout


def test_a_terminal_gets_a_bar(run):
    done = run("fetch", "hf://owner/repo/tokenizer.json", TTY_COMPATIBLE="1", FORCE_COLOR="1", TERM="xterm")
    assert f"[{'#' * 20}] 100%" in done.stderr and done.stdout.endswith("tokenizer.json\n")


@pytest.mark.parametrize(
    ("address", "status", "advice"),
    [
        ("hf://owner/repo/model.onnx", 1, "no such file; its models are 'onnx/model.onnx', 'onnx/model_q4.onnx'"),
        ("hf://owner/other", 1, "no such repository"),
        ("hf://owner", 2, "hf://OWNER/REPO"),
    ],
)
def test_errors(run, address, status, advice):
    done = run("inspect", address)
    assert done.returncode == status and advice in done.stderr and "Traceback" not in done.stderr


def test_the_real_hub(minilm):
    expected = pyburnonnx.inspect(minilm, weights_layout=2).rust
    assert pyburnonnx.inspect("hf://Xenova/all-MiniLM-L6-v2").rust == expected
