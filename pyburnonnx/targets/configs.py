"""The `burn::nn` module for each layer."""

from collections.abc import Sequence

import numpy as np

from pyburnonnx.ir import layers
from pyburnonnx.ir.scalars import Dim


def module_of(layer: layers.Layer) -> tuple[str, str]:
    """The name of its type, and its config."""
    match layer:
        case layers.Linear(_, weight, bias):
            name, arguments, options = "Linear", _listed(weight.shape), _bias(bias)
        case layers.Conv() | layers.ConvTranspose():
            name, arguments, options = _convolution(layer)
        case layers.LayerNorm(_, gamma, beta, epsilon):
            name, arguments, options = "LayerNorm", str(gamma.size), _epsilon(epsilon) + _bias(beta)
        case layers.BatchNorm(_, gamma, epsilon=epsilon) | layers.InstanceNorm(_, gamma, epsilon=epsilon):
            name, arguments, options = type(layer).__name__, str(gamma.size), _epsilon(epsilon)
        case layers.GroupNorm(_, gamma, _, groups, epsilon):
            name, arguments, options = "GroupNorm", _listed([groups, gamma.size]), _epsilon(epsilon)
        case layers.Prelu(_, alpha):
            name, arguments, options = "PRelu", "", f".with_num_parameters({alpha.size})"
        case _:
            raise TypeError(f"Burn has no module for {layer.name}")
    return f"${name}", f"${name}Config::new({arguments}){options}"


def _convolution(layer: layers.Conv | layers.ConvTranspose) -> tuple[str, str, str]:
    """Only the options that differ from Burn's defaults are set."""
    first, second, *kernel = layer.weight.shape
    name = f"{type(layer).__name__}{len(kernel)}d"
    options = _option("stride", layer.strides, 1) + _option("dilation", layer.dilations, 1)
    if isinstance(layer, layers.Conv):
        channels = _listed([second * layer.groups, first])
        before, after = zip(*layer.pads)
        ends = before if len(kernel) == 3 else before + after  # in three dimensions, padding is symmetric
        options += f".with_padding($PaddingConfig{len(kernel)}d::Explicit({_listed(ends)}))" if any(ends) else ""
    else:
        channels = _listed([first, second * layer.groups])
        options += _option("padding", layer.padding, 0) + _option("padding_out", layer.extra, 0)
    arguments = f"{channels if name == 'Conv1d' else f'[{channels}]'}, {_per_axis(kernel)}"
    return name, arguments, options + _option("groups", [layer.groups], 1) + _bias(layer.bias)


def _listed(sizes: Sequence[Dim]) -> str:
    return ", ".join(map(str, sizes))


def _per_axis(sizes: Sequence[Dim]) -> str:
    return str(sizes[0]) if len(sizes) == 1 else f"[{_listed(sizes)}]"


def _option(name: str, sizes: Sequence[Dim], default: int) -> str:
    return "" if set(sizes) == {default} else f".with_{name}({_per_axis(sizes)})"


def _bias(bias: object) -> str:
    return ".with_bias(false)" if bias is None else ""


def _epsilon(epsilon: np.float32) -> str:
    return "" if epsilon == np.float32(1e-5) else f".with_epsilon({epsilon!s})"
