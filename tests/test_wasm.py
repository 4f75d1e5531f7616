"""`crate --wasm`, in headless Chromium."""

import shutil
import threading
import tomllib
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect, sync_playwright

import pyburnonnx
from pyburnonnx.files import write_files
from pyburnonnx.parity.reference import Reference
from tests.support.cross import cross_cargo, target_folder
from tests.support.models import DIGITS, normal, parse

WASM = "wasm32-unknown-unknown"
UNOPTIMISED = {"CARGO_PROFILE_RELEASE_OPT_LEVEL": "0"}
GRAPHS = {
    "step": """(int64[n, s] input_ids, float[n, p, 8] past) => (float[n, s, 8] logits, float[n, q, 8] present) {
        rows = Gather(table, input_ids)
        present = Concat<axis=1>(past, rows)
        sums = ReduceSum(present, one)
        logits = Add(rows, sums)
    }""",
    "kinds": """(bool[n] flags, int64 count, string[n] words, float16[2] halves) => (others, twice, longer, more) {
        others = Not(flags)
        twice = Add(count, count)
        longer = StringConcat(words, words)
        more = Add(halves, halves)
    }""",
}
# What `wasm-bindgen --target web` does, without the rest of that program.
BINDGEN = """fn main() {
    let [_, module, folder] = std::env::args().collect::<Vec<_>>().try_into().unwrap();
    let mut bindgen = wasm_bindgen_cli_support::Bindgen::new();
    bindgen.input_path(module).omit_default_module_path(false).web(true).unwrap().generate(folder).unwrap();
}"""
TABLE = normal(9, 8)


def build(crate, tool):
    command = ["rustc", "--release", "--lib", "--crate-type", "cdylib", "--target", WASM]
    built = cross_cargo(crate, *command, RUSTFLAGS="-Ctarget-feature=+simd128", **UNOPTIMISED)
    assert "warning" not in built.stderr
    packages = tomllib.loads((crate / "Cargo.lock").read_text())["package"]
    version = next(package["version"] for package in packages if package["name"] == "wasm-bindgen")
    manifest = f"[package]\nname = 'bindgen'\nedition = '2024'\n[dependencies]\nwasm-bindgen-cli-support = '={version}'"
    write_files({tool / "Cargo.toml": manifest, tool / "src/main.rs": BINDGEN})
    module = target_folder() / WASM / f"release/{crate.name}.wasm"
    cross_cargo(tool, "run", "--release", module, crate / "pkg", **UNOPTIMISED)


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wasm")
    for name, text in GRAPHS.items():
        onnx.save(parse(text, table=TABLE, one=[1]), folder / f"{name}.onnx")
    crate = folder / "in_browser"
    pyburnonnx.crate([DIGITS, *folder.glob("*.onnx")], crate, wasm=True)
    build(crate, folder / "tool")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=crate)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            page.goto(f"http://127.0.0.1:{server.server_port}/")
            expect(page.get_by_role("button")).to_be_enabled(timeout=300_000)
            yield page
        server.shutdown()


def evaluate(page, statements):
    return page.evaluate(f"""async () => {{
        const bindings = await import("./pkg/in_browser.js");
        const weights = new Uint8Array(await (await fetch("model.bpk")).arrayBuffer());
        {statements}
    }}""")


@pytest.mark.platforms
def test_the_page_loads_the_weights_and_runs_each_graph(page):
    assert page.locator("progress").evaluate("bar => bar.value") == 1
    page.get_by_role("button").click(timeout=300_000)
    assert page.locator("output").inner_text().count("Model took") == 3


@pytest.mark.platforms
def test_the_results_are_onnxruntimes(page):
    pixels = np.load(DIGITS.with_name("seven.npz"))["pixels"]
    found = evaluate(
        page,
        f"""const data = new Float32Array([9, ...{pixels.ravel().tolist()}]).subarray(1);
        const {{ probabilities }} = new bindings.DigitsModel(weights).run({{ pixels: {{ data, dims: [1, 64] }} }});
        return [[...probabilities.data], probabilities.dims];""",
    )
    expected = Reference(DIGITS).run({"pixels": pixels})["probabilities"]
    np.testing.assert_allclose(np.reshape(*found), expected, atol=1e-6)


@pytest.mark.platforms
def test_a_state_carries_on_and_forks(page):
    found = evaluate(
        page,
        """const [model, state] = [new bindings.StepModel(weights), new bindings.StepState(1)];
        const step = (id, state) =>
            [...model.run({ input_ids: { data: BigInt64Array.of(id), dims: [1, 1] } }, state).logits.data];
        step(1n, state);
        const fork = state.fork();
        return [step(2n, state), step(3n, fork)];""",
    )
    np.testing.assert_allclose(found, TABLE[1] + 2 * TABLE[2:4], atol=1e-5)


@pytest.mark.platforms
def test_each_kind_of_value_crosses(page):
    found = evaluate(
        page,
        """const { others, twice, longer, more } = new bindings.KindsModel(weights).run({
            flags: { data: Uint8Array.of(0, 1), dims: [2] },
            count: 2n ** 60n + 1n,
            words: ["é", "🦀"],
            halves: { data: Float16Array.of(0.5, 3), dims: [2] },
        });
        return [[...others.data], String(twice), longer, [...more.data]];""",
    )
    assert found == [[1, 0], str(2**61 + 2), ["éé", "🦀🦀"], [1, 6]]


@pytest.mark.platforms
@pytest.mark.parametrize(
    ("pixels", "problem"),
    [
        ("undefined", "needs `dims`, an array"),
        ("{ data: new Float32Array(64), dims: [1, 64.5] }", "a number of type usize"),
        ("{ data: [1], dims: [1, 1] }", "one of Float64Array, Float32Array"),
        ("{ data: new Float32Array(3), dims: [1, 64] }", "fills the shape [1, 64]"),
        ("{ data: new Float64Array(64), dims: [1, 64] }", "has dtype F64"),
        ("{ data: new Float32Array(3), dims: [1, 3] }", "needs shape [1, 64]"),
    ],
)
def test_a_wrong_input_throws(page, pixels, problem):
    call = f"new bindings.DigitsModel(weights).run({{ pixels: {pixels} }})"
    assert problem in evaluate(page, f"try {{ {call} }} catch (error) {{ return error.message }}")


@pytest.mark.parametrize("settings", [{"burn_version": "0.21"}, {"load_strategy": "none"}])
def test_settings_that_do_not_suit_a_browser_are_refused(settings, tmp_path):
    with pytest.raises(pyburnonnx.UsageError, match="--wasm needs"):
        pyburnonnx.crate(DIGITS, tmp_path, wasm=True, **settings)
