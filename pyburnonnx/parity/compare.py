"""Whether a result equals the expected one."""

from dataclasses import dataclass

import numpy as np

from pyburnonnx.errors import quoted
from pyburnonnx.ir.dtypes import Array, DType
from pyburnonnx.parity.values import ModelValue


@dataclass(frozen=True)
class Tolerance:
    """A float may be off by `relative` of itself plus `of_largest` of the largest in its tensor, plus `absolute`."""

    relative: float
    of_largest: float
    absolute: float = 0
    scale: float | None = None  # the limit of `scale_error`, where single elements have much room

    @staticmethod
    def of(dtype: DType) -> "Tolerance":
        """The default for a type. Only floats may differ."""
        return BY_DTYPE.get(dtype, EXACT)

    def bound(self, expected: Array) -> Array:
        """The error that each element may have."""
        finite: Array = np.where(np.isfinite(expected), np.abs(expected), 0)
        return self.relative * finite + self.of_largest * float(finite.max(initial=0)) + self.absolute


EXACT = Tolerance(0, 0)
BY_DTYPE = {
    DType.F64: Tolerance(1e-6, 1e-7, 1e-12),
    DType.F32: Tolerance(1e-3, 1e-4, 1e-6),
    DType.F16: Tolerance(2**-7, 2**-8, 1e-4),
    DType.BF16: Tolerance(2**-4, 2**-5, 1e-3),
}
STEADY = Tolerance(1e-4, 1e-5, 1e-7)


@dataclass(frozen=True)
class Comparison:
    problem: str | None = None
    largest_error: float = 0
    is_out_of_scale: bool = False  # each element is near, but the whole is too large or too small


def is_unsteady(nudged: ModelValue, expected: ModelValue) -> bool:
    """Whether onnxruntime's own result moves so far on a nudge that rounding could explain a failure."""
    is_f32 = getattr(expected, "dtype", None) == np.float32
    return compare(nudged, expected, STEADY if is_f32 else None).problem is not None


def flattened(value: ModelValue) -> Array:
    """All its numbers, as a vector of f64. A map's are in the order of its keys, and a string is its bytes and -1."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        return np.array([number for item in value.flat for number in (*item.encode(), -1)], np.float64)
    if isinstance(value, dict):
        return np.array([value[key] for key in sorted(value)], np.float64)
    if isinstance(value, list) or value is None:
        return np.concatenate([np.empty(0), *map(flattened, value or [])])
    return np.asarray(value, np.float64).ravel()


def largest_magnitude(value: ModelValue) -> float:
    """Among its finite numbers."""
    numbers = flattened(value)
    return float(np.abs(numbers[np.isfinite(numbers)]).max(initial=0))


def scale_error(got: ModelValue, expected: ModelValue) -> float:
    """The share by which `got` is too large as a whole, by the ratio of the two norms."""
    a, b = flattened(got), flattened(expected)
    finite = np.isfinite(a) & np.isfinite(b)
    a, b = a[finite], b[finite]
    return float(np.linalg.norm(a) / np.linalg.norm(b) - 1) if b.any() else 0


def compare(got: ModelValue, expected: ModelValue, tolerance: Tolerance | None = None) -> Comparison:
    """`tolerance` replaces that of the dtype for floats. A NaN or an infinity must be the same on both sides."""
    if isinstance(expected, dict):
        if not isinstance(got, dict) or got.keys() != expected.keys():
            return Comparison("a map has other keys")
        scores = [np.array([side[key] for key in expected], np.float32) for side in (got, expected)]
        return _compare_arrays(scores[0], scores[1], tolerance)
    if expected is None or got is None:
        return Comparison(None if got is expected else "an optional is empty on one side only")
    if isinstance(expected, list):
        if not isinstance(got, list) or len(got) != len(expected):
            return Comparison("a sequence has another length")
        parts = [compare(*pair, tolerance) for pair in zip(got, expected)]
        return max(parts, key=lambda part: (part.problem is not None, part.largest_error), default=Comparison())
    return _compare_arrays(np.asarray(got), np.asarray(expected), tolerance)


def _compare_strings(got: Array, expected: Array) -> Comparison:
    """As nested lists, which is how `forward` gives them."""
    if got.tolist() == expected.tolist():
        return Comparison()
    if got.shape != expected.shape:
        return Comparison(f"it is string {list(got.shape)}, not string {list(expected.shape)}")
    wrong = got != expected
    place = tuple(map(int, np.argwhere(wrong)[0]))
    example = f"at {list(place)} it is {quoted(got[place])}, not {quoted(expected[place])}"
    return Comparison(f"{wrong.sum():,} of {wrong.size:,} strings differ; {example}")


def _compare_arrays(got: Array, expected: Array, tolerance: Tolerance | None) -> Comparison:
    if got.dtype == object and expected.dtype.kind in "OU":
        return _compare_strings(got, expected)
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        return Comparison(f"it is {got.dtype} {list(got.shape)}, not {expected.dtype} {list(expected.shape)}")
    dtype = DType.of(expected.dtype)
    with np.errstate(all="ignore"):
        a, b = got.astype(np.float64), expected.astype(np.float64)
        same = (a == b) | (np.isnan(a) & np.isnan(b))
        error = np.where(same, 0, np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf))
        wrong = error > (tolerance or Tolerance.of(dtype)).bound(b) if dtype.is_float else got != expected
    if not wrong.any():
        if dtype.is_float and tolerance and tolerance.scale and abs(share := scale_error(a, b)) > tolerance.scale:
            return Comparison(
                f"as a whole it is {1 + share:.4g} times as large", float(error.max()), is_out_of_scale=True
            )
        return Comparison(None, float(error.max(initial=0)))
    place = tuple(map(int, np.argwhere(wrong)[0]))
    example = f"at {list(place)} it is {got[place]!s}, not {expected[place]!s}"
    return Comparison(f"{wrong.sum():,} of {wrong.size:,} values differ; {example}", float(error.max()))
