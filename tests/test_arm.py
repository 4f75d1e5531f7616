"""The kernels and a generated crate on 64-bit Arm: run under qemu-user, and checked for macOS and Windows."""

import onnx
import pytest

import pyburnonnx
from tests import test_integers, test_narrow_kernels
from tests.support.cross import cross_cargo
from tests.support.models import ROOT
from tests.support.networks import convolutional, encoder

pytestmark = pytest.mark.platforms

MODELS = {
    "encoder": encoder().model,
    "images": convolutional().model,
    "integers": test_integers.CASES[0].model,
    "blocks": test_narrow_kernels.products(0, 0),
}
# Only the first has instructions for dot products.
each_processor = pytest.mark.parametrize("processor", ["neoverse-n1", "cortex-a72"])


def run_tests(folder, processor, *arguments):
    variables = {
        "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER": "aarch64-linux-gnu-gcc",
        "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER": f"qemu-aarch64 -L /usr/aarch64-linux-gnu -cpu {processor}",
        "CARGO_PROFILE_RELEASE_OPT_LEVEL": "0",
    }
    target = ["--target", "aarch64-unknown-linux-gnu", "-Zbuild-std"]
    # Its assembly for f16 builds only if it is inlined.
    gemm = ["--config", "profile.release.package.gemm-f16.opt-level=3"]
    return cross_cargo(folder, "test", "--release", *target, *gemm, *arguments, **variables).stdout


@pytest.fixture(scope="module")
def crate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("arm")
    for name, model in MODELS.items():
        onnx.save(model, folder / f"{name}.onnx")
    pyburnonnx.crate(sorted(folder.glob("*.onnx")), folder / "on_arm")
    return folder / "on_arm"


@each_processor
def test_the_kernels_agree_with_burn(processor):
    assert "test result: ok" in run_tests(ROOT / "crates/kernels", processor, "--test", "against_burn")


@each_processor
def test_a_crate_gives_onnxruntimes_results(crate, processor):
    assert f"ok. {len(MODELS)} passed" in run_tests(crate, processor, "--tests")


@pytest.mark.parametrize("target", ["aarch64-apple-darwin", "x86_64-pc-windows-msvc"])
def test_a_crate_and_its_kernels_check(crate, target):
    assert "warning" not in cross_cargo(crate, "check", "--lib", "--target", target, "-Zbuild-std").stderr
