"""What an operator may return for an output."""

from collections.abc import Callable
from typing import TypeAlias

from pyburnonnx.ir.values import Value

Output: TypeAlias = Value | Callable[[], Value]  # a function is called only if the node has that output
