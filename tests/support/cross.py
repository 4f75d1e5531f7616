"""Cargo for other targets. CROSS_RUST may name the folder of a cargo that has them, and Rust's sources."""

import os
import subprocess

from pyburnonnx.parity import cache


def target_folder():
    return cache.folder() / "cross"


def cross_cargo(folder, *arguments, **variables):
    """What it prints. The variable RUSTC_BOOTSTRAP lets a stable cargo build the standard library."""
    path = os.pathsep.join(filter(None, [os.environ.get("CROSS_RUST"), os.environ["PATH"]]))
    variables |= {"PATH": path, "CARGO_TARGET_DIR": str(target_folder()), "RUSTC_BOOTSTRAP": "1"}
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith("CARGO_PROFILE")
    } | variables
    command = ["cargo", *map(str, arguments)]
    done = subprocess.run(
        command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr[-6000:]
    return done
