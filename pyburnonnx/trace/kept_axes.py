"""Follows kept axes through the operators that give the same numbers with and without them.

Any other operator excludes the runs in which ONNX lacks the axis. Where ONNX has an error, any result will do.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeAlias

from pyburnonnx.algebra.homes import ints, known, static
from pyburnonnx.algebra.ranks import KeptAxis, WithKeptAxes, exclude
from pyburnonnx.frontend.model import Operation
from pyburnonnx.frontend.opsets import LEGACY, REDUCTIONS
from pyburnonnx.ir.scalars import Shape
from pyburnonnx.ir.values import AnyValue, Value

Operand: TypeAlias = AnyValue | WithKeptAxes | None


class Fate(Enum):
    SETTLED = auto()  # the results have ONNX's shapes either way
    MATTERS = auto()


@dataclass(frozen=True)
class Use:
    """One kept axis of one operand."""

    operation: Operation
    operands: Sequence[Operand]
    position: int
    kept: WithKeptAxes
    axis: int

    @property
    def shape(self) -> Shape:
        return _shape(self.kept)

    def attribute(self, name: str, default: int) -> int:
        return int(self.operation.attributes.get(name, default))

    def constant(self, position: int) -> list[int] | None:
        """An operand's elements; none if it is left out, and None if only the run can tell."""
        x = self.operands[position] if position < len(self.operands) else None
        array = known(x) if isinstance(x, Value) else None
        return [] if x is None else None if array is None else array.reshape(-1).tolist()

    def names_alike(self, *axes: int, extra: int = 0) -> bool:
        """Whether these numbers name the same axes without the kept one, or else are out of range."""
        rank = len(self.shape) + extra
        return all(k < self.axis or k == rank - 1 if k >= 0 else k + rank > self.axis for k in axes)

    def goes_with(self, x: WithKeptAxes, axis: int) -> bool:
        """Whether ONNX lacks that axis of `x` in the same runs."""
        return axis in x.axes and x.axes[axis].is_in_onnx is self.kept.axes[self.axis].is_in_onnx

    def after_removing(self, *axes: int) -> int | Fate:
        removed = {k % len(self.shape) for k in axes}
        return Fate.SETTLED if self.axis in removed else self.axis - sum(k < self.axis for k in removed)


Rule: TypeAlias = Callable[[Use], int | Fate]  # gives the axis's place in the results
RULES: dict[tuple[str, str, int | None], Rule] = {}


def follow(operation: Operation, operands: Sequence[Operand]) -> dict[int, KeptAxis]:
    """The kept axes of the operation's results."""
    axes = {}
    for position, x in enumerate(operands):
        if not isinstance(x, WithKeptAxes):
            continue
        key = operation.domain, operation.op
        rule = RULES.get((*key, position), RULES.get((*key, None)))
        takes_shape = (operation.op, position) in TAKE_SHAPES
        for axis, kept in x.axes.items():
            fate = rule(Use(operation, operands, position, x, axis)) if rule and takes_shape == x.is_shape else None
            if isinstance(fate, int):
                axes[fate] = kept
            elif fate is not Fate.SETTLED:
                exclude(kept)
    return axes


def _rule(names: str, position: int | None = 0, domain: str = "") -> Callable[[Rule], Rule]:
    """For the operand at `position` of these operators; with None, for all."""

    def register(rule: Rule) -> Rule:
        RULES.update({(domain, name, position): rule for name in names.split()})
        return rule

    return register


def _shape(x: Operand) -> Shape:
    if isinstance(x, WithKeptAxes):
        return tuple(ints(x.value)) if x.is_shape else x.value.shape
    return x.shape if isinstance(x, Value) else ()


TAKE_SHAPES = {("ConstantOfShape", 0), ("Expand", 1), ("Reshape", 1)}
ELEMENT_WISE = """
    Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast Ceil Celu
    Clip Cos Cosh Div Dropout Elu Equal Erf Exp Expm1 Floor Gelu Greater GreaterOrEqual HardSigmoid HardSwish
    Identity IsInf IsNaN LeakyRelu Less LessOrEqual Log Log1p Max Mean Min Mish Mod Mul Neg Not Or Pow PRelu
    Reciprocal Relu Round Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Sum Swish Tan Tanh ThresholdedRelu
    Where Xor
"""
DEFAULT_AXES = {"ArgMax": 0, "ArgMin": 0, "Concat": 0, "Split": 0, "OverFlattenedAxes": 1}  # for the others it is -1


@_rule(ELEMENT_WISE, None)
def _element_wise(use: Use) -> int | Fate:
    return _broadcast(use, list(map(_shape, use.operands)))


def _broadcast(use: Use, shapes: Sequence[Shape]) -> int | Fate:
    """Without the axis, those before it would meet other axes of the other operands."""
    from_end = len(use.shape) - use.axis
    reaching = [(x, shape) for x, shape in zip(use.operands, shapes) if len(shape) >= from_end]
    others = [x for x, shape in reaching if not _keeps_too(use, x, len(shape))]
    if not others:
        return use.axis
    is_leading = all(use.goes_with(use.kept, k) or (k in use.kept.axes and use.shape[k] == 1) for k in range(use.axis))
    if not is_leading:
        return Fate.MATTERS
    is_settled = any(not isinstance(x, WithKeptAxes) for x in others)
    return Fate.SETTLED if is_settled else max(map(len, shapes)) - from_end


def _keeps_too(use: Use, x: Operand, rank: int) -> bool:
    return isinstance(x, WithKeptAxes) and rank == len(use.shape) and use.goes_with(x, use.axis)


@_rule("Expand", None)
def _expand(use: Use) -> int | Fate:
    x, target = use.operands
    if isinstance(target, Value):
        return _broadcast(use, [_shape(x), tuple(ints(target))]) if static(target.size) else Fate.MATTERS
    return _element_wise(use)


@_rule("ConstantOfShape CastLike")
@_rule("Reshape", 1)
def _stays(use: Use) -> int | Fate:
    return use.axis


@_rule("Shape")
def _shape_of(use: Use) -> int | Fate:
    return Fate.MATTERS if use.operation.attributes else use.axis


@_rule("Size If Loop")
@_rule("CastLike Loop", 1)
@_rule("Range", None)
def _counts_only_elements(use: Use) -> int | Fate:
    return Fate.SETTLED


@_rule("Reshape")
def _reshape(use: Use) -> int | Fate:
    """A 0 stands for the size at its own position. One that only the run gives is for an empty tensor."""
    target = use.operands[1]
    copies = isinstance(target, Value) and 0 in ints(target)[use.axis :] and not use.attribute("allowzero", 0)
    return Fate.MATTERS if copies else Fate.SETTLED


@_rule("Flatten")
def _flatten(use: Use) -> int | Fate:
    cut = use.attribute("axis", 1)
    return Fate.SETTLED if (cut <= use.axis if cut >= 0 else use.names_alike(cut)) else Fate.MATTERS


@_rule("Squeeze")
def _squeeze(use: Use) -> int | Fate:
    axes = use.constant(1)
    if axes == []:
        return Fate.SETTLED
    return use.after_removing(*axes) if axes and use.names_alike(*axes) else Fate.MATTERS


@_rule("Unsqueeze")
def _unsqueeze(use: Use) -> int | Fate:
    match use.constant(1):
        case [added] if 0 <= added <= use.axis:
            return use.axis + 1
        case [added] if use.names_alike(added, extra=1):
            return use.axis
    return Fate.MATTERS


@_rule("Transpose")
def _transpose(use: Use) -> int | Fate:
    return Fate.SETTLED if "perm" in use.operation.attributes else len(use.shape) - 1 - use.axis


@_rule("Hardmax LogSoftmax LpNormalization Softmax Split TopK ArgMax ArgMin")
@_rule("OverFlattenedAxes", domain=LEGACY)
def _along_one_axis(use: Use) -> int | Fate:
    op = use.operation.op
    axis = use.attribute("axis", DEFAULT_AXES.get(op, -1))
    if not use.names_alike(axis):
        return Fate.MATTERS
    return use.axis if use.attribute("keepdims", 1) else use.after_removing(axis)


@_rule("LayerNormalization RMSNormalization SimplifiedLayerNormalization")
def _norm(use: Use) -> int | Fate:
    return _element_wise(use) if use.names_alike(use.attribute("axis", -1)) else Fate.MATTERS


@_rule("Concat", None)
def _concat(use: Use) -> int | Fate:
    if not all(_keeps_too(use, x, len(_shape(x))) for x in use.operands):
        # Beside an operand of fixed rank, the lack of the axis is an error in ONNX.
        return Fate.SETTLED if any(isinstance(x, Value) for x in use.operands) else Fate.MATTERS
    return _along_one_axis(use)


@_rule(" ".join(f"Reduce{kind}" for kind in ["Sum", *REDUCTIONS]))
def _reduce(use: Use) -> int | Fate:
    axes = use.constant(1)
    if axes is None or not use.names_alike(*axes):
        return Fate.MATTERS
    if use.attribute("keepdims", 1) or (not axes and use.attribute("noop_with_empty_axes", 0)):
        return use.axis
    return use.after_removing(*axes) if axes else Fate.SETTLED


@_rule("Slice")
def _slice(use: Use) -> int | Fate:
    axes = use.constant(3)
    return use.axis if axes and use.names_alike(*axes) else Fate.MATTERS


@_rule("Gather")
def _gather_from(use: Use) -> int | Fate:
    axis, indices = use.attribute("axis", 0), use.operands[1]
    if not (isinstance(indices, Value) and use.names_alike(axis)) or axis % len(use.shape) == use.axis:
        return Fate.MATTERS
    return use.axis + (indices.rank - 1) * (axis % len(use.shape) < use.axis)


@_rule("Gather", 1)
def _gather_at(use: Use) -> int | Fate:
    x = use.operands[0]
    return x.axis(use.attribute("axis", 0)) + use.axis if isinstance(x, Value) else Fate.MATTERS


@_rule("GatherND", 1)
def _gather_at_tuples(use: Use) -> int | Fate:
    return use.axis if use.attribute("batch_dims", 0) <= use.axis < len(use.shape) - 1 else Fate.MATTERS


@_rule("MatMul")
def _rows_times_matrix(use: Use) -> int | Fate:
    matrix = use.operands[1]
    are_rows = isinstance(matrix, Value) and matrix.rank <= 2 and use.axis < len(use.shape) - 1
    return use.axis if are_rows else Fate.MATTERS


@_rule("Gemm")
def _gemm(use: Use) -> int | Fate:
    """onnxruntime takes a vector for a matrix of one row."""
    return Fate.MATTERS if use.axis or use.attribute("transA", 0) else Fate.SETTLED
