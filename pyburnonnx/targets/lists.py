"""Lists that hold one of the model's inputs or outputs for each layer."""

import re

from pyburnonnx.ir.modules import CheckItems, ItemDims, Unpack
from pyburnonnx.targets.expression import Expression, Outputs, rust


def unpack(op: Unpack, outputs: Outputs) -> Expression:
    return rust("$into_array({})", op.items, gives_array=True)


def item_dims(op: ItemDims, outputs: Outputs) -> Expression:
    return rust("{:ref}[{}].dims()", op.items, op.position, gives_array=True)


def check_items(op: CheckItems, outputs: Outputs) -> Expression:
    name, sizes = re.sub(r"[^A-Za-z0-9_./:*-]", "_", op.input)[:80], ", ".join(["{:some}"] * len(op.shape))
    return rust(f'$check_shapes(&{{:ref}}, [{sizes}], "{name}")', op.items, *op.shape)
