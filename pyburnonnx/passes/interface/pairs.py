"""Which output comes back as which input, as far as their names tell."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import TypeAlias

from pyburnonnx.frontend.model import Graph

Pair: TypeAlias = tuple[str, str]  # an input and an output
Stem: TypeAlias = tuple[str, ...]

BEFORE = {"past", "prev", "previous", "old", "in", "input", "init", "initial"}
AFTER = {"present", "new", "next", "out", "output", "final", "last", "updated", "n"}
# Without one of these, `x_in` and `x_out` are just an input and an output.
STATE_WORDS = {"past", "state", "states", "cache", "caches", "cached", "h", "c", "hidden", "cell", "memory", "kv"}
STATE_WORDS |= {"recurrent", "rnn", "lstm", "gru", "mems"}


def _words(name: str) -> list[str]:
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    name = re.sub(r"(?<=past)_key_values|(?<=present)_key_values", "", name)
    return re.findall(r"[a-z]+|\d+", re.sub(r"\b(h|c|state)n\b", r"\1_n", name))


def _input_stems(name: str) -> set[Stem]:
    words = _words(name)
    # In a transformer, `hidden_states` are what one layer hands to the next.
    if STATE_WORDS.isdisjoint(words) or ({"hidden", "states"} <= set(words) and "past" not in words):
        return set()
    stem = tuple(word for word in words if word not in BEFORE)
    return {stem, stem[:-1]} if len(stem) == 2 and stem[-1] == "0" else {stem}


def _output_stems(name: str) -> set[Stem]:
    """The name without one word that says "afterwards"."""
    words = _words(name)
    return {(*words[:k], *words[k + 1 :]) for k, word in enumerate(words) if word in AFTER}


def by_name(graph: Graph) -> list[Pair]:
    """Such as `past_key_values.0.key` and `present.0.key`, `state` and `stateN`, or `h0` and `hn`."""
    outputs: dict[Stem, list[str]] = {}
    for port in graph.outputs:
        for stem in _output_stems(port.name):
            outputs.setdefault(stem, []).append(port.name)
    pairs: list[Pair] = []
    for port in graph.inputs:
        # `h_0` goes with `h_0_out` rather than with `h_out`.
        stems = sorted(outputs.keys() & _input_stems(port.name), key=len)
        pairs += [(port.name, output) for stem in stems[-1:] for output in outputs[stem]]
    return unambiguous(pairs)


def is_named_as_cache(name: str) -> bool:
    """Whether an input belongs to the state even if no output replaces it."""
    return re.match(r"past_(key|value)", name) is not None


def unambiguous(pairs: Iterable[Pair]) -> list[Pair]:
    """Those whose input and output are in no other pair."""
    pairs = list(dict.fromkeys(pairs))
    inputs, outputs = Counter(pair[0] for pair in pairs), Counter(pair[1] for pair in pairs)
    return [(before, after) for before, after in pairs if inputs[before] == outputs[after] == 1]
