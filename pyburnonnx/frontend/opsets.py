"""Rewrites an operation of an old opset in terms of the newest one."""

from collections.abc import Callable

import numpy as np

from pyburnonnx.frontend.model import Operation

OLDEST_OPSET, NEWEST_OPSET = 6, 29

REDUCTIONS = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare"]

# Attributes that became inputs, in the order in which they follow the first input, and the opset that moved them.
BECAME_INPUTS: dict[str, tuple[int, list[str]]] = {
    "Clip": (11, ["min", "max"]),
    "Dropout": (12, ["ratio"]),
    "Pad": (11, ["pads", "value"]),
    "ReduceSum": (13, ["axes"]),
    "Slice": (10, ["starts", "ends", "axes"]),
    "Split": (13, ["split"]),
    "Squeeze": (13, ["axes"]),
    "TopK": (10, ["k"]),
    "Unsqueeze": (13, ["axes"]),
    "Upsample": (9, ["scales"]),
} | {f"Reduce{kind}": (18, ["axes"]) for kind in REDUCTIONS}

Upgrade = Callable[[Operation], None]
_upgrades: dict[str, list[tuple[int, Upgrade]]] = {}


def modernise(operation: Operation) -> None:
    """Rewrite `operation` in place."""
    if operation.domain:
        return
    opset, names = BECAME_INPUTS.get(operation.op, (0, []))
    if operation.opset < opset and len(operation.inputs) == 1:
        for name in names:
            operation.inputs.append(np.asarray(operation.attributes.pop(name)) if name in operation.attributes else "")
    for opset, upgrade in _upgrades.get(operation.op, []):
        if operation.opset < opset:
            upgrade(operation)


def before(opset: int, *ops: str) -> Callable[[Upgrade], Upgrade]:
    """Registers a rewrite of these operators, for opsets older than `opset`."""

    def register(upgrade: Upgrade) -> Upgrade:
        for op in ops:
            _upgrades.setdefault(op, []).append((opset, upgrade))
        return upgrade

    return register


# Where a meaning has no spelling in the newest opset, it becomes an operator of this domain.
LEGACY = "pyburnonnx.legacy"


@before(7, "Add", "And", "Div", "Equal", "Greater", "Less", "Mul", "Or", "Pow", "Sub", "Xor")
def _broadcast_from_axis(operation: Operation) -> None:
    if operation.attributes.pop("broadcast", 0) and "axis" in operation.attributes:
        operation.attributes["op"] = operation.op
        operation.domain, operation.op = LEGACY, "BroadcastFromAxis"
    else:
        operation.attributes.pop("axis", None)  # without broadcasting the shapes are equal


@before(7, "PRelu")
def _slope_per_channel(operation: Operation) -> None:
    operation.domain = LEGACY


@before(7, "Gemm")
def _bias_always_broadcasts(operation: Operation) -> None:
    operation.attributes.pop("broadcast", None)


@before(7, "BatchNormalization", "Dropout")
def _mode_follows_outputs(operation: Operation) -> None:
    # Runtimes treat these as inference, as opset 7 does, unless statistics are asked for.
    operation.attributes.pop("is_test", None)


@before(14, "BatchNormalization")
def _statistics_mean_training(operation: Operation) -> None:
    # With spatial=0 the parameters have a value for each position, which their shape shows.
    operation.attributes.pop("spatial", None)
    operation.attributes["training_mode"] = int(any(operation.outputs[1:]))


@before(10, "Dropout")
def _mask_has_the_input_type(operation: Operation) -> None:
    operation.domain = LEGACY


@before(7, "GRU", "LSTM", "RNN")
def _outputs_follow_their_names(operation: Operation) -> None:
    operation.attributes.pop("output_sequence", None)


@before(13, "Hardmax", "LogSoftmax", "Softmax")
def _over_flattened_axes(operation: Operation) -> None:
    operation.attributes["op"] = operation.op
    operation.domain, operation.op = LEGACY, "OverFlattenedAxes"


@before(7, "Upsample")
def _scales_of_height_and_width(operation: Operation) -> None:
    if {"height_scale", "width_scale"} <= operation.attributes.keys():
        scales = [1.0, 1.0, operation.attributes.pop("height_scale"), operation.attributes.pop("width_scale")]
        operation.inputs[1:] = [np.asarray(scales)]


@before(9, "MeanVarianceNormalization")
def _flags_choose_the_axes(operation: Operation) -> None:
    operation.domain = LEGACY


@before(11, "Resize", "Upsample")
def _resize_from_the_corner(operation: Operation) -> None:
    operation.domain, operation.op = LEGACY, "Upsample"


@before(2**63, "Scatter")
def _renamed_scatter(operation: Operation) -> None:
    operation.op = "ScatterElements"


@before(20, "DFT")
def _dft_axis(operation: Operation) -> None:
    signal, length, *_ = *operation.inputs, "", ""
    operation.inputs = [signal, length, np.asarray(operation.attributes.pop("axis", 1))]


@before(20, "GridSample")
def _renamed_modes(operation: Operation) -> None:
    operation.attributes["mode"] = str(operation.attributes.get("mode", "bilinear")).removeprefix("bi")


@before(16, "RoiAlign")
def _unshifted_regions(operation: Operation) -> None:
    operation.attributes.setdefault("coordinate_transformation_mode", "output_half_pixel")


@before(9, "Scan")
def _batched_scan(operation: Operation) -> None:
    operation.domain = LEGACY
