"""Tells when weights layout 2 would help."""

from collections import Counter

from pyburnonnx.compiler import Conversion
from pyburnonnx.ir.modules import Submodule
from pyburnonnx.passes.structure.fields import Tree
from pyburnonnx.progress import note

MANY_FIELDS = 24


def suggest_layout_2(conversion: Conversion) -> None:
    """For a model of layout 1 whose code declares layers of the same sizes over and over.

    That is a sign of blocks which layout 2 would write once, and it takes no second conversion to see.
    """
    if not isinstance(conversion.tree, Tree) or not conversion.settings.simplify:
        return
    fields = (field for module in conversion.tree.modules.values() for field in module.fields)
    alike = Counter(
        tuple(x.constant.array.shape for x in field.weights.values())
        for field in fields
        if not isinstance(field.content, Submodule)
    )
    if alike.total() >= max(MANY_FIELDS, 2 * len(alike)):
        note("--weights-layout 2 writes repeated blocks once, which may shorten this code; it renames keys and fields")
