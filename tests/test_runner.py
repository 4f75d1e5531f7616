"""`pyburnonnx.compile` inside a program: threads, forks, large arrays and wrong inputs."""

import gc
import multiprocessing
import os
import signal
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pyburnonnx
from pyburnonnx import CustomOp, InputError, ModelPanicError
from pyburnonnx.compiler import convert
from pyburnonnx.modelgen import settings_from
from pyburnonnx.parity.compare import compare
from pyburnonnx.parity.compiled import compile_all
from pyburnonnx.parity.reference import Reference
from tests.support import decoders
from tests.support.models import normal, parse

FORK = multiprocessing.get_context("fork")
OWN_OPERATOR = """
use burn::prelude::*;

pub fn id(order: Tensor<1, Int>) -> Tensor<1, Int> {
    println!("this is no reply");
    match order.clone().into_scalar::<i64>() {
        1 => panic!("as ordered"),
        2 => std::process::abort(),
        3 => std::thread::sleep(std::time::Duration::from_secs(600)),
        _ => {}
    }
    order.zeros_like() + std::process::id()
}
"""
LOOKUP = "(int64[n] ids, float[n, 3] x) => (float[n, 3] y) { rows = Gather(table, ids) y = Add(rows, x) }"
TABLE, MERGED = normal(5, 3), decoders.merged()


@pytest.fixture(scope="module")
def conversions(tmp_path_factory):
    (own := tmp_path_factory.mktemp("own") / "own.rs").write_text(OWN_OPERATOR)
    settings = {"custom_ops": [CustomOp("Abs", "own::id")], "includes": [own]}
    telling = "(float[n] x, int64[1] order) => (float[n] y, int64[1] process) { y = Neg(x) process = Abs(order) }"
    flipped = "(float[a, b] x, bool[c] m) => (float[a, b] y, bool[c] n) { y = Identity(x) n = Not(m) }"
    return {
        "telling": convert(parse(telling), settings_from(settings)),
        "lookup": convert(parse(LOOKUP, table=TABLE), settings_from({})),
        "flipped": convert(parse(flipped), settings_from({})),
        "merged": convert(MERGED, settings_from({})),
    }


@pytest.fixture
def models(conversions):
    return dict(zip(conversions, compile_all(list(conversions.values()))))


def serving_process(model, k):
    """Of a call that was right."""
    x = np.full(k * 997 % 40_000, k, np.float32)
    outputs = model.run({"x": x, "order": 0})
    np.testing.assert_array_equal(outputs["y"], -x)
    return outputs["process"].item()


def test_threads_share_a_few_processes(models):
    with ThreadPoolExecutor(16) as pool:
        processes = set(pool.map(lambda k: serving_process(models["telling"], k), range(300)))
    assert len(processes) <= min(16, os.cpu_count())


def test_a_large_model_has_one_process(conversions, monkeypatch):
    monkeypatch.setattr("pyburnonnx.parity.processes.MOST_WEIGHT_BYTES", 1)
    model = compile_all(list(conversions.values()))[0]
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda k: serving_process(model, k), range(40)))) == 1


INHERITED = []


def in_worker(k):
    return serving_process(INHERITED[0], k)


def test_each_forked_worker_has_one_process(models):
    model = models["telling"]
    INHERITED[:] = [model]
    own = serving_process(model, 1)
    with FORK.Pool(3) as pool:
        inherited = set(pool.map_async(in_worker, range(30), 1).get(60))
    with FORK.Pool(3) as pool:
        pickled = set(pool.starmap_async(serving_process, [(model, k) for k in range(30)], 1).get(60))
    INHERITED.clear()
    assert max(len(inherited), len(pickled)) <= 3 and own not in inherited | pickled
    assert serving_process(model, 2) == own


def test_a_child_and_its_parent_each_outlive_the_others_model(conversions):
    held = compile_all(list(conversions.values()))[:1]
    weights, own, parent_is_done = held[0]._weights, serving_process(held[0], 1), FORK.Event()

    def drop():
        held.clear()
        gc.collect()

    def call_later():
        assert parent_is_done.wait(60)
        serving_process(held[0], 2)
        drop()

    (first := FORK.Process(target=drop)).start()
    first.join()
    assert serving_process(held[0], 3) == own and weights.exists()
    (second := FORK.Process(target=call_later)).start()
    drop()
    parent_is_done.set()
    second.join()
    assert (first.exitcode, second.exitcode) == (0, 0) and not weights.parent.exists()


def test_a_panic_keeps_the_process_and_a_death_starts_another(models):
    model = models["telling"]
    first = serving_process(model, 1)
    with pytest.raises(ModelPanicError, match="panicked: as ordered"):
        model.run({"x": [1], "order": 1})
    assert serving_process(model, 2) == first
    with pytest.raises(ModelPanicError, match=r"(?s)died.*SIGABRT"):
        model.run({"x": [1], "order": 2})
    assert serving_process(model, 3) != first


def test_an_interrupted_call_ends_its_process(models):
    model = models["telling"]
    first = serving_process(model, 1)
    threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        model.run({"x": [1], "order": 3})
    with pytest.raises(ProcessLookupError):
        os.kill(first, 0)
    assert serving_process(model, 2) != first


@pytest.mark.parametrize(
    ("ids", "rows", "message"),
    [([0, 5], 2, "`ids` has index 5, but needs -5 <= index <= 4"), ([0, 1, 2], 2, r"`x` has shape \[2, 3\]")],
)
def test_a_wrong_input_gets_the_error_of_try_forward(models, ids, rows, message):
    with pytest.raises(InputError, match=message):
        models["lookup"].run({"ids": ids, "x": np.zeros((rows, 3))})
    np.testing.assert_array_equal(models["lookup"].run({"ids": [4], "x": np.zeros((1, 3))})["y"], TABLE[4:])


@pytest.mark.parametrize(("past", "switch"), [(0, False), (2, True), (2, False)])
def test_a_merged_decoder_takes_the_branch_that_it_is_told_to(models, past, switch):
    model = models["merged"]
    feed = {f"past_key_values.0.{part}.key": normal(1, 1, past, 4) for part in ("decoder", "encoder")}
    feed |= {"ids": np.array([[3]]), "mask": np.ones((1, past + 1), int), "use_cache_branch": np.array([switch])}
    got, expected = model.run(feed), Reference(MERGED).run(feed)
    assert [compare(got[name], expected[name]).problem for name in expected] == [None] * len(expected)
    if switch == bool(past):
        with pytest.raises(InputError, match="has index 1000"):
            model.run(feed | {"ids": [[1000]]})


def test_python_copies_no_array(models):
    x, mask = normal(1000, 2001), normal(100_003) > 0
    tracemalloc.start()
    outputs = models["flipped"].run({"x": x, "m": mask})
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.1 * x.nbytes and outputs["y"].flags.writeable
    again = models["flipped"].run({"x": x.T[::2], "m": mask[::-1]})
    for got, expected in zip([*outputs.values(), *again.values()], [x, ~mask, x.T[::2], ~mask[::-1]]):
        np.testing.assert_array_equal(got, expected, strict=True)


def test_the_program_copies_no_array(models):
    x, model = np.zeros((4000, 4000), np.float32), models["flipped"]
    before, after = (model.measure({"x": part, "m": []}).peak_bytes for part in (x[:1], x))
    assert after - before < 1.5 * x.nbytes


def test_bench_counts_the_first_call_on_both_sides(tmp_path):
    (tmp_path / "own.rs").write_text("""pub fn slow_start<T>(x: T) -> T {
        static FIRST: std::sync::Once = std::sync::Once::new();
        FIRST.call_once(|| std::thread::sleep(std::time::Duration::from_millis(500)));
        x
    }""")
    settings = {"custom_ops": [CustomOp("Abs", "own::slow_start")], "includes": [tmp_path / "own.rs"]}
    result = pyburnonnx.bench(parse("(float[2] x) => (float[2] y) { y = Abs(x) }"), seconds=0, **settings)
    assert result.burn.first_ms >= result.burn.load_ms + 500
    assert result.onnxruntime.first_ms > result.onnxruntime.load_ms


def test_burn_0_21_checks_its_inputs_too():
    model = pyburnonnx.compile(parse(LOOKUP, table=TABLE), burn_version="0.21")
    np.testing.assert_array_equal(model.run({"ids": [4], "x": np.zeros((1, 3))})["y"], TABLE[4:])
    with pytest.raises(InputError, match="has index 5"):
        model.run({"ids": [5], "x": np.zeros((1, 3))})
