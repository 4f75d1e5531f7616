"""Every attribute and branch of `ai.onnx.ml` and TfIdfVectorizer, on single nodes."""

from dataclasses import replace

import numpy as np
import pytest
from onnx.numpy_helper import from_array

from pyburnonnx import UnsupportedModelError
from pyburnonnx.compiler import convert
from pyburnonnx.modelgen import settings_from
from tests.support.batch import agreement_test
from tests.support.classical import (
    ROWS,
    class_tree,
    ensemble,
    in_version,
    linear_classifier,
    linear_regressor,
    ml,
    ngrams,
    regression_tree,
    svc,
    svr,
)

NAN, INF = np.nan, np.inf
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
GAPS = np.float32([[NAN, 1], [0, NAN], [-1, 2], [1, 0]])
INPUTS = [ROWS[0], ROWS[:0], GAPS, ROWS.astype(np.float64), np.int64(ROWS * 4), np.int32(ROWS * 4)]
MARGINS = [(1, 0, -0.3), (2, 0, 0.4)]
THREE = [(1, 0, 0.2), (1, 1, 0.8), (2, 1, 0.3), (2, 2, 0.3)]
REPEATED = [(1, 0, 2), (1, 0, 1), (1, 0, 4), (1, 1, 3), (2, 0, -1), (2, 1, -2), (2, 1, -5)]
PLATT = {"prob_a": [-2.0, -1.0, -3.0], "prob_b": [0.1, -0.2, 0.0]}
NO_VECTORS = {"vectors_per_class": None, "support_vectors": None}

MODELS = [
    *(linear_regressor(post_transform=name) for name in TRANSFORMS),
    *(linear_regressor(x=x) for x in INPUTS[:3]),
    linear_regressor(1, post_transform="PROBIT"),
    linear_regressor(intercepts=None),
    *(linear_classifier(post_transform=name, multi_class=1) for name in TRANSFORMS),
    *(linear_classifier(1, [3, 7], post_transform=name) for name in TRANSFORMS[:4]),
    *(linear_classifier(x=x, post_transform="SOFTMAX") for x in INPUTS),
    linear_classifier(1, [3, 7], x=GAPS, coefficients=[0.0, 1.0], intercepts=[0.0]),
    linear_classifier(2, [3, 7], coefficients=[1.0] * 4, post_transform="LOGISTIC"),
    *(svr(kernel_type=name) for name in ("LINEAR", "POLY", "RBF", "SIGMOID")),
    *(svr(x=x, kernel_type="RBF", one_class=1) for x in INPUTS[:3]),
    svr(kernel_type="POLY", kernel_params=[1.0, 1.0, 2.5]),
    svr(n_supports=0, support_vectors=None, coefficients=[1.0, 2.0], kernel_type="RBF"),
    *(svc(2, post_transform=name) for name in TRANSFORMS[:4]),
    *(svc(4, post_transform=name, kernel_type="POLY") for name in TRANSFORMS[:3]),
    *(svc(post_transform=name, **PLATT) for name in TRANSFORMS[1:]),
    *(svc(x=x, kernel_type="RBF", **PLATT) for x in INPUTS),
    svc(2, prob_a=[-2.0], prob_b=[0.1], kernel_type="SIGMOID"),
    svc(vectors_per_class=[2, 0, 1]),
    svc(**NO_VECTORS, post_transform="SOFTMAX"),
    svc(2, **NO_VECTORS, coefficients=[1.0, 0.5, -1.0, 0.2]),
    svc(2, **NO_VECTORS, coefficients=[0.3, 0.3, 0.1, 0.1]),
    svc(2, **NO_VECTORS, coefficients=[1.0, 0.5, -1.0, 0.2], prob_a=[1.0], prob_b=[0.0]),
]
TREES = [
    *(
        regression_tree(x=GAPS, nodes_modes=[mode, "LEAF", "LEAF"], nodes_missing_value_tracks_true=[missing, 0, 0])
        for mode in MODES
        for missing in (0, 1)
    ),
    *(regression_tree(x=x, base_values=[0.5]) for x in INPUTS[1:4]),
    *(regression_tree(THREE, n_targets=3, post_transform=name) for name in TRANSFORMS),
    *(
        regression_tree(REPEATED, n_targets=2, base_values=[0.5, 0.25], aggregate_function=name)
        for name in ("SUM", "AVERAGE", "MIN", "MAX")
    ),
    regression_tree([(0, 0, 5), (1, 0, -INF)], aggregate_function="MIN"),
    regression_tree([(0, 0, 5)], nodes_modes=["LEAF"] * 3),
    regression_tree(post_transform="PROBIT", nodes_hitrates=[1.0] * 3),
    regression_tree(
        x=np.float64([[1], [1 + 1e-11]]),
        nodes_values=None,
        nodes_values_as_tensor=from_array(np.float64([1 + 1e-12, 0, 0])),
        target_weights=None,
        target_weights_as_tensor=from_array(np.float64([1, 2])),
        base_values_as_tensor=from_array(np.float64([4])),
    ),
    *(class_tree(post_transform=name) for name in TRANSFORMS[:4]),
    *(class_tree(MARGINS, post_transform=name, base_values=[0.35]) for name in TRANSFORMS[:4]),
    *(class_tree([(1, 1, 0.2), (2, 1, 0.7)], post_transform=name) for name in TRANSFORMS[:3]),
    *(class_tree(THREE, [5, 6, 4], post_transform=name) for name in TRANSFORMS),
    *(class_tree(THREE, [5, 6, 4], x=x, base_values=[0.0, 0.0, 0.5]) for x in INPUTS[1:]),
    class_tree([(1, 0, 0.5), (2, 0, 0.6)]),
    class_tree([(1, 1, -0.3), (2, 1, 0.4)]),
    class_tree([(1, 0, 0.3), (1, 1, -0.3), (2, 0, -1), (2, 1, 1)], [0, 1], post_transform="LOGISTIC"),
    class_tree([(1, 0, -0.2), (1, 1, -0.3), (2, 2, -0.6)], [5, 6, 7]),
    class_tree([(1, 1, 0), (2, 2, 1)], [5, 6, 7]),
]
FEATURES = [
    *(ml("Normalizer", x, norm=norm) for norm in ("MAX", "L1", "L2") for x in (GAPS, np.int64([[0, 0], [-3, -4]]))),
    *(ml("Normalizer", x) for x in (ROWS[0], ROWS[:0], np.float32([[NAN, NAN], [-INF, -INF], [INF, 1]]))),
    *(ml("Scaler", x, offset=[1.0, 2.0], scale=[0.5, 3.0]) for x in INPUTS),
    ml("Scaler", ROWS, offset=[1.0], scale=[0.5]),
    ml("Binarizer", ROWS, threshold=0.5),
    ml("Imputer", GAPS, imputed_value_floats=[7.0]),
    ml("Imputer", np.int64([3, 4]), imputed_value_int64s=[7, 8], replaced_value_int64=4),
    ml("OneHotEncoder", np.int64([1, 2]), cats_int64s=[1, 2, 1], zeros=0),
    ml("OneHotEncoder", np.float32([NAN, INF, -0.5, 1.9, 1e30]), cats_int64s=[0, 1]),
    ml("OneHotEncoder", np.zeros((0, 1)), cats_int64s=[0, 1], zeros=0),
    ml("LabelEncoder", np.float32([2, -0.0, 5]), keys_floats=[2.0, 0.0, 2.0], values_int64s=[1, 2, 3]),
    ml("FeatureVectorizer", np.int64([1, 2]), np.int64([3]), inputdimensions=[1, 3]),
    ml("FeatureVectorizer", ROWS.reshape(1, 3, 2), inputdimensions=[5]),
    ml("ArrayFeatureExtractor", np.float32([1, 2, 3]), [[0, 2], [1, 1]]),
    ml("ArrayFeatureExtractor", np.int32([[[1, 2, 3]], [[4, 5, 6]]]), 2),
    ml("ZipMap", ROWS[0], classlabels_int64s=[7, 3]),
    *(ngrams(mode=mode) for mode in ("TF", "IDF", "TFIDF")),
    ngrams(min_gram_length=2, max_gram_length=2, max_skip_count=3),
    ngrams(np.int32([1, 2]), mode="IDF", weights=None),
    ngrams(np.zeros((2, 0), np.int64)),
    ngrams(ngram_indexes=[0, 0, 1, 1, 0], weights=None),
]
NEWEST = [
    *(ensemble(aggregate_function=k) for k in range(4)),
    *(ensemble(post_transform=k) for k in (3, 4)),
    *(ensemble(x, nodes_missing_value_tracks_true=[0, 1, 1]) for x in (GAPS, GAPS.astype(np.float64), ROWS[:0])),
    *(ensemble(GAPS, nodes_modes=from_array(np.uint8([k, 6, k + 1]))) for k in (1, 4)),
    ml("LabelEncoder", np.float32([NAN, 2, 3]), keys_floats=[NAN, 2.0], values_floats=[5.0, 6.0]),
    ml("LabelEncoder", np.int64([1, 2]), keys_int64s=[2], values_tensor=from_array(np.float64([5])), default_float=3.0),
    ml(
        "LabelEncoder",
        np.float64([1, 2]),
        keys_tensor=from_array(np.float64([2])),
        values_tensor=from_array(np.int64([5])),
        default_tensor=from_array(np.int64([9])),
    ),
]


def sigmoid(*rows):
    return 1 / (1 + np.exp(-np.float32(rows)))


# Where onnxruntime contradicts the specification, as docs/limits.md lists: a node, its version, and the right outputs.
BOTH = [(1, 0, 0.8), (1, 1, 0.2), (2, 0, 0.3), (2, 1, 0.7)]
TWO_ROWS = {"x": ROWS[:2]}
LINE = {"coefficients": [1.0, 0.0], "post_transform": "LOGISTIC", **TWO_ROWS}
DEPARTURES = [
    (linear_regressor(1, **LINE), 3, [sigmoid([-0.5], [1.5])]),
    (linear_regressor(1, post_transform="SOFTMAX"), 3, [np.ones((3, 1), np.float32)]),
    (svr(n_supports=0, support_vectors=None, rho=[0.5], **LINE), 3, [sigmoid([-0.5], [1.5])]),
    (regression_tree(post_transform="LOGISTIC", **TWO_ROWS), 3, [sigmoid([0.2], [0.7])]),
    (regression_tree([(1, 0, 2), (1, 0, 1)], **TWO_ROWS), 3, [np.float32([[3], [0]])]),
    (regression_tree(n_targets=2, base_values=[1.0, 2.0], **TWO_ROWS), 3, [np.float32([[1.2, 2], [1.7, 2]])]),
    (class_tree(BOTH, **TWO_ROWS), 3, [np.int64([3, 7]), np.float32([[0.8, 0.2], [0.3, 0.7]])]),
    (class_tree(BOTH, base_values=[1.0, 0.0], **TWO_ROWS), 3, [np.int64([3, 3]), np.float32([[1.8, 0.2], [1.3, 0.7]])]),
    (class_tree([(1, 0, 0.4), (2, 1, 0.3)], **TWO_ROWS), 3, [np.int64([3, 7]), np.float32([[0.4, 0], [0, 0.3]])]),
    (class_tree(labels=[5], **TWO_ROWS), 3, [np.int64([5, 5]), np.float32([[0.2], [0.7]])]),
    (ensemble(ROWS[:1], post_transform=1), 5, [sigmoid([-0.375, 0.375])]),  # the softmax of 0.125 and 0.5
    (ensemble(ROWS[:1], post_transform=2), 5, [sigmoid([0.125, 0.5])]),
    (ml("LabelEncoder", np.float32([NAN, 1]), keys_floats=[NAN], values_int64s=[4]), 2, [np.int64([4, -1])]),
    (ml("LabelEncoder", np.int64([2, 1]), keys_int64s=[2, 2], values_int64s=[4, 5]), 4, [np.int64([5, -1])]),
    (ml("Imputer", np.zeros((1, 1, 2), np.float32), imputed_value_floats=[1.0, 2.0]), 3, [np.float32([[[1, 2]]])]),
]


def case_of(entry, name, version=3):
    return in_version(version, entry.case(f"{entry.op.rpartition('.')[2]}-{name}", varying=[0]))


test_gives_the_right_values = agreement_test(
    [case_of(entry, k) for k, entry in enumerate(MODELS + TREES + FEATURES)]
    + [case_of(entry, f"newest{k}", 5) for k, entry in enumerate(NEWEST)]
    + [case_of(class_tree(x=ROWS[0]), "vector", 1), case_of(regression_tree(x=ROWS[0]), "vector", 1)]
    + [
        replace(case_of(entry, f"specified{k}", version), expected={f"out{k}": y for k, y in enumerate(outputs)})
        for k, (entry, version, outputs) in enumerate(DEPARTURES)
    ]
)

REFUSED = [
    (linear_regressor(coefficients=[1.0] * 3), "length of coefficients is 3 and not 4"),
    (linear_regressor(intercepts=[1.0]), "length of intercepts"),
    (linear_regressor(0, coefficients=[1.0], intercepts=None), "targets is 0"),
    (linear_regressor(x=ROWS[None]), "3 axes"),
    (linear_classifier(labels=[1, 2]), "length of intercepts"),
    (linear_classifier(labels=None), "no class labels"),
    (linear_classifier(1, [3, 7], post_transform="PROBIT"), "two classes that share one score"),
    (linear_classifier(1, [3, 7], post_transform="TANH"), "post_transform is 'TANH'"),
    (svr(kernel_params=[1.0]), "length of kernel_params"),
    (svr(support_vectors=None), "length of support_vectors"),
    (svr(n_supports=-1), "n_supports is -1"),
    (svr(rho=[1.0, 2.0]), "length of rho"),
    (svc(vectors_per_class=[1, 2]), "length of vectors_per_class"),
    (svc(vectors_per_class=[-1, 2, 2]), "vectors_per_class is -1"),
    (svc(coefficients=[1.0]), "length of coefficients"),
    (svc(rho=[1.0]), "length of rho"),
    (svc(prob_a=[1.0] * 3), "length of prob_b"),
    (svc(prob_a=[1.0], prob_b=[1.0]), "length of prob_a"),
    (regression_tree(nodes_modes=None), "'nodes_modes' is missing"),
    (regression_tree(nodes_colours=[1]), "'nodes_colours' is not known"),
    (regression_tree(nodes_values=[1.0]), "length of nodes_values"),
    (regression_tree(nodes_featureids=[0]), "length of nodes_featureids"),
    (regression_tree(nodes_featureids=[2, 0, 0]), "nodes_featureids holds 2"),
    (regression_tree(nodes_modes=["BRANCH", "LEAF", "LEAF"]), "mode is 'BRANCH'"),
    (regression_tree(nodes_nodeids=[0, 1, 1]), "the same id"),
    (regression_tree(nodes_truenodeids=[9, 0, 0]), "tree 0 has no node 9"),
    (regression_tree(nodes_truenodeids=[0, 0, 0]), "a cycle"),
    (regression_tree([(4, 0, 1)]), "tree 0 has no node 4"),
    (regression_tree([(1, -1, 1)]), "holds -1"),
    (regression_tree(target_weights=[1.0]), "differ in length"),
    (regression_tree(base_values=[1.0, 2.0]), "length of base_values"),
    (regression_tree(nodes_values_as_tensor=from_array(np.zeros(3))), "both as a list and as a tensor"),
    (class_tree([(1, 2, 1)]), "class_ids holds 2"),
    (class_tree(THREE, [1, 2, 3], base_values=[1.0]), "length of base_values"),
    (class_tree(base_values=[0.1, 0.2]), "a base value for the other"),
    (ensemble(tree_roots=[3]), "tree_roots holds 3"),
    (ensemble(nodes_truenodeids=[0, 1, 5]), "nodes_truenodeids holds 5"),
    (ensemble(nodes_falseleafs=[0]), "length of nodes_falseleafs"),
    (ensemble(nodes_modes=from_array(np.uint8([0, 7, 0]))), "nodes_modes holds 7"),
    (ensemble(membership_values=None), "fewer sets"),
    (ensemble(leaf_targetids=[0]), "length of leaf_targetids"),
    (ensemble(aggregate_function=-1), "aggregate_function holds -1"),
    (ensemble(post_transform=5), "post_transform holds 5"),
    (ml("Scaler", ROWS[:, :1], offset=[1.0, 2.0], scale=[1.0, 2.0]), "length of offset"),
    (ml("Imputer", ROWS, imputed_value_int64s=[1]), "length of imputed_value_floats is 0"),
    (ml("OneHotEncoder", ROWS), "no categories"),
    (ml("FeatureVectorizer", ROWS, inputdimensions=[1, 1]), "length of inputdimensions"),
    (ml("LabelEncoder", ROWS, keys_floats=[1.0]), "0 lists of values"),
    (ml("LabelEncoder", ROWS, keys_floats=[1.0], values_int64s=[1, 2]), "length of the values"),
    (ml("LabelEncoder", np.int64([2]), keys_floats=[2.5], values_int64s=[1]), "keys are not of its input's type"),
    (ngrams(ngram_counts=[0, 1, 6]), "whole 2-grams"),
    (ngrams(ngram_indexes=[0]), "length of ngram_indexes"),
    (ngrams(ngram_indexes=[0, 1, 2, 3, -1]), "ngram_indexes is -1"),
    (ngrams(ngram_indexes=[0] * 5), "different weights share a column"),
    (ngrams(weights=[1.0]), "length of weights"),
]


@pytest.mark.parametrize(("entry", "cause"), REFUSED, ids=[cause for _, cause in REFUSED])
def test_refuses_with_the_cause(entry, cause):
    version = 5 if entry.op.endswith("TreeEnsemble") else 3
    with pytest.raises(UnsupportedModelError, match=cause):
        convert(case_of(entry, "refused", version).model, settings_from({}))
