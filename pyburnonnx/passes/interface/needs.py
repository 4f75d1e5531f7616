"""What each operation needs of its operands, beyond what its operator has noted."""

from collections.abc import Iterator, Sequence

from pyburnonnx.ir import layers, ops
from pyburnonnx.ir.assumptions import Assumption, AtMost, OneOf, Serves, Within, ZeroOnlyWith
from pyburnonnx.ir.graph import Argument, Node
from pyburnonnx.ir.scalars import Calculate, Dim, Native, Scalar, Size
from pyburnonnx.ir.values import Tensor
from pyburnonnx.passes.matching import made_by, unshaped


def needs_of(node: Node) -> Iterator[Assumption]:
    match node.op, node.outputs:
        case ops.Reshape(x) | ops.Helper("reshape_inferring", [Tensor() as x, *_]), [Tensor() as y]:
            yield _equal(x.size, y.size)
            yield from (AtMost(0, dim) for dim in y.shape)
        case ops.Crop(x, axis, start, stop), _:
            end = x.shape[axis] if stop is None else stop
            yield from (AtMost(0, start), AtMost(start, end), AtMost(end, x.shape[axis]))
        case ops.Gather(x, axis, indices, zero_outside=False), _:
            yield ZeroOnlyWith(x.shape[axis], indices.size)
            # GatherND has noted a limit for each coordinate.
            if not (node.origin and node.origin.op == "GatherND"):
                yield Within(indices, -x.shape[axis], x.shape[axis] - 1)
        case ops.Helper("gather_elements", [Tensor() as x, int(axis), _]), [Tensor() as y]:
            yield ZeroOnlyWith(x.shape[axis], y.size)
        case ops.ResizeNearest(x, axis) | ops.ResizeFiltered(x, axis), [Tensor() as y]:
            yield ZeroOnlyWith(x.shape[axis], y.shape[axis])
        case ops.Interpolate(x, size), _:
            yield from map(ZeroOnlyWith, x.shape[2:], size)
        case ops.Binary("div", x, Native(int() | Size() as divisor)), _ if x.dtype.is_int:
            yield ZeroOnlyWith(divisor, x.size)
        case ops.Binary(_, x, Tensor() as divisors) as division, _ if division.may_divide_by_zero:
            match made_by(unshaped(divisors), ops.Helper):
                case ops.Helper("full", [_, Native(int() | Size() as divisor)]):
                    yield ZeroOnlyWith(divisor, x.size)
                case _:
                    yield Serves(divisors, "divisor")
        case ops.OnStrings("parse_floats" | "parse_integers" as function, [Tensor() as x]), _:
            yield Serves(x, "float" if function == "parse_floats" else "integer")
        case ops.Helper("select", [Tensor() as x, int(axis), Tensor() as indices]), _:
            yield Within(indices, 0, x.shape[axis] - 1)
        case ops.Helper("unfold", [Tensor() as x, int(axis), int() | Size() as length, _]), _:
            yield AtMost(length, x.shape[axis])
        case ops.Helper("argmax" | "argmin", [Tensor() as x, int(axis)]), _:
            yield AtMost(1, x.shape[axis])
        case ops.Helper("stable_prefix", [Tensor() as x, _, int(axis), int() | Size() as count]), _:
            yield AtMost(count, x.shape[axis])
        case ops.Helper("expand" | "expanded", [Tensor() as x, _]), [Tensor() as y]:
            yield from _broadcast(x.shape, y.shape)
        case ops.Pool(_, x, kernel, _, padding, dilations), _:
            yield from _windows(x, kernel, [(side, side) for side in padding], dilations)
        case layers.Conv(x, weight, _, _, pads, dilations), _:
            yield from _windows(x, weight.shape[2:], pads, dilations)
        case layers.ConvTranspose(x, weight), _:
            yield _equal(x.shape[1], weight.shape[0])
        case layers.BatchNorm(x, gamma) | layers.GroupNorm(x, gamma), _ if x.rank > 1:
            yield _equal(x.shape[1], gamma.size)
        case ops.Attention(query, key, value, bias), [Tensor() as y]:
            yield from (_equal(query.shape[3], key.shape[3]), _equal(key.shape[2], value.shape[2]))
            yield from _broadcast(bias.shape, (*y.shape[:3], key.shape[2])) if bias is not None else ()
        case ops.UpdateCache(past, new), _:
            yield from (_equal(past.shape[axis], new.shape[axis]) for axis in (0, 1, 3))
        case Calculate("size", [int() | Size() as dim]), [Scalar(is_size=True)]:
            yield AtMost(0, dim)


def divisor_of(node: Node) -> Argument:
    """What `node` divides by, if it divides integers."""
    match node.op:
        case Calculate("quotient" | "ceiling" | "remainder", [_, divisor]):
            return divisor
    return None


def _equal(a: Dim, b: Dim) -> OneOf:
    return OneOf(((a, b),))


def _broadcast(shape: Sequence[Dim], target: Sequence[Dim]) -> Iterator[OneOf]:
    return (OneOf(((size, wanted), (size, 1))) for size, wanted in zip(reversed(shape), reversed(target)))


def _windows(
    x: Tensor, kernel: Sequence[Dim], pads: Sequence[tuple[Dim, Dim]], dilations: Sequence[int]
) -> Iterator[AtMost]:
    """One fits on each axis."""
    for size, length, (before, after), dilation in zip(x.shape[2:], kernel, pads, dilations):
        yield AtMost((length - 1) * dilation + 1, before + size + after)
