"""Names and ownership in one function: the last use of a value moves it, and then its name is free."""

import itertools
from collections import ChainMap, Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

from pyburnonnx.ir.graph import Variable
from pyburnonnx.ir.scalars import Scalar
from pyburnonnx.names import identifier


class Scope:
    def __init__(self, uses: Iterable[Variable], reserved: Collection[str]) -> None:
        self.remaining = Counter(uses)
        self.names: dict[Variable, str] = {}
        self._reserved = reserved
        self._holders: ChainMap[str, Variable] = ChainMap()
        self._pinned: set[Variable] = set()  # their names cannot be taken over yet
        self._numbers: Counter[str] = Counter()

    def consume(self, x: Variable) -> bool:
        """Count one use; true if it is the last."""
        self.remaining[x] -= 1
        return not self.remaining[x]

    def bind(self, x: Variable, *suggestions: str) -> str:
        """Give `x` a name that no live value has."""
        hint = identifier(x.hint)
        if hint and not hint.strip("_0123456789"):
            hint = f"{'size' if isinstance(x, Scalar) else 'x'}{hint}"
        usual = [*suggestions, "size"][:1] if isinstance(x, Scalar) else [*filter(None, suggestions), "x", "y", "z"]
        wishes = [hint] if hint else usual
        name = next(filter(self._is_free, itertools.chain(wishes, self._numbered(wishes[-3:][0]))))
        self.adopt(x, name)
        return name

    def adopt(self, x: Variable, name: str) -> None:
        """Give `x` exactly this name."""
        self.names[x], self._holders[name] = name, x

    def _numbered(self, stem: str) -> Iterator[str]:
        # Few values are alive at once, as a rule; where many are, the search must not start over for each.
        yield from (f"{stem}_{k}" for k in range(2, 10))
        while True:
            self._numbers[stem] += 1
            yield f"{stem}_{self._numbers[stem] + 9}"

    def _is_free(self, name: str) -> bool:
        holder = self._holders.get(name)
        return name not in self._reserved and (holder is None or not (self.remaining[holder] or holder in self._pinned))

    @contextmanager
    def pinning(self, variables: Iterable[Variable]) -> Iterator[None]:
        """Inside, no other value takes the names of these, even if they are dead."""
        pinned = set(variables) - self._pinned
        self._pinned |= pinned
        yield
        self._pinned -= pinned

    @contextmanager
    def block(self, adjustment: Counter[Variable]) -> Iterator[None]:
        """A pair of braces, inside which values have `adjustment` more uses to come."""
        self._holders = self._holders.new_child()
        self.remaining.update(adjustment)
        yield
        self.remaining.subtract(adjustment)
        self._holders = self._holders.parents
