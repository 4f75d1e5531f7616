"""Whether a result equals the expected one."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pyburnonnx.ir.dtypes import DType


@dataclass(frozen=True)
class Tolerance:
    """A float may be off by `relative` of itself plus `of_largest` of the largest in its tensor, plus `absolute`."""

    relative: float
    of_largest: float
    absolute: float = 0

    @staticmethod
    def of(dtype: DType) -> "Tolerance":
        return BY_DTYPE.get(dtype, EXACT)

    def bound(self, expected: Any) -> Any:
        finite = np.where(np.isfinite(expected), np.abs(expected), 0)
        return self.relative * finite + self.of_largest * finite.max(initial=0) + self.absolute


EXACT = Tolerance(0, 0)
BY_DTYPE = {
    DType.F64: Tolerance(1e-6, 1e-7, 1e-12),
    DType.F32: Tolerance(1e-3, 1e-4, 1e-6),
    DType.F16: Tolerance(2**-7, 2**-8, 1e-4),
    DType.BF16: Tolerance(2**-4, 2**-5, 1e-3),
}
# A rounding that goes the other way moves an activation by a whole step, and later layers spread that.
QUANTISED = Tolerance(0, 0.1)
STEADY = Tolerance(1e-4, 1e-5, 1e-7)


@dataclass(frozen=True)
class Comparison:
    problem: str | None = None
    largest_error: float = 0


def is_unsteady(nudged: Any, expected: Any) -> bool:
    """Whether onnxruntime's own result moves so far on a nudge of the inputs that rounding could explain a failure."""
    is_f32 = getattr(expected, "dtype", None) == np.float32
    return compare(nudged, expected, STEADY if is_f32 else None).problem is not None


def compare(got: Any, expected: Any, tolerance: Tolerance | None = None) -> Comparison:
    """`tolerance` replaces that of the dtype for floats. A NaN or an infinity must be the same on both sides."""
    if isinstance(expected, dict):
        same_keys = isinstance(got, dict) and got.keys() == expected.keys()
        if not same_keys:
            return Comparison("a map has other keys")
        got, expected = (np.array([side[key] for key in expected], np.float32) for side in (got, expected))
    if expected is None or got is None:
        return Comparison(None if got is expected else "an optional is empty on one side only")
    if isinstance(expected, list):
        if not isinstance(got, list) or len(got) != len(expected):
            return Comparison("a sequence has another length")
        parts = [compare(*pair, tolerance) for pair in zip(got, expected)]
        return max(parts, key=lambda part: (part.problem is not None, part.largest_error), default=Comparison())
    got, expected = np.asarray(got), np.asarray(expected)
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        return Comparison(f"it is {got.dtype} {list(got.shape)}, not {expected.dtype} {list(expected.shape)}")
    dtype = DType.of(expected.dtype)
    with np.errstate(all="ignore"):
        a, b = got.astype(np.float64), expected.astype(np.float64)
        error = np.where(
            (a == b) | (np.isnan(a) & np.isnan(b)), 0, np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf)
        )
        wrong = error > (tolerance or Tolerance.of(dtype)).bound(b) if dtype.is_float else got != expected
    if not wrong.any():
        return Comparison(None, float(error.max(initial=0)))
    place = tuple(map(int, np.argwhere(wrong)[0]))
    example = f"at {list(place)} it is {got[place]!s}, not {expected[place]!s}"
    return Comparison(f"{wrong.sum():,} of {wrong.size:,} values differ; {example}", float(error.max()))
