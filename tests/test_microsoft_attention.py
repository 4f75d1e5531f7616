"""The attention operators of `com.microsoft`, one node at a time."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

from pyburnonnx.compiler import convert
from pyburnonnx.ir.modules import every_node
from pyburnonnx.ir.ops import Cast
from pyburnonnx.modelgen import settings_from
from tests.support.batch import agreement_test
from tests.support.microsoft import codes, like_equivalents, node, refusal_test
from tests.support.models import integers, normal

X, KEYS, MASK = normal(2, 3, 32), normal(2, 5, 32), np.int32([[1, 1, 0], [1, 1, 1]])
PROJECTION = X, normal(32, 48) / 4, normal(48)
QUANTISED = codes(2, 3, 32), codes(32, 48), normal(48), 0.01
TABLES = normal(16, 8), normal(16, 8)
CACHE = normal(2, 2, 5, 16), normal(2, 2, 5, 16)
TOKEN = normal(2, 1, 32), normal(2, 1, 32), normal(2, 1, 32)
WINDOW, NORMS = 4, (normal(16), normal(16))
BEAMS = np.int32([[[1, 0, 1, 0, 0], [1, 1, 0, 0, 0]]])


def attention(*inputs, **attributes):
    return node("Attention", *inputs, num_heads=2, **attributes)


def multi_head(*inputs, **attributes):
    return node("MultiHeadAttention", *inputs, num_heads=2, **attributes)


def grouped(*inputs, outputs=3, **attributes):
    return node("GroupQueryAttention", *inputs, num_heads=4, kv_num_heads=2, outputs=outputs, **attributes)


def step(length, past, ends, new_keys=None):
    """The first seven inputs of GroupQueryAttention, for rows whose keys end at `ends`."""
    batch = len(ends)
    new = (normal(batch, length if new_keys is None else new_keys, 32) for _ in range(2))
    cache = (normal(batch, 2, past, 16) for _ in range(2))
    return normal(batch, length, 64), *new, *cache, np.int32(ends) - 1, np.int32(max(ends))


def sliding(length, capacity, ends, *more, **attributes):
    return grouped(*step(length, capacity, ends), *more, local_window_size=WINDOW, sliding_window_cache=1, **attributes)


def multimodal(x, *inputs, **attributes):
    return node("MRotaryEmbedding", x, integers(0, 16, 3, 2, 3), *inputs, mrope_section=[3, 3, 2], **attributes)


STEP, PROMPT, PADDED, CHUNK = step(1, 5, [6, 4]), step(3, 0, [3, 3]), step(6, 0, [6, 2]), step(2, 4, [6])
ROWS = [
    attention(*PROJECTION),
    attention(*PROJECTION, MASK),
    attention(*PROJECTION, MASK, mask_filter_value=-1.0, unidirectional=1),
    attention(*PROJECTION, integers(0, 2, 2, 3, 3, dtype=np.int32) | np.int32([1, 0, 0])),
    attention(*PROJECTION, np.int32([2, 3]), scale=0.2),
    attention(*PROJECTION, np.int32([3, 3, 1, 2])),
    attention(*PROJECTION, np.int32([3, 2, 0, 3, 6, 0, 3, 6])),
    attention(*PROJECTION, None, None, normal(2, 1, 3, 3), qkv_hidden_sizes=[12, 12, 24]),
    attention(*PROJECTION, None, normal(2, 2, 2, 4, 8), unidirectional=1, outputs=2),
    attention(*PROJECTION, np.int32([7, 6, 2, 0]), normal(2, 2, 2, 4, 8), outputs=2),
    node("QAttention", *QUANTISED, 0.002, MASK, np.uint8(120), np.uint8(130), num_heads=2, mask_filter_value=-1.0),
    node(
        "QAttention",
        *(*QUANTISED, normal(48) / 500, None, np.uint8(120), codes(48), normal(2, 2, 2, 4, 8)),
        num_heads=2,
        scale=0.1,
        unidirectional=1,
        outputs=2,
    ),
    multi_head(X, normal(2, 3, 32), normal(2, 3, 16), normal(80), MASK, normal(1, 2, 3, 3)),
    multi_head(X, KEYS, KEYS, None, np.int32([2, 5]), scale=0.1, mask_filter_value=-2.0),
    multi_head(X, KEYS, KEYS, unidirectional=1),
    multi_head(KEYS, X, X, unidirectional=1),
    multi_head(TOKEN[0], KEYS, KEYS, unidirectional=1),
    multi_head(X, *CACHE, normal(96), outputs=3),
    multi_head(X, X, X, None, None, None, *CACHE, unidirectional=1, outputs=3),
    multi_head(X, KEYS, KEYS, normal(96), None, None, *CACHE, unidirectional=1, outputs=3),
    multi_head(X, X, X, None, MASK, normal(2, 2, 3, 3), mask_filter_value=-2.0, outputs=4),
    multi_head(*TOKEN, normal(96), None, None, *CACHE, np.int32([3]), outputs=3),
    multi_head(X, X, X, None, None, None, *CACHE, np.int32([1]), unidirectional=1, outputs=3),
    multi_head(*TOKEN, None, MASK, None, *CACHE, np.int32([2]), np.zeros((2, 1, 5), np.int32), outputs=3),
    multi_head(*TOKEN, None, None, None, *CACHE, np.int32([3]), BEAMS, outputs=3),
    grouped(*STEP, *TABLES, do_rotary=1),
    grouped(*STEP, *TABLES, np.int64([[4], [9]]), do_rotary=1, rotary_interleaved=1),
    grouped(*STEP, local_window_size=2, softcap=2.0),
    grouped(*STEP, local_window_size=2, scale=0.1, softcap=-1.0),
    grouped(*STEP, smooth_softmax=1),
    grouped(*STEP, None, None, None, normal(2, 1, 1, 6), normal(4), softcap=1.0),
    grouped(*STEP, kv_cache_bit_width=0, q_norm_epsilon=0.1, k_norm_epsilon=0.1, qk_norm_epsilon=0.1),
    grouped(normal(2, 3, 128), None, None, *PROMPT[3:], *TABLES, do_rotary=1, rotary_interleaved=1),
    grouped(*PROMPT[:3], None, None, *PROMPT[5:]),
    grouped(*PROMPT, *TABLES, np.int64([[4, 6, 9], [1, 0, 1]]), do_rotary=1),
    grouped(*PADDED, causal=0),
    grouped(*PADDED, *TABLES, do_rotary=1, local_window_size=2),
    grouped(*PADDED, local_window_size=2, softcap=3.0),
    grouped(*PADDED, local_window_size=2, smooth_softmax=1),
    grouped(*PADDED, *[None] * 4, normal(4), local_window_size=2),
    grouped(*PADDED, *[None] * 3, normal(1, 4, 6, 6), local_window_size=2),
    *(grouped(*PADDED, local_window_size=2, softcap=3.0, qk_output=kind, outputs=4) for kind in (1, 2)),
    grouped(*CHUNK, *TABLES, np.int64([[4, 6, 9, 1, 0, 3]]), do_rotary=1),
    grouped(*step(2, 8, [5]), None, None, None, normal(1, 4, 2, 5), qk_output=1, outputs=4),
    grouped(*step(2, 5, [5], new_keys=0)),
    grouped(*step(2, 5, [4], new_keys=0), *TABLES, do_rotary=1, local_window_size=2),
    grouped(*step(3, 3, [3, 3], new_keys=0), *TABLES, do_rotary=1),
    node("RotaryEmbedding", X, [2], *TABLES),
    node("RotaryEmbedding", X, [2], *TABLES, scale=0.5, num_heads=2),
    node("RotaryEmbedding", X[:1], [[0, 1, 0]], *(table[:2] for table in TABLES), is_packed_batching=1),
    node("RotaryEmbedding", X, [1], *(table[:, :4] for table in TABLES), rotary_embedding_dim=8, num_heads=2),
    node(
        "RotaryEmbedding",
        *(normal(2, 2, 3, 24), integers(0, 16, 2, 3), *TABLES),
        rotary_embedding_dim=16,
        num_heads=2,
        interleaved=1,
    ),
    grouped(normal(2, 3, 128), None, None, *PROMPT[3:], *[None] * 7, *NORMS, k_norm_epsilon=0.5),
    multimodal(X, *TABLES, scale=0.5, num_heads=2),
    multimodal(normal(2, 3, 48), *TABLES, mrope_layout=1, num_heads=2, rotary_embedding_dim=16),
    multimodal(normal(2, 2, 3, 16), *TABLES, mrope_layout=1, interleaved=1),
]


def with_sizes(entry, name, vary):
    """With `vary`, only the width of a head is known at conversion."""
    case = entry.case(name)
    for port in case.model.graph.input if vary else []:
        dims = port.type.tensor_type.shape.dim
        is_index = port.type.tensor_type.elem_type in (onnx.TensorProto.INT32, onnx.TensorProto.INT64)
        for axis, dim in enumerate(dims if is_index else dims[:-1] if len(dims) > 2 else []):
            dim.dim_param = f"{port.name}_{axis}"
    for output in case.model.graph.output:  # onnxruntime infers no type for the scores
        output.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return case


IN_HEADS, PAST = X.reshape(2, 3, 2, 1, 16), (X, X, X, None, None, None, *CACHE)
PARTLY = {"rotary_embedding_dim": 8, "num_heads": 2}


def normed(*epsilons):
    """The inputs of `STEP` after those norms."""
    heads = (x.reshape(2, 1, -1, 16) for x in STEP[:2])
    parts = (x / np.sqrt((x * x).mean(3, keepdims=True) + e) * gamma for x, e, gamma in zip(heads, epsilons, NORMS))
    return *(x.reshape(2, 1, -1) for x in parts), *STEP[2:]


# onnxruntime has packed inputs and norms only for GPUs, and misreads a past without a present, and wide tables.
EQUIVALENTS = [
    (multi_head(np.concatenate([IN_HEADS, IN_HEADS * 2, -IN_HEADS], 3)), multi_head(X, X * 2, -X)),
    (multi_head(X, np.concatenate([IN_HEADS * 2, -IN_HEADS], 3)), multi_head(X, X * 2, -X)),
    (multi_head(*PAST), multi_head(*PAST, outputs=3)),
    (
        node("RotaryEmbedding", X, [1], *TABLES, **PARTLY),
        node("RotaryEmbedding", X, [1], *(table[:, :4] for table in TABLES), **PARTLY),
    ),
    (
        grouped(*STEP, *TABLES, *[None] * 5, *NORMS, do_rotary=1, qk_norm_epsilon=0.5, k_norm_epsilon=2.0),
        grouped(*normed(0.5, 2.0), *TABLES, do_rotary=1),
    ),
    (grouped(*STEP, *[None] * 7, *NORMS, q_norm_epsilon=0.5), grouped(*normed(0.5, 1e-6))),
]
CASES = [
    with_sizes(entry, f"{entry.op.rpartition('.')[2]}{k}-{'varying' if vary else 'fixed'}", vary)
    for k, entry in enumerate(ROWS)
    for vary in (False, True)
]
SLIDING = [
    sliding(1, 4, [3, 9], *TABLES, do_rotary=1),
    sliding(1, 6, [7, 3], None, None, None, normal(2, 1, 1, 7), normal(4)),
    sliding(1, 6, [10, 9], softcap=2.0),
    sliding(2, 6, [2, 2]),
    sliding(7, 6, [7], *TABLES, do_rotary=1),
    sliding(3, 5, [8], None, None, None, normal(1, 4, 3, 8)),
    sliding(9, 4, [14]),
    sliding(1, 6, [6, 12], *[None] * 7, *NORMS),
]


SLIDING_CASES = [
    with_sizes(entry, f"sliding{k}-{vary}", vary=vary) for k, entry in enumerate(SLIDING) for vary in (False, True)
]
test_equals_onnxruntime = agreement_test([*CASES, *SLIDING_CASES, *like_equivalents(EQUIVALENTS)])

test_is_refused = refusal_test(
    [
        (attention(X[0], *PROJECTION[1:]), "its input has rank 2 and not 3"),
        (attention(*PROJECTION, qkv_hidden_sizes=[16, 32]), "do not split"),
        (attention(*PROJECTION, np.int32([1, 2, 3])), "3 numbers for a batch of 2"),
        (attention(*PROJECTION, np.ones((2, 4), np.int32)), "mask does not fit"),
        (attention(*PROJECTION, do_rotary=1), "do_rotary is not supported"),
        (node("Attention", *PROJECTION, num_heads=3), "3 heads do not divide a width of 16"),
        (multi_head(X), "it has no key"),
        (multi_head(X, X, KEYS), "axis 2 of its value has size 5 and not 3"),
        (multi_head(X, X, X, None, None, None, CACHE[0]), "only some of past_key, past_value"),
        (multi_head(X, X, X, None, None, normal(3, 3)), "its attention_bias has rank 2"),
        (grouped(*STEP, do_rotary=1), "without the tables"),
        (grouped(*STEP, causal=0, local_window_size=2), "is not causal"),
        (grouped(*step(2, 4, [5], new_keys=1)), "neither one new key"),
        (grouped(*STEP, k_quant_type="PER_TENSOR"), "a quantised cache is not supported"),
        (grouped(*STEP, *[None] * 9, np.int32([1, 1])), "query_seqlens is not supported"),
        (grouped(*STEP, sliding_window_cache=1), "lacks a past, a window or new keys"),
        (sliding(1, 3, [2]), "shorter than its window"),
        (grouped(*STEP, *[None] * 7, NORMS[0]), "only some of q_norm_weight"),
        (multimodal(X, *(table[:, :4] for table in TABLES)), "does not add up"),
        (node("GroupQueryAttention", *STEP, num_heads=4, kv_num_heads=0), "no multiple"),
        (node("RotaryEmbedding", X, [2], *TABLES, num_heads=1), "not half as wide"),
    ]
)


def in_f16(entry, **settings):
    inputs = [np.float16(x) if getattr(x, "dtype", None) == np.float32 else x for x in entry.inputs]
    return replace(entry, inputs=inputs).case(f"{entry.op.rpartition('.')[2]}-{settings}", **settings)


LOUD = [x * 90 for x in step(1, 40, [41, 41])[:4]]
HALVES = [
    in_f16(entry, kernels=kernels)
    for entry in [
        grouped(*step(1, 40, [41, 30]), normal(41, 8), normal(41, 8), do_rotary=1),
        grouped(*step(1, 40, [41, 30]), *[None] * 4, normal(4), softcap=5.0),
        grouped(*LOUD, *step(1, 40, [41, 41])[4:], scale=1e-4),  # its products leave the range of f16
        multi_head(*TOKEN, None, None, None, normal(2, 2, 40, 16), normal(2, 2, 40, 16), outputs=3),
    ]
    for kernels in (False, True)
]
HALVES += [
    in_f16(attention(normal(2, 3, 320), normal(320, 240) / 16, normal(240)), stored=[1, 2], kernels=kernels)
    for kernels in (False, True)
]
test_half_precision_equals_onnxruntime = agreement_test(HALVES)


@pytest.mark.parametrize("case", HALVES, ids=lambda case: case.name)
def test_no_step_casts_a_whole_cache_or_weight(case):
    nodes = every_node(convert(case.model, settings_from(case.settings)).program.body)
    shapes = [node.op.x.shape for node in nodes if isinstance(node.op, Cast)]
    assert shapes and not [
        shape for shape in shapes if shape[-2:] in [(40, 16), (41, 16), (16, 41), (41, 8), (320, 240)]
    ]
