"""The cache of built programs, what a build says, and Ctrl-C."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

from pyburnonnx import BuildError, CustomOp
from pyburnonnx._runner import Lock
from pyburnonnx.compiler import convert
from pyburnonnx.modelgen import settings_from
from pyburnonnx.parity import cache, cargo
from pyburnonnx.parity.compiled import compile_all, compile_one
from pyburnonnx.progress import reporting_to
from pyburnonnx.settings import Backend
from tests.support.models import DIGITS, parse
from tests.support.programs import cli

# It counts its builds, says what `SAID` holds, and "builds" a program of 1,000 bytes.
FALSE_CARGO = """#!/bin/sh
[ "$1" = build ] || exec echo "cargo $VERSION"
echo >> "$PYBURNONNX_CACHE/builds"
printf "$SAID" >&2
head -c 1000 /dev/zero > "$PYBURNONNX_CACHE/target/models"
echo "{\\"executable\\": \\"$PYBURNONNX_CACHE/target/models\\"}"
"""


def scaled(factor, op="Mul", **settings):
    model = parse(f"(float[n] x) => (float[n] y) {{ y = {op}(x, factor) }}", factor=np.float32(factor))
    return convert(model, settings_from(settings))


@pytest.fixture
def builds(tmp_path, monkeypatch):
    """Tells how many times cargo has built, in an empty cache."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/cargo").write_text(FALSE_CARGO)
    (tmp_path / "bin/cargo").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.setenv("PYBURNONNX_CACHE", str(tmp_path / "cache"))
    return lambda: len((tmp_path / "cache/builds").read_text())


def test_recent_models_are_not_built_again(builds):
    for factor in [*range(2, 12)] * 2:
        for kernels in (False, True):
            compile_one(scaled(factor, kernels=kernels))
    assert builds() == 20


def test_all_that_goes_into_a_program_is_in_its_key(builds, monkeypatch, tmp_path):
    conversion, sources = scaled(2), cargo.kernel_sources()
    (tmp_path / ".cargo").mkdir()
    changes = [
        lambda: None,
        lambda: monkeypatch.setenv("VERSION", "newer"),
        lambda: monkeypatch.setenv("RUSTFLAGS", "-Ctarget-cpu=native"),
        lambda: monkeypatch.setenv("CARGO_PROFILE_RELEASE_LTO", "true"),
        lambda: (tmp_path / ".cargo/config.toml").write_text("build.rustflags = ['-g']"),
        lambda: monkeypatch.setattr(cargo, "kernel_sources", lambda: [*sources, (Path("src/new.rs"), b"")]),
    ]
    for count, change in enumerate(changes, 1):
        change()
        compile_one(conversion)
        assert builds() == count
    compile_one(conversion, optimised=True)
    compile_one(conversion, Backend.WGPU)
    monkeypatch.setenv("CARGO_BUILD_JOBS", "1")
    compile_one(conversion)
    assert builds() == len(changes) + 2


@pytest.mark.parametrize(("text", "count"), [("", 1), ('include!("/elsewhere.rs");', 2)])
def test_included_rust_that_reads_other_files_is_left_to_cargo(builds, tmp_path, text, count):
    (tmp_path / "own.rs").write_text(text)
    for _ in range(2):
        compile_one(scaled(2, includes=[tmp_path / "own.rs"]))
    assert builds() == count


def test_callers_at_the_same_time_share_one_build(builds):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(compile_one, [scaled(2 + k % 2) for k in range(6)]))
    assert builds() == 2


def test_the_programs_that_were_used_longest_ago_go_first_unless_they_are_in_use(builds):
    in_use = compile_one(scaled(2))
    for factor in (3, 4, 5, 3):
        compile_one(scaled(factor))
        time.sleep(0.02)  # the clock of files is coarse
    cache.trim(2500)
    for factor in (2, 3, 5):
        compile_one(scaled(factor))
    assert builds() == 4 and in_use._weights.exists()
    compile_one(scaled(4))
    assert builds() == 5


def test_the_weights_of_a_killed_process_go(builds):
    script = f"import os, pyburnonnx; model = pyburnonnx.compile({str(DIGITS)!r}); os._exit(0)"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert list(cache.folder().rglob("*.bpk"))
    compile_one(scaled(2))
    assert not list(cache.folder().rglob("*.bpk"))


def test_a_kept_program_runs_with_its_own_weights_and_keeps_rustcs_errors(monkeypatch):
    broken = scaled(2, "Div", custom_ops=[CustomOp("Div", "missing")])
    for _ in range(2):
        rejected, model = compile_all([broken, scaled([2, 3])])
        assert isinstance(rejected, BuildError) and "missing" in str(rejected)
        assert model.run({"x": [1, 1]})["y"].tolist() == [2, 3]
        monkeypatch.setattr(cargo, "cargo_build", None)


def test_a_second_verify_compiles_nothing(tmp_path):
    (tmp_path / "cargo").write_text(f'#!/bin/sh\n[ "$1" != build ] && exec "{shutil.which("cargo")}" "$@"')
    (tmp_path / "cargo").chmod(0o755)
    assert cli("verify", DIGITS).returncode == 0
    again = cli("verify", DIGITS, env=os.environ | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"})
    assert again.returncode == 0 and "compiling" not in again.stderr


def cleared():
    """The size before and after."""
    return [json.loads(cli("cache", "--json", *flags).stdout)["bytes"] for flags in ([], ["--clear"])]


def test_clearing_removes_all_that_builds_made(builds):
    compile_one(scaled(2))
    before, after = cleared()
    left = {path.name for path in cache.folder().rglob("*") if path.is_file()}
    assert (after, left) == (0, {"builds", "lock"}) and before > 2000


def test_clearing_spares_the_files_of_a_project_in_the_same_folder(builds):
    own = [cache.folder() / name for name in ("crates/app/lib.rs", "programs/main.py", "target/notes", "lock")]
    for path in own:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    compile_one(scaled(2))
    assert cleared()[1] == 0 and [path.read_text() for path in own] == ["mine"] * len(own)
    assert "target stays" in cli("cache", "--clear").stderr


def bars(*counts):
    return "".join(f"    Building [==>     ] {count}/200: some, crates\\r" for count in counts)


@pytest.mark.parametrize(
    ("said", "shares"),
    [
        (f"   Compiling libc v0.2\\n{bars(1, 30, 31, 199)}", [0, 10, 90]),
        (f"{bars(30)}   Compiling models v0.0.0\\n{bars(199)}", []),
    ],
)
def test_only_a_long_build_says_so_and_how_far_it_is(builds, monkeypatch, said, shares):
    monkeypatch.setenv("SAID", said)
    lines = [line for line in cli("bench", DIGITS).stderr.splitlines() if line.startswith("compiling")]
    assert lines == ["compiling Rust", *(f"compiling Rust; the first build takes minutes: {k}%" for k in shares)]


def test_a_build_says_that_it_waits_for_another(builds):
    cache.folder().mkdir()
    held = [Lock(cache.folder() / "lock")]
    held[0].share()
    with reporting_to(lambda activity: activity == "waiting for another build" and held.clear()):
        compile_one(scaled(2))
    assert not held


def test_ctrl_c_ends_a_command_inside_onnxruntime(tmp_path):
    endless = """(float[1] x) => (float[1] y) {
        y = Loop(many, , x) <body = step (int64 i, bool go, float[1] a) => (bool on, float[1] b) {
            on = Identity(go) b = Sin(a)
        }>
    }"""
    onnx.save(parse(endless, many=np.int64(2**40)), tmp_path / "model.onnx")
    script = """import onnxruntime, pyburnonnx.cli
run = onnxruntime.InferenceSession.run
onnxruntime.InferenceSession.run = lambda *all: print(flush=True) or run(*all)
pyburnonnx.cli.main()"""
    command = [sys.executable, "-c", script, "verify", tmp_path / "model.onnx"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline()
            time.sleep(0.5)
            process.send_signal(signal.SIGINT)
            assert process.wait(20) == 130
        finally:
            process.kill()
