"""Estimates the memory that the tensors of a call take at their peak."""

from pyburnonnx.ir import ops
from pyburnonnx.ir.graph import Block, Variable, variables
from pyburnonnx.ir.scalars import Dim, terms
from pyburnonnx.ir.values import Tensor

TYPICAL_SIZE = 64  # of an axis that varies, to tell which moment is the peak


def peak_bytes(block: Block) -> Dim:
    """Each tensor counts from its node to the last use of it or of a view of it. Weights do not count."""
    owners: dict[Variable, Variable] = {}
    last_uses: dict[Variable, int] = {}
    for step, node in enumerate(block.nodes):
        if isinstance(node.op, ops.Reshape | ops.Permute | ops.Crop):
            owners |= dict.fromkeys(node.defined, owners.get(node.op.x, node.op.x))
        last_uses |= {owners.get(x, x): step for x in [*node.uses(), *node.defined]}
    last_uses |= {owners.get(x, x): len(block.nodes) for x in variables(block.results)}
    alive = {x: _bytes(x) for x in block.parameters if x in last_uses}
    peak = total = sum(alive.values())
    for step, node in enumerate(block.nodes):
        made = {x: _bytes(x) for x in node.defined if x not in owners}
        alive |= made
        total += sum(made.values())
        peak = max(peak, total, *(total + peak_bytes(inner) for inner in node.blocks), key=_typical)
        touched = {owners.get(x, x) for x in [*node.uses(), *node.defined]}
        total -= sum(alive.pop(x, 0) for x in touched if last_uses[x] == step)
    return peak


def _bytes(x: Variable) -> Dim:
    return x.size * (x.dtype.on_device.bits // 8) if isinstance(x, Tensor) and x.is_on_device else 0


def _typical(size: Dim) -> int:
    return sum(factor * int(TYPICAL_SIZE ** len(monomial)) for monomial, factor in terms(size))
