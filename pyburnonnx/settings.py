"""What a user can choose about a conversion."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from importlib.metadata import version
from pathlib import Path

VERSION = version("pyburnonnx")
WEIGHTS_LAYOUT = 2  # a change to the keys in a weights file, their shapes or their meaning takes a new number


class LoadStrategy(StrEnum):
    """Which constructors the generated `Model` has for loading its weights."""

    FILE = File = "file"
    EMBEDDED = Embedded = "embedded"
    BYTES = Bytes = "bytes"
    NONE = "none"


class BurnVersion(StrEnum):
    V0_22 = "0.22"
    V0_21 = "0.21"


class WeightType(StrEnum):
    """How the weights file holds f32 weights. They are f32 again once loaded."""

    F32 = "f32"
    F16 = "f16"
    BF16 = "bf16"


class Backend(StrEnum):
    FLEX = "flex"
    WGPU = "wgpu"
    VULKAN = "vulkan"
    CUDA = "cuda"
    METAL = "metal"


@dataclass(frozen=True)
class CustomOp:
    """A Rust function that stands for an operator."""

    op: str
    function: str  # its path, as the generated file can call it
    domain: str | None = None  # any, by default
    node: str | None = None  # the name of the only node that it replaces
    outputs: tuple[str, ...] = ()  # such as "float32:2"; by default those of the built-in operator or the first input


@dataclass(frozen=True)
class Settings:
    burn: BurnVersion = BurnVersion.V0_22
    load_strategy: LoadStrategy = LoadStrategy.FILE
    simplify: bool = True
    partition: bool = True
    development: bool = False
    kernels: bool = False
    weights: WeightType = WeightType.F32
    custom_ops: tuple[CustomOp, ...] = ()
    includes: tuple[Path, ...] = ()  # Rust files whose text joins the generated file
    dims: Mapping[str, int] = field(default_factory=dict)  # named sizes of inputs that are fixed
    shapes: Mapping[str, tuple[int | str, ...]] = field(default_factory=dict)  # shapes that replace declared ones
    state: Mapping[str, str] = field(default_factory=dict)  # for an input, the output that comes back as it
