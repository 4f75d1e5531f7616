"""What a user can choose about a conversion."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from importlib.metadata import version

VERSION = version("pyburnonnx")


class LoadStrategy(StrEnum):
    """Which constructors the generated `Model` has for loading its weights."""

    FILE = File = "file"
    EMBEDDED = Embedded = "embedded"
    BYTES = Bytes = "bytes"
    NONE = "none"


class BurnVersion(StrEnum):
    V0_22 = "0.22"
    V0_21 = "0.21"


@dataclass(frozen=True)
class Settings:
    burn: BurnVersion = BurnVersion.V0_22
    load_strategy: LoadStrategy = LoadStrategy.FILE
    simplify: bool = True
    partition: bool = True
    development: bool = False
    dims: Mapping[str, int] = field(default_factory=dict)  # named sizes of inputs that are fixed
    shapes: Mapping[str, tuple[int | str, ...]] = field(default_factory=dict)  # shapes that replace declared ones
