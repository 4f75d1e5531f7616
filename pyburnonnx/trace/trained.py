"""Tells the one-element weights that training has set from the numbers in a formula, which files store alike.

The first kind is a parameter. So this file decides keys, and may not change.
"""

import re

import numpy as np

from pyburnonnx.frontend.model import Graph
from pyburnonnx.ir.dtypes import Array

ARITHMETIC = {"Add", "Sub", "Mul", "Div", "Exp", "Sigmoid", "Softplus", "Tanh"}
ATTRIBUTE_PATH = re.compile(r"[A-Za-z]\w*(\.\w+)*")  # as PyTorch names a parameter
MADE_BY_EXPORTER = re.compile(r"const|tensor|tmp_|ortshared|^(onnx|val|p2o)|_default$|_\d+$", re.IGNORECASE)
FORMULAS = (np.float32(0.044715), np.float32((2 / np.pi) ** 0.5))  # of GELU
LARGEST_EPSILON, SMALLEST_MASK = 1e-3, 1e4


def trained_numbers(graph: Graph) -> set[str]:
    """The names of these initializers."""
    names = {name for name, array in graph.initializers.items() if _looks_trained(name, array)}
    return names - {name for node in graph.operations if node.op not in ARITHMETIC for name in node.reads()}


def _looks_trained(name: str, array: Array) -> bool:
    if array.size != 1 or array.dtype.kind != "f":
        return False
    if not ATTRIBUTE_PATH.fullmatch(name) or MADE_BY_EXPORTER.search(name):
        return False
    belongs_to_module, value = "." in name, np.float32(array.item())
    return belongs_to_module or not _is_of_a_formula(abs(value))


def _is_of_a_formula(value: np.float32) -> bool:
    if not LARGEST_EPSILON < value < SMALLEST_MASK or value in FORMULAS:
        return True
    # The root of a whole number, or its reciprocal, such as 0.5 or the scale of attention.
    whole = round(max(float(value), 1 / float(value)) ** 2)
    return value in (np.float32(whole**0.5), np.float32(whole**-0.5))
