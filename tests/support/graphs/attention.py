"""Attention and rotary embeddings, in the spellings of several exporters."""

import math

import numpy as np
from onnx import TensorProto

from tests.support.graphs.builder import require
from tests.support.graphs.layers import project
from tests.support.graphs.pointwise import commuted
from tests.support.graphs.shapes import END, joined, leading_sizes, scalar_size, size, with_fixed, with_rank

LOWEST = float(np.finfo(np.float32).min)


def rotary(g, x):
    require(x.rank > 1 and x.fixed(-1) % 2 == 0)
    half = x.fixed(-1) // 2
    if g.chance(0.5):
        cos, sin = (g.input([x.sizes[-2], 2 * half]) for _ in range(2))
    else:
        positions = g.Cast(g.Range(0, scalar_size(g, x, -2), 1), to=TensorProto.FLOAT)
        angles = g.Mul(g.Unsqueeze(positions, axes=[1]), g.positive(half))
        angles = g.Concat(angles, angles, axis=-1)
        cos, sin = g.Cos(angles), g.Sin(angles)
    cut = g.pick(half, half, half, 1)
    if g.chance(0.7):
        first, second = g.Slice(x, [0], [cut], [-1]), g.Slice(x, [cut], [END], [-1])
    else:
        first, second = g.Split(x, split=[cut, 2 * half - cut], axis=-1, outputs=2)
    turned = g.Concat(g.Neg(second), first, axis=-1)
    return commuted(g, "Add", commuted(g, "Mul", x, cos), commuted(g, "Mul", turned, sin))


def _heads(g, x, heads, depth):
    x = project(g, x, heads * depth)
    return g.Transpose(g.Reshape(x, joined(g, *leading_sizes(g, x, 2), [heads, depth])), perm=[0, 2, 1, 3])


def _mask_sizes(g, scores):
    """Any axis but the keys' may broadcast, and a mask may be what widens the scores."""
    sizes = [g.pick(1, sizes, 2 if set(sizes) == {1} else sizes) for sizes in scores.sizes[:-1]]
    return [*sizes[g.pick(0, 0, 1, 2) :], g.pick(*[scores.sizes[-1]] * 7, 1)]


def _allowed(g, scores):
    if g.chance(0.6):
        return g.flags(_mask_sizes(g, scores))
    rows, columns = (g.Range(0, scalar_size(g, scores, axis), 1) for axis in (-2, -1))
    return g.Not(g.Greater(columns, g.Unsqueeze(rows, axes=[1])))


def _masked(g, scores):
    low = g.pick(-math.inf, -math.inf, LOWEST, LOWEST, -1e9, -30.0)
    match g.between(0, 4):
        case 0:
            return commuted(g, "Add", scores, g.input(_mask_sizes(g, scores)))
        case 1:
            return commuted(g, "Add", scores, g.Where(_allowed(g, scores), 0.0, low))
        case 2:
            return g.Add(scores, g.Mul(g.Sub(1.0, g.Cast(_allowed(g, scores), to=TensorProto.FLOAT)), max(low, LOWEST)))
        case 3:
            return g.Where(g.Not(_allowed(g, scores)), low, scores)
    return g.Where(_allowed(g, scores), scores, low)


def _attend(g, query, key, value):
    scale, place = query.fixed(-1) ** -0.5, g.pick("scores", "scores", "divisor", "query", "both", "last", "none")
    key = g.Transpose(key, perm=[*range(key.rank - 2), key.rank - 1, key.rank - 2])
    if place == "query":
        query = g.Mul(query, scale)
    if place == "both":
        query, key = g.Mul(query, scale**0.5), g.Mul(key, scale**0.5)
    scores = g.MatMul(query, key)
    if place in ("scores", "divisor"):
        scores = g.Mul(scores, scale) if place == "scores" else g.Div(scores, 1 / scale)
    for _ in range(g.pick(0, 1, 1, 1, 2)):
        scores = _masked(g, scores)
    weights = g.Softmax(g.Mul(scores, scale) if place == "last" else scores, axis=-1)
    if g.chance(0.3):
        weights = g.Where(g.IsNaN(weights), 0.0, weights)
    return g.MatMul(weights, value)


def attention(g, x):
    """With heads of its own, and perhaps with a memory, a cache, or keys that the heads share."""
    x = with_fixed(g, with_rank(g, x, 3), -1)
    heads, depth = g.pick(1, 2, 2, 3), g.pick(2, 4, 4, 8)
    memory = g.input([g.pick(1, x.sizes[0]), g.pick(3, (4, 2, 7)), 4]) if g.chance(0.25) else x
    key_heads = g.pick(heads, heads, heads, 1)
    query, key = _heads(g, x, heads, depth), _heads(g, memory, key_heads, depth)
    value = _heads(g, memory, key_heads, g.pick(depth, depth, 3))
    if g.chance(0.15):
        query, key = rotary(g, query), rotary(g, key)
    if g.chance(0.15):
        key, value = (g.Concat(g.input([*y.sizes[:2], (2, 5, 1), y.sizes[3]]), y, axis=2) for y in (key, value))
    y = g.Transpose(_attend(g, query, key, value), perm=[0, 2, 1, 3])
    return g.Reshape(y, joined(g, size(g, y, 0), size(g, y, 1), [g.pick(-1, y.fixed(2) * y.fixed(3))]))


def bare_attention(g, x):
    x = with_fixed(g, with_rank(g, x, g.pick(3, 4, 4, 4)), -1)
    if g.chance(0.4):
        return _attend(g, x, x, x)
    length = g.pick(1, 5, (3, 6, 2))
    key, value = (
        g.input([*(g.pick(1, sizes, sizes) for sizes in x.sizes[:-2]), length, x.sizes[-1]]) for _ in range(2)
    )
    return _attend(g, *g.pick((x, key, value), (x, key, value), (key, x, x)))


STEPS = {attention: 3, bare_attention: 4, rotary: 2}
