"""Short ways to write a node of `com.microsoft`, and to test it."""

import numpy as np
import pytest

from pyburnonnx import UnsupportedModelError
from pyburnonnx.compiler import convert
from pyburnonnx.modelgen import settings_from
from pyburnonnx.parity.reference import Reference
from tests.support.models import Row, integers


def node(op, *inputs, outputs=1, **attributes):
    return Row(f"com.microsoft.{op}", list(inputs), attributes, outputs)


def codes(*shape, dtype=np.uint8):
    return integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, *shape, dtype=dtype)


def like_equivalents(pairs):
    """A case for the first row of each pair, which must give what onnxruntime gives for the second."""
    for k, (entry, equivalent) in enumerate(pairs):
        case, other = entry.case(f"equivalent{k}"), equivalent.case("other")
        results = Reference(other.model).run(other.inputs)
        case.expected = {output.name: results[output.name] for output in case.model.graph.output}
        yield case


def refusal_test(rows):
    """A test function for pairs of a row and a part of the reason why it is refused."""

    @pytest.mark.parametrize(("entry", "reason"), rows, ids=[reason for _, reason in rows])
    def test(entry, reason):
        with pytest.raises(UnsupportedModelError, match=reason):
            convert(entry.case("refused").model, settings_from({}))

    return test
