"""Runs the converter that wrote a stored file, as the user names it."""

import shlex
import subprocess
import tempfile
from pathlib import Path

import onnx

from pyburnonnx.emit import burnpack
from pyburnonnx.errors import MigrationError, UsageError, printable, quoted

LARGEST_MESSAGE = 2**31 - 2**24  # bytes, with room for what is not a weight
LAST_LINES = 10


class OldConverter:
    """Its files last as long as `scratch` does."""

    def __init__(self, command: str, scratch: Path) -> None:
        try:
            self._words = shlex.split(command)
        except ValueError as error:
            raise UsageError(f"--from {quoted(command)} is no command: {error}") from None
        if not self._words:
            raise UsageError("--from needs a command")
        self._scratch = scratch

    def convert(self, model: Path) -> burnpack.Stored:
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        command = [*self._words, str(model.absolute()), str(folder)]
        try:
            done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
        except OSError as error:
            raise MigrationError(f"cannot run {quoted(self._words[0])}: {error.strerror}") from error
        if done.returncode:
            lines = map(printable, done.stderr.splitlines()[-LAST_LINES:])
            raise MigrationError("\n  ".join([f"{quoted(shlex.join(self._words))} failed:", *lines]))
        if len(files := list(folder.rglob("*.bpk"))) != 1:
            raise MigrationError(f"{quoted(shlex.join(self._words))} wrote {len(files)} weights files, and not one")
        return burnpack.read(files[0])

    def convert_message(self, model: onnx.ModelProto, size: int, name: str) -> burnpack.Stored:
        """`size` is that of the model's weights, in bytes."""
        path = Path(tempfile.mkdtemp(dir=self._scratch), name)
        onnx.save(model, path, "protobuf", save_as_external_data=size > LARGEST_MESSAGE, convert_attribute=True)
        return self.convert(path)
