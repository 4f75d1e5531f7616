"""The sizes of inputs that the configuration files of an export give."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from onnx import ModelProto

from pyburnonnx.frontend.load import ModelSource
from pyburnonnx.frontend.sources import export_folders
from pyburnonnx.ir.program import Port

FILES = ("config.json", "preprocessor_config.json")  # the later wins
IMAGE_SIZES = ("crop_size", "size", "image_size", "sample_size")
# For inputs as transformers names them, the setting that gives each axis after the batch.
AXES = {
    "pixel_values": ("num_channels", "height", "width"),
    "input_features": ("feature_size", "nb_max_frames"),
    "input_values": ("sampling_rate",),
}
LENGTHS = ("height", "width", "sampling_rate")  # which a model need not keep to


class Configuration:
    def __init__(self, source: ModelSource) -> None:
        """A file that is missing or unreadable gives no sizes, since the model works without it."""
        settings: dict[str, Any] = {}
        if not isinstance(source, ModelProto):
            for file in (x / name for x in export_folders(Path(source).absolute().parent) for name in FILES):
                with suppress(OSError, ValueError, TypeError, RecursionError):
                    settings |= json.loads(file.read_bytes())
        sides = next(filter(None, (_sides(settings.get(name)) for name in IMAGE_SIZES)), [])
        settings |= zip(("height", "width"), sides)
        self._sizes = {name: size for name, size in settings.items() if _is_size(size)}

    def size(self, port: Port, axis: int, with_lengths: bool) -> int | None:
        """An axis may also be named after a setting."""
        settings = AXES.get(port.name, ())
        by_place = settings[axis - 1] if axis and len(port.shape) == len(settings) + 1 else None
        name = next((name for name in (str(port.shape[axis]), by_place) if name in self._sizes), None)
        return self._sizes[name] if name and (with_lengths or name not in LENGTHS) else None


def _sides(size: object) -> list[int]:
    """The height and the width, from one number, two, or a table."""
    if isinstance(size, dict):
        size = size.get("shortest_edge") or [size.get("height"), size.get("width")]
    sides: list[Any] = size if isinstance(size, list) else [size, size]
    return sides if len(sides) == 2 and all(map(_is_size, sides)) else []


def _is_size(size: object) -> bool:
    return type(size) is int and 0 < size < 2**31
