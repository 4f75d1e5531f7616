"""The running processes of one compiled model."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from threading import Semaphore

from pyburnonnx._runner import Program
from pyburnonnx.parity.cache import Entry
from pyburnonnx.parity.cargo import EXECUTABLE

MOST_WEIGHT_BYTES = 2**30  # over the processes that serve several threads


class Processes:
    """Each serves one caller at a time. There is at most one for each core, and further callers wait."""

    def __init__(self, program: Entry, weights: Entry, service: str, file: Path) -> None:
        self._program, self._weights, self._service, self._file = program, weights, service, file
        self._most = max(1, min(os.cpu_count() or 1, MOST_WEIGHT_BYTES // file.stat().st_size))
        # By the id of the caller's process, since a forked child can use neither its parent's pipes nor its locks.
        self._turns, self._idle = dict[int, Semaphore](), dict[int, list[Program]]()

    def __reduce__(self) -> tuple[Callable[..., "Processes"], tuple[object, ...]]:
        return _received, (self._program.path, self._weights.path, self._service, self._file)

    def start(self) -> Program:
        """One that ends with the object."""
        return Program(self._program.path / EXECUTABLE, [self._service, str(self._file)])

    @contextmanager
    def one(self) -> Iterator[Program]:
        """It is used again unless there is an exception, after which it may still answer."""
        with self._turns.setdefault(os.getpid(), Semaphore(self._most)):
            idle = self._idle.setdefault(os.getpid(), [])
            try:
                program = idle.pop()
            except IndexError:
                program = self.start()
            try:
                yield program
            except BaseException:
                program.kill()  # the traceback would keep it at work
                raise
            idle.append(program)

    def close(self) -> None:
        """Those that are at work end when they have answered."""
        self._idle.pop(os.getpid(), None)


@lru_cache(4)
def _received(program: Path, weights: Path, service: str, file: Path) -> Processes:
    """A pool's worker gets a new copy of a model with each task, and should not start a process for each."""
    return Processes(Entry(program), Entry(weights), service, file)
