"""Mixtures of experts."""

from collections.abc import Callable

from pyburnonnx.algebra import network
from pyburnonnx.algebra.control import loop
from pyburnonnx.algebra.creation import full
from pyburnonnx.algebra.homes import constant, on_host
from pyburnonnx.algebra.movement import crop, flatten, pick, reshape, swap_axes, take, unsqueeze
from pyburnonnx.algebra.pointwise import clip, equal, silu, widened
from pyburnonnx.algebra.reduction import total
from pyburnonnx.ir.dtypes import I64
from pyburnonnx.ir.scalars import Dim
from pyburnonnx.ir.values import Value
from pyburnonnx.ops import activations, check
from pyburnonnx.ops.indexing import non_zero, scatter_rows
from pyburnonnx.ops.microsoft.checks import check_ranks, check_shapes, refuse_any, unsupported
from pyburnonnx.ops.reductions import top_k
from pyburnonnx.ops.registry import MICROSOFT, one_of, operator

ACTIVATIONS: dict[str, Callable[[Value], Value] | None] = {
    "relu": activations.relu,
    "gelu": lambda x: network.gelu(x, approximate=True),
    "silu": silu,
    "identity": lambda x: x,
    "swiglu": None,
}


def _layer(x: Value, weights: Value, biases: Value | None, expert: Dim) -> Value:
    y = network.matmul(x, swap_axes(widened(pick(weights, 0, expert))), as_layer=False)
    return y if biases is None else y + pick(biases, 0, expert)


def _swiglu(pairs: Value, alpha: float, beta: float, limit: float | None) -> Value:
    gate, up = (crop(pairs, 1, start, pairs.shape[1], 2) for start in (0, 1))
    if limit is not None:
        gate, up = clip(gate, None, limit), clip(up, -limit, limit)
    return activations.swish(gate, alpha=alpha) * (up + beta)


@operator("MoE", domain=MICROSOFT, precise=True, large=("up", "down"))
def mixture(
    x: Value,
    logits: Value,
    up: Value,
    up_biases: Value | None,
    down: Value,
    down_biases: Value | None = None,
    third: Value | None = None,
    third_biases: Value | None = None,
    *,
    k: int = 1,
    normalize_routing_weights: int = 0,
    activation_type: str = "relu",
    activation_alpha: float = 1,
    activation_beta: float = 0,
    swiglu_fusion: int = 0,
    swiglu_limit: float | None = None,
    swiglu_limit_after_activation: int = 0,
    use_sparse_mixer: int = 0,
) -> Value:
    """Each expert computes only the tokens that chose it."""
    activation = one_of("activation_type", activation_type, ACTIVATIONS)
    if third is not None or third_biases is not None or swiglu_fusion != (activation is None):
        raise unsupported("a gate that is not interleaved with the first layer for SwiGLU")
    if use_sparse_mixer or swiglu_limit_after_activation:
        raise unsupported("use_sparse_mixer or swiglu_limit_after_activation")
    check_ranks(2, 3, input=x)
    check_ranks(3, fc2_experts_weights=down)
    tokens, (experts, width, inner) = flatten(x, x.rank - 1), down.shape
    check_shapes(tokens.shape[0], width, input=tokens)
    check_shapes(tokens.shape[0], experts, router_probs=logits)
    check_shapes(experts, inner * (1 + swiglu_fusion), width, fc1_experts_weights=up)
    check_shapes(*up.shape[:2], fc1_experts_bias=up_biases)
    check_shapes(experts, width, fc2_experts_bias=down_biases)
    check.at_least("k", 1, k)
    shares, choices = top_k(network.softmax(logits, 1), constant(k, I64))
    shares = flatten(shares / total(shares, [1]) if normalize_routing_weights else shares)

    def add_expert(expert: Dim, sums: list[Value]) -> tuple[list[Value], list[Value]]:
        places = flatten(non_zero(equal(flatten(choices), on_host(expert))))
        rows = places / k
        hidden = _layer(take(tokens, 0, rows), up, up_biases, expert)
        hidden = activation(hidden) if activation else _swiglu(hidden, activation_alpha, activation_beta, swiglu_limit)
        result = _layer(hidden, down, down_biases, expert) * unsqueeze(take(shares, 0, places), 1)
        return [scatter_rows(sums[0], rows, result, "add")], []

    return reshape(loop(experts, [full(tokens.shape, 0, x.dtype)], add_expert)[0][0], x.shape)


@operator("GatedAdd", domain=MICROSOFT)
def gated_add(x: Value, shared: Value, gate: Value, gate_weight: Value | None = None) -> Value:
    """Adds the result of an expert that all tokens share."""
    refuse_any(gate_weight=gate_weight is not None)
    check.least_rank("X", x, 1)
    check_shapes(*x.shape, Y=shared)
    check_shapes(*x.shape_with(-1, 1), gate=gate)
    return x + shared * gate
