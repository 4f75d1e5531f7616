"""Where onnxruntime contradicts the specification, the reference gives what the specification says."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

import pyburnonnx
from pyburnonnx.parity.compare import compare
from pyburnonnx.parity.equivalents import equivalent_of
from pyburnonnx.parity.reference import Reference
from tests import test_classical_attributes, test_microsoft, test_microsoft_quantized, test_old_opsets
from tests.support.classical import class_tree, in_version, linear_classifier, regression_tree, svr
from tests.support.microsoft import like_equivalents, node
from tests.support.models import normal, row

X, PAST, TABLE = normal(2, 3, 8), normal(2, 2, 4, 4), normal(5, 2)
SPOILT = np.float32([np.nan, 1, 1, 1, 1]).reshape(1, 5, 1, 1)
BY_DEFINITION = [
    *test_old_opsets.BY_DEFINITION[:2],
    (row("Shrink", np.int32([2**24 + 2, 0]), bias=1.0), [np.int32([2**24 + 1, 0])]),
    *(
        (
            row("MeanVarianceNormalization", np.ones((1, 2, 2, 2), np.float32), opset=k),
            [np.zeros((1, 2, 2, 2), np.float32)],
        )
        for k in (9, 18)
    ),
    (
        row("LRN", SPOILT, size=3, alpha=3.0, beta=1.0),
        [np.float32([np.nan, np.nan, 1 / 4, 1 / 4, 1 / 3]).reshape(SPOILT.shape)],
    ),
]
WITH_A_PAST = node("MultiHeadAttention", X, X, X, None, None, None, PAST, PAST, num_heads=2)
PAIRS = [
    test_microsoft.EQUIVALENTS[2],
    test_microsoft_quantized.WITH_GROUPS,
    (WITH_A_PAST, replace(WITH_A_PAST, outputs=3)),
    [
        node("RotaryEmbedding", X, [1], table, table, num_heads=2, rotary_embedding_dim=2)
        for table in (TABLE, TABLE[:, :1].copy())
    ],
]


def specified(entry, outputs, version=3):
    return replace(in_version(version, entry.case(entry.op)), expected={f"out{k}": y for k, y in enumerate(outputs)})


CASES = [
    *(specified(entry, outputs, version) for entry, version, outputs in test_classical_attributes.DEPARTURES),
    *(specified(entry, outputs) for entry, outputs in BY_DEFINITION),
    *like_equivalents(PAIRS),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_reference_follows_the_specification(case):
    outputs = Reference(case.model).run(case.inputs)
    assert [compare(outputs[name], wanted).problem for name, wanted in case.expected.items()] == [None] * len(outputs)


@pytest.mark.parametrize(
    "entry", [class_tree(), regression_tree(), linear_classifier(), svr(), row("Dropout", X, opset=10)]
)
def test_a_node_that_onnxruntime_computes_rightly_stays(entry):
    assert equivalent_of(entry.case("right").model) is None


def test_verify_passes_two_classes_with_a_bias(tmp_path):
    """As CatBoost writes them: both get votes, and the model imports no other domain."""
    entry = class_tree(test_classical_attributes.BOTH, base_values=[-0.25, 0.25], post_transform="LOGISTIC")
    model = entry.case("two classes", varying=[0]).model
    del model.opset_import[0]
    onnx.save(model, tmp_path / "model.onnx")
    assert pyburnonnx.verify(tmp_path / "model.onnx").passed
