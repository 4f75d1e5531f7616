"""The Rust that pyburnonnx writes around a model: skeletons of files, and helper functions."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

_environment = Environment(
    loader=PackageLoader(__name__, "."),
    undefined=StrictUndefined,
    keep_trailing_newline=True,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(template: str, /, **context: Any) -> str:
    return _environment.get_template(template).render(context)
