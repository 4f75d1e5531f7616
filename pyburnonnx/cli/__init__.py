"""The command line: thin over the Python API, which it imports only when a command runs."""

import gc

from pyburnonnx.cli.commands import app


def main() -> None:
    gc.set_threshold(50_000)  # a graph is many small objects that live to the end; looking at them often frees nothing
    app(prog_name="pyburnonnx")
