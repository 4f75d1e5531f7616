"""Small models that are made of blocks, as exporters and quantisers spell them."""

import numpy as np

from tests.support.models import Case, integers, normal, parse

WIDTH, HEADS, SIZE, VOCABULARY = 32, 2, 16, 11
CACHE = f"float[batch, {HEADS}, past, {SIZE}]"
PARTS = ("key", "value")


def _ports(layers):
    past = ", ".join(f'{CACHE} "past.{k}.{part}"' for k in range(layers) for part in PARTS)
    return past, ", ".join(f'"present.{k}.{part}"' for k in range(layers) for part in PARTS)


def _caches(layers, batch=2, length=3):
    return {f"past.{k}.{part}": normal(batch, HEADS, length, SIZE) for k in range(layers) for part in PARTS}


def _attention(k, n, has_cache):
    """`n` starts the names of its values."""
    scope, text = f"model.layers.{k}", ""
    for part in ("query", *PARTS):
        text += f"""{n}{part}_rows = MatMul({n}normal, "{scope}.attention.{part}.weight")
            {n}{part}_split = Reshape({n}{part}_rows, split)
            {n}{part}_new = Transpose<perm=[0, 2, 1, 3]>({n}{part}_split)
        """
    for part in PARTS:
        joined = f'Concat<axis=2>("past.{k}.{part}", {n}{part}_new)' if has_cache else f"Identity({n}{part}_new)"
        text += f"{n}{part} = {joined}\n"
    return f"""{text}
        {n}length = Shape<start=2, end=3>({n}key)
        {n}mask = Slice({n[0]}mask, zero, {n}length, one)
        {n}keys = Transpose<perm=[0, 1, 3, 2]>({n}key)
        {n}products = MatMul({n}query_new, {n}keys)
        {n}scores = Add({n}products, {n}mask)
        {n}weights = Softmax<axis=-1>({n}scores)
        {n}mixed = MatMul({n}weights, {n}value)
        {n}swapped = Transpose<perm=[0, 2, 1, 3]>({n}mixed)
        {n}context = Reshape({n}swapped, merge)"""


def _decoding(layers, prefix, has_cache):
    """The nodes of a decoder, and the names of its results. `prefix` is one letter."""
    p, before = prefix, 'Shape<start=2, end=3>("past.0.key")' if has_cache else "Identity(zero)"
    text = f"""{p}0_x = Gather("model.embedding.weight", ids)
        {p}before = {before}
        {p}steps = Shape<start=1>(ids)
        {p}total = Add({p}before, {p}steps)
        {p}shape = Concat<axis=0>({p}steps, {p}total)
        {p}lowest = ConstantOfShape<value=float[1] {{-1e4}}>({p}shape)
        {p}after = Add({p}before, one)
        {p}diagonal = Squeeze({p}after)
        {p}mask = Trilu({p}lowest, {p}diagonal)
    """
    for k in range(layers):
        n, scope = f"{p}{k}_", f"model.layers.{k}"
        text += f"""{n}normal = LayerNormalization({n}x, "{scope}.norm.weight", "{scope}.norm.bias")
            {_attention(k, n, has_cache)}
            {n}output = MatMul({n}context, "{scope}.attention.output.weight")
            {p}{k + 1}_x = Add({n}x, {n}output)
        """
    text += f'{p}table = Transpose("model.embedding.weight") {p}logits = MatMul({p}{layers}_x, {p}table)\n'
    return text, [f"{p}logits", *(f"{p}{k}_{part}" for k in range(layers) for part in PARTS)]


def _decoder_weights(layers):
    weights = {"model.embedding.weight": normal(VOCABULARY, WIDTH), "zero": np.int64([0]), "one": np.int64([1])}
    weights |= {"split": np.int64([0, 0, HEADS, SIZE]), "merge": np.int64([0, 0, WIDTH])}
    for k in range(layers):
        weights |= {f"model.layers.{k}.norm.{part}": normal(WIDTH) for part in ("weight", "bias")}
        for part in ("query", *PARTS, "output"):
            weights[f"model.layers.{k}.attention.{part}.weight"] = normal(WIDTH, WIDTH) / 8
    return weights


def decoder(layers=3, **settings):
    """With caches, a mask that the first cache sizes, and a table of embeddings that is also the last matrix."""
    (past, present), (body, results) = _ports(layers), _decoding(layers, "a", has_cache=True)
    body += "".join(f"{port} = Identity({x})\n" for port, x in zip(["logits", *present.split(", ")], results))
    text = f"(int64[batch, steps] ids, {past}) => (logits, {present}) {{ {body} }}"
    inputs = {"ids": integers(0, VOCABULARY, 2, 4)} | _caches(layers)
    return Case(f"decoder{settings}", parse(text, **_decoder_weights(layers)), inputs, settings)


def merged_decoder(has_cache, layers=3, **settings):
    """One branch starts the caches, and the other continues them."""
    past, present = _ports(layers)
    branches = [
        f"{name}_branch = {name}_graph () => ({', '.join(results)}) {{ {body} }}"
        for name, (body, results) in (("then", _decoding(layers, "a", True)), ("else", _decoding(layers, "b", False)))
    ]
    body = f"logits, {present} = If<{', '.join(branches)}>(use_cache_branch)"
    text = f"(int64[batch, steps] ids, {past}, bool[1] use_cache_branch) => (logits, {present}) {{ {body} }}"
    inputs = {"ids": integers(0, VOCABULARY, 2, 4), **_caches(layers), "use_cache_branch": np.array([has_cache])}
    return Case(f"merged_{has_cache}{settings}", parse(text, **_decoder_weights(layers)), inputs, settings)


def fused_decoder(layers=3, **settings):
    """As onnxruntime-genai builds it, but with no names: 4-bit matrices, GroupQueryAttention and fused residuals."""
    weights = {}

    def stored(array):
        weights[f"w{len(weights)}"] = array
        return f"w{len(weights) - 1}"

    def product(x, y):
        matrix, scales = stored(integers(0, 256, WIDTH, 1, 16, dtype=np.uint8)), stored(normal(WIDTH) / 40)
        return f"{y} = com.microsoft.MatMulNBits<K=32, N=32, bits=4, block_size=32>({x}, {matrix}, {scales})\n"

    tables, (past, present) = f"{stored(normal(16, SIZE // 2))}, {stored(normal(16, SIZE // 2))}", _ports(layers)
    body = f"x0 = Gather({stored(normal(VOCABULARY, WIDTH))}, ids)\n"
    body += f"n0 = SimplifiedLayerNormalization(x0, {stored(normal(WIDTH))})\n"
    for k in range(layers):
        body += "".join(product(f"n{k}", f"{part}{k}") for part in "qkv")
        body += f"""c{k}, "present.{k}.key", "present.{k}.value" = com.microsoft.GroupQueryAttention
            <num_heads={HEADS}, kv_num_heads={HEADS}, do_rotary=1>
            (q{k}, k{k}, v{k}, "past.{k}.key", "past.{k}.value", lengths, total, {tables})
            {product(f"c{k}", f"o{k}")}
            n{k + 1}, "", "", x{k + 1} = com.microsoft.SkipSimplifiedLayerNormalization<epsilon=1e-5>
            (x{k}, o{k}, {stored(normal(WIDTH))})
        """
    body += product(f"n{layers}", "logits")
    text = f"(int64[batch, steps] ids, int32[batch] lengths, int32 total, {past}) => (logits, {present}) {{ {body} }}"
    inputs = {"ids": integers(0, VOCABULARY, 1, 1), "lengths": np.int32([3]), "total": np.array(4, np.int32)}
    return Case(f"fused{settings}", parse(text, **weights), inputs | _caches(layers, batch=1), settings)


def residual(quantised=False, **settings):
    """Two stages of bottlenecks. The first block of each changes the size, and has a layer in its shortcut."""
    weights, body = {}, []

    def convolve(x, name, inputs, outputs, kernel=1, stride=1):
        y, matrix = name.replace(".", "_"), normal(outputs, inputs, kernel, kernel) / (inputs * kernel**2) ** 0.5
        weights[f"{name}.bias"], operand = normal(outputs), f'"{name}.weight"'
        weights[f"{name}.weight"] = np.int8(matrix * 30) if quantised else matrix
        if quantised:
            weights[f"{y}_scale"], operand = np.float32(0.03 + len(weights) / 1e4), f"{y}_floats"
            body.append(f'{operand} = DequantizeLinear("{name}.weight", {y}_scale)')
        geometry = f"strides=[{stride}, {stride}], pads={[kernel // 2] * 4}"
        body.append(f'{y} = Conv<{geometry}>({x}, {operand}, "{name}.bias")')
        return y

    x, channels = "x", 4
    for stage, width in enumerate((2, 4)):
        for k in range(2):
            name, stride = f"stage{stage}.{k}", 1 + stage * (k == 0)
            body.append(f"a{stage}{k} = Relu({convolve(x, f'{name}.narrow', channels, width)})")
            body.append(f"b{stage}{k} = Relu({convolve(f'a{stage}{k}', f'{name}.mix', width, width, 3, stride)})")
            main = convolve(f"b{stage}{k}", f"{name}.widen", width, 4 * width)
            shortcut = x if k else convolve(x, f"{name}.downsample", channels, 4 * width, stride=stride)
            x, channels = f"y{stage}{k}", 4 * width
            body.append(f"s{stage}{k} = Add({main}, {shortcut}) {x} = Relu(s{stage}{k})")
    model = parse(f"(float[n, 4, h, w] x) => ({x}) {{ {' '.join(body)} }}", **weights)
    return Case(f"residual_{quantised}{settings}", model, {"x": normal(2, 4, 6, 5)}, settings)


def chain(name, widths, steps="Tanh", shared=False, **settings):
    """Blocks of two matrices. `steps` follow each block's first, and may use `{k}` and `{width}`."""
    weights, body = {}, ""
    for k, width in enumerate(widths):
        scope = f"blocks.{0 if shared else k}"
        weights |= {f"{scope}.up.weight": normal(8, width) / 3, f"{scope}.down.weight": normal(width, 8) / width**0.5}
        body += f'a{k} = MatMul(x{k}, "{scope}.up.weight")\n'
        body += (steps if "=" in steps else f"b{{k}} = {steps}(a{{k}})").format(k=k, width=width)
        body += f'\nc{k} = MatMul(b{k}, "{scope}.down.weight") x{k + 1} = Add(x{k}, c{k})\n'
    model = parse(f"(float[n, m, 8] x0) => (x{len(widths)}) {{ {body} }}", **weights)
    return Case(f"{name}{settings}", model, {"x0": normal(2, 3, 8)}, settings)
