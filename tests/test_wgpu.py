"""What wgpu lacks or is slow at, with Burn's fusion and autotune. Mesa's software driver is enough."""

from dataclasses import replace

import pytest

from pyburnonnx.ir.dtypes import F16
from pyburnonnx.parity.compare import Tolerance
from pyburnonnx.settings import Backend
from tests import test_integers, test_microsoft_attention, test_narrow_integers, test_narrow_kernels
from tests.support.batch import agreement_test
from tests.support.models import Case, normal

pytestmark = pytest.mark.platforms

QUANTISED = [*test_integers.CASES[1::2], Case("4-bit", test_narrow_kernels.products(0, 0), {"x0": normal(3, 32)})]
PLAIN = [replace(case, name=f"{case.name}-plain", settings={}) for case in QUANTISED]
GROUPED = [case for case in test_microsoft_attention.CASES if case.name.startswith("GroupQueryAttention")]
test_equals_onnxruntime = agreement_test(
    [*test_narrow_integers.CASES, *QUANTISED, *PLAIN, *GROUPED[::5]], backend=Backend.WGPU
)
test_half_precision_agrees = agreement_test(test_narrow_kernels.HALVES[::3], Tolerance.of(F16), Backend.WGPU)
