"""Random operators. Runtimes share no generator, so a `seed` cannot fix the numbers; Burn's `Device::seed` does."""

import numpy as np

from pyburnonnx.algebra.creation import full
from pyburnonnx.algebra.homes import (
    device_shape,
    generate,
    item,
    known,
)
from pyburnonnx.algebra.movement import narrow, reshape, unsqueeze
from pyburnonnx.algebra.network import softmax
from pyburnonnx.algebra.pointwise import as_value, cast, minimum, where, widened
from pyburnonnx.algebra.reduction import running_total, total
from pyburnonnx.frontend.opsets import LEGACY
from pyburnonnx.ir.dtypes import BOOL, F32, I32, DType
from pyburnonnx.ir.graph import Effect
from pyburnonnx.ir.scalars import Shape
from pyburnonnx.ir.values import Value
from pyburnonnx.ops import check
from pyburnonnx.ops.registry import operator


def _draw(shape: Shape, dtype: DType, distribution: str = "uniform", a: float = 0, b: float = 1) -> Value:
    check.at_least("shape", 0, *shape)
    parameters = np.float32(a), np.float32(b)
    return generate(distribution, device_shape(shape), *parameters, shape=shape, dtype=dtype, effect=Effect.RANDOM)


@operator("RandomNormal")
def normal(*, shape: list[int], dtype: int = F32.value, mean: float = 0, scale: float = 1, seed: float = 0) -> Value:
    return _draw(tuple(shape), DType.from_code(dtype), "normal", mean, scale)


@operator("RandomNormalLike")
def normal_like(x: Value, *, dtype: int = 0, mean: float = 0, scale: float = 1, seed: float = 0) -> Value:
    return _draw(x.shape, DType.from_code(dtype or x.dtype.value), "normal", mean, scale)


@operator("RandomUniform")
def uniform(*, shape: list[int], dtype: int = F32.value, low: float = 0, high: float = 1, seed: float = 0) -> Value:
    return _draw(tuple(shape), DType.from_code(dtype), "uniform", low, high)


@operator("RandomUniformLike")
def uniform_like(x: Value, *, dtype: int = 0, low: float = 0, high: float = 1, seed: float = 0) -> Value:
    return _draw(x.shape, DType.from_code(dtype or x.dtype.value), "uniform", low, high)


@operator("Bernoulli")
def bernoulli(p: Value, *, dtype: int = 0, seed: float = 0) -> Value:
    return cast(_draw(p.shape, F32) < cast(p, F32), DType.from_code(dtype or p.dtype.value))


@operator("Multinomial")
def multinomial(logits: Value, *, dtype: int = I32.value, sample_size: int = 1, seed: float = 0) -> Value:
    check.rank("input", logits, 2)
    batch, classes = logits.shape
    thresholds = unsqueeze(running_total(softmax(cast(logits, F32), 1), 1), 1)
    draws = _draw((batch, sample_size, 1), F32) * narrow(thresholds, 2, classes - 1, 1)
    passed = total(cast(thresholds <= draws, I32), [2], keep=False)
    return cast(minimum(passed, classes - 1), DType.from_code(dtype))


@operator("Dropout")
def dropout(x: Value, ratio: Value | None = None, training: Value | None = None, *, seed: int = 0) -> list[Value]:
    if training is None or (known(training) is not None and not item(training)):
        return [x, full(x.shape, True, BOOL)]
    rate = where(reshape(training, ()), as_value(0.5, F32) if ratio is None else cast(reshape(ratio, ()), F32), 0)
    kept, wide = _draw(x.shape, F32) >= rate, widened(x)
    return [cast(where(kept, wide / cast(1 - rate, wide.dtype), 0), x.dtype), kept]


@operator("Dropout", domain=LEGACY)
def dropout_with_numeric_mask(x: Value, ratio: Value | None = None) -> list[Value]:
    return [x, full(x.shape, 1, x.dtype)]
