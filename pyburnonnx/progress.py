"""Reports what long work is doing. Nothing is shown unless a caller listens."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

NOTES = logging.getLogger("pyburnonnx")
_listener: ContextVar[Callable[[str], object] | None] = ContextVar("listener", default=None)


def report(activity: str) -> None:
    if listener := _listener.get():
        listener(activity)


def has_listener() -> bool:
    return _listener.get() is not None


def note(text: str) -> None:
    """Tells the user of a choice that was made for them, or that they have."""
    NOTES.info("%s", text)


@contextmanager
def reporting_to(listener: Callable[[str], object]) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
