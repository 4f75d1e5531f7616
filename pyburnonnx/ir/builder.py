"""The graph under construction. A computation that was already made is found again, not repeated."""

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from pyburnonnx.ir.graph import Block, Node, Origin
from pyburnonnx.settings import Settings

T = TypeVar("T")
_current: ContextVar["Builder"] = ContextVar("builder")


class Builder:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.block = Block()
        self.origin = Origin()
        self.notes: dict[Node | Block, list[object]] = {}  # by the node that they follow, or the block that they start
        self._known: ChainMap[Hashable, Any] = ChainMap()  # a map for each enclosing block

    def append(self, node: Node) -> None:
        node.origin = node.origin or self.origin
        for output in node.defined:
            output.producer = node
        self.block.nodes.append(node)

    def note(self, assumption: object) -> None:
        """Record what must hold at this place, without a node."""
        self.notes.setdefault(self.block.nodes[-1] if self.block.nodes else self.block, []).append(assumption)

    def recall(self, key: Hashable, default: T) -> T:
        """What this block, or one around it, has learnt under `key`."""
        found: T = next((known[key] for known in self._known.maps if key in known), default)
        return found

    def learn(self, key: Hashable, fact: object) -> None:
        """Keep `fact` until the current block ends."""
        self._known[key] = fact

    def cached(self, key: Hashable, make: Callable[[], T], everywhere: bool = False) -> T:
        """`make()`, unless that is known already. It is kept until the current block ends, or else `everywhere`."""
        found: T | None = self.recall(key, None)
        if found is None:
            found = self._known.maps[-1 if everywhere else 0][key] = make()
        return found

    @contextmanager
    def inside(self, block: Block) -> Iterator[Block]:
        """Append to `block`. What is computed there is not visible afterwards."""
        outer = self.block, self._known
        self.block, self._known = block, self._known.new_child()
        try:
            yield block
        finally:
            self.block, self._known = outer


@contextmanager
def building(settings: Settings) -> Iterator[Builder]:
    token = _current.set(Builder(settings))
    try:
        yield _current.get()
    finally:
        _current.reset(token)


def builder() -> Builder:
    return _current.get()
