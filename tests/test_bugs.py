"""A bug in the compiler says so, and an invalid node is not taken for one."""

import numpy as np
import pytest
from typer.testing import CliRunner

import pyburnonnx
from pyburnonnx import InternalError, ModelGen
from pyburnonnx.cli.commands import app
from pyburnonnx.errors import Refusal
from pyburnonnx.ops.registry import OPERATORS, Operator
from tests.support.models import DIGITS, normal, row


def broken(*arguments, **options):
    raise KeyError("no such thing")


@pytest.mark.parametrize(
    ("function", "stage", "flag"),
    [
        ("compiler.load", "reading the model", None),
        ("trace.program.check_settings", "tracing the model", None),
        ("passes.pipeline.store_by_column", "simplifying the graph", "simplify"),
        ("passes.pipeline.split_long_functions", "dividing the graph into modules", "partition"),
        ("passes.pipeline.fuse_chains", "fusing steps for the kernels", "kernels"),
        ("emit.source.format_rust", "writing the Rust", None),
        ("emit.burnpack._in_order", "writing the weights", None),
    ],
)
def test_a_bug_names_its_stage_and_the_flag_that_avoids_it(function, stage, flag, monkeypatch, tmp_path):
    monkeypatch.setattr(f"pyburnonnx.{function}", broken)
    generator = ModelGen().input(DIGITS).out_dir(tmp_path).kernels(True)
    with pytest.raises(InternalError, match=f"has a bug, which showed while {stage} .KeyError") as caught:
        generator.run_from_cli()
    assert isinstance(caught.value.__cause__, KeyError) and not list(tmp_path.iterdir())
    assert ("gets round it" in str(caught.value)) == bool(flag)
    if flag:
        assert f"--no-{flag} gets round it" in str(caught.value)
        assert len(getattr(generator, flag)(False).run_from_cli()) == 2


def test_a_refusal_from_a_pass_is_not_blamed_on_the_model(monkeypatch):
    def refusing(body):
        raise Refusal("sizes differ")

    monkeypatch.setattr("pyburnonnx.passes.pipeline.schedule", refusing)
    with pytest.raises(InternalError, match="simplifying"):
        pyburnonnx.inspect(DIGITS)


def test_a_bug_in_an_operator_names_the_node_and_prints_no_traceback(monkeypatch, tmp_path):
    monkeypatch.setitem(OPERATORS, ("", "Relu"), Operator(lambda x: x.no_such_thing, precise=False))
    result = CliRunner().invoke(app, ["convert", str(DIGITS), str(tmp_path)])
    assert result.exit_code == 1 and isinstance(result.exception, SystemExit)
    assert result.stderr.startswith("error: pyburnonnx has a bug, which showed while tracing Relu (ai.onnx")
    assert "--custom-op" in result.stderr and "invalid" not in result.stderr


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        (row("com.microsoft.FastGelu", normal(2), normal(2), normal(2)), "3 inputs where at most 2"),
        (row("com.microsoft.SkipLayerNormalization", normal(1, 2, 3)), "input 1 is missing"),
        (row("com.microsoft.QuickGelu", normal(2), alpha="large"), "attribute 'alpha' has the wrong type"),
        (row("Softmax", normal(2, 3), axis=[1]), "attribute 'axis' has the wrong type"),
        (row("MaxPool", normal(1, 1, 4), kernel_shape=[2], colour=1), "attribute 'colour' is not known"),
        (row("RNN", normal(1, 1, 2), normal(1, 2, 2), normal(1, 2, 2), colour=1), "attribute 'colour' is not known"),
        (row("Reshape", normal(6), np.int64([2, 0, 3])), "so the model is invalid"),
    ],
    ids=lambda x: getattr(x, "op", ""),
)
def test_an_invalid_node_is_a_blocker(entry, reason):
    (blocker,) = pyburnonnx.inspect(entry.case("", stored=range(1, len(entry.inputs))).model).blockers
    assert reason in blocker.reason
