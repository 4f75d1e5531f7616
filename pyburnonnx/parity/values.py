"""What a model takes and returns, in the form that onnxruntime uses."""

from typing import TypeAlias

import numpy as np

from pyburnonnx.ir.dtypes import Array

# A tensor, a sequence, a map, or an empty optional.
ModelValue: TypeAlias = Array | list["ModelValue"] | dict[int | str, float | str] | None
Values: TypeAlias = dict[str, ModelValue]  # by the name of the input or output


def shape_of(value: ModelValue) -> list[int]:
    """A sequence counts as a tensor of its items."""
    if isinstance(value, list):
        return [len(value), *shape_of(value[0])] if value else [0]
    return [] if value is None or isinstance(value, dict) else list(np.shape(value))
