"""The command line: thin over the Python API, which it imports only when a command runs."""

import gc
import signal
import socket

from pyburnonnx._runner import exit_after_interrupt
from pyburnonnx.cli.commands import app

SECONDS_TO_CLEAN_UP = 1.0  # after Ctrl-C


def main() -> None:
    gc.set_threshold(50_000)  # a graph is many small objects that live to the end; looking at them often frees nothing
    _watch_for_interrupt()
    app(prog_name="pyburnonnx")


def _watch_for_interrupt() -> None:
    """Python raises `KeyboardInterrupt` only between its own steps, and one call of onnxruntime can take minutes."""
    listening, telling = socket.socketpair()
    telling.setblocking(False)
    signal.set_wakeup_fd(telling.detach())
    exit_after_interrupt(listening.detach(), SECONDS_TO_CLEAN_UP)
