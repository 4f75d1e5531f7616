"""Reduces failing graphs. Compiling is the cost, so each round tries several cuts of every failure in one crate."""

import onnx
from onnx import helper

from tests.support.graphs.check import BEFORE_BUILDING, Trial, check
from tests.support.graphs.samples import Sample, names_used, needed_nodes, port, reference_of

CUTS_IN_A_ROUND, MOST_ROUNDS = 12, 12


def shrink(failures):
    """For each failed trial, the smallest graph found that fails in the same mode at the same stage."""
    failures, tried = list(failures), [set() for _ in failures]
    for _ in range(MOST_ROUNDS):
        rounds = [_next_trials(*pair) for pair in zip(failures, tried)]
        if not any(rounds):
            break
        check([trial for trials in rounds for trial in trials.values()])
        for k, trials in enumerate(rounds):
            still_failing = {cut: trial for cut, trial in trials.items() if trial.stage == failures[k].stage}
            failures[k] = min(still_failing.values(), key=_size, default=failures[k])
            tried[k] -= still_failing.keys()  # they may work on the smaller graph too
    return failures


def _size(trial):
    graph = trial.sample.model.graph
    return len(graph.node), len(graph.output)


def _next_trials(failure, tried):
    """Cuts that are not yet tried, spread from the deepest to the slightest."""
    sample, values = failure.sample, _all_values(failure.sample)
    cuts = sorted((cut for cut in _cuts(sample.model) if cut not in tried), key=lambda cut: len(_nodes(sample, cut)[0]))
    trials = {}
    while cuts and len(trials) < CUTS_IN_A_ROUND:
        chosen = cuts[:: -(-len(cuts) // (CUTS_IN_A_ROUND - len(trials)))]
        tried.update(chosen)
        cuts = [cut for cut in cuts if cut not in tried]
        for cut in chosen:
            if smaller := _apply(sample, cut, values):
                trials[cut] = Trial(smaller, failure.mode, builds=failure.stage not in BEFORE_BUILDING)
    return trials


def _cuts(model):
    """A value becomes the only output, or no output, or an input, or gives way to an operand of its node."""
    outputs, weights = [x.name for x in model.graph.output], {x.name for x in model.graph.initializer}
    if len(outputs) > 1:
        yield from (("drop", name, None) for name in outputs)
    for node in model.graph.node:
        name = node.output[0]
        if node.op_type == "Constant":
            weights.add(name)
            continue
        if outputs != [name]:
            yield "output", name, None
        if name not in outputs:
            yield "input", name, None
            yield from (("skip", name, operand) for operand in names_used(node)[:2] if operand not in weights)


def _nodes(sample, cut):
    """The nodes that remain after a cut, the names that they need, and the outputs."""
    (kind, name, _), graph = cut, sample.model.graph
    outputs = [name] if kind == "output" else [x.name for x in graph.output if (kind, name) != ("drop", x.name)]
    nodes = list(graph.node)
    if kind in ("input", "skip"):
        nodes = [copy for node in nodes for copy in (_instead(cut) if name in node.output else [node])]
    return *needed_nodes(nodes, outputs), outputs


def _instead(cut):
    kind, name, operand = cut
    return [helper.make_node("Identity", [operand], [name])] if kind == "skip" else []


def _apply(sample, cut, values):
    """None if what remains is not a sound graph."""
    nodes, needed, outputs = _nodes(sample, cut)
    if cut[0] == "skip":
        nodes = [node for node in nodes if cut[1] not in node.output]
    weights = [x for x in sample.model.graph.initializer if x.name in needed]
    made = {name for node in nodes for name in node.output} | {x.name for x in weights}
    inputs = sorted(needed - made - {cut[1] if cut[0] == "skip" else None})
    if any(len({run[name].ndim for run in values}) > 1 for name in inputs):
        return None
    ports = [port(name, [run[name] for run in values]) for name in inputs]
    graph = helper.make_graph(nodes, "main", ports, list(map(helper.make_empty_tensor_value_info, outputs)), weights)
    if cut[0] == "skip":
        _rename(graph, *cut[1:])
    model = helper.make_model(graph, opset_imports=sample.model.opset_import, ir_version=sample.model.ir_version)
    return Sample.of(sample.name, model, [{name: run[name] for name in inputs} for run in values])


def _rename(graph, old, new):
    for node in graph.node:
        node.input[:] = [new if name == old else name for name in node.input]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _rename(attribute.g, old, new)


def _all_values(sample):
    """For each run, every value of the graph by name."""
    model = onnx.ModelProto.FromString(sample.model.SerializeToString())
    del model.graph.output[:]
    model.graph.output.extend(helper.make_empty_tensor_value_info(x) for node in model.graph.node for x in node.output)
    reference = reference_of(model)
    return [feed | reference.run(feed) for feed in sample.feeds]
