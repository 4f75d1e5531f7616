"""Recognises a result that is a parameter with new entries after it."""

from collections.abc import Iterator
from dataclasses import dataclass

from pyburnonnx.ir.control import If
from pyburnonnx.ir.graph import Argument, Node
from pyburnonnx.ir.ops import Concat, UpdateCache
from pyburnonnx.ir.values import Tensor

CACHE_AXIS = 2  # of `[batch, heads, length, size]`


@dataclass(frozen=True)
class Growth:
    past: Tensor
    new: Tensor
    axis: int
    node: Node  # which gives the present


def alternatives(result: Argument) -> Iterator[Tensor]:
    """The tensors that `result` is, in one branch or another."""
    if not isinstance(result, Tensor):
        return
    if result.producer and isinstance(result.op, If):
        for block in result.producer.blocks:
            yield from alternatives(block.results[result.producer.outputs.index(result)])
    else:
        yield result


def growths(result: Argument) -> list[Growth]:
    """How `result` grows from another tensor, in each branch in which it does."""
    return list(filter(None, map(_growth, alternatives(result))))


def _growth(present: Tensor) -> Growth | None:
    match present.producer:
        case Node(Concat([past, new], axis)) as node:
            return Growth(past, new, axis, node)
        case Node(UpdateCache(past, new)) as node:
            return Growth(past, new, CACHE_AXIS, node)
    return None
