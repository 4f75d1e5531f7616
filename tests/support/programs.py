"""Runs the CLI and cargo as a user would."""

import os
import subprocess
import sys

from pyburnonnx.parity import cache


def cli(*arguments, **options):
    command = [sys.executable, "-m", "pyburnonnx", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)


def cargo(folder, command, *arguments, check=True, **environment):
    """All crates share one target folder, so that Burn's dependencies are compiled once."""
    environment = {**os.environ, "CARGO_TARGET_DIR": str(cache.folder() / "target"), **environment}
    line = ["cargo", command, "--release", *map(str, arguments)]
    done = subprocess.run(line, cwd=folder, env=environment, capture_output=True, text=True)
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


def linted(folder, command, *arguments, **environment):
    """Compiles with clippy, which then uses the build of Burn; `cargo clippy` would spend minutes on one of its own."""
    done = cargo(folder, command, *arguments, RUSTC_WORKSPACE_WRAPPER="clippy-driver", **environment)
    assert "warning" not in done.stderr, done.stderr
    return done
