import os
import signal
import sys

import pytest
from huggingface_hub import hf_hub_download

# No test measures time, and unoptimised Burn compiles four times as fast.
os.environ.setdefault("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # some tests import onnxruntime first
os.environ["PYBURNONNX_PYTHON"] = sys.executable
os.environ["PYBURNONNX_VERIFY_IR"] = "1"  # check the graph after every pass
# A shell makes its background jobs ignore Ctrl-C, which some tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--long", type=int, metavar="SEED", help="run the property tests at length, from this seed")
    parser.addoption("--record", action="store_true", help="rewrite snapshots, outcomes and generated docs")


@pytest.fixture
def recorded(request):
    """Checks that a file holds this text; with --record, makes it so."""

    def check(path, text):
        if request.config.getoption("--record"):
            path.write_text(text, encoding="utf-8")
        assert path.read_text(encoding="utf-8") == text, f"{path.name} differs; if that is intended, run with --record"

    return check


@pytest.fixture(scope="session")
def minilm():
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
