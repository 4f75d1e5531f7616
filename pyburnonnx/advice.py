"""Tells when weights layout 2 would help."""

from pyburnonnx.compiler import Conversion
from pyburnonnx.ir.modules import every_node
from pyburnonnx.passes.structure.fields import Tree
from pyburnonnx.progress import note

LINES_OF_A_FIELD = 3  # to declare it and to set it
LONG_MODEL = 170  # lines


def suggest_layout_2(conversion: Conversion) -> None:
    """For a model of layout 1 whose code is long. To know what layout 2 saves would take a second conversion."""
    if not isinstance(conversion.tree, Tree) or not conversion.settings.simplify:
        return
    fields = sum(len(module.fields) for module in conversion.tree.modules.values())
    statements = sum(1 for _ in every_node(conversion.program.body))
    if fields and statements + LINES_OF_A_FIELD * fields >= LONG_MODEL:
        note("--weights-layout 2 usually shortens code as long as this; it changes the weights' keys and the fields")
