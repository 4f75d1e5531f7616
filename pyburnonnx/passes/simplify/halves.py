"""With the kernels, a module computes f16 and bf16 in f32, as onnxruntime does on a processor.

Weights stay narrow, and so does every value that leaves the module or that another kind of operation takes.
"""

from dataclasses import replace

from pyburnonnx.ir import layers, ops
from pyburnonnx.ir.dtypes import F32
from pyburnonnx.ir.graph import Block, Node, Op, Variable
from pyburnonnx.ir.scalars import Scalar
from pyburnonnx.ir.values import Tensor
from pyburnonnx.passes.simplify.aliases import remove_aliases
from pyburnonnx.passes.simplify.dead_code import remove_dead_code

ARITHMETIC = (ops.Unary, ops.Binary, ops.Clamp, ops.LeakyRelu, ops.Reduce, ops.MatMul, ops.Softmax, ops.Attention)
NORMS_AND_WINDOWS = (ops.Standardize, ops.RmsNorm, ops.Pool, ops.Interpolate)
MOVES = (ops.Reshape, ops.Permute, ops.Crop, ops.Concat, ops.Pad, ops.MaskFill)
MOVING_HELPERS = ("split_heads", "merge_heads", "expand", "expanded")
ROUNDS_ON_PURPOSE = ("Cast", "CastLike")  # the model's own operators


def compute_in_f32(block: Block) -> None:
    if any(map(_is_half, (x for node in block.nodes for x in node.defined))):
        _Widening(block)
        remove_aliases(block, merge=False)
        remove_dead_code(block)


def _is_half(x: object) -> bool:
    return isinstance(x, Tensor) and x.dtype.is_half


def _has_narrow_kernel(op: Op) -> bool:
    if isinstance(op, layers.ConvTranspose):
        return len(op.strides) < 3
    return isinstance(op, layers.Linear | layers.Conv | layers.LayerNorm)


class _Widening:
    def __init__(self, block: Block) -> None:
        self._unrounded: dict[Variable, Tensor] = {}  # what narrow tensors were rounded from
        self._widened: dict[Variable, Tensor] = {}
        self._nodes: list[Node] = []
        for node in block.nodes:
            self._add(node)
        block.nodes = self._nodes

    def _add(self, node: Node) -> None:
        result = node.outputs[0] if len(node.outputs) == 1 else None
        match node.op, result:
            case ops.Cast(x), Tensor() as y if y.dtype is F32 and x in self._unrounded:
                node.op = ops.Alias(self._unrounded[x])
            case ops.Cast(x), Tensor() as y if y.dtype.is_half and x.dtype is F32:
                if not (node.origin and node.origin.op in ROUNDS_ON_PURPOSE):
                    self._unrounded[y] = x
            case op, Tensor() as y if y.dtype.is_half and self._should_widen(op):
                node.op = self._on_wide_operands(op, node)
                wide = self._unrounded[y] = Tensor(F32, y.shape, y.hint)
                wide.producer, node.outputs = node, [wide]
                self._nodes.append(node)
                node = y.producer = Node(ops.Cast(wide), [y], origin=node.origin)
        self._nodes.append(node)

    def _should_widen(self, op: Op) -> bool:
        operands = op.operands()
        # A scalar of the run has the narrow type in Rust too.
        if any(isinstance(x, Scalar) and x.dtype.is_half for x in operands):
            return False
        if isinstance(op, MOVES) or op.name in MOVING_HELPERS:
            return all(x in self._unrounded for x in operands if _is_half(x))
        return isinstance(op, ARITHMETIC + NORMS_AND_WINDOWS) or op.name == "rotary" or _has_narrow_kernel(op)

    def _on_wide_operands(self, op: Op, node: Node) -> Op:
        if isinstance(op, layers.Layer):
            return replace(op, x=self._wide(op.x, node))
        return op.replacing(lambda x: self._wide(x, node) if isinstance(x, Tensor) and x.dtype.is_half else x)

    def _wide(self, x: Tensor, user: Node) -> Tensor:
        if x not in self._unrounded and x not in self._widened:
            wide = self._widened[x] = Tensor(F32, x.shape, x.hint)
            wide.producer = Node(ops.Cast(x), [wide], origin=user.origin)
            self._nodes.append(wide.producer)
        return self._unrounded[x] if x in self._unrounded else self._widened[x]
