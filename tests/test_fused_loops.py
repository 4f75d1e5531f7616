"""Recurrent layers, forests and selections, whose loops and steps become single calls once the keys are fixed."""

from dataclasses import replace

import numpy as np
import pytest

from pyburnonnx.compiler import convert
from pyburnonnx.modelgen import settings_from
from tests.support.batch import agreement_test
from tests.support.classical import ml
from tests.support.models import Case, normal, parse, row

MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
_random = np.random.default_rng(0)


def recurrent(op, lengths=None, hidden=11, **attributes):
    count, width = 1 + (attributes.get("direction") == "bidirectional"), GATES[op] * hidden
    state = [normal(count, 4, hidden) for _ in range(1 + (op == "LSTM"))]
    weights = normal(count, width, 3), normal(count, width, hidden) / 3, normal(count, 2 * width)
    lengths = None if lengths is None else np.int32(lengths)
    return row(op, normal(5, 4, 3), *weights, lengths, *state, outputs=1 + len(state), hidden_size=hidden, **attributes)


def stacked_layers():
    """Both get one method, although their sizes differ. Only the second one's last state is used."""
    weights = {f"w{k}": normal(2, 4 * size, 8 - 2 * k) for k, size in enumerate((3, 9))}
    weights |= {f"r{k}": normal(2, 4 * size, size) / 3 for k, size in enumerate((3, 9))}
    text = """(float[T, N, 8] x) => (float[2, N, 9] h, float[T, 2, N, 3] y) {
        y = LSTM<hidden_size=3, direction="bidirectional">(x, w0, r0)
        turned = Transpose<perm=[0, 2, 1, 3]>(y)
        merged = Reshape(turned, shape)
        "", h = LSTM<hidden_size=9, direction="bidirectional">(merged, w1, r1)
    }"""
    return Case("stacked", parse(text, shape=[0, 0, -1], **weights), {"x": normal(6, 2, 8)})


def forest(op, modes, trees, targets, rows=21, dtype=np.float32, **attributes):
    """Uneven trees, each of which votes for some of the targets. Splits and features are often equal."""
    nodes, votes = [], []
    for tree in range(trees):
        forks = {0: (1, 2)}
        for size in range(3, 2 * _random.integers(5, 30), 2):
            forks[int(_random.choice([k for k in range(max(size - 4, 0), size) if k not in forks]))] = size, size + 1
        for k in range(2 * len(forks) + 1):
            mode = str(_random.choice(modes)) if k in forks else "LEAF"
            test = mode, int(_random.integers(4)), float(_random.integers(-1, 2)), int(_random.integers(2))
            nodes.append((tree, k, *forks.get(k, (0, 0)), *test))
            chosen = [] if k in forks else range(tree % targets, targets, 2)
            votes += [(tree, k, target, float(normal())) for target in chosen]
    names = "treeids", "nodeids", "truenodeids", "falsenodeids", "modes", "featureids", "values"
    lists = dict(zip((f"nodes_{name}" for name in (*names, "missing_value_tracks_true")), map(list, zip(*nodes))))
    prefix = "class" if op == "Classifier" else "target"
    lists |= dict(
        zip((f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")), map(list, zip(*votes)))
    )
    lists |= {"classlabels_int64s": list(range(targets))} if op == "Classifier" else {"n_targets": targets}
    x = _random.choice(np.array([-1, -0.5, 0, 1, 2, np.nan], dtype), (rows, 4))
    return ml(f"TreeEnsemble{op}", x, **lists | attributes)


def detector():
    text = """(float[2, 7, N] x) => (float[2, 9, 4] boxes, int64[K, 3] kept, int64[2, 9] classes) {
        turned = Transpose<perm=[0, 2, 1]>(x)
        all, logits = Split<axis=2>(turned, parts)
        scores = Sigmoid(logits)
        greatest = ReduceMax<keepdims=0>(scores, last)
        best, order = TopK(greatest, nine)
        column = Unsqueeze(order, last)
        places = Expand(column, shape)
        boxes = GatherElements<axis=1>(all, places)
        single = Unsqueeze(best, second)
        kept = NonMaxSuppression(boxes, single, nine, overlap)
        every = ArgMax<axis=2, keepdims=0>(logits)
        classes = GatherElements<axis=1>(every, order)
    }"""
    model = parse(text, parts=[4, 3], last=[2], nine=[9], shape=[2, 9, 4], second=[1], overlap=np.float32([0.1]))
    return Case("detector", model, {"x": normal(2, 7, 200)})


def with_settings(case, **settings):
    return replace(case, name="-".join([case.name, *map(str, settings.values())]), settings=settings)


def stored(entry, name, **settings):
    return entry.case(name, stored=[1, 2, 3][: len(entry.inputs) - 1], varying=[0], kernels=True, **settings)


BOTH = {"direction": "bidirectional"}
ALL_MODES = forest("Regressor", MODES, 11, 3, aggregate_function="AVERAGE")
# Each with the call that it must become.
FUSED = [
    (stored(recurrent("LSTM", [5, 0, 2, 3], **BOTH), "lstm"), "kernels::lstm("),
    (stored(recurrent("GRU", linear_before_reset=1, direction="reverse"), "gru"), "kernels::gru("),
    (stored(recurrent("GRU", [1, 5, 2, 3], **BOTH), "gru-reset-first"), "kernels::gru("),
    (recurrent("GRU", **BOTH).case("gru-given", kernels=True), "kernels::gru("),
    (stored(recurrent("RNN", activations=["Relu", "Tanh"], **BOTH), "rnn"), "kernels::relu_rnn("),
    (with_settings(stacked_layers(), kernels=True), "kernels::lstm("),
    (stored(ALL_MODES, "every-mode"), "kernels::Forest"),
    (ALL_MODES.case("every-mode-plain", varying=[0], kernels=False), "walk_trees("),
    (forest("Regressor", MODES[5:], 1, 2).case("one-tree", varying=[0], kernels=True), "kernels::Forest"),
    (forest("Regressor", MODES[:1], 3, 4, aggregate_function="MIN").case("least", kernels=True), "kernels::Forest"),
    (stored(forest("Classifier", MODES[:2], 20, 9, dtype=np.float64), "classes"), "kernels::Forest"),
    (forest("Classifier", MODES[1:2], 9, 3, rows=70).case("classes-plain", kernels=False), "walk_trees("),
    (with_settings(detector(), kernels=True), "kernels::top_k("),
]

test_fused_calls_agree_with_onnxruntime = agreement_test(case for case, _ in FUSED)


@pytest.mark.parametrize(("case", "call"), FUSED, ids=[case.name for case, _ in FUSED])
def test_the_loop_is_replaced(case, call):
    rust = convert(case.model, settings_from(case.settings)).rust(named_values=False)
    assert call in rust
    assert not case.settings["kernels"] or "let mut state" not in rust


@pytest.mark.parametrize(
    "attributes", [{"clip": 0.5}, {"input_forget": 1}, {"activations": ["HardSigmoid", "Tanh", "Tanh"]}]
)
def test_a_cell_that_the_kernels_lack_keeps_its_loop(attributes):
    case = stored(recurrent("LSTM", **attributes), "unusual")
    assert "kernels::lstm" not in convert(case.model, settings_from(case.settings)).rust(named_values=False)
