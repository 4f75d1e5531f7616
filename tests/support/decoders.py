"""Small models with state. Each takes `ids` and gives `logits`."""

import numpy as np

from tests.support.models import normal, parse

WORDS, POSITIONS, LAYERS = 11, 600, 3
HEADS, GROUP, SIZE, WIDTH = 2, 2, 256, 8  # of keys; of queries for each; of a head; of the model


def _weights(**more):
    shapes = {"q": (WIDTH, HEADS * GROUP * SIZE), "k": (WIDTH, HEADS * SIZE), "v": (WIDTH, HEADS * SIZE)}
    shapes["o"] = shapes["q"][::-1]
    layers = {f"layers.{k}.{name}.weight": shape for k in range(LAYERS) for name, shape in shapes.items()}
    matrices = {name: normal(*shape) / np.float32(shape[0] ** 0.5) for name, shape in layers.items()}
    return matrices | {"table": normal(WORDS, WIDTH), "head": normal(WIDTH, WORDS)} | more


def _decoder(start, layer, presents, **weights):
    """`layer` gives the nodes from `q`, `k` and `v` to `mixed`. `presents` names the outputs of each layer."""
    pasts = [[f'"past_key_values.{k}.{part}"' for part in ("key", "value")] for k in range(LAYERS)]
    inputs = ", ".join(f"float[batch, {HEADS}, past, {SIZE}] {name}" for pair in pasts for name in pair)
    outputs = ", ".join(f"float[batch, {HEADS}, total, {SIZE}] {name}" for k in range(LAYERS) for name in presents(k))
    body = [start]
    for k in range(LAYERS):
        body += [f'{name}{k} = MatMul(x{k}, "layers.{k}.{name}.weight")' for name in "qkv"]
        body += [layer(k, *pasts[k], *presents(k)), f'o{k} = MatMul(mixed{k}, "layers.{k}.o.weight")']
        body.append(f"x{k + 1} = Add(x{k}, o{k})")
    ports = (
        f"(int64[batch, new] ids, int64[batch, total] mask, {inputs}) => (float[batch, new, {WORDS}] logits, {outputs})"
    )
    return parse(f"{ports} {{ {' '.join(body)} logits = MatMul(x{LAYERS}, head) }}", **_weights(**weights))


def concatenating():
    """As PyTorch exports one, with outputs whose names say nothing."""

    def repeated(x, name):
        return f"""{name}_1 = Unsqueeze({x}, two) {name}_2 = Expand({name}_1, repeats)
            {name}_n = Shape<start=2>({x}) {name}_s = Concat<axis=0>(batch, heads, {name}_n)
            {name} = Reshape({name}_2, {name}_s)"""

    def layer(k, past_key, past_value, key, value):
        split = (
            f"{name}s{k} = Reshape({name}{k}, {shape}) {name}h{k} = Transpose<perm=[0, 2, 1, 3]>({name}s{k})"
            for name, shape in zip("qkv", ["all_heads", "key_heads", "key_heads"])
        )
        return f"""{" ".join(split)}
            kt{k} = Tanh(kh{k})
            {key} = Concat<axis=2>({past_key}, kt{k}) {value} = Concat<axis=2>({past_value}, vh{k})
            {repeated(key, f"keys{k}")} {repeated(value, f"values{k}")}
            turned{k} = Transpose<perm=[0, 1, 3, 2]>(keys{k}) dots{k} = MatMul(qh{k}, turned{k})
            scaled{k} = Mul(dots{k}, scale) scores{k} = Add(scaled{k}, bias) weights{k} = Softmax(scores{k})
            sum{k} = MatMul(weights{k}, values{k}) back{k} = Transpose<perm=[0, 2, 1, 3]>(sum{k})
            mixed{k} = Reshape(back{k}, merged)"""

    start = """batch = Shape<end=1>(ids) new = Shape<start=1>(ids) past = Shape<start=2, end=3>("past_key_values.0.key")
        total = Add(past, new) from = Squeeze(past) to = Squeeze(total) places = Range(from, to, one)
        words = Gather(table, ids) where = Gather(positions, places) x0 = Add(words, where)
        scale = Constant<value_float=0.0625>()
        seen = Cast<to=1>(mask) logs = Log(seen) bias = Unsqueeze(logs, middle)"""
    shapes = {
        "all_heads": [0, 0, HEADS * GROUP, SIZE],
        "key_heads": [0, 0, HEADS, SIZE],
        "merged": [0, 0, HEADS * GROUP * SIZE],
        "repeats": [1, 1, GROUP, 1, 1],
        "heads": [HEADS * GROUP],
        "two": [2],
        "middle": [1, 2],
        "one": 1,
    }
    numbers = {"positions": normal(POSITIONS, WIDTH)}
    return _decoder(start, layer, lambda k: [f"cat_{7 * k + 9}", f"cat_{7 * k + 8}"], **shapes, **numbers)


def grouped():
    """As onnxruntime-genai writes one."""

    def layer(k, past_key, past_value, key, value):
        attributes = f"num_heads={HEADS * GROUP}, kv_num_heads={HEADS}, do_rotary=1"
        inputs = f"q{k}, k{k}, v{k}, {past_key}, {past_value}, lasts, longest, cos, sin"
        return f"mixed{k}, {key}, {value} = com.microsoft.GroupQueryAttention<{attributes}>({inputs})"

    start = """x0 = Gather(table, ids) counts = ReduceSum<keepdims=0>(mask, one) wide = Sub(counts, one)
        lasts = Cast<to=6>(wide) length = Shape<start=1>(mask) total = Squeeze(length) longest = Cast<to=6>(total)"""
    angles = normal(POSITIONS, SIZE // 2)
    tables = {"cos": np.cos(angles), "sin": np.sin(angles), "one": [1]}
    return _decoder(start, layer, lambda k: [f'"present.{k}.key"', f'"present.{k}.value"'], **tables)


def merged():
    """As optimum merges two decoders. The first step makes `encoder`'s cache, and later ones give an empty tensor."""
    past, present = (
        [f'"{time}.0.{part}.key"' for part in ("decoder", "encoder")] for time in ("past_key_values", "present")
    )
    text = f"""(int64[batch, new] ids, int64[batch, total] mask, float[batch, 1, past, 4] {past[0]},
            float[batch, 1, frames, 4] {past[1]}, bool[1] use_cache_branch)
        => (float[batch, new, {WORDS}] logits, float[batch, 1, total, 4] {present[0]},
            float[batch, 1, frames, 4] {present[1]})
        {{
            x = Gather(table, ids) k = Unsqueeze(x, one)
            {present[0]}, {present[1]}, heard = If(use_cache_branch) <
                then_branch = later () => (a, b, c) {{
                    a = Concat<axis=2>({past[0]}, k) b = Identity(nothing) c = ReduceMean({past[1]}, two) }},
                else_branch = first () => (d, e, f) {{ d = Identity(k) e = Sin(k) f = ReduceMean(e, two) }}>
            said = ReduceMean({present[0]}, two) both = Add(said, heard) context = Squeeze(both, one)
            y = Add(x, context) logits = MatMul(y, head)
        }}"""
    weights = {"table": normal(WORDS, 4), "head": normal(4, WORDS), "nothing": normal(0, 1, 1, 4)}
    return parse(text, one=[1], two=[2], **weights)


def recurrent():
    """An LSTM whose ports have numbers for names."""
    text = f"""(int64[batch, new] ids, int64[batch, total] mask, float[1, batch, 4] "7", float[1, batch, 4] "8")
        => (float[batch, new, {WORDS}] logits, float[1, batch, 4] "21", float[1, batch, 4] "20")
        {{
            x = Gather(table, ids) steps = Transpose<perm=[1, 0, 2]>(x)
            all, "20", "21" = LSTM<hidden_size=4>(steps, w, r, , , "7", "8")
            y = Squeeze(all, one) rows = Transpose<perm=[1, 0, 2]>(y) logits = MatMul(rows, head)
        }}"""
    return parse(text, table=normal(WORDS, 4), head=normal(4, WORDS), w=normal(1, 16, 4), r=normal(1, 16, 4), one=[1])
