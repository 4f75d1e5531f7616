"""A stand-in for the Hugging Face Hub, on this machine."""

import hashlib
import json
import os
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import onnx

from tests.support.models import normal, parse

PAGE = re.compile(r"/(?:api/models/owner/repo/tree|owner/repo/resolve)/([^/]+)(?:/(.+))?")


def digest(data):
    return hashlib.sha256(data).hexdigest()


class Hub:
    """It has the repository `owner/repo`."""

    def __init__(self, folder):
        self.folder, self.cache = folder, folder / "cache/hub"
        self.commits, self.refs, self.requests, self.uses_xet = {}, {}, [], False

    def push(self, width=64, ref="main"):
        """Two precisions of a model with this many outputs, and a tokenizer."""
        (repo := self.folder / f"repo{width}").joinpath("onnx").mkdir(parents=True)
        for name in ("model", "model_q4"):
            model = parse(f"(float[n, 32] x) => (float[n, {width}] y) {{ y = MatMul(x, w) }}", w=normal(32, width))
            onnx.save(model, repo / f"onnx/{name}.onnx", save_as_external_data=True, location=f"{name}.weights")
        (repo / "tokenizer.json").write_text("{}")
        self.refs[ref] = commit = f"{width:040x}"
        self.commits[commit] = {path.relative_to(repo).as_posix(): path.read_bytes() for path in repo.rglob("*.*")}
        return commit

    def use_xet(self):
        """Its transfers are not imitated. The client finds each file in its shared store, where one would put it."""
        self.uses_xet, store = True, self.cache / "blobs"
        for data in (data for files in self.commits.values() for data in files.values()):
            (store / digest(data)[:2]).mkdir(parents=True, exist_ok=True)
            (store / digest(data)[:2] / digest(data)).write_bytes(data)
        (store / ".huggingface-shared-blobs").write_text("1\n")

    def answer(self, path):
        """The status, the headers and the body."""
        if not (found := PAGE.fullmatch(path)):
            return 404, {"X-Error-Code": "RepoNotFound"}, b""
        commit = self.refs.get(unquote(found[1]), found[1])
        if (files := self.commits.get(commit)) is None:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        if not found[2]:
            listing = [{"type": "file", "path": name, "size": len(x), "oid": commit} for name, x in files.items()]
            return 200, {}, json.dumps(listing).encode()
        if (data := files.get(unquote(found[2]))) is None:
            return 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}, b""
        xet = {"X-Xet-Hash": digest(data), "X-Xet-Refresh-Route": f"{self.endpoint}/token"} if self.uses_xet else {}
        return 200, {"X-Repo-Commit": commit, "ETag": digest(data), **xet}, data

    def environment(self):
        own = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        return own | {"HF_ENDPOINT": self.endpoint, "NO_PROXY": "127.0.0.1", "HF_HOME": str(self.cache.parent)}


@contextmanager
def serving(folder):
    hub = Hub(folder)
    hub.push()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            hub.requests.append(path := self.path.partition("?")[0])
            status, headers, body = hub.answer(path)
            self.send_response(status)
            for header in (headers | {"Content-Length": str(len(body))}).items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body * (self.command == "GET"))

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        hub.endpoint = f"http://127.0.0.1:{server.server_port}"
        try:
            yield hub
        finally:
            server.shutdown()
