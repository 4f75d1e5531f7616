"""Bounds the memory of all folded constants together, since each may be twice the size of the one before."""

from collections.abc import Sequence

import numpy as np

from pyburnonnx.ir.values import Constant

ALLOWANCE = 2**27  # bytes, whatever the model's size
GROWTH = 16  # bytes more for each byte of the model's own constants
ALWAYS_FOLDED = 2**10  # bytes; sizes and axes must stay known


class Budget:
    def __init__(self) -> None:
        self._left, self._counted = ALLOWANCE, set[Constant]()

    def allows(self, size: float, operands: Sequence[Constant]) -> bool:
        self._left += GROWTH * sum(x.array.nbytes for x in set(operands) - self._counted)
        self._counted.update(operands)
        return size <= max(self._left, ALWAYS_FOLDED)

    def spend(self, result: Constant, operands: Sequence[Constant]) -> None:
        self._counted.add(result)
        if not any(np.may_share_memory(result.array, x.array) for x in operands):
            self._left -= result.array.nbytes
