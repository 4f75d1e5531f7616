"""Short ways to write the nodes of `ai.onnx.ml`. Further attributes replace those of a small valid node."""

import numpy as np
from onnx.numpy_helper import from_array

from tests.support.models import row

# The first row takes a stump's first leaf, and the others its second.
ROWS = np.float32([[-1, 0.5], [1, -0.25], [0.5, 2]])
STUMP = {
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_featureids": [0, 0, 0],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
    "nodes_values": [0.0, 0.0, 0.0],
}


def ml(op, *inputs, **attributes):
    return row(f"ai.onnx.ml.{op}", *inputs, outputs=2 if op.endswith("Classifier") else 1, **attributes)


def in_version(version, case):
    """`case` in another version of `ai.onnx.ml`."""
    next(entry for entry in case.model.opset_import if entry.domain == "ai.onnx.ml").version = version
    return case


def _votes(prefix, votes):
    leaves, ids, weights = zip(*votes)
    lists = {"treeids": [0] * len(votes), "nodeids": leaves, "ids": ids, "weights": list(map(float, weights))}
    return {f"{prefix}_{name}": items for name, items in lists.items()}


def regression_tree(votes=((1, 0, 0.2), (2, 0, 0.7)), x=ROWS, **attributes):
    """A vote is a leaf, a target and a weight."""
    return ml("TreeEnsembleRegressor", x, **STUMP | _votes("target", votes) | {"n_targets": 1} | attributes)


def class_tree(votes=((1, 0, 0.2), (2, 0, 0.7)), labels=(3, 7), x=ROWS, **attributes):
    return ml("TreeEnsembleClassifier", x, classlabels_int64s=labels, **STUMP | _votes("class", votes) | attributes)


def ensemble(x=ROWS, **attributes):
    """Two trees for two targets. The second fork of the first tests for membership."""
    defaults = {
        "n_targets": 2,
        "tree_roots": [0, 2],
        "nodes_modes": from_array(np.uint8([0, 6, 3])),
        "nodes_featureids": [0, 1, 1],
        "nodes_splits": from_array(np.array([0, 0, 0], x.dtype)),
        "nodes_truenodeids": [0, 1, 3],
        "nodes_trueleafs": [1, 1, 1],
        "nodes_falsenodeids": [1, 2, 4],
        "nodes_falseleafs": [0, 1, 1],
        "membership_values": from_array(np.array([5, 2, 7, np.nan], x.dtype)),
        "leaf_targetids": [0, 1, 0, 1, 1],
        "leaf_weights": from_array(np.array([0.125, 0.25, 0.375, 0.5, 0.625], x.dtype)),
    }
    return ml("TreeEnsemble", x, **defaults | attributes)


def _numbers(count):
    return (np.sin(np.arange(count) * 2 + 1) / 8).tolist()


def linear_regressor(targets=2, x=ROWS, **attributes):
    defaults = {"coefficients": _numbers(2 * targets), "intercepts": [0.5] * targets, "targets": targets}
    return ml("LinearRegressor", x, **defaults | attributes)


def linear_classifier(scores=3, labels=(3, 7, 5), x=ROWS, **attributes):
    defaults = {"coefficients": _numbers(2 * scores), "intercepts": [0.125] * scores, "classlabels_ints": labels}
    return ml("LinearClassifier", x, **defaults | attributes)


def svr(x=ROWS, **attributes):
    defaults = {"n_supports": 3, "support_vectors": _numbers(6), "coefficients": [1.0, -2.0, 0.5], "rho": [0.01]}
    return ml("SVMRegressor", x, **defaults | {"kernel_params": [2.0, -0.5, 3.0]} | attributes)


def svc(classes=3, x=ROWS, **attributes):
    defaults = {
        "classlabels_ints": [3, 7, 5, 1][:classes],
        "vectors_per_class": [1] * classes,
        "support_vectors": _numbers(2 * classes),
        "coefficients": [8 * number for number in _numbers(classes * (classes - 1))],
        "rho": _numbers(classes * (classes - 1) // 2),
        "kernel_params": [2.0, -0.5, 3.0],
    }
    return ml("SVMClassifier", x, **defaults | attributes)


def ngrams(x=None, **attributes):
    defaults = {
        "mode": "TFIDF",
        "min_gram_length": 1,
        "max_gram_length": 3,
        "max_skip_count": 1,
        "pool_int64s": [1, 3, 1, 2, 3, 3, 1, 2, 3],
        "ngram_counts": [0, 2, 6],
        "ngram_indexes": [5, 0, 3, 1, 2],
        "weights": [1.0, 2.0, 3.0, 5.0, 7.0],
    }
    x = np.int64([[1, 1, 2, 3, 3, 3], [3, 9, 1, 2, 3, 1]]) if x is None else x
    return row("TfIdfVectorizer", x, **defaults | attributes)
