"""A model's metadata and its fixed sizes, as constants."""

import ast
import json
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from pyburnonnx.emit.interface.fields import Field, plain, snake_case
from pyburnonnx.names import Unique
from pyburnonnx.targets import literals

LABEL_KEYS = {"labels", "names", "classes", "class_names", "class_labels", "id2label"}
LONGEST_VALUE = 2**20  # characters; a longer one is a file that travels with the model
# Exporters record who made a model and where. That must not reach the user's source, or the program.
PERSONAL_KEY = re.compile(
    r"(?:^|_)(?:authors?|by|contact|contributors?|copyright|creators?|e?mail|maintainers?|owners?|user(?:name)?"
    r"|cwd|dir|directory|file_?(?:name|path)?|folder|host(?:name)?|path)s?(?:_|$)"
)
PERSONAL_TEXT = re.compile(
    r"""
      (?<![^\s"'=:,(\[]) (?: (?:~\w*|\.\.?|file://)?/[\w.-]+/\w | ~/\w | [A-Z]:[/\\]+\w\w | \\{2,4}[\w.-]{3,}\\+\w\w )
    | \w[/\\]{1,2}[\w-]+\.(?:bin|ckpt|csv|h5|json|nemo|onnx|pb|pkl|pth?|py|safetensors|txt|ya?ml)\b  # a relative path
    | \w@[\w-]+\.[a-z]{2}                                          # an email address
    | \b(?:author|maintainer|user(?:name)?)s?["']?[ ]?[:=][ ]?["']  # an entry of a table
    """,
    re.IGNORECASE | re.VERBOSE,
)


@dataclass(frozen=True)
class Constant:
    name: str
    type: str
    value: str
    doc: str


def constants(metadata: Mapping[str, str], dims: Mapping[str, int], fields: Iterable[Field]) -> list[Constant]:
    found = [_entry(key, x) for key, x in metadata.items() if len(x) <= LONGEST_VALUE and not _is_personal(key, x)]
    labels = [x for x in found if x.name in LABEL_KEYS and x.type == "&[&str]"]
    if labels and all(x.name != "labels" for x in found):
        found.append(replace(labels[0], name="labels", value=labels[0].name.upper()))
    found += [Constant(snake_case(x), "usize", str(n), f"The size `{plain(x)}`.") for x, n in dims.items()]
    found += [constant for field in fields for constant in _sizes(field)]
    unique = Unique(())
    return [replace(x, name=unique(x.name.upper())) for x in found]


def _is_personal(key: str, text: str) -> bool:
    is_number = re.fullmatch(r"-?[0-9.]+", text)
    return bool((PERSONAL_KEY.search(snake_case(key)) and not is_number) or any(map(PERSONAL_TEXT.search, (key, text))))


def _entry(key: str, text: str) -> Constant:
    name = snake_case(key).rstrip("_")
    return Constant(name, *_typed(text, name in LABEL_KEYS), f"`{plain(key)}` in the model's metadata.")


def _typed(text: str, is_labels: bool) -> tuple[str, str]:
    """A type and a literal. Text is a number only if the number is written the same."""
    if re.fullmatch(r"0|[1-9][0-9]{0,8}", text):
        return "usize", text
    if re.fullmatch(r"-?[1-9][0-9]{0,17}", text):
        return "i64", text
    if re.fullmatch(r"-?(0|[1-9][0-9]{0,8})\.[0-9]{1,17}", text) and repr(float(text)) == text:
        return "f64", text
    texts = _listed(text)
    if texts is None and is_labels and text and not text.lstrip().startswith(("[", "{")):
        texts = [label.strip() for label in (text.splitlines() if "\n" in text.strip() else text.split(","))]
    if texts is None:
        return "&str", literals.string(text)
    return "&[&str]", f"&[{', '.join(map(literals.string, texts))}]"


def _listed(text: str) -> list[str] | None:
    """The items of a list of strings, or of a map from 0, 1, 2... to strings, as Python or JSON writes it."""
    if not text.lstrip().startswith(("[", "{")):
        return None
    try:
        value = _parsed(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return None
    if isinstance(value, dict):
        by_number = {str(key): item for key, item in value.items()}
        value = [by_number.get(str(k)) for k in range(len(value))]
    if not isinstance(value, list) or not value or not all(map(_is_text, value)):
        return None
    return value


def _parsed(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(text.strip())


def _is_text(item: object) -> bool:
    """An escape can spell half of a surrogate pair, which no Rust string holds."""
    return isinstance(item, str) and not re.search(r"[\ud800-\udfff]", item)


def _sizes(field: Field) -> Iterator[Constant]:
    shape, stem = field.port.shape, field.name.rstrip("_")
    if shape and all(isinstance(dim, int) for dim in shape):
        yield Constant(f"{stem}_shape", f"[usize; {len(shape)}]", str(list(shape)), f"The shape of `{field.name}`.")
        return
    for axis, dim in enumerate(shape):
        if isinstance(dim, int):
            yield Constant(f"{stem}_dim_{axis}", "usize", str(dim), f"The size of axis {axis} of `{field.name}`.")
