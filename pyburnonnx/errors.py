"""The exceptions of pyburnonnx. Their messages are safe to print: text from a model is quoted."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

LONGEST_QUOTE = 120


def printable(text: str) -> str:
    """`text` with control characters escaped."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def quoted(text: object) -> str:
    """A name from a model, as it appears in a message."""
    text = str(text)
    return f"'{printable(text[:LONGEST_QUOTE])}{'...' * (len(text) > LONGEST_QUOTE)}'"


class PyBurnOnnxError(Exception):
    """The base of every error that pyburnonnx raises."""


class UsageError(PyBurnOnnxError, ValueError):
    """A setting or an argument is wrong."""


class InputError(UsageError):
    """The model cannot take an input."""


class InvalidModelError(PyBurnOnnxError):
    """The file cannot be read as an ONNX model."""


class OutputError(PyBurnOnnxError):
    """The results cannot be written."""


class MigrationError(PyBurnOnnxError):
    """A stored weights file cannot be carried over."""


class BuildError(PyBurnOnnxError):
    """cargo is missing, or it failed."""


class ModelPanicError(PyBurnOnnxError):
    """A compiled model panicked or died."""


class ReferenceRunError(PyBurnOnnxError):
    """onnxruntime cannot run the model, so there is nothing to compare with."""


class InternalError(PyBurnOnnxError):
    """pyburnonnx itself has a bug. The exception that showed it is the `__cause__`."""

    @classmethod
    def of(cls, error: Exception, stage: str, way_round: str = "") -> "InternalError":
        cause = f"{type(error).__name__}: {printable(str(error))[:300]}"
        advice = f"; {way_round} gets round it" if way_round else ""
        return cls(f"pyburnonnx has a bug, which showed while {stage} ({cause}). Please report it{advice}")


class Refusal(PyBurnOnnxError):
    """One node cannot be converted. The tracer collects these as blockers."""


@dataclass(frozen=True)
class Blocker:
    """One reason why a model does not convert."""

    subject: str  # an operator with its domain and opset, or "input"
    place: str  # the node or value
    reason: str


class UnsupportedModelError(PyBurnOnnxError):
    """The model holds something that cannot be converted. `blockers` lists all of it."""

    def __init__(self, model: str, blockers: Sequence[Blocker]) -> None:
        super().__init__(model, blockers)
        self.model = model
        self.blockers = list(blockers)

    def __str__(self) -> str:
        places: dict[tuple[str, str], list[str]] = {}
        for blocker in self.blockers:
            places.setdefault((blocker.subject, blocker.reason), []).append(blocker.place)
        lines = [f"cannot convert {printable(self.model)}:"]
        for (subject, reason), (first, *others) in places.items():
            more = f" and {len(others)} more" if others else ""
            lines.append(f"  {subject}, at {first}{more}: {reason}")
        return "\n".join(lines)


@contextmanager
def stage(name: str, way_round: str = "") -> Iterator[None]:
    """Turns an exception that nobody meant into an `InternalError`. `way_round` is the flag that skips the stage."""
    try:
        yield
    except Exception as error:
        # The tracer collects every refusal, so one that gets here comes from a pass.
        if isinstance(error, PyBurnOnnxError | OSError | MemoryError) and not isinstance(error, Refusal):
            raise
        raise InternalError.of(error, name, way_round) from error
