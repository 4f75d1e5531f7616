"""The Rust that pyburnonnx writes around a model: skeletons of files, and helper functions."""

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

_environment = Environment(
    loader=PackageLoader(__name__, "."),
    autoescape=select_autoescape(["html.j2"], default_for_string=False),
    extensions=["jinja2.ext.do"],
    undefined=StrictUndefined,
    keep_trailing_newline=True,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(template: str, /, **context: object) -> str:
    return _environment.get_template(template).render(context)
