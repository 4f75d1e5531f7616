"""Pages in headless Chromium."""

import os
import shutil
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect, sync_playwright

import pyburnonnx
from pyburnonnx.parity import cache
from pyburnonnx.workbench.page import page as inspection_page
from tests.support.models import ROOT
from tests.support.networks import encoder

EXAMPLE = ROOT / "examples/browser"
STROKES = {"1": [(128, 20), (128, 236)], "7": [(60, 24), (190, 24), (110, 236)]}

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def page():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()


@pytest.fixture
def address():
    """WASM_RUST may name the folder of a cargo that has the WebAssembly target."""
    path = os.pathsep.join(filter(None, [os.environ.get("WASM_RUST"), os.environ["PATH"]]))
    environment = os.environ | {"PATH": path, "CARGO_TARGET_DIR": str(cache.folder() / "target")}
    subprocess.run([EXAMPLE / "build.sh"], env=environment, check=True)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=EXAMPLE)) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_a_drawn_digit_is_classified(page, address):
    page.goto(address)
    for digit, (start, *rest) in STROKES.items():
        page.get_by_text("Clear").click()
        corner = page.locator("canvas").bounding_box()
        page.mouse.move(corner["x"] + start[0], corner["y"] + start[1])
        page.mouse.down()
        for x, y in rest:
            page.mouse.move(corner["x"] + x, corner["y"] + y, steps=5)
        page.mouse.up()
        expect(page.locator("output")).to_have_text(digit)


def test_a_layer_in_the_picture_leads_to_its_rust(page, tmp_path):
    (tmp_path / "model.html").write_text(inspection_page(pyburnonnx.inspect(encoder().model)), encoding="utf-8")
    page.goto((tmp_path / "model.html").as_uri())
    page.get_by_role("link", name="value").click()
    expect(page.locator(":target")).to_contain_text("self.value,")
