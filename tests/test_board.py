"""`examples/board`, on an emulated Cortex-M4."""

import pytest

from tests.support.cross import cross_cargo
from tests.support.models import ROOT


@pytest.mark.platforms
def test_the_board_prints_the_digit():
    """Its heap could not hold a copy of the weights."""
    done = cross_cargo(ROOT / "examples/board", "run", "--release", "-Zbuild-std=core,alloc")
    assert done.stdout.startswith("digit: 1\n") and "warning" not in done.stderr
    print(done.stdout)
