"""The types of the keyword arguments that the API's functions share."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias, TypedDict

from pyburnonnx.settings import CustomOp

Location: TypeAlias = str | os.PathLike[str]


class NamedSettings(TypedDict, total=False):
    """Each is named after a setter of `ModelGen`, or is a collection for a repeatable one. None is the default."""

    burn_version: str | float | None
    custom_ops: Iterable[CustomOp] | None
    development: bool | None
    dims: Mapping[str, int] | None
    includes: Iterable[Location] | None
    kernels: bool | None
    load_strategy: str | None
    partition: bool | None
    shapes: Mapping[str, Sequence[int | str]] | None
    simplify: bool | None
    state: Mapping[str, str] | None
    weights: str | None
    weights_layout: int | None
