"""Every number and distinction that decides the keys of weights layout 1. It is released, so none may change.

Some began as measurements of speed. The targets keep their own numbers, and tune those.
"""

from collections.abc import Hashable
from dataclasses import replace

from pyburnonnx.ir import sizes
from pyburnonnx.ir.dtypes import BOOL, F32
from pyburnonnx.ir.graph import Block, Op
from pyburnonnx.ir.layers import Conv, Linear
from pyburnonnx.ir.ops import Concat, Crop, Helper, Permute, Unary
from pyburnonnx.ir.values import Stored, Tensor
from pyburnonnx.settings import BurnVersion, Settings

# Folding arithmetic into weights.
LARGEST_RESCALED = 2**24  # elements; larger weights stream from the source to the weights file untouched
LARGEST_SHIFT = 8  # of a layer's input; a larger one would cancel against the input only after rounding

# Repeated blocks.
SHORTEST_BLOCK = 4  # nodes
LEAST_SAVED = 6  # nodes
MOST_PERIODS = 48  # lengths of a block that are tried
MOST_PHASES = 48  # places at which a block may start that are tried
SMALL_ACTIVATION = 1024  # elements
WIDE_CONVOLUTION = 256  # channels

# Long blocks.
LONG_BLOCK = 200  # nodes
SHORTEST_PART, LONGEST_PART = 64, 160
MOST_LEVELS = 48  # of submodules inside each other; rustc gives up on types that nest much deeper

# Matrices that are stored by column.
LARGE_MATRIX, HUGE_MATRIX = 2**18, 2**26  # elements


def store_by_column(body: Block) -> None:
    """On a few rows of input, a large matrix is then twice as fast. A huge one streams in the order of its source."""
    for node in body.walk():
        if isinstance(node.op, Linear) and isinstance(node.op.weight, Stored):
            matrix = node.op.weight.constant.array
            if matrix.size >= LARGE_MATRIX and (matrix.size < HUGE_MATRIX or matrix.flags.f_contiguous):
                node.op = replace(node.op, by_column=True)


def variant(op: Op, output: Tensor, settings: Settings) -> Hashable:
    """Two equal operations on tensors of other sizes are copies of each other only if this is equal too."""
    match op:
        case Unary("gelu" | "sigmoid" | "silu") if output.dtype is F32:
            return isinstance(output.size, int) and output.size < SMALL_ACTIVATION
        case Linear(x, weight) if x.rank > 2:
            return op.by_column or isinstance(weight.op, Permute) or not sizes.positive(*x.shape[:-2])
        case Conv(_, Stored()):
            return _is_wide(op)
        case Crop() | Concat() | Helper("slice_axis" | "join") if settings.burn is BurnVersion.V0_21:
            return output.dtype.on_device not in (F32, BOOL) and not sizes.positive(*output.shape)
    return None


def _is_wide(conv: Conv) -> bool:
    x, (_, channels, *kernel) = conv.x, conv.weight.shape
    plain = x.dtype is F32 and x.rank < 5 and conv.groups == 1 and (x.rank == 3 or set(conv.dilations) == {1})
    return plain and sizes.nonnegative(channels - WIDE_CONVOLUTION) and {*kernel, *conv.strides} != {1}
