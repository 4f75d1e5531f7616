"""The graph under construction. A computation that was already made is found again, not repeated."""

from collections import ChainMap
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from pyburnonnx.ir.graph import Block, Node, Origin
from pyburnonnx.settings import Settings

_current: ContextVar["Builder"] = ContextVar("builder")


class Builder:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.block = Block()
        self.known: ChainMap[Hashable, Any] = ChainMap()
        self.origin = Origin()

    def append(self, node: Node) -> Node:
        node.origin = node.origin or self.origin
        for output in node.outputs:
            if output is not None:
                output.producer = node
        self.block.nodes.append(node)
        return node

    @contextmanager
    def inside(self, block: Block) -> Iterator[Block]:
        """Append to `block`. What is computed there is not visible afterwards."""
        outer = self.block, self.known
        self.block, self.known = block, self.known.new_child()
        try:
            yield block
        finally:
            self.block, self.known = outer


@contextmanager
def building(settings: Settings) -> Iterator[Builder]:
    token = _current.set(Builder(settings))
    try:
        yield _current.get()
    finally:
        _current.reset(token)


def builder() -> Builder:
    return _current.get()


def fingerprint(arg: Any) -> Hashable:
    """Equal for arguments that are written alike: 1 is not 1.0, and 0.0 is not -0.0."""
    if isinstance(arg, list | tuple):
        return type(arg), tuple(map(fingerprint, arg))
    return repr(arg) if isinstance(arg, int | float) or hasattr(arg, "item") else arg
