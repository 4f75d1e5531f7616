"""Compiles ONNX models to readable Rust for the Burn framework."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from pyburnonnx.errors import (
    Blocker,
    BuildError,
    InputError,
    InternalError,
    InvalidModelError,
    MigrationError,
    ModelPanicError,
    OutputError,
    PyBurnOnnxError,
    ReferenceRunError,
    UnsupportedModelError,
    UsageError,
)
from pyburnonnx.settings import VERSION, BurnVersion, CustomOp, LoadStrategy

if TYPE_CHECKING:
    from pyburnonnx.api import bench, compile, crate, inspect, migrate, update, verify
    from pyburnonnx.modelgen import ModelGen
    from pyburnonnx.parity.compiled import CompiledModel

# Before either library is imported. They would report on this machine and on how they are used.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

__version__ = VERSION
__all__ = [
    "Blocker",
    "BuildError",
    "BurnVersion",
    "CompiledModel",
    "CustomOp",
    "InputError",
    "InternalError",
    "InvalidModelError",
    "LoadStrategy",
    "MigrationError",
    "ModelGen",
    "ModelPanicError",
    "OutputError",
    "PyBurnOnnxError",
    "ReferenceRunError",
    "UnsupportedModelError",
    "UsageError",
    "bench",
    "compile",
    "crate",
    "inspect",
    "migrate",
    "update",
    "verify",
]

# Imported on first use, so that `pyburnonnx --help` does not wait for onnx.
_LAZY = {
    "ModelGen": "modelgen",
    "CompiledModel": "parity.compiled",
    "compile": "api",
    "verify": "api",
    "inspect": "api",
    "migrate": "api",
    "bench": "api",
    "crate": "api",
    "update": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
