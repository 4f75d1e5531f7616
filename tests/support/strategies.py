"""Hypothesis strategies for single nodes. Some are invalid; those that onnxruntime refuses are dropped."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

from tests.support.models import row

NUMBERS = [np.float32, np.float32, np.float64, np.int64, np.int32]
FAMILIES = []


class Draws:
    """A thin layer over `draw`. Data comes from NumPy, since Hypothesis's own is too often all zeros."""

    def __init__(self, draw):
        self.draw = draw
        self.random = np.random.default_rng(draw(st.integers(0, 2**32)))

    def one(self, *choices):
        return choices[self.random.integers(len(choices))]

    def ints(self, low, high, count):
        return self.random.integers(low, high + 1, count).tolist()

    def int(self, low, high):
        return self.ints(low, high, 1)[0]

    def shape(self, least_rank=0, least_size=0):
        return [max(self.one(0, 1, 1, 2, 2, 3, 3, 4, 5, 6), least_size) for _ in range(self.int(least_rank, 5))]

    def broadcastable(self, count):
        return self.draw(mutually_broadcastable_shapes(num_shapes=count, max_dims=5, min_side=0, max_side=4))[0]

    def axis(self, shape):
        return self.int(-len(shape), len(shape) - 1)

    def axes(self, rank):
        chosen = self.random.permutation(rank)[: self.int(0, rank)]
        return [int(axis) - rank * self.int(0, 1) for axis in chosen]

    def array(self, shape, dtype=np.float32, big=False):
        values = self.random.standard_normal(shape) * 3
        if dtype is bool:
            return np.asarray(values > 0)
        offset = self.random.integers(2**53, 2**60, shape) if big and dtype is np.int64 else 0
        return np.asarray(np.asarray(values).astype(dtype) + offset, dtype)

    def anything(self, shape):
        return self.array(shape, self.one(*NUMBERS, bool), big=True)


def family(function):
    FAMILIES.append(function)


@family
def unary(d):
    names = "Abs Neg Sign Relu Floor Ceil Round Exp Tanh Sigmoid Erf Softsign Elu Selu HardSwish Gelu Mish IsNaN Shape"
    return row(d.one(*names.split()), d.array(d.shape(), d.one(*NUMBERS)))


@family
def binary(d):
    op, dtype = (
        d.one("Add", "Sub", "Mul", "Div", "Mod", "Max", "Min", "Less", "Equal", "GreaterOrEqual"),
        d.one(*NUMBERS),
    )
    a, b = (d.array(shape, dtype, big=op not in ("Mul", "Max", "Min")) for shape in d.broadcastable(2))
    return row(op, a, np.where(b == 0, dtype(1), b), **({"fmod": 1} if op == "Mod" and a.dtype.kind == "f" else {}))


@family
def logic(d):
    (a, b, c), dtype = d.broadcastable(3), d.one(*NUMBERS)
    if d.int(0, 1):
        return row(d.one("And", "Or", "Xor"), d.array(a, bool), d.array(b, bool))
    return row("Where", d.array(a, bool), d.array(b, dtype, big=True), d.array(c, dtype))


@family
def cast(d):
    return row("Cast", d.array(d.shape(), d.one(*NUMBERS, bool)), to=d.one(1, 6, 7, 9, 10, 11))


@family
def reduction(d):
    kind, shape = (
        d.one("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSumExp"),
        d.shape(least_size=1),
    )
    x = d.array(shape, d.one(*NUMBERS) if kind in ("Sum", "Max", "Min") else np.float32)
    return row(f"Reduce{kind}", x, d.axes(len(shape)), keepdims=d.int(0, 1))


@family
def along_an_axis(d):
    shape = d.shape(1)
    x, axis = d.array(shape), d.axis(shape)
    return d.one(
        row(d.one("Softmax", "LogSoftmax", "Hardmax", "Flatten"), x, axis=axis, opset=d.one(11, 22)),
        row(d.one("ArgMax", "ArgMin"), x.round(), axis=axis, keepdims=d.int(0, 1), select_last_index=d.int(0, 1)),
        row("CumSum", x, axis, exclusive=d.int(0, 1), reverse=d.int(0, 1)),
        row("TopK", x.round(), [d.int(0, shape[axis])], axis=axis, largest=d.int(0, 1), outputs=2),
        row("Compress", x, d.array([shape[axis]], bool), axis=axis),
        row("NonZero", x.round()),
        row("Split", x, [(cut := d.int(0, shape[axis])), shape[axis] - cut], axis=axis, outputs=2),
    )


@family
def movement(d):
    shape = d.shape()
    x, rank = d.anything(shape), len(shape)
    return d.one(
        row("Transpose", x, **({"perm": d.random.permutation(rank).tolist()} if rank else {})),
        row("Reshape", x, d.one([-1], [0, -1], [1, -1, *shape[-1:]])),
        row("Reshape", x, shape[::-1], allowzero=d.int(0, 1)),
        row("Unsqueeze", x, [d.int(-rank - 1, rank)]),
        row("Squeeze", x, [k - rank * d.int(0, 1) for k, size in enumerate(shape) if size == 1] or [99]),
        row("Expand", x, [d.int(1, 2), *(d.int(0, 3) if size == 1 else d.one(1, size) for size in shape)]),
        row("Tile", x, d.ints(0, 2, rank)),
        row("Concat", x, x, x[:1] if rank else x, axis=0),
        row("Trilu", x, d.int(-3, 3), upper=d.int(0, 1)),
    )


@family
def slices(d):
    shape = d.shape(1)
    axes = d.axes(len(shape)) or [0]
    starts, ends = ([d.one(*range(-7, 8), 2**63 - 2, -(2**63)) for _ in axes] for _ in range(2))
    return row("Slice", d.anything(shape), starts, ends, axes, [d.one(1, 1, 2, -1, -3) for _ in axes])


@family
def padding(d):
    mode, shape = d.one("constant", "edge", "reflect", "wrap"), d.shape(1, 3)[:4]
    x = d.array(shape, d.one(*NUMBERS), big=True)
    return row("Pad", x, d.ints(-(mode == "constant"), 2, 2 * len(shape)), x.flat[0], mode=mode)


@family
def indexing(d):
    shape = d.shape(1, 1)
    x, axis, depth = d.anything(shape), d.axis(shape), d.int(1, len(shape))
    smaller, size = [d.int(1, n) for n in shape], shape[axis]
    elements = d.random.integers(-size, size, smaller)
    tuples = np.stack([d.random.integers(-n, n, [3]) for n in shape[:depth]], -1)
    reduction = d.one("add", "mul", "min", "max")
    return d.one(
        row("Gather", x, d.random.integers(-size, size, d.shape()[:2]), axis=axis),
        row("GatherElements", x, elements.astype(np.int32), axis=axis),
        row("GatherND", x, tuples),
        row("ScatterElements", d.array(shape), elements, d.array(smaller), axis=axis, reduction=reduction),
        row("ScatterND", d.array(shape), tuples, d.array([3, *shape[depth:]]), reduction=reduction),
    )


@family
def products(d):
    (left, right), (m, k, n), dtype = d.broadcastable(2), d.ints(1, 4, 3), d.one(*NUMBERS)
    a, b = d.one([*left[:3], m, k], [m, k], [k]), d.one([*right[:3], k, n], [k, n], [k])
    bias = d.array(d.one([n], [m, 1], [], [m, n]))
    gemm = row("Gemm", d.array([m, k]), d.array([n, k]), bias, transB=1, alpha=d.one(1.0, 0.5), beta=d.one(1.0, 2.0))
    return d.one(row("MatMul", d.array(a, dtype), d.array(b, dtype)), gemm)


@family
def windows(d):
    rank, groups, op = d.int(1, 3), d.int(1, 3), d.one("Conv", "Conv", "ConvTranspose", "MaxPool", "AveragePool")
    kernel, channels = d.ints(1, 3, rank), groups * d.int(1, 2)
    x = d.array([d.int(1, 2), channels, *d.ints(5, 8, rank)])
    options = {"kernel_shape": kernel, "strides": [d.int(1, size) for size in kernel]}
    explicit = {"pads": [d.int(0, size - 1) for size in kernel * 2], "dilations": d.ints(1, 2, rank)}
    options |= d.one(explicit, explicit, {"auto_pad": d.one("SAME_UPPER", "SAME_LOWER", "VALID")})
    if op == "AveragePool":
        return row(op, x, **d.one(options | {"count_include_pad": d.int(0, 1)}, options | {"ceil_mode": 1}))
    if op == "MaxPool":
        return row(op, x, ceil_mode=d.int(0, 1), outputs=d.int(1, 2), **options)
    weight = d.array([2 * groups, channels // groups, *kernel] if op == "Conv" else [channels, 2, *kernel])
    return row(op, x, weight, d.one(None, d.array([2 * groups])), group=groups, **options)


@family
def resize(d):
    x, mappings = d.array([1, 2, *d.ints(1, 7, 2)]), ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    target = d.one([[1.0, 1.0, *(d.one(1.0, 1.25, 1.5, 2.0, 3.0) for _ in "hw")]], [None, [1, 2, *d.ints(1, 9, 2)]])
    rounding = d.one("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
    mode = d.one({"nearest_mode": rounding}, {"mode": "linear"}, {"mode": "cubic", "exclude_outside": d.int(0, 1)})
    return row("Resize", x, None, *target, coordinate_transformation_mode=d.one(*mappings), **mode)


@st.composite
def cases(draw):
    d = Draws(draw)
    node = d.one(*FAMILIES)(d)
    places = range(len(node.inputs))
    stored = [k for k in places if d.int(0, 2 if k else 7) == 0]
    varying = [k for k in places if isinstance(node.inputs[k], np.ndarray) and d.int(0, 1)]
    return node.case(node.op, stored, varying, simplify=bool(d.int(0, 1)))
