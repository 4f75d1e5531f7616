"""The operators of `com.microsoft` that LFM2 and Qwen3.5 have beside attention, one node at a time."""

from tests.support.batch import agreement_test
from tests.support.microsoft import node, refusal_test
from tests.support.models import normal

X, KERNEL, LONG = normal(2, 4, 5), normal(4, 1, 3), normal(2, 3, 12)


def conv(*inputs, **attributes):
    return node("CausalConvWithState", *inputs, outputs=2, **attributes)


def linear(queries, keys, values, *gates, past=True, length=3, **attributes):
    """With these numbers of heads, and gates of these widths."""
    parts = [normal(2, length, width) / 2 for width in (4 * queries, 4 * keys, 6 * values)]
    state = normal(2, values, 4, 6) if past else None
    gates = [width and -abs(normal(2, length, width)) for width in gates]
    return node(
        "LinearAttention", *parts, state, *gates, q_num_heads=queries, kv_num_heads=values, outputs=2, **attributes
    )


ROWS = [
    conv(X, KERNEL),
    conv(X, KERNEL, normal(4), normal(2, 4, 2), activation="silu", ndim=1, state_window=0),
    conv(X[..., :1], KERNEL, None, normal(2, 4, 4), dilation=2, activation="swish"),
    conv(X, KERNEL[..., :1]),
    conv(normal(2, 5, 2, 2), KERNEL, normal(4), normal(2, 2, 2, 2), channels_last=1),
    linear(2, 2, 4, 4, 4, scale=1.0),
    linear(2, 2, 2, 8, 1, past=False, chunk_size=2),
    linear(4, 2, 2, 2, update_rule="gated", length=1),
    linear(4, 1, 2, None, 2, update_rule="delta"),
    linear(1, 1, 1, 1, 1, update_rule="linear"),
    node("LinearAttentionGate", X * 30, normal(5), normal(5), X, outputs=2),
    node("LinearAttentionGate", X, normal(5), normal(5)),
    node("GatedRMSNorm", LONG, normal(4), normal(2, 3, 12), epsilon=0.5),
    node("GatedRMSNorm", LONG[0], normal(12), normal(3, 12), activation="sigmoid"),
    node("GatedAdd", X, normal(2, 4, 5), normal(2, 4, 1)),
]


def cases_of(entry, name):
    """With fixed sizes; and with weights that are stored, and a batch and a length that vary."""
    yield entry.case(f"{name}-fixed")
    weights = [k for k, x in enumerate(entry.inputs) if x is not None and (x.ndim == 1 or x.shape[:2] == (4, 1))]
    case = entry.case(f"{name}-varying", stored=weights)
    for k, port in enumerate(case.model.graph.input):
        dims = port.type.tensor_type.shape.dim
        dims[0].dim_param = "batch"
        if "Conv" in name and k == 0:
            dims[1 if len(dims) == 4 else 2].dim_param = "length"
        elif "Conv" not in name and len(dims) == 3:
            dims[1].dim_param = "length"
    yield case


test_equals_onnxruntime = agreement_test(
    case for k, entry in enumerate(ROWS) for case in cases_of(entry, f"{entry.op.rpartition('.')[2]}{k}")
)

test_is_refused = refusal_test(
    [
        (conv(X, KERNEL, state_window=2), "state_window is not supported"),
        (conv(X, KERNEL, None, normal(2, 4, 3)), "axis 2 of its past_state has size 3 and not 2"),
        (conv(X, KERNEL, activation="relu"), "none of none, silu, swish"),
        (linear(2, 2, 2, 2), "needs a beta"),
        (linear(2, 2, 3, 3, 3), "does not divide"),
        (linear(2, 2, 2, 4, 2), "its decay of shape"),
        (node("GatedRMSNorm", LONG, normal(5), LONG), "does not divide"),
        (node("GatedAdd", X, X, X, normal(5, 1)), "gate_weight is not supported"),
    ]
)
