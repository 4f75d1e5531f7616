"""What `bench` times for a model with state."""

from itertools import islice

import pyburnonnx
from pyburnonnx.compiler import convert
from pyburnonnx.modelgen import settings_from
from pyburnonnx.parity.compare import compare
from pyburnonnx.parity.compiled import compile_all
from pyburnonnx.parity.reference import Reference
from pyburnonnx.parity.samples import Sampler
from pyburnonnx.workbench import stepping
from tests.support import decoders


def test_both_sides_take_the_same_steps():
    models = [decoders.grouped(), decoders.merged(), decoders.recurrent()]
    conversions = [convert(model, settings_from({"kernels": True})) for model in models]
    for model, conversion, compiled in zip(models, conversions, compile_all(conversions)):
        program, feed = conversion.program, Sampler(model, conversion).first({})
        theirs = list(islice(stepping.step_onnxruntime(program, Reference(model), feed), 4))
        steps = list(islice(stepping.step_inputs(program, feed), 4))
        ours = compiled.step(stepping.batch_size(program, feed), steps)
        assert len(theirs) == len(ours) == 4
        for got, (_, expected) in zip(ours, theirs):
            assert len(got) > 1 and "logits" in got
            assert [compare(got[name], expected[name]).problem for name in got] == [None] * len(got)


def test_bench_gives_tokens_a_second():
    generation = pyburnonnx.bench(decoders.grouped(), seconds=0).generation
    assert (generation.unit, generation.count) == ("tokens", 3)
    assert min(generation.burn_per_second, generation.onnxruntime_per_second) > 0
