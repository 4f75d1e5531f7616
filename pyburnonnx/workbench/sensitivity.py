"""Inputs and tolerances with which a check can fail."""

import math
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from pyburnonnx.errors import ReferenceRunError
from pyburnonnx.ir.dtypes import Array
from pyburnonnx.parity.compare import Tolerance, compare, flattened, largest_magnitude
from pyburnonnx.parity.noise import Call, Spread
from pyburnonnx.parity.reference import Reference
from pyburnonnx.parity.values import ModelValue, Values

AMPLE = 0.01  # between an output's least and greatest element
WRONG_SCALE = 0.9  # which a test must notice
MOST_SCALE_ERROR = 0.05
MARGIN = 8  # over the noise that shows in onnxruntime's own result
STROKE, LINE = 2, 12  # pixels


def with_range(call: Call, kept: Collection[str], random: Collection[str], reference: Reference) -> Call:
    """A detector sees nothing in noise. So while an output is nearly flat, floats not in `kept` are drawn anew.

    The outputs that are `random` have no say.
    """

    def outputs(call: Call) -> list[ModelValue]:
        return [value for name, value in call.outputs.items() if name not in random]

    best = call
    for inputs in other_values(call.inputs, kept):
        if all(_spread(value) >= AMPLE for value in outputs(best)):
            break
        with suppress(ReferenceRunError):
            best = max(best, Call(inputs, reference.run(inputs)), key=lambda call: _score(outputs(call)))
    return best


def fitted(tolerance: Tolerance, expected: ModelValue, spread: Spread) -> Tolerance:
    """For a float output."""
    if not (largest := largest_magnitude(expected)):
        return tolerance
    if spread.overwhelms(tolerance):  # the model amplifies rounding, so only the output as a whole is steady
        return Tolerance(0, 0, math.inf, max(MOST_SCALE_ERROR, MARGIN * spread.scale))
    noise = MARGIN * max(spread.error, _grain(flattened(expected)))
    absolute = min(tolerance.absolute, max(noise, largest / 100))
    is_above_noise = absolute < largest * MOST_SCALE_ERROR / 2
    return replace(
        tolerance, absolute=absolute, scale=tolerance.scale or (MOST_SCALE_ERROR if is_above_noise else None)
    )


def weakness(expected: Array, tolerance: Tolerance, is_float: bool) -> str | None:
    """Why comparing with this flat output proves little, if it does."""
    if math.isinf(tolerance.absolute):
        return "changes with the last bits of the inputs and weights, so only its magnitude is compared"
    if not largest_magnitude(expected):
        return "is empty" if not expected.size else "has only zeros" if not expected.any() else "has no finite number"
    if is_float and not compare(expected * WRONG_SCALE, expected, tolerance).problem:
        return f"would pass if it were {1 - WRONG_SCALE:.0%} too small"
    return "has one value throughout" if is_float and not _spread(expected) else None


def other_values(feed: Values, kept: Collection[str]) -> Iterator[Values]:
    """With other kinds of floats. Masks and factors, which are zeros and ones, stay."""
    free = {name: x for name, x in _arrays(feed, kept).items() if x.dtype.kind == "f" and ((x != 1) & (x != 0)).any()}
    random = np.random.default_rng(0)
    for draw in (_lines_of_strokes, _fractions, _bytes, _loud, _faint) if free else ():
        yield feed | {name: np.asarray(draw(x.shape, random), x.dtype) for name, x in free.items()}


def extreme_values(feed: Values, kept: Collection[str]) -> Iterator[Values]:
    """With one input at a time changed as a condition may look for."""
    for name, x in _arrays(feed, kept).items():
        factors = (1, -1, 1000, -1000) if x.dtype.kind == "f" else ()
        changed = [*(np.abs(x) * x.dtype.type(factor) for factor in factors), np.ones_like(x), np.zeros_like(x)]
        yield from (feed | {name: np.asarray(value)} for value in changed)


def _arrays(feed: Values, kept: Collection[str]) -> dict[str, Array]:
    return {name: x for name, x in feed.items() if isinstance(x, np.ndarray) and x.dtype != object and name not in kept}


def _spread(value: ModelValue) -> float:
    """A single number counts from zero."""
    numbers = flattened(value)
    finite = numbers[np.isfinite(numbers)]
    return float(np.ptp(finite)) if finite.size > 1 else largest_magnitude(finite)


def _score(outputs: list[ModelValue]) -> float:
    """An output with a NaN or an infinity counts as flat."""
    spreads = (_spread(x) * np.isfinite(flattened(x)).all() for x in outputs)
    return sum(math.log(min(max(spread, 1e-30), AMPLE)) for spread in spreads)


def _grain(numbers: Array) -> float:
    """The power of two that all are multiples of. It is coarse where they are the difference of larger numbers."""
    fractions, exponents = np.frexp(numbers[np.isfinite(numbers) & (numbers != 0)])
    digits = np.ldexp(fractions, 53).astype(np.int64)
    return float(np.ldexp((digits & -digits).astype(np.float64), exponents - 53).min())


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
