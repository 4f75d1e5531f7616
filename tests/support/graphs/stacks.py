"""Random graphs with the names of modules, so that layout 2 makes structs and methods of them."""

import random

from onnx import ModelProto, compose, helper

from tests.support.graphs.samples import Sample

COPIES = 3


def side_by_side(sample):
    """Copies of a graph as the elements of a list. Each has other sizes, and some have them fixed."""
    choices, model, feed = random.Random(sample.name), ModelProto(), {}
    model.CopyFrom(sample.model)
    model.graph.CopyFrom(helper.make_graph([], "stack", [], []))
    fixed = choices.choice([(), (0,), range(COPIES)])
    for k in range(COPIES):
        copy, inputs = compose.add_prefix_graph(sample.model.graph, f"n{k}_"), sample.feeds[k % len(sample.feeds)]
        for port, declared in zip(copy.input, sample.model.graph.input):
            feed[port.name] = inputs[declared.name]
            for dim, size in zip(port.type.tensor_type.shape.dim, feed[port.name].shape):
                if k in fixed:
                    dim.dim_value = size
                elif dim.dim_param:
                    dim.dim_param += f"_{k}"
        for position, node in enumerate(copy.node):
            node.name = f"/layers.{k}/step_{position}/{node.op_type}"
        for part in ("input", "output", "initializer", "node"):
            getattr(model.graph, part).extend(getattr(copy, part))
    return Sample.of(f"{sample.name}_stack", model, [feed])


def scattered(sample):
    """A graph whose nodes claim to be in modules at random, as if an optimiser had mixed them up."""
    choices, model = random.Random(sample.name), ModelProto()
    model.CopyFrom(sample.model)
    for position, node in enumerate(model.graph.node):
        node.name = f"/blocks.{choices.randrange(COPIES)}/{choices.choice('abc')}/{node.op_type}_{position}"
    return Sample(f"{sample.name}_scattered", model, sample.feeds, sample.expected)
