"""Strings and maps for a model's inputs, made of the words that the model itself knows."""

import math

import numpy as np

from pyburnonnx.frontend.model import Graph
from pyburnonnx.ir.dtypes import STRING
from pyburnonnx.ir.program import Port
from pyburnonnx.parity.values import ModelValue

VOCABULARIES = ("cats_strings", "classes_strings", "keys_strings", "pool_strings", "string_vocabulary")
PLAIN_WORDS = ["one", "Two words", "déjà vu", "", "42"]
NUMBERS = ["0", "1", "7", "42"]
WORDS_IN_A_TEXT = 6
MOST_ENTRIES = 16  # of a map


def made_up_words(port: Port, shape: list[int], graph: Graph, random: np.random.Generator) -> ModelValue:
    """A value for an input that is of strings, or is a map."""
    words, is_text = _vocabulary(port.name, graph)

    def string() -> str:
        places = random.integers(0, len(words), WORDS_IN_A_TEXT if is_text else 1)
        return " ".join(words[place] for place in places)

    def entry() -> str | float:
        if port.dtype is STRING:
            return NUMBERS[random.integers(len(NUMBERS))]
        return float(random.standard_normal()) if port.dtype.is_float else int(random.integers(MOST_ENTRIES))

    if port.keys:
        return {string() if port.keys is STRING else 2 * k: entry() for k in range(MOST_ENTRIES)}
    return np.array([string() for _ in range(math.prod(shape))], object).reshape(shape)


def _vocabulary(name: str, graph: Graph) -> tuple[list[str], bool]:
    """That of the first operator after an input which has one, and whether it looks for the words in a text."""
    reached, is_text = {name}, False
    for operation in graph.operations:
        if reached.isdisjoint(operation.reads()) or operation.op in ("Shape", "Size"):
            continue
        is_text |= operation.op in ("Tokenizer", "StringSplit")
        for attribute in VOCABULARIES:
            if words := operation.attributes.get(attribute):
                return words, is_text
        if operation.op == "Cast" and operation.attributes.get("to") != STRING.value:
            return NUMBERS, is_text
        reached.update(operation.outputs)
    return PLAIN_WORDS, is_text
