"""Says which nodes could be the same line of code in two copies of a block."""

from collections.abc import Hashable

from pyburnonnx.ir.control import Push
from pyburnonnx.ir.graph import Argument, Node, Op, fingerprint
from pyburnonnx.ir.layers import counts_as_layer
from pyburnonnx.ir.modules import Call, CallEach
from pyburnonnx.ir.ops import Crop, Reshape, Source
from pyburnonnx.ir.scalars import Native, Scalar, Size
from pyburnonnx.ir.values import Stored, Tensor
from pyburnonnx.passes.structure.layout import variant
from pyburnonnx.settings import Settings


def likeness(node: Node, settings: Settings) -> Hashable:
    """Equal for nodes that differ only in which variables they use."""
    op, output = node.op, node.outputs[0] if node.outputs else None
    if node.blocks or isinstance(op, Push | Call | CallEach):
        return node
    sized = (variant(op, output, settings), _sizes(op, output)) if isinstance(output, Tensor) else None
    return type(op).__name__, _abstract(op.arguments), _abstract(tuple(node.outputs)), sized


def _sizes(op: Op, output: Tensor) -> Hashable:
    """Those that an operation depends on although they are not among its fields."""
    if isinstance(op, Reshape):
        return _abstract(output.shape)
    if isinstance(op, Crop) and op.stop is None:
        return _abstract(op.x.shape[op.axis])
    return next(iter(op.weights.values())).shape if counts_as_layer(op) else None


def _abstract(argument: Argument) -> Hashable:
    """An argument without the identity of its variables."""
    match argument:
        case Stored():
            return argument.dtype, argument.shape, argument.constant.learned
        case Tensor():
            return argument.dtype, argument.rank
        case Scalar():
            return argument.type
        case Size():
            terms = tuple((_abstract(monomial), factor) for monomial, factor in argument.terms)
            return terms, argument.bounds[0] >= 0
        case Native():
            return _abstract(argument.element), argument.dtype
        case Source():
            return argument.mapping, _abstract(argument.numbers)
        case tuple():
            return tuple(map(_abstract, argument))
    return fingerprint(argument)
