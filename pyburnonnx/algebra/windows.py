"""Sliding windows: their geometry, and convolution."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pyburnonnx.algebra.creation import pad
from pyburnonnx.algebra.homes import apply, device, device_or_none, static
from pyburnonnx.algebra.movement import along, crop, move_axis, pick, reshape, windows
from pyburnonnx.algebra.network import is_weight, parameter, parameter_or_none
from pyburnonnx.algebra.pointwise import add
from pyburnonnx.errors import Refusal, quoted
from pyburnonnx.ir import sizes
from pyburnonnx.ir.layers import Conv, ConvTranspose
from pyburnonnx.ir.scalars import Dim, Shape
from pyburnonnx.ir.values import Tensor, Value


@dataclass(frozen=True)
class Window:
    """Each field has an entry for each spatial axis."""

    kernel: Shape
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: tuple[tuple[Dim, Dim], ...]

    @classmethod
    def of(
        cls, kernel: Sequence[Dim], strides: list[int] | None, dilations: list[int] | None, pads: list[int] | None
    ) -> "Window":
        rank = len(kernel)
        strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, pads or [0] * 2 * rank
        positive = all(not isinstance(n, int) or n > 0 for n in (*kernel, *strides, *dilations))
        if (len(strides), len(dilations), len(pads)) != (rank, rank, 2 * rank) or not (rank and positive):
            raise Refusal("its kernel, strides, dilations and pads do not fit together, so the model is invalid")
        return cls(tuple(kernel), tuple(strides), tuple(dilations), tuple(zip(pads, pads[rank:])))

    @property
    def rank(self) -> int:
        return len(self.kernel)

    @property
    def extents(self) -> list[Dim]:
        """From the first element of a window to its last, on each axis."""
        return [(length - 1) * dilation + 1 for length, dilation in zip(self.kernel, self.dilations)]

    @property
    def unpadded(self) -> "Window":
        return replace(self, pads=((0, 0),) * self.rank)

    @property
    def has_fixed_pads(self) -> bool:
        return all(static(*pair) and sizes.nonnegative(*pair) for pair in self.pads)

    @property
    def is_symmetric(self) -> bool:
        return self.has_fixed_pads and all(before == after for before, after in self.pads)

    def over(self, x: Value, auto_pad: str) -> "Window":
        """With the pads that `auto_pad` asks for on this input."""
        if x.rank != self.rank + 2:
            raise Refusal(f"its kernel has {self.rank} axes and its input {x.rank}, so the model is invalid")
        if auto_pad in ("NOTSET", "", "VALID"):
            return self.unpadded if auto_pad == "VALID" else self
        covered = [
            (sizes.ceil_div(size, stride) - 1) * stride - size for size, stride in zip(x.shape[2:], self.strides)
        ]
        return self.sharing([sizes.maximum(span + extent, 0) for span, extent in zip(covered, self.extents)], auto_pad)

    def sharing(self, totals: Sequence[Dim], auto_pad: str) -> "Window":
        """With these amounts of padding split between the two ends of each axis."""
        if auto_pad not in ("SAME_UPPER", "SAME_LOWER"):
            raise Refusal(f"auto_pad is {quoted(auto_pad)}, so the model is invalid")
        halves = [(half := sizes.truncated_div(total, 2), total - half) for total in totals]
        return replace(self, pads=tuple(pair if auto_pad == "SAME_UPPER" else pair[::-1] for pair in halves))

    def counts(self, x: Value) -> list[Dim]:
        """How many windows fit on each axis."""
        spans = [size + sum(pair) - extent for size, pair, extent in zip(x.shape[2:], self.pads, self.extents)]
        if any(isinstance(span, int) and span + stride < 0 for span, stride in zip(spans, self.strides)):
            raise Refusal("its kernel is larger than its input, so the model is invalid")
        return [sizes.as_size(sizes.floor_div(span + stride, stride)) for span, stride in zip(spans, self.strides)]

    def slide(self, x: Value, k: int) -> Value:
        """The windows on spatial axis `k` of a padded input, with their elements on a new last axis."""
        runs = windows(x, k + 2, self.extents[k], self.strides[k])
        return reshape(crop(runs, -1, 0, self.extents[k], self.dilations[k]), runs.shape_with(-1, self.kernel[k]))

    def patches(self, x: Value) -> Value:
        """`[batch, channels, *counts, *kernel]` of a padded input."""
        return functools.reduce(self.slide, range(self.rank), x)


def convolve(x: Value, weight: Value, bias: Value | None, window: Window, groups: int) -> Value:
    sizes.agree(x.shape[1], weight.shape[1] * groups)
    if bias is not None:
        sizes.agree(bias.size, weight.shape[0])
    shape = (x.shape[0], weight.shape[0], *window.counts(x))
    if (
        not window.has_fixed_pads
        or (window.rank > 2 and not window.is_symmetric)
        or (window.rank > 3 and window != window.unpadded)
    ):
        return reshape(convolve(pad(x, window.pads), weight, bias, window.unpadded, groups), shape)
    if window.rank > 3:
        result = _by_slices(x, weight, window, groups)
        return result if bias is None else result + along(bias, 1, x.rank)
    return apply(
        Conv(device(x), *_weights(weight, bias), window.strides, window.pads, window.dilations, groups), x, shape
    )


def convolve_transposed(
    x: Value, weight: Value, bias: Value | None, window: Window, extra: tuple[int, ...], groups: int
) -> Value:
    """With the same padding cut from both ends of each axis, and `extra` added at the far end."""
    padding = tuple(before for before, _ in window.pads)
    axes = zip(x.shape[2:], window.strides, window.extents, padding, extra)
    sides = [sizes.as_size((size - 1) * stride + extent - 2 * cut + more) for size, stride, extent, cut, more in axes]
    if shortest := min((side for side in sides if isinstance(side, int) and side < 0), default=0):
        raise Refusal(f"its output shape has the value {shortest} where at least 0 is needed, so the model is invalid")
    op = ConvTranspose(device(x), *_weights(weight, bias), window.strides, padding, extra, window.dilations, groups)
    return apply(op, x, (x.shape[0], weight.shape[1] * groups, *sides))


def _weights(weight: Value, bias: Value | None) -> tuple[Tensor, Tensor | None]:
    """A bias is a parameter only beside a kernel that is one."""
    return parameter(weight), parameter_or_none(bias) if is_weight(weight) else device_or_none(bias)


def _by_slices(x: Value, weight: Value, window: Window, groups: int) -> Value:
    """A convolution of more axes than Burn has: a sum of convolutions, with the first axis joined to the batch."""
    rest = Window(window.kernel[1:], window.strides[1:], window.dilations[1:], window.pads[1:])
    runs = move_axis(window.slide(x, 0), 2, 1)
    merged = reshape(runs, (runs.shape[0] * runs.shape[1], *runs.shape[2:]))
    if not isinstance(taps := window.kernel[0], int):
        raise Refusal("the size of its kernel must be known at conversion; fix it with --dim")
    terms = [convolve(pick(merged, -1, k), pick(weight, 2, k), None, rest, groups) for k in range(taps)]
    result = functools.reduce(add, terms)
    return move_axis(reshape(result, (*runs.shape[:2], *result.shape[1:])), 1, 2)
