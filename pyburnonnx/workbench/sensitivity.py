"""Inputs and tolerances with which a crate's test can fail."""

import math
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from pyburnonnx.errors import ReferenceRunError
from pyburnonnx.ir.dtypes import Array
from pyburnonnx.parity.compare import Tolerance, compare, flattened, largest_magnitude, scale_error
from pyburnonnx.parity.reference import Reference
from pyburnonnx.parity.samples import Inputs
from pyburnonnx.parity.values import ModelValue

AMPLE = 0.01  # between an output's least and greatest element
WRONG_SCALE = 0.9  # which a test must notice
MOST_SCALE_ERROR = 0.05
MARGIN = 8  # over the noise that shows in onnxruntime's own result
STROKE, LINE = 2, 12  # pixels


def with_range(feed: Inputs, expected: Inputs, given: Collection[str], reference: Reference) -> tuple[Inputs, Inputs]:
    """A detector sees nothing in noise. So while an output is nearly flat, made-up floats get other values."""
    best = feed, expected
    for candidate in _other_values(feed, given):
        if all(_spread(value) >= AMPLE for value in best[1].values()):
            break
        with suppress(ReferenceRunError):
            best = max(best, (candidate, reference.run(candidate)), key=lambda sample: _score(sample[1]))
    return best


def fitted(tolerance: Tolerance, expected: ModelValue, nudged: ModelValue) -> Tolerance:
    """For a float output. `nudged` is onnxruntime's result for inputs that differ in their last bits."""
    wanted, moved = flattened(expected), flattened(nudged)
    if wanted.shape != moved.shape or not (largest := largest_magnitude(wanted)):
        return tolerance
    comparison = compare(moved, wanted, tolerance)
    if comparison.problem:  # the model amplifies rounding, so only the output as a whole is steady
        return Tolerance(0, 0, math.inf, max(MOST_SCALE_ERROR, MARGIN * abs(scale_error(moved, wanted))))
    noise = MARGIN * max(comparison.largest_error, _grain(wanted))
    absolute = min(tolerance.absolute, max(noise, largest / 100))
    is_above_noise = absolute < largest * MOST_SCALE_ERROR / 2
    return replace(
        tolerance, absolute=absolute, scale=tolerance.scale or (MOST_SCALE_ERROR if is_above_noise else None)
    )


def weakness(expected: Array, tolerance: Tolerance, is_float: bool) -> str | None:
    """Why comparing with this flat output proves little, if it does."""
    if math.isinf(tolerance.absolute):
        return "changes with the last bits of the inputs, so only its magnitude is compared"
    if not largest_magnitude(expected):
        return "is empty" if not expected.size else "has only zeros" if not expected.any() else "has no finite number"
    if is_float and not compare(expected * WRONG_SCALE, expected, tolerance).problem:
        return f"would pass if it were {1 - WRONG_SCALE:.0%} too small"
    return "has one value throughout" if is_float and not _spread(expected) else None


def _spread(value: ModelValue) -> float:
    """A single number counts from zero."""
    numbers = flattened(value)
    finite = numbers[np.isfinite(numbers)]
    return float(np.ptp(finite)) if finite.size > 1 else largest_magnitude(finite)


def _score(outputs: Inputs) -> float:
    """An output with a NaN or an infinity counts as flat."""
    spreads = (_spread(x) * np.isfinite(flattened(x)).all() for x in outputs.values())
    return sum(math.log(min(max(spread, 1e-30), AMPLE)) for spread in spreads)


def _grain(numbers: Array) -> float:
    """The power of two that all are multiples of. It is coarse where they are the difference of larger numbers."""
    fractions, exponents = np.frexp(numbers[np.isfinite(numbers) & (numbers != 0)])
    digits = np.ldexp(fractions, 53).astype(np.int64)
    return float(np.ldexp((digits & -digits).astype(np.float64), exponents - 53).min())


def _other_values(feed: Inputs, given: Collection[str]) -> Iterator[Inputs]:
    """Masks and factors, which are all ones, stay."""
    arrays = {name: x for name, x in feed.items() if isinstance(x, np.ndarray) and name not in given}
    free = {name: x for name, x in arrays.items() if x.dtype.kind == "f" and (x != 1).any()}
    random = np.random.default_rng(0)
    for draw in (_lines_of_strokes, _fractions, _bytes, _loud, _faint) if free else ():
        yield feed | {name: np.asarray(draw(x.shape, random), x.dtype) for name, x in free.items()}


def _lines_of_strokes(shape: tuple[int, ...], random: np.random.Generator) -> Array:
    """Like print on paper, in the last two axes."""
    height, width = (1, 1, *shape)[-2:]
    ink = random.choice([-1.0, 1.0], (height // STROKE + 1, width // STROKE + 1))
    ink = ink.repeat(STROKE, 0).repeat(STROKE, 1)[:height, :width]
    is_line = (np.arange(height)[:, None] // LINE % 3 == 1) | (height < 2 * LINE)
    return np.broadcast_to(np.where(is_line, ink, 1).reshape(shape[-2:]), shape).copy()


def _fractions(shape: tuple[int, ...], random: np.random.Generator) -> Array:
    return random.random(shape)


def _bytes(shape: tuple[int, ...], random: np.random.Generator) -> Array:
    return np.asarray(random.integers(0, 256, shape))


def _loud(shape: tuple[int, ...], random: np.random.Generator) -> Array:
    return random.normal(0, 10, shape)


def _faint(shape: tuple[int, ...], random: np.random.Generator) -> Array:
    return random.normal(0, 0.1, shape)
