"""The operations on f32 that `pyburnonnx-kernels` has."""

from pyburnonnx.ir import ops
from pyburnonnx.ir.control import Link
from pyburnonnx.ir.dtypes import F16, F32, DType
from pyburnonnx.ir.graph import Op
from pyburnonnx.ir.layers import Layer, LayerNorm
from pyburnonnx.ir.values import Stored, Tensor
from pyburnonnx.targets import levels
from pyburnonnx.targets.burn import OPERATORS
from pyburnonnx.targets.calls import as_call
from pyburnonnx.targets.expression import Expression, Outputs, plain_holes, rust


def spell(op: Op, outputs: Outputs) -> Expression | None:
    if expression := levels.spell(op):
        return expression
    match op, outputs:
        case Link() as link, _:
            return _ended(link, _step(link) or _layer(link.step))
        case _ if selection := _selection(op):
            return selection
        case ops.Cast(x), [Tensor(dtype=dtype)] if {x.dtype, dtype} in ({F32, F16}, {F32, DType.BF16}):
            return rust(f"$kernels::cast({{}}, $DType::{dtype.name})", x)
        case _, [Tensor(dtype=dtype)] if dtype is F32:
            return _at_once(op)
    return None


def call_layer(op: Op, field: str) -> Expression | None:
    match op:
        case Link(Layer(x)):
            return _ended(op, rust("{}.lazy({})", field, x, traits=("LazyLayer",)))
        case LayerNorm(x, epsilon=epsilon) if x.dtype is F32:
            return rust("{}.normalize({}, {})", field, x, epsilon, traits=("Normalize",))
    return None


def _ended(link: Link, lazy: Expression) -> Expression:
    return lazy.then(".eval()") if link.is_last else lazy


def _step(link: Link) -> Expression | None:
    """An element-wise step on a `Lazy`."""
    first = "$lazy({0})" if link.is_first else "{0}"
    match link.step:
        case ops.Unary("neg", x):
            return rust(f"(-{first})", x)
        case ops.Unary(function, x):
            return rust(f"({first}.{function}())", x)
        case ops.Binary("max" | "min" as function, x, limit):
            return rust(f"({first}.{'clamp_min' if function == 'max' else 'clamp_max'}({{1}}))", x, limit)
        case ops.Binary(function, left, right):
            return rust(f"({first} {OPERATORS[function]} {{1:f32}})", left, right)
        case ops.Clamp(x, low, high):
            return rust(f"({first}.clamp({{1}}, {{2}}))", x, low, high)
        case ops.LeakyRelu(x, slope):
            return rust(f"({first}.leaky_relu({{1}}))", x, slope)
    return None


def _layer(op: Op) -> Expression:
    """The call that starts a `Lazy`."""
    if isinstance(op, ops.QuantizedLinear):
        # It sums in integers, so it need not know how many terms f32 can sum.
        template = "$kernels::quantized_linear({}, {}, {:some}, {}, {:some})"
        return rust(template, op.x, op.weight, op.zero, op.scale, op.bias)
    if isinstance(op, ops.RoundedLinear):
        return rust(
            "$kernels::rounded_linear({}, {}, {}, {:some}, {:some})", op.x, op.weight, op.scales, op.zeros, op.bias
        )
    return as_call(op).within("kernels")


def _selection(op: Op) -> Expression | None:
    """The call of a kernel that gives positions, or the elements at some, of any type."""
    match op:
        case ops.Helper("argmax" | "argmin" | "top_k" | "bottom_k" as function, [Tensor() as x, *_]) if x.dtype is F32:
            return rust(f"$kernels::{function}({plain_holes(len(op.inputs))})", *op.inputs)
        case ops.Helper("gather_signed_elements", inputs):
            return rust("$kernels::gather_elements({}, {}, {})", *inputs)
        case ops.Gather(x, axis, indices, zero_outside=False) if (x.rank, axis, indices.rank) != (2, 0, 2):
            return rust("$kernels::gather({}, {}, {})", x, axis, indices, annotated=True)
    return None


def _at_once(op: Op) -> Expression | None:
    """The call of a kernel that gives a tensor."""
    match op:
        case ops.Attention() | LayerNorm() | ops.RmsNorm() | ops.Softmax():
            return as_call(op).within("kernels")
        case ops.AttentionBefore():
            return rust("$kernels::attend_before({}, {}, {}, {}, {})", op.query, op.key, op.value, op.ends, op.scale)
        case ops.Append(parts, axis):
            return rust("$kernels::append($vec!{}, {})", [*parts], axis)
        case ops.Helper("rotary" as function, inputs):
            return rust(f"$kernels::{function}({plain_holes(len(inputs))})", *inputs)
        case ops.UpdateCache():
            return rust("$update_cache({}, {}, {}, {}, $kernels::append)", *op.arguments)
        case ops.Concat(parts, axis):
            return rust("$kernels::cat($vec!{}, {})", [*parts], axis)
        case ops.Pad(x, pads, fill):
            return rust("$kernels::pad({}, {}, {:f32})", x, [*pads], fill)
        case ops.Interpolate(x, size, "nearest"):
            return rust("$kernels::upsample({}, {})", x, [*size])
        case ops.MatMul(left, right, may_broadcast_to_empty=False):
            return rust("$kernels::matmul({}, {})", left, right)
        case ops.Reduce("sum" | "mean" | "max" as function, x, [axis], None):
            return rust(f"$kernels::{function}_dim({{}}, {axis})", x)
        case ops.Reshape(Stored()):
            return None
        case ops.ReshapeTo(x, shape):
            return rust("$kernels::reshape({}, {})", x, [*shape])
        case ops.Unsqueeze(x, int(axis)):
            return rust(f"$kernels::unsqueeze_dim::<_, {{rank}}>({{}}, {axis})", x)
        case ops.Squeeze(x, axis):
            return rust(f"$kernels::squeeze_dim::<_, {{rank}}>({{}}, {axis})", x)
    return None
