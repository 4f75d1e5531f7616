"""Other calls of Burn's own that are faster, by measurement on flex, or safer. They serve where the kernels do not."""

from pyburnonnx.ir import sizes
from pyburnonnx.ir.dtypes import F32
from pyburnonnx.ir.graph import Op
from pyburnonnx.ir.layers import Conv, Linear
from pyburnonnx.ir.ops import Permute, Unary
from pyburnonnx.ir.scalars import bounds
from pyburnonnx.ir.values import Tensor
from pyburnonnx.targets.expression import Expression, Outputs, rust

MANY_CHANNELS = 256
FEW_ELEMENTS = 1024
ACTIVATIONS = {"gelu": "$gelu_erf({})", "sigmoid": "$logistic({})", "silu": "$swish({})"}


def spell(op: Op, outputs: Outputs) -> Expression | None:
    match op, outputs:
        case Unary(function, x), [Tensor() as y] if function in ACTIVATIONS and y.dtype is F32 and not _is_small(y):
            return rust(ACTIVATIONS[function], x)
        case Linear(x, weight, bias) as linear, _ if _needs_a_matrix(linear):
            return rust("$linear_on_rows({}, {}, {:some})", x, weight, bias)
    return None


def call_layer(op: Op, field: str) -> Expression | None:
    if isinstance(op, Linear) and _needs_a_matrix(op):
        return rust("$project(&{}, {})", field, op.x)
    if isinstance(op, Conv) and _has_large_patches(op):
        if sizes.nonnegative(op.weight.shape[1] - MANY_CHANNELS):
            return rust(f"$convolve{len(op.strides)}d(&{{}}, {{}})", field, op.x)
        return rust(f"$convolve{len(op.strides)}d_if_wide(&{{}}, {{}}, {MANY_CHANNELS})", field, op.x)
    return None


def _is_small(x: Tensor) -> bool:
    return isinstance(size := x.size, int) and size < FEW_ELEMENTS


def _needs_a_matrix(op: Linear) -> bool:
    """On a batch of matrices, Burn copies a transposed weight, and reads out of bounds if the batch is empty."""
    is_transposed = op.by_column or isinstance(op.weight.op, Permute)
    return op.x.rank > 2 and (is_transposed or not sizes.positive(*op.x.shape[:-2]))


def _has_large_patches(op: Conv) -> bool:
    x, (_, channels, *kernel) = op.x, op.weight.shape
    helper_fits = x.dtype is F32 and op.groups == 1 and (x.rank == 3 or (x.rank == 4 and set(op.dilations) == {1}))
    return helper_fits and bounds(channels)[1] >= MANY_CHANNELS and {*kernel, *op.strides} != {1}
