"""Steps that move elements about, and the arithmetic on sizes that exporters write for them."""

import numpy as np
from onnx import TensorProto, numpy_helper

from tests.support.graphs.builder import RUNS, require

END = 2**63 - 1


def scalar_size(g, x, axis):
    return g.Gather(g.Shape(x), axis, axis=0)


def size(g, x, axis):
    """The size of an axis as a vector of one element; a fixed one is often written as a number."""
    axis %= x.rank
    if len(set(x.sizes[axis])) == 1 and g.chance(0.7):
        return [x.fixed(axis)]
    if g.opset >= 15 and g.chance(0.3):
        return g.Shape(x, start=axis, end=axis + 1)
    if g.chance(0.3):
        return g.Slice(g.Shape(x), [axis], [axis + 1])
    return g.Unsqueeze(scalar_size(g, x, axis), axes=[0])


def joined(g, *parts):
    if all(isinstance(part, list) for part in parts):
        return [number for part in parts for number in part]
    return g.Concat(*parts, axis=0)


def leading_sizes(g, x, count):
    """The first sizes of `x`, for a Reshape of it."""
    return [[0]] * count if g.chance(0.5) else [size(g, x, axis) for axis in range(count)]


def with_rank(g, x, rank):
    while x.rank < rank:
        x = unsqueeze(g, x)
    while x.rank > rank:
        wanted = x.rank - 1
        x = squeeze(g, x) if (1,) * RUNS in x.sizes else merge_axes(g, x)
        require(x.rank == wanted)
    return x


def with_fixed(g, x, axis):
    """`x`, transposed if need be so that the size of this axis is fixed."""
    fixed = [k for k, sizes in enumerate(x.sizes) if len(set(sizes)) == 1]
    require(fixed and -x.rank <= axis < x.rank)
    if axis % x.rank in fixed:
        return x
    order, other = list(range(x.rank)), max(fixed, key=x.fixed)
    order[axis], order[other] = other, order[axis]
    return g.Transpose(x, perm=order)


def unsqueeze(g, x):
    return g.Unsqueeze(x, axes=[g.between(-x.rank - 1, x.rank)])


def squeeze(g, x):
    ones = [axis for axis, sizes in enumerate(x.sizes) if set(sizes) == {1}]
    require(ones)
    return g.Squeeze(x, axes=[g.pick(*ones) - g.pick(0, x.rank)])


def transpose(g, x):
    require(x.rank > 1)
    return g.Transpose(x, perm=g.random.sample(range(x.rank), x.rank))


def rearrange(g, x):
    """A few changes of layout in a row, which the passes merge."""
    for _ in range(g.between(1, 3)):
        can_squeeze = x.rank > 1 and (1,) * RUNS in x.sizes
        x = g.pick(unsqueeze, *[transpose] * (x.rank > 1), *[squeeze] * 2 * can_squeeze)(g, x)
    return x


def merge_axes(g, x):
    require(x.rank > 1)
    axis = g.between(0, x.rank - 2)
    merged = [-1] if g.chance(0.6) else g.Mul(size(g, x, axis), size(g, x, axis + 1))
    later = [size(g, x, k) for k in range(axis + 2, x.rank)]
    return g.Reshape(x, joined(g, *leading_sizes(g, x, axis), merged, *later))


def split_axis(g, x):
    axis, factor = g.axis(x) % x.rank, g.pick(1, 2, 2, 3, 4)
    rest = [-1] if g.chance(0.6) else g.Div(size(g, x, axis), [factor])
    parts = g.pick([[factor], rest], [rest, [factor]])
    later = [size(g, x, k) for k in range(axis + 1, x.rank)]
    return g.Reshape(x, joined(g, *leading_sizes(g, x, axis), *parts, *later))


def flatten(g, x):
    return g.Flatten(x, axis=g.axis(x))


def reshape_like_another(g, x):
    return g.Reshape(x, g.Shape(g.pick(*g.results)))


def computed_size(g, x, axis):
    """A number that depends on the size of an axis."""
    number = size(g, x, axis)
    for _ in range(g.between(1, 2)):
        op, operand = g.pick("Add", "Sub", "Mul", "Div", "Mod", "Min", "Max", "Floor", "Ceil"), g.between(1, 3)
        if op in ("Floor", "Ceil"):
            scaled = g.Mul(g.Cast(number, to=TensorProto.FLOAT), g.pick(0.37, 0.77, 1.31))
            number = g.Cast(g.op(op, scaled), to=TensorProto.INT64)
        else:
            number = g.op(op, number, [operand])
    return number


def slice_axis(g, x):
    axis, step = g.axis(x), g.pick(1, 1, 1, 2, 3, -1, -2)
    bounds = [[g.pick(0, 0, 1, 2, -2, -3)], [g.pick(END, END, -1, 2, 5)]]
    if g.chance(0.4):
        other = g.pick(x, *g.results)
        bounds[g.pick(0, 1, 1)] = computed_size(g, other, g.axis(other))
    if step < 0:
        bounds = [bounds[1], g.pick(bounds[0], [-END])]
    return g.Slice(x, *bounds, [axis], [step])


def pad(g, x):
    axis = g.axis(x) % x.rank
    pads = [[g.pick(0, 0, 0, 1, 2)] for _ in range(2 * x.rank)]
    if g.chance(0.4):  # to a multiple
        multiple = [g.pick(2, 3, 4)]
        pads[x.rank + axis] = g.Mod(g.Sub(multiple, g.Mod(size(g, x, axis), multiple)), multiple)
    mode = g.pick("constant", "constant", "reflect", "edge")
    return g.Pad(x, joined(g, *pads), *[0.5] * (mode == "constant" and g.chance(0.3)), mode=mode)


def concat(g, x):
    axis = g.axis(x)
    sizes = x.sizes
    sizes[axis] = g.pick(1, 2, (2, 1, 4))
    other = g.pick(x, g.pick(*g.results), None) or g.input(sizes)
    return g.Concat(*g.random.sample([x, other], 2), axis=axis)


def split(g, x):
    axis = g.axis(x)
    whole = x.fixed(axis)
    first = g.pick(whole // 2, whole // 2, 1)
    a, b = g.Split(x, split=[first, whole - first], axis=axis, outputs=2)
    if 2 * first == whole and g.chance(0.6):
        return g.Mul(a, g.Sigmoid(b))
    return g.Concat(b, g.Neg(a), axis=axis) if g.chance(0.5) else g.pick(a, b)


def gather(g, x):
    axis = g.axis(x)
    least = min(x.sizes[axis])
    if g.chance(0.2):
        return g.Gather(x, g.Sub(scalar_size(g, x, axis), 1), axis=axis)
    if g.chance(0.3):
        return g.Gather(x, g.Range(0, scalar_size(g, x, axis), g.pick(1, 2)), axis=axis)
    return g.Gather(x, g.data.integers(-least, least, g.pick((), (), (1,), (3,), (2, 2))), axis=axis)


def expand(g, x):
    if g.chance(0.3):
        return g.Tile(x, np.array([g.pick(1, 1, 2) for _ in range(x.rank)], np.int64))
    other = g.pick(*g.results)
    x = unsqueeze(g, x)
    shape = joined(g, *(size(g, other, g.axis(other)) if set(sizes) == {1} else [-1] for sizes in x.sizes))
    one = numpy_helper.from_array(np.ones(1, np.int64))
    ones = g.ConstantOfShape(g.Shape(shape), value=one)
    return g.Expand(x, g.Where(g.Equal(shape, g.Mul(ones, -1)), ones, shape))  # PyTorch's `expand` with -1


def add_positions(g, x):
    require(x.rank > 1)
    length = scalar_size(g, x, -2)
    if g.chance(0.5):
        return g.Add(x, g.Unsqueeze(g.Sin(g.Cast(g.Range(0, length, 1), to=TensorProto.FLOAT)), axes=[1]))
    table = g.normal(max(x.sizes[-2]) + 2, x.fixed(-1))
    if g.chance(0.5):
        return g.Add(x, g.Gather(table, g.Range(0, length, 1)))
    return g.Add(x, g.Slice(table, [0], g.Unsqueeze(length, axes=[0]), [0]))


def scale_by_size(g, x):
    other = g.pick(x, *g.results)
    count = g.Size(other) if g.chance(0.2) else scalar_size(g, other, g.axis(other))
    return g.Div(x, g.Sqrt(g.Cast(count, to=TensorProto.FLOAT)))


def add_filled(g, x):
    return g.Add(g.ConstantOfShape(g.Shape(x), value=numpy_helper.from_array(g.normal(1))), x)


# How often each is drawn.
STEPS = {
    rearrange: 8,
    transpose: 3,
    merge_axes: 3,
    split_axis: 3,
    flatten: 1,
    reshape_like_another: 1,
    slice_axis: 4,
    pad: 2,
    concat: 2,
    split: 2,
    gather: 2,
    expand: 1,
    add_positions: 1,
    scale_by_size: 1,
    add_filled: 0.5,
}
