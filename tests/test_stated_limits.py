"""Just past each limit in docs/limits.md, a model is refused or handled, within caps on memory and time."""

import resource
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import pyburnonnx
from pyburnonnx.algebra.folding import ALLOWANCE
from pyburnonnx.frontend.opsets import NEWEST_OPSET, OLDEST_OPSET
from pyburnonnx.passes.interface.trials import Trials
from tests.support.models import normal, parse
from tests.support.programs import cli

MEMORY, SECONDS = 2**30, 20  # of the heap; of the processor's time, which other programs do not stretch
PORTS = "(float[2] x) => (y)"


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS, SECONDS))


def convert(model, folder, *flags):
    if model:
        onnx.save(model, folder / "model.onnx")
    return cli("convert", folder / "model.onnx", folder, *flags, preexec_fn=capped)


def calling(counts):
    """Each function calls the next so many times."""
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    functions = [
        f"{header} F{k} (v0) => (v{count}) {{ {' '.join(f'v{n + 1} = local.F{k + 1}(v{n})' for n in range(count))} }}"
        for k, count in enumerate(counts)
    ]
    last = f"{header} F{len(counts)} (a) => (b) {{ b = Sin(a) }}"
    model = parse(f"{PORTS} {{ y = local.F0(x) }} {' '.join(functions)} {last}")
    model.opset_import.add(domain="local", version=1)
    return model


def sparse(count):
    model = parse(f"{PORTS} {{ s = ReduceSum(w) y = Add(x, s) }}")
    values, indices = numpy_helper.from_array(np.float32([1]), "w"), numpy_helper.from_array(np.int64([0]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [count]))
    return model


REFUSED = {
    f"opset {NEWEST_OPSET + 1}": lambda: parse(f"{PORTS} {{ y = Sin(x) }}", NEWEST_OPSET + 1),
    "consumed_inputs": lambda: parse(f"{PORTS} {{ y = Relu<consumed_inputs=[0]>(x) }}", OLDEST_OPSET - 1),
    "nest deeper than the limit of 32": lambda: calling([1] * 32),
    "over 2,000,000 nodes": lambda: calling([100, 100, 100]),
    "expand to over": lambda: calling([2] * 30),
    "longer than the limit of 2,147,483,647": lambda: parse(f"(float[{2**31}] x) => (y) {{ y = Sin(x) }}"),
    "limit of 268,435,456 elements": lambda: sparse(2**28 + 1),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_model_past_a_limit_is_refused(message, tmp_path):
    done = convert(REFUSED[message](), tmp_path)
    assert done.returncode == 1 and message in done.stderr, done.stderr


def test_the_deepest_nesting_converts(tmp_path):
    assert convert(calling([1] * 31), tmp_path).returncode == 0


def test_a_file_of_2_gib_is_refused(tmp_path):
    with (tmp_path / "model.onnx").open("wb") as file:
        file.truncate(2**31)
    assert "must be under 2 GiB" in convert(None, tmp_path).stderr


def test_a_large_result_of_small_constants_is_computed_at_run_time(tmp_path):
    for rows, is_stored in ((256, True), (257, False)):
        text = "(float[256] x) => (y) { w = Add(column, row) y = Mul(x, w) }"
        model = parse(text, column=normal(rows, 1), row=normal(256))
        assert convert(model, tmp_path).returncode == 0
        assert ((tmp_path / "model.bpk").stat().st_size > 2**18) == is_stored


@pytest.mark.parametrize("doublings", [26, 34])
def test_folding_is_bounded_as_a_whole(doublings, tmp_path):
    chain = " ".join(f"v{k + 1} = Concat<axis={k % 2}>(v{k}, v{k})" for k in range(doublings))
    model = parse(f"{PORTS} {{ {chain} s = ReduceSum(v{doublings}) y = Add(x, s) }}", v0=normal(2, 2))
    done = convert(model, tmp_path)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "model.bpk").stat().st_size < ALLOWANCE


def test_the_work_on_limits_grows_as_the_model_does(monkeypatch):
    evaluated, holds = [], Trials.holds
    monkeypatch.setattr(Trials, "holds", lambda self, x, given: evaluated.append(len(x)) or holds(self, x, given))

    def work(count):
        evaluated.clear()
        chain = " ".join(f"v{k + 1} = Conv(v{k}, w)" for k in range(count))
        model = parse(f"(float[1, 1, n] v0) => (v{count}) {{ {chain} }}", w=normal(1, 1, 3))
        assert f"`n >= {2 * count + 1}`" in pyburnonnx.inspect(model).rust
        return sum(evaluated)

    assert work(100) < 2.2 * work(50)


MEASURED = """import pathlib, re, pyburnonnx.modelgen
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
before = peak()
pyburnonnx.ModelGen().input("model.onnx").out_dir("out").force(True).run_from_cli()
print(1024 * (peak() - before))"""


def test_weights_in_constant_nodes_and_branches_are_streamed_like_initializers(tmp_path):
    count, side = 12, 2048
    weights = [numpy_helper.from_array(np.full((side, side), k, "f"), f"w{k}") for k in range(count)]
    chain = "v0 = Abs(x) " + " ".join(f"v{k + 1} = MatMul(v{k}, w{k})" for k in range(count))
    branches = f"then_branch=a () => (v{count}) {{ {chain} }}, else_branch=b () => (z) {{ z = Neg(x) }}"

    def growth(add):
        model = parse(f"(float[n, {side}] x, bool c) => (y) {{ y = If<{branches}>(c) }}")
        add(model.graph, model.graph.node[0].attribute[0].g)
        onnx.save(model, tmp_path / "model.onnx")
        return int(subprocess.check_output([sys.executable, "-c", MEASURED], cwd=tmp_path))

    nodes = [helper.make_node("Constant", [], [x.name], value=x) for x in weights]
    most = growth(lambda graph, _: graph.initializer.extend(weights)) + count * side**2
    assert growth(lambda graph, _: graph.node.extend(nodes)) < most
    assert growth(lambda _, branch: branch.initializer.extend(weights)) < most
