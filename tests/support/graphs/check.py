"""Compares many graphs with onnxruntime, in one crate."""

import io
import traceback
from dataclasses import dataclass

from pyburnonnx import PyBurnOnnxError
from pyburnonnx.compiler import convert
from pyburnonnx.modelgen import settings_from
from pyburnonnx.parity.compiled import compile_all
from tests.support.batch import problem_of
from tests.support.graphs.samples import Sample
from tests.support.models import Case

MODES = {
    "default": {},
    "unsimplified": {"simplify": False},
    "kernels": {"kernels": True},
    "unsimplified-kernels": {"simplify": False, "kernels": True},
}
BEFORE_BUILDING = ("refused", "crash")


@dataclass
class Trial:
    sample: Sample
    mode: str
    builds: bool = True  # False where only the conversion is in question
    stage: str | None = None  # at which it failed
    reason: str = ""


def check(trials):
    """Sets the stage and the reason of each trial that fails, and returns those."""
    programs = {}  # modes that write the same code and weights share one
    for trial in trials:
        try:
            conversion = convert(trial.sample.model, settings_from(MODES[trial.mode]))
            key = conversion.rust(), _weights(conversion)
        except PyBurnOnnxError as error:
            trial.stage, trial.reason = "refused", str(error)
        except Exception:
            trial.stage, trial.reason = "crash", traceback.format_exc(limit=-3)
        else:
            if trial.builds:
                programs.setdefault(key, (conversion, []))[1].append(trial)
    conversions = [conversion for conversion, _ in programs.values()]
    models = compile_all(conversions, checked=False) if conversions else []
    for compiled, (_, sharing) in zip(models, programs.values()):
        for trial in sharing:
            trial.stage, trial.reason = _first_problem(trial.sample, compiled) or (None, "")
    return [trial for trial in trials if trial.stage]


def _weights(conversion):
    file = io.BytesIO()
    conversion.weights()(file)
    return file.getvalue()


def _first_problem(sample, compiled):
    cases = (
        Case(sample.name, sample.model, feed, expected=wanted) for feed, wanted in zip(sample.feeds, sample.expected)
    )
    return next(filter(None, (problem_of(case, compiled) for case in cases)), None)
