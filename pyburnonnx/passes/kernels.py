"""Respells operations on f32 for `pyburnonnx-kernels`. No node comes, goes or moves, so the weights keep their keys."""

from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

from pyburnonnx.ir.dtypes import F32
from pyburnonnx.ir.graph import Block, Node, variables
from pyburnonnx.ir.values import Stored, Tensor

LONGEST_CHAIN = 48  # nodes in one pass
FEWEST_ELEMENTS = 64  # below this, setting up a pass takes longer than Burn does

# What follows the first operand of a step that `Lazy` can take.
STEPS = {
    "add": " + {1:f32}",
    "sub": " - {1:f32}",
    "mul": " * {1:f32}",
    "div": " / {1:f32}",
    "clamp": ".clamp({1}, {2})",
    "leaky_relu": ".leaky_relu({1})",
    **{op: f".{op}()" for op in ("abs", "cos", "erf", "exp", "log", "recip", "round", "sin", "sqrt", "square")},
    **{op: f".{op}()" for op in ("gelu", "gelu_tanh", "hard_swish", "relu", "sigmoid", "silu", "tanh")},
}
# Functions that the crate has under the same name; the first kind gives a `Lazy`.
LAYERS = {
    *("linear", "quantized_linear", "packed_linear", "standardize", "group_norm"),
    *("conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d"),
    *("max_pool1d", "max_pool2d", "avg_pool1d", "avg_pool2d"),
}
FUNCTIONS = {"attend", "attend_or_zero", "attend_masked", "attend_masked_or_zero", "layer_norm", "rms_norm", "softmax"}


def use_kernels(block: Block) -> None:
    nodes = [node for node in block.nodes if _is_f32(node)]
    steps = {node: template for node in nodes if (template := _step(node))}
    layers = {node for node in nodes if _function(node) in LAYERS}
    waiting = _waiting(block, steps.keys() | layers, set(steps))
    for node in nodes:
        ending = "" if node.output in waiting else ".eval()"
        if node in steps:
            first = "{0}" if node.args[0] in waiting else "lazy({0})"
            node.template = f"({steps[node].replace('{0}', first)}){ending}"
        elif node in layers:
            arguments = node.template.replace(", {})", ")") if node.op == "quantized_linear" else node.template
            node.template = f"kernels::{arguments}{ending}"
            node.layer = node.layer and replace(node.layer, call=f"{{layer}}.lazy({{0}}){ending}")
        elif template := _at_once(node):
            node.template = f"kernels::{template}"
            node.layer = node.layer and replace(node.layer, call="{layer}.normalize({0}, {3})")


def _is_f32(node: Node) -> bool:
    return len(node.outputs) == 1 and isinstance(node.output, Tensor) and node.output.dtype is F32 and not node.blocks


def _function(node: Node) -> str:
    return node.template.partition("(")[0]


def _step(node: Node) -> str | None:
    if isinstance(size := node.output.size, int) and size < FEWEST_ELEMENTS:
        return None
    if node.template in ("{}.clamp_min({})", "{}.clamp_max({})"):
        return node.template.format("{0}", "{1}")
    return "-{0}" if node.op == "neg" else "{0}" + STEPS[node.op] if node.op in STEPS else None


def _waiting(block: Block, lazy: set[Node], steps: set[Node]) -> set[Any]:
    """The values that are never stored, because only the steps of one chain use them."""
    users = defaultdict[Any, set[Node]](set)
    for node in block.nodes:
        for x in node.uses():
            users[x].add(node)
    results, waiting = set(variables(block.results)), set()
    ends: dict[Node, Node] = {}  # of the chain that a step belongs to
    lengths: Counter[Node] = Counter()
    for node in filter(lazy.__contains__, reversed(block.nodes)):
        end, *others = {ends.get(user) for user in users[node.output]} or {None}
        if end and not others and node.output not in results and lengths[end] < LONGEST_CHAIN:
            waiting.add(node.output)
        else:
            end = node
        if node in steps:
            ends[node] = end
            lengths[end] += 1
    return waiting


def _at_once(node: Node) -> str | None:
    """The call of a kernel that gives a tensor."""
    template = node.template
    if _function(node) in FUNCTIONS:
        return template
    if node.op == "cat":
        return template.removeprefix("Tensor::")
    if node.op == "interpolate" and "::Nearest)" in template:
        return "upsample({}, {})"
    if node.op == "matmul" and template == "{}.matmul({})":
        return "matmul({}, {})"
    if node.op in ("sum", "mean", "max") and template.startswith(f"{{}}.{node.op}_dim("):
        return f"{node.op}_dim({{}}, {node.args[1][0]})"
    if node.op == "reshape" and not isinstance(node.args[0], Stored):
        method, _, argument = template.removeprefix("{}.").partition("(")
        if method in ("reshape", "reshaped"):
            return "reshape({}, {})"
        if "squeeze_dim" in method:
            return f"{method.replace('<', '<_, ')}({{}}, {argument}"
    return None
