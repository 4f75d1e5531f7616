"""The command line: thin over the Python API, which it imports only when a command runs."""

from pyburnonnx.cli.commands import app


def main() -> None:
    app(prog_name="pyburnonnx")
