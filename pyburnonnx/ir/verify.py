"""Checks that a graph is well formed. Tests run it after every pass; a failure is a bug in the compiler."""

from collections.abc import Iterable, Iterator, Sequence

from pyburnonnx.ir import layers, ops
from pyburnonnx.ir.control import CheckShape, Dims, If, Link, Loop, Once, Require
from pyburnonnx.ir.dtypes import BOOL, F32, DType
from pyburnonnx.ir.graph import Argument, Block, Effect, Node, Op, Variable, variables
from pyburnonnx.ir.levels import Dequantize
from pyburnonnx.ir.modules import Call, IfPresent, Method, Setting, callee, every_node
from pyburnonnx.ir.printing import Printer
from pyburnonnx.ir.scalars import Native, Scalar
from pyburnonnx.ir.values import Stored, Tensor, Value


class MalformedGraph(AssertionError):
    """A pass has broken one of the graph's rules."""


def verify(body: Block, after: str) -> None:
    """Raise `MalformedGraph` for the first problem. `after` names the pass that ran last."""
    methods = dict.fromkeys(filter(None, map(callee, every_node(body))))
    for block in (body, *(method.body for method in methods)):
        for node, problem in _problems(block, set(), set()):
            raise MalformedGraph(f"after {after}, {problem}: {Printer().node(node) if node else 'in a result'}")


def _problems(block: Block, visible: set[Variable], defined: set[Variable]) -> Iterator[tuple[Node | None, str]]:
    """`visible` are the variables of enclosing blocks, and `defined` all that the module has had so far."""
    own, computed_with = list(block.parameters), set[Variable]()
    visible.update(own)
    for node in block.nodes:
        op = node.op.step if isinstance(node.op, Link) else node.op
        problems = [*_undefined(op.operands(), visible), *_homes(op), *_types(op, node), *_effects(node, computed_with)]
        if not defined.isdisjoint(node.defined):
            problems.append("a variable is defined twice")
        yield from ((node, problem) for problem in problems)
        for inner in node.blocks:
            yield from _problems(inner, visible, defined)
        if not isinstance(op, Dims | CheckShape | Call):
            computed_with.update(op.operands())
        own += node.defined
        visible.update(node.defined)
        defined.update(node.defined)
    yield from ((None, problem) for problem in _undefined(variables(block.results), visible))
    visible.difference_update(own)


def _undefined(used: Iterable[Variable], visible: set[Variable]) -> Iterator[str]:
    if any(x not in visible and not isinstance(x, Stored | Method | Setting) for x in used):
        yield "a variable is used where it is not defined"


def _homes(op: Op) -> Iterator[str]:
    pending = list(op.arguments)
    while pending:
        match argument := pending.pop():
            case tuple():
                pending += argument
            case Value() if not isinstance(argument, Tensor):
                yield "an operand is still a constant or on the host"
            case list():
                yield "an operand is a list, which hides its variables"
            case Native(Scalar() as scalar, dtype) if scalar.dtype is not dtype.on_device:
                yield "a scalar is not of its declared type"


def _effects(node: Node, computed_with: set[Variable]) -> Iterator[str]:
    if node.op.effect.must_run == bool(node.outputs):
        yield "a node has outputs although it must run, or has neither outputs nor an effect"
    if isinstance(node.op, CheckShape) and node.op.x in computed_with:
        yield "an input is used before its shape is checked"
    is_deferred = isinstance(node.op, Once | Link)
    inner = [node.op.step] if isinstance(node.op, Link) else [x.op for block in node.blocks for x in block.walk()]
    if is_deferred and any(op.effect is not Effect.PURE for op in inner):
        yield "an operation with an effect is fused, or runs only once"


def _types(op: Op, node: Node) -> Iterator[str]:
    expected = _expected_types(op, node)
    if expected is not None and list(map(_type, node.outputs)) != expected:
        yield "the outputs have other dtypes or ranks than the operation gives"
    if not _operands_fit(op, node):
        yield "the operands' dtypes or ranks do not fit the operation"


Type = tuple[object, int | None]


def _type(x: Argument) -> Type:
    """What must be the same for one value to stand for another: the dtype and the rank on the device."""
    match x:
        case Tensor():
            return x.dtype.on_device, max(x.rank, 1)
        case Scalar() | Native():
            return x.dtype.on_device, None
    return type(x), None


def _rank(x: Tensor) -> int:
    return max(x.rank, 1)


def _expected_types(op: Op, node: Node) -> list[Type] | None:
    """None where only the node itself tells."""
    output = node.outputs[0] if node.outputs else None
    dtype, rank = _type(output)
    match op:
        case ops.Unary("is_nan" | "is_inf", x) | ops.Binary("equal" | "lower" | "lower_equal", x):
            return [(BOOL, _rank(x))]
        case ops.Binary("greater" | "greater_equal", x):
            return [(BOOL, _rank(x))]
        case ops.Unary(_, x) | ops.Binary(_, x) | ops.Reduce(_, x) | ops.Pool(_, x) | ops.Concat([x, *_]):
            return [_type(x)]
        case ops.Cast(x) | ops.IntegerLinear(x) | Dequantize(x):
            return [(dtype, _rank(x))]
        case ops.ReshapeTo(x, shape):
            return [(x.dtype.on_device, len(shape))]
        case ops.Reshape(x):
            return [(x.dtype.on_device, rank)]
        case ops.Gather(x, _, indices):
            return [(x.dtype.on_device, x.rank + indices.rank - 1)]
        case If() | IfPresent():
            return list(map(_type, node.blocks[0].results))
        case Loop(_, initial):
            return list(map(_type, initial))
        case Call(method):
            return list(map(_type, method.body.results))
        case Once():
            return list(map(_type, node.blocks[0].results))
        case ops.Helper() | ops.Custom() | ops.QuantizeDynamically() | Dims() | CheckShape():
            return None
    first = op.arguments[0]
    return [_type(first)] if isinstance(first, Tensor) else None


def _alike(a: Sequence[Argument], b: Sequence[Argument]) -> bool:
    return list(map(_type, a)) == list(map(_type, b))


def _one_dtype(tensors: Iterable[Tensor | None]) -> bool:
    return len({x.dtype.on_device for x in tensors if x is not None}) == 1


def _can_meet(x: Tensor, other: Tensor) -> bool:
    """A product reads a weight or a cache of 16 bits as it is."""
    return _one_dtype([x, other]) or (x.dtype is F32 and other.dtype.is_half)


def _operands_fit(op: Op, node: Node) -> bool:
    match op:
        case ops.Binary(_, left, Tensor() as right):
            return _type(left) == _type(right)
        case ops.MatMul(left, right):
            return _can_meet(left, right) and left.rank == right.rank
        case ops.Concat(parts, axis):
            return len(set(map(_type, parts))) == 1 and axis < parts[0].rank
        case ops.MaskFill(x, mask):
            return _type(mask) == (BOOL, _rank(x))
        case ops.Permute(x, order):
            return sorted(order) == list(range(x.rank))
        case ops.Crop(x, axis) | ops.Softmax(x, axis):
            return 0 <= axis < x.rank
        case ops.Gather(x, axis, indices):
            return 0 <= axis < x.rank and indices.dtype.is_int
        case ops.Attention(query, key, value, bias):
            tensors = [x for x in (query, key, value, bias) if x is not None]
            return _one_dtype([query, bias]) and all(_can_meet(query, x) and x.rank == 4 for x in tensors)
        case layers.Layer(x):
            rank = (
                2
                if isinstance(op, layers.Linear)
                else x.rank
                if isinstance(op, layers.Conv | layers.ConvTranspose)
                else 1
            )
            main, *vectors = op.weights.values()
            return (
                _can_meet(x, main)
                and _one_dtype([main, *vectors])
                and _rank(main) == rank
                and all(_rank(v) == 1 for v in vectors)
            )
        case If(condition):
            return condition.dtype is DType.BOOL and _alike(node.blocks[0].results, node.blocks[1].results)
        case Require(condition):
            return condition.dtype is DType.BOOL
        case Loop(_, initial):
            return _alike(initial, node.blocks[0].parameters[1:]) and _alike(initial, node.blocks[0].results)
        case Call(method, inputs):
            return _alike(inputs, method.body.parameters)
    return True
