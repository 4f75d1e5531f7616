"""Identifiers from a model's names."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from os.path import commonprefix

KEYWORDS = frozenset(
    """abstract as async await become box break const continue crate do dyn else enum extern false final fn for gen if
    impl in let loop macro match mod move mut override priv pub ref return self static struct super trait true try type
    typeof unsafe unsized use virtual where while yield device i foo baz quux""".split()  # noqa: SIM905
)
LONGEST_NAME = 60


def identifier(text: str) -> str:
    """`text` in snake case; it may be empty, a keyword, or taken."""
    name = re.sub(r"[^a-z0-9]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", text).lower(), flags=re.ASCII)
    name = name[-LONGEST_NAME:].strip("_")
    return f"_{name}" if name[:1].isdigit() else name


def type_name(text: str) -> str:
    return "".join(word.capitalize() for word in identifier(text).split("_"))


class Unique:
    """Hands out each name once; a repeat gets `_2`, `_3` and so on."""

    def __init__(self, reserved: Collection[str]) -> None:
        self._taken = set(reserved)
        self._repeats: Counter[str] = Counter()

    def __call__(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._repeats[wanted] += 1
            name = f"{wanted}_{self._repeats[wanted] + 1}"
        self._taken.add(name)
        return name


def shortest_tails(paths: Sequence[tuple[str, ...]]) -> list[str]:
    """For each path, its shortest ending that no other path has, and that does not start with a number."""
    # Exporters repeat the name of a list before each number: `layer/layer.0`.
    paths = [tuple(a for a, b in zip(path, (*path[1:], "")) if a != b or a.isdigit()) for path in paths]
    shared = len(commonprefix([path[:-1] for path in paths if path]))
    while shared and any(path[shared].isdigit() for path in paths if path):
        shared -= 1
    paths = [path[shared:] for path in paths]
    endings = Counter(path[start:] for path in set(paths) for start in range(len(path)))

    def tail(path: tuple[str, ...]) -> tuple[str, ...]:
        candidates = (path[start:] for start in reversed(range(len(path))))
        return next((end for end in candidates if endings[end] == 1 and not end[0].isdigit()), path)

    return [identifier("_".join(tail(path))) for path in paths]
