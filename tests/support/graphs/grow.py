"""Grows a graph from a seed, one step after another. Here too are the steps that hold other steps."""

import itertools
import random

import numpy as np
from onnx import TensorProto, helper

from tests.support.graphs import attention, layers, pointwise, shapes
from tests.support.graphs.builder import RUNS, Builder, Unfit, require
from tests.support.graphs.samples import Sample, needed_nodes

LARGEST = 300  # of a step's results
ATTEMPTS = 20
LONG_GRAPH = 330  # nodes; enough to be partitioned after its patterns are fused
SHARE_OF_LONG = 0.005


def sample(seed):
    """A sound graph, named after the seed that grows it."""
    seeds = itertools.chain([seed], (f"{seed}_{attempt}" for attempt in itertools.count()))
    return next(filter(None, map(grow, seeds)))


def grow(seed):
    """None if the graph turns out ill-conditioned."""
    g = Builder(seed)
    theme = g.pick(*THEMES)
    g.steps = {step: share * (g.pick(1, 3) if step in theme else 0.05) for step, share in STEPS.items()}
    try:
        x = _first_value(g)
        g.results = [x]
        for _ in range(g.between(3, 7)):
            x = advance(g, g.pick(*g.results) if g.chance(0.1) else x)
        if g.chance(SHARE_OF_LONG):
            x = _lengthen(g, x)
    except Unfit:
        return None
    others = [g.pick(*g.results[1:])] if g.chance(0.3) else []
    exposed = [y for y in g.exposed if y.dtype != np.float32 or _is_moderate(y)]
    return Sample.of(f"graph{seed}", *g.model([x, *others, *exposed[:3]]))


def _first_value(g):
    """An input, or what a strided window makes of one: later steps then work on sizes that are computed."""

    def varying(least, most):
        return tuple(g.random.sample(range(least, most + 1), RUNS))

    batch = g.pick(1, 1, 1, 2, varying(1, 3), varying(1, 3))
    length, height = (g.pick(g.between(3, 9), varying(1, 9), varying(4, 14)) for _ in range(2))
    width = g.pick(2, 3, 4, 4, 6, 8, 8, 16, 70)
    if g.chance(0.4):
        signal = g.input([batch, min(width, 8), *g.pick([], [], [height]), varying(6, 20)])
        return advance(g, signal, {layers.downsample: 1})
    layouts = [batch, length, width], [batch, width, length], [batch, min(width, 8), height, length]
    return g.input(g.pick(*layouts, *layouts, [batch, width], [length, width], [batch, 2, length, width]))


def _is_moderate(x):
    return all(np.abs(array).max() <= LARGEST for array in x.arrays)


def advance(g, x, steps=None):
    """The result of a random step that suits `x`."""
    steps = steps or g.steps
    for step in g.random.choices(list(steps), list(steps.values()), k=ATTEMPTS):
        results, exposed = len(g.results), len(g.exposed)
        try:
            y = step(g, x)
            require(y.rank and _is_moderate(y) and np.ptp(y.arrays[0]) > 1e-3)
        except Unfit:
            del g.results[results:], g.exposed[exposed:]  # its nodes go once nothing needs them
            continue
        g.results.append(y)
        return y
    raise Unfit


def in_another_layout(g, x):
    """Exporters put a layer between changes of layout, to give it the axes that it works on."""
    return shapes.rearrange(g, advance(g, shapes.rearrange(g, x), layers.STEPS | attention.STEPS))


def _keeping_shape(g, x):
    """A step or two, with a result of the same sizes as `x`."""
    for _ in range(ATTEMPTS):
        results, exposed = len(g.results), len(g.exposed)
        y = advance(g, advance(g, x) if g.chance(0.5) else x)
        if y.sizes[:-1] == x.sizes[:-1] and y.sizes != x.sizes:
            y = layers.project(g, y, x.fixed(-1))
        if y.sizes == x.sizes:
            return y
        del g.results[results:], g.exposed[exposed:]
    raise Unfit


def _lengthen(g, x):
    while len(needed_nodes(g.nodes, [x.name])[0]) < LONG_GRAPH:
        try:
            x = g.Add(g.pick(x, x, *(y for y in g.results if y.sizes == x.sizes)), g.Tanh(_keeping_shape(g, x)))
        except Unfit:
            require(len(g.nodes) < 30 * LONG_GRAPH)
            x = advance(g, x)
        g.results.append(x)
    return x


def _nesting(step):
    """The step holds only plain steps, but for now and then; else graphs would grow without bound."""

    def nesting_step(g, x):
        steps = g.steps
        g.steps = {inner: share if inner in PLAIN else share / 5 for inner, share in steps.items()}
        try:
            return step(g, x)
        finally:
            g.steps = steps

    return nesting_step


@_nesting
def repeat(g, x):
    """The same draws again and again give like blocks, with their own weights and slips."""
    outer, results, seed = g.random, g.results, g.random.random()
    keeps_shape = g.chance(0.7)
    try:
        for _ in range(g.between(2, 4)):
            g.random, g.results = random.Random(seed), [results[0], x]
            x = g.Add(x, g.Tanh(_keeping_shape(g, x))) if keeps_shape else advance(g, advance(g, x))
    finally:
        g.random, g.results = outer, results
    return x


def _graph(nodes, inputs, outputs):
    def declared(x):
        return helper.make_tensor_value_info(x.name, helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.rank)

    nodes, _ = needed_nodes(nodes, [x.name for x in outputs])
    return helper.make_graph(nodes, "inner", list(map(declared, inputs)), list(map(declared, outputs)))


def _condition(g, x):
    match g.between(0, 2):
        case 0:
            return g.flags([])
        case 1:
            return g.Greater(g.ReduceMean(x, keepdims=0), 0.05)
    axis = g.axis(x)
    return g.op(g.pick("Equal", "Greater", "Less"), shapes.scalar_size(g, x, axis), g.pick(*x.sizes[axis]))


@_nesting
def branch(g, x):
    condition, branches = _condition(g, x), {}
    keeps_shape = g.chance(0.6)
    for name in ("then_branch", "else_branch"):
        with g.subgraph() as nodes:
            y = _keeping_shape(g, x) if keeps_shape else shapes.with_rank(g, advance(g, x), x.rank)
            branches[name] = _graph(nodes, [], [g.Identity(y)])
    return g.If(condition, **branches)


@_nesting
def loop(g, x):
    count = g.between(1, 3) if g.chance(0.5) else g.Add(g.Mod(shapes.scalar_size(g, x, g.axis(x)), 3), 1)
    with g.subgraph() as nodes:
        step, going = g.value("step", [np.array(0)] * RUNS), g.value("going", [np.array(True)] * RUNS)
        state = g.value("state", x.arrays)
        y = g.Tanh(_keeping_shape(g, state))
        if g.chance(0.4):
            y = g.Add(y, g.Cast(step, to=TensorProto.FLOAT))
        goes_on = g.Less(step, 1) if g.chance(0.3) else g.Identity(going)
        collected = [g.Neg(y)] if g.chance(0.4) else []
        body = _graph(nodes, [step, going, state], [goes_on, y, *collected])
    results = g.Loop(count, np.array(True), x, body=body, outputs=1 + len(collected))
    return g.pick(*results) if collected else results


PLAIN = shapes.STEPS | pointwise.STEPS | layers.STEPS | attention.STEPS
STEPS = PLAIN | {in_another_layout: 8, repeat: 3, branch: 2, loop: 2}
# A graph takes most steps from one of these. A few kinds of step meet in ways that an even mix seldom does.
THEMES = [
    STEPS,
    STEPS,
    {*shapes.STEPS, branch, loop},
    {*pointwise.STEPS, *layers.STEPS, repeat},
    {*attention.STEPS, pointwise.decomposed_norm, pointwise.gelu, layers.gemm, repeat},
    {layers.convolution, layers.pool, layers.linear, layers.gemm, shapes.rearrange},
]
