"""Steps with weights or windows, and the arithmetic around them that the passes fold in."""

import math

import numpy as np
from onnx import TensorProto

from tests.support.graphs.builder import require
from tests.support.graphs.pointwise import batch_norm, commuted, with_constant
from tests.support.graphs.shapes import joined, size, with_fixed, with_rank

WIDTHS = (1, 2, 3, 4, 4, 6, 8, 8, 16, 33)


def matrix(g, rows, columns):
    return g.normal(rows, columns, scale=rows**-0.5)


def project(g, x, width):
    x = g.MatMul(x, matrix(g, x.fixed(-1), width))
    return commuted(g, "Add", x, g.normal(width)) if g.chance(0.5) else x


def _before(g, x):
    return g.op(g.pick("Mul", "Add"), x, g.pick(0.5, -2.0, 3.0)) if g.chance(0.2) else x


def _after(g, x):
    while g.chance(0.3):
        x = g.pick(with_constant, with_constant, batch_norm)(g, x)
    return x


def linear(g, x):
    """In the rank that `x` has, or in another one, from which it comes back."""
    rank = g.pick(x.rank, g.pick(2, 2, 3, 4))
    rows = with_rank(g, with_fixed(g, x, -1), rank)
    return with_rank(g, _after(g, project(g, _before(g, rows), g.pick(*WIDTHS))), x.rank)


def gemm(g, x):
    """On the merged rows of a batch."""
    x, width, transposed = with_fixed(g, x, -1), g.pick(*WIDTHS), g.between(0, 1)
    weight = matrix(g, x.fixed(-1), width)
    bias = g.pick([], [g.normal(width)], [g.normal(width)], [g.normal(1, width)], [g.normal(1)])
    factors = {"alpha": 0.5, "beta": 2.0} if g.chance(0.2) else {}
    rows = _before(g, x if x.rank == 2 else g.Reshape(x, [-1, x.fixed(-1)]))
    y = _after(g, g.Gemm(rows, weight.T if transposed else weight, *bias, transB=transposed, **factors))
    if x.rank == 2 or g.chance(0.2):
        return y
    return g.Reshape(y, joined(g, *(size(g, x, axis) for axis in range(x.rank - 1)), [width]))


def shared_weight(g, x):
    x = with_fixed(g, x, -1)
    weight = g.constant(matrix(g, x.fixed(-1), g.pick(x.fixed(-1), *WIDTHS)))
    hidden = g.Tanh(_after(g, g.MatMul(_before(g, x), weight)))
    is_square = weight.fixed(0) == weight.fixed(1)
    return _after(g, g.MatMul(hidden, weight if is_square and g.chance(0.5) else g.Transpose(weight, perm=[1, 0])))


def product_of_values(g, x):
    require(x.rank > 1)
    match g.between(0, 3):
        case 0:
            return g.MatMul(x, g.Transpose(x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2]))
        case 1:
            return g.MatMul(matrix(g, g.pick(*WIDTHS), x.fixed(-2)), x)
        case 2:
            return g.Einsum(x, g.Tanh(x), equation=g.pick("...ij,...kj->...ik", "...ij,...ij->...j"))
    return g.MatMul(x, g.input(g.pick([x.sizes[-1]], [x.sizes[-1], 3], [*x.sizes[:-2], x.sizes[-1], 2])))


def _image(g, x):
    return with_rank(g, x, x.rank if x.rank > 2 and g.chance(0.8) else g.pick(3, 4))


def _window(g, x, dilates=True):
    """onnxruntime's pools take no pad as large as their kernel, and its SAME pads ignore dilations."""
    axes = x.rank - 2
    kernel = [g.pick(1, 2, 3, 3, 4) for _ in range(axes)]
    window = {"kernel_shape": kernel, "strides": [g.pick(1, 1, 2, 2, 3) for _ in range(axes)]}
    if g.chance(0.15):
        strides = list(map(min, kernel, window["strides"]))
        return window | {"auto_pad": g.pick("SAME_UPPER", "SAME_LOWER"), "strides": strides}
    before, after = ([g.pick(0, size // 2, size - 1, g.between(0, size - 1)) for size in kernel] for _ in range(2))
    window["pads"] = before + g.pick(before, before, after)
    window["dilations"] = [g.pick(1, 1, 1, 2) if dilates else 1 for _ in range(axes)]
    for k, sizes in enumerate(x.sizes[2:]):
        reach = (kernel[k] - 1) * window["dilations"][k] + 1
        require(min(sizes) + window["pads"][k] + window["pads"][axes + k] >= reach)
    if not dilates:
        del window["dilations"]
    return window


def convolution(g, x):
    x = _before(g, with_fixed(g, _image(g, x), 1))
    channels, window = x.fixed(1), _window(g, x)
    if "pads" in window and g.chance(0.2):
        window["pads"] = [pad + 1 for pad in window["pads"]]
    groups = g.pick(1, 1, 1, channels, math.gcd(channels, 2))
    width, kernel = groups * g.pick(1, 2, 3, 4, 8), window["kernel_shape"]
    bias, scale = [g.normal(width)] * g.chance(0.6), (channels // groups * math.prod(kernel)) ** -0.5
    if g.chance(0.8):
        weight = g.normal(width, channels // groups, *kernel, scale=scale)
        return _after(g, g.Conv(x, weight, *bias, group=groups, **window))
    if "pads" in window:
        window["output_padding"] = [g.between(0, stride - 1) for stride in window["strides"]]
    weight = g.normal(channels, width // groups, *kernel, scale=scale)
    return _after(g, g.ConvTranspose(x, weight, *bias, group=groups, **window))


def pool(g, x):
    x = _image(g, x)
    if g.chance(0.2):
        return g.op(g.pick("GlobalAveragePool", "GlobalMaxPool"), x)
    if g.chance(0.5):
        window = _window(g, x)
        return g.MaxPool(x, ceil_mode=int("pads" in window and g.chance(0.3)), **window)
    window = _window(g, x, dilates=False)
    return g.AveragePool(x, ceil_mode=int("pads" in window and g.chance(0.3)), count_include_pad=g.pick(0, 1), **window)


def downsample(g, x):
    """How networks for sound and images begin: a strided window, and then often the channels last."""
    y = g.pick(convolution, convolution, pool)(g, x)
    require(0 < np.ptp(y.sizes[-1]) < np.ptp(x.sizes[-1]))
    return g.Transpose(y, perm=[0, *range(2, y.rank), 1]) if g.chance(0.6) else y


def resize(g, x):
    require(g.opset >= 13)
    x = with_rank(g, x, 4)
    if g.chance(0.5):
        options = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    else:
        options = {"mode": "linear", "coordinate_transformation_mode": g.pick("half_pixel", "align_corners")}
    if g.chance(0.6):
        return g.Resize(x, None, [1.0, 1.0, g.pick(1.0, 2.0, 0.5), 2.0], **options)
    sizes = g.Concat(g.Slice(g.Shape(x), [0], [2]), g.Mul(g.Slice(g.Shape(x), [2], [4]), 2), axis=0)
    return g.Resize(x, None, None, sizes, **options)


def quantize_and_back(g, x):
    scale, zero = g.positive() / 8, g.pick(np.int8(0), np.int8(-5), np.uint8(128), np.uint8(3))
    return g.DequantizeLinear(g.QuantizeLinear(x, scale, zero), scale, zero)


def quantized_linear(g, x):
    x, width = with_fixed(g, x, -1), g.pick(*WIDTHS)
    # Without VNNI, onnxruntime's sums of full-range products saturate.
    weight = g.data.integers(-63, 64, (x.fixed(-1), width), np.int8)
    scale = g.positive(*g.pick((), (width,))) / 64
    if g.chance(0.5):
        weight = g.DequantizeLinear(weight, scale, np.zeros(scale.shape, np.int8), **{"axis": 1} if scale.ndim else {})
        y = g.MatMul(quantize_and_back(g, x) if g.chance(0.5) else x, weight)
    else:
        steps, step, zero = g.DynamicQuantizeLinear(x, outputs=3)
        sums = g.MatMulInteger(steps, weight, zero, np.int8(g.pick(0, 0, 3)))
        y = g.Mul(g.Cast(sums, to=TensorProto.FLOAT), g.Mul(step, scale))
    return commuted(g, "Add", y, g.normal(width)) if g.chance(0.6) else y


def embedding(g, x):
    rows = g.between(2, 9)
    tokens = g.input(x.sizes[:-1], lambda *shape: g.data.integers(0, rows, shape))
    table = g.constant(g.normal(rows, x.fixed(-1)))
    x = g.Add(x, g.Gather(table, tokens))
    return g.MatMul(x, g.Transpose(table, perm=[1, 0])) if g.chance(0.5) else x


STEPS = {
    linear: 7,
    gemm: 3,
    shared_weight: 1,
    product_of_values: 2,
    convolution: 10,
    pool: 5,
    resize: 1,
    quantize_and_back: 1.5,
    quantized_linear: 2,
    embedding: 1,
}
