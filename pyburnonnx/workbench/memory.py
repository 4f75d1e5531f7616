"""Estimates the memory that the tensors of a call take at their peak."""

from collections import Counter
from collections.abc import Callable
from itertools import accumulate

from pyburnonnx.ir import ops
from pyburnonnx.ir.graph import Block, Variable, variables
from pyburnonnx.ir.scalars import Dim, polynomial, terms
from pyburnonnx.ir.values import Tensor

TYPICAL_SIZE = 64  # of an axis that varies, to tell which moment is the peak


def peak_bytes(block: Block, restated: Callable[[Dim], Dim]) -> Dim:
    """Each tensor counts from its node to the last use of it or of a view of it. Weights do not count."""
    owners: dict[Variable, Variable] = {}
    last_uses: dict[Variable, int] = {}
    for step, node in enumerate(block.nodes):
        if isinstance(node.op, ops.Reshape | ops.Permute | ops.Crop):
            owners |= dict.fromkeys(node.defined, owners.get(node.op.x, node.op.x))
        last_uses |= {owners.get(x, x): step for x in [*node.uses(), *node.defined]}
    last_uses |= {owners.get(x, x): len(block.nodes) for x in variables(block.results)}
    births = {x: -1 for x in block.parameters if x in last_uses}
    births |= {x: step for step, node in enumerate(block.nodes) for x in node.defined if x not in owners}
    sizes = {x: restated(_bytes(x)) for x in births}
    # Numbers find the moment, because a long sum of sizes is slow to update.
    changes = Counter[int]()
    for x, birth in births.items():
        typical = _typical(sizes[x])
        changes[birth] += typical
        changes[last_uses[x] + 1] -= typical
    inner = [0, *(max((peak_bytes(x, restated) for x in node.blocks), key=_typical, default=0) for node in block.nodes)]
    steps = range(-1, len(block.nodes))
    moments = zip(steps, accumulate(changes[step] for step in steps), inner)
    step, _, within = max(moments, key=lambda moment: moment[1] + _typical(moment[2]))
    alive = (sizes[x] for x, birth in births.items() if birth <= step <= last_uses[x])
    return polynomial(term for size in (within, *alive) for term in terms(size))


def _bytes(x: Variable) -> Dim:
    return x.size * (x.dtype.on_device.bits // 8) if isinstance(x, Tensor) and x.is_on_device else 0


def _typical(size: Dim) -> int:
    return sum(factor * int(TYPICAL_SIZE ** len(monomial)) for monomial, factor in terms(size))
