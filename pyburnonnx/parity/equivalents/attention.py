"""GroupQueryAttention, which onnxruntime has only in part for a processor."""

from onnx import TensorProto

from pyburnonnx.parity.equivalents.patches import Patch, Patches

QUERY_NORM, KEY_NORM = 14, 15  # positions among the inputs


def _grouped_attention(patch: Patch) -> list[str] | None:
    has_norms, slides = bool(patch.input(QUERY_NORM)), patch.attributes.get("sliding_window_cache")
    if not (has_norms or slides):
        return None
    operands = [*_normalised(patch), *patch.inputs[3:QUERY_NORM], "", ""] if has_norms else []
    results = patch.again(*operands)
    return [results[0], *(_cleared(patch, cache) for cache in results[1:3]), *results[3:]] if slides else results


def _normalised(patch: Patch) -> list[str]:
    """The query, the key and the value."""
    add, constant, attributes = patch.add, patch.constant, patch.attributes

    def in_heads(x: str) -> str:
        return add("Reshape", x, add("Concat", constant([0, 0, -1]), add("Shape", patch.input(KEY_NORM)), axis=0))

    if patch.input(1):
        parts = list(map(in_heads, patch.inputs[:3]))
    else:
        packed, queries, keys = in_heads(patch.inputs[0]), attributes["num_heads"], attributes["kv_num_heads"]
        edges = [constant([queries + k * keys]) for k in range(3)]
        parts = [
            add("Slice", packed, start, stop, constant([2])) for start, stop in zip([constant([0]), *edges], edges)
        ]
    for k, name in enumerate(["q_norm_epsilon", "k_norm_epsilon"]):
        epsilon = attributes.get(name, attributes.get("qk_norm_epsilon", 1e-6))
        parts[k] = add("SimplifiedLayerNormalization", parts[k], patch.input(QUERY_NORM + k), epsilon=epsilon)
    return [add("Reshape", part, constant([0, 0, -1])) for part in parts]


def _cleared(patch: Patch, cache: str) -> str:
    """onnxruntime does not write the unused rows of a sliding cache."""
    add, constant = patch.add, patch.constant
    last = add("Reshape", add("Cast", patch.input(5), to=TensorProto.INT64), constant([-1, 1, 1, 1]))
    capacity = add("Gather", add("Shape", cache), constant(2))
    # Once it is full, the last entry goes round the rows from the end of the window to the end of the cache.
    lowest = constant(patch.attributes["local_window_size"] - 1)
    wrapped = add("Add", lowest, add("Mod", add("Sub", last, capacity), add("Sub", capacity, lowest)))
    rows = add("Reshape", add("Range", constant(0), capacity, constant(1)), constant([-1, 1]))
    is_unused = add("Greater", rows, add("Where", add("Less", last, capacity), last, wrapped))
    return add("Where", is_unused, constant(0, patch.type_of(patch.input(3)).elem_type or TensorProto.FLOAT), cache)


PATCHES: Patches = {("com.microsoft", "GroupQueryAttention"): _grouped_attention}
