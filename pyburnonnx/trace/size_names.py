"""The names by which `--dim` knows the open sizes of the inputs: every one that reports and comments show."""

import re
from collections.abc import Iterator, Mapping

from pyburnonnx.frontend.model import Graph
from pyburnonnx.ir.program import Port, axis_name
from pyburnonnx.names import identifier
from pyburnonnx.settings import Settings

MADE_UP_LABEL = re.compile(r"^unk_+\d+$|^s\d+$|dynamic_?(dimension|axes)", re.IGNORECASE)
ANY_SIZE = ("", "?", "-1", "none", "unk", "dynamic")  # two axes with such a label have nothing in common


def shown(label: str, axis: int, rank: int) -> str:
    """What code and outputs call the size."""
    if not MADE_UP_LABEL.search(label):
        return label
    return "batch" if axis == 0 < rank - 1 else f"size_{axis}"


def size_names(graph: Graph, shapes: Mapping[str, tuple[int | str, ...]]) -> dict[str, list[str]]:
    """For each name, the labels or the `axis_name`s that it stands for. The model's own labels come first, and win."""
    axes = list(_open_axes(graph, shapes))
    labels = {label: [label] for _, label, _, _ in [*axes, *_open_axes(graph, {})] if label}
    others: dict[str, list[str]] = {}
    for input, label, axis, rank in axes:
        own, hint = axis_name(input, axis), shown(label, axis, rank)
        snake = identifier(hint)  # the limits spell it so, after the input's name if another input has it too
        for name in sorted({own, hint, snake, snake and f"{own.rpartition('_size_')[0]}_{snake}"} - {""}):
            others.setdefault(name, []).append(own if label.lower() in ANY_SIZE else label)
    return labels | {name: meanings for name, meanings in others.items() if name not in labels}


def resolved_dims(graph: Graph, settings: Settings) -> dict[str, int]:
    """The fixed sizes, by label or by `axis_name`."""
    names = size_names(graph, settings.shapes)
    return {meaning: size for name, size in settings.dims.items() for meaning in names[name]}


def flag_name(input: Port, axis: int) -> str:
    """The name that fixes this open size and no unrelated one."""
    label = str(input.shape[axis])
    return axis_name(input.name, axis) if label.lower() in ANY_SIZE else label


def listed_sizes(graph: Graph, settings: Settings) -> list[str]:
    """One name for each."""
    return sorted({label or axis_name(input, axis) for input, label, axis, _ in _open_axes(graph, settings.shapes)})


def _open_axes(graph: Graph, shapes: Mapping[str, tuple[int | str, ...]]) -> Iterator[tuple[str, str, int, int]]:
    """Each with its input, its label, its position and the input's rank."""
    for port in graph.inputs:
        proto = port.type
        while (kind := proto.WhichOneof("value")) in ("optional_type", "sequence_type"):
            proto = getattr(proto, str(kind)).elem_type
        dims = proto.tensor_type.shape.dim
        declared = [x.dim_value if x.HasField("dim_value") and x.dim_value >= 0 else str(x.dim_param) for x in dims]
        shape = shapes.get(port.name, declared)
        yield from ((port.name, dim, axis, len(shape)) for axis, dim in enumerate(shape) if isinstance(dim, str))
