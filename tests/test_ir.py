"""The verifier notices a broken graph, the printer is readable, and the helpers declare what they need."""

import re
from dataclasses import replace

import numpy as np
import pytest

from pyburnonnx import ModelGen
from pyburnonnx.frontend.load import load
from pyburnonnx.ir.control import CheckShape, Link
from pyburnonnx.ir.dtypes import F16
from pyburnonnx.ir.graph import Effect
from pyburnonnx.ir.ops import Helper
from pyburnonnx.ir.values import Constant
from pyburnonnx.ir.verify import MalformedGraph, verify
from pyburnonnx.settings import Settings
from pyburnonnx.targets.library import library
from pyburnonnx.trace.program import trace
from tests.support.models import normal, parse

MODEL = parse(
    "(float[n, 3, 8, 8] x) => (float[] y) { a = Conv(x, kernel) b = Relu(a) y = Add(b, a) }", kernel=normal(4, 3, 3, 3)
)


def swap(nodes, first, second):
    nodes[first], nodes[second] = nodes[second], nodes[first]


def with_op(node, **changes):
    node.op = replace(node.op, **changes)


# The nodes are dims, check_shape, conv, relu and add.
DAMAGE = {
    "not defined": lambda nodes: swap(nodes, 2, 3),
    "defined twice": lambda nodes: nodes.append(nodes[3]),
    "other dtypes or ranks": lambda nodes: setattr(nodes[3].outputs[0], "dtype", F16),
    "do not fit": lambda nodes: with_op(nodes[4], right=Constant(normal(4)).stored),
    "still a constant": lambda nodes: setattr(nodes[3], "op", Helper("elu", (Constant(np.float32(1)),))),
    "before its shape is checked": lambda nodes: swap(nodes, 1, 2),
    "neither outputs nor an effect": lambda nodes: setattr(nodes[1], "op", Helper("tick", ())),
    "with an effect is fused": lambda nodes: setattr(nodes[3], "op", Link(Helper("f", (), Effect.RANDOM), True, True)),
}


@pytest.mark.parametrize("problem", DAMAGE)
def test_the_verifier_notices(problem):
    body = trace(load(MODEL), Settings()).body
    verify(body, "tracing")
    assert isinstance(body.nodes[1].op, CheckShape)
    DAMAGE[problem](body.nodes)
    with pytest.raises(MalformedGraph, match=f"after damage, .*{problem}"):
        verify(body, "damage")


def test_development_prints_the_graph(tmp_path):
    ModelGen().input(MODEL).out_dir(tmp_path).development(True).kernels(True).run_from_cli()
    assert (tmp_path / "model.graph.txt").read_text().splitlines()[1:5] == [
        "Model(%x: float32[%n, 3, 8, 8]):",
        "    %n: size, _, _, _ = dims(x=%x)",
        "    check_shape(x=%x, shape=[%n, 3, 8, 8], input='x')  # may panic",
        "    %2: float32[%n, 4, 6, 6] = fused conv(x=%x, weight=@kernel, strides=[1, 1], pads=[[0, 0], [0, 0]], "
        "dilations=[1, 1], groups=1)  # from Conv",
    ]


@pytest.mark.parametrize("folders", [["helpers"], ["helpers", "helpers/0.21"]])
def test_each_helper_declares_exactly_what_it_names(folders):
    """Too little does not compile, and too much is an unused import."""
    helpers = library(*folders)
    for name, item in helpers.helpers.items():
        code = re.sub(r'//.*|"(?:[^"\\]|\\.)*"', "", item.code).replace(".reshaped(", " Reshaped(")
        named = set(re.findall(r"(?<!\w)(?<![^.]\.)(?<!::)[A-Za-z_]\w*(?!\w|:[^:])", code)) & helpers.names
        assert name in named and set(item.needs) - {"ModuleSnapshot"} == named - {name, "ModuleSnapshot"}, name
