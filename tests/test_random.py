"""Random operators, by their statistics. Each bound is more than six standard errors wide."""

import numpy as np
import pytest

from tests.support.batch import compile_cases
from tests.support.models import row

COUNT = 100_000
ONES = np.ones(COUNT, np.float32)
# With the mean and the standard deviation of its output.
ROWS = [
    (row("RandomNormal", shape=[COUNT], mean=2.0, scale=0.5), 2, 0.5),
    (row("RandomNormalLike", ONES), 0, 1),
    (row("RandomUniform", shape=[COUNT], low=-1.0, high=2.0), 0.5, 3 / 12**0.5),
    (row("RandomUniformLike", ONES), 0.5, 1 / 12**0.5),
    (row("Bernoulli", ONES / 5), 0.2, 0.4),
    (row("Dropout", ONES, 0.5, np.asarray(True)), 1, 1),
    (row("Multinomial", np.log(np.float32([[1, 2, 1]])), sample_size=COUNT), 1, 0.5**0.5),
]
CASES = [entry.case(entry.op) for entry, _, _ in ROWS]


@pytest.fixture(scope="module")
def models():
    return compile_cases(CASES)


@pytest.mark.parametrize("k", range(len(ROWS)), ids=[case.name for case in CASES])
def test_statistics(models, k):
    first, second = (models[k].run(CASES[k].inputs)["out0"] for _ in range(2))
    assert (first.mean(), first.std()) == pytest.approx(ROWS[k][1:], abs=0.02)
    assert not np.array_equal(first, second)
