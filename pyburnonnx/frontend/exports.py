"""Chooses the graphs in a folder that optimum or onnxruntime-genai wrote. Paths are relative to it, with slashes."""

import json
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import PurePosixPath

from pyburnonnx.errors import InvalidModelError, quoted

GENAI_CONFIG = "genai_config.json"
# A word in the name of a quantised or optimised copy of a graph. Each group is a number of bits.
PRECISION = re.compile(
    r"""(?<![a-z0-9])(?:
        (?:fp|bf|b?float|f(?=16|32))(\d\d?)(?:e\dm\d[a-z]*)? | (?:q?u?int|q|bnb|nf|mxfp|nvfp)(\d\d?)(?:b?fp?\d\d)?
        | w(\d)a\d\d? | (\d)bits? | (?P<quantised>quant(?:i[sz]ed)?) | (?P<optimised>(?-i:O[1-4])|optimi[sz]ed|opt$)
    )(?![a-z0-9])""",
    re.IGNORECASE | re.VERBOSE,
)
# Any word after a precision says how the copy was made, unless it names a part of a model. Before it, these do.
METHODS = re.compile(r"(?:[_.-](?:no_[a-z]+|dynamic|static|qdq|awq|gptq|hqq|rtn|mixed))*[_.-]?$", re.IGNORECASE)
PARTS = re.compile(r"[_.-](?:encoder|decoder|joiner|merged|with_past|text|vision|audio|model)(?![a-z0-9])")
MOST_NAMED = 8


def graphs_among(files: Collection[str], read: Callable[[str], bytes]) -> list[str]:
    """One precision of each graph that the model needs. `read` gives the contents of a file."""
    if GENAI_CONFIG in files:
        return _named_by_config(read(GENAI_CONFIG), files)
    models = sorted(file for file in files if file.endswith(".onnx"))
    # The last is for a pipeline of diffusers, which has a folder for each part.
    for pattern in (r"[^/]+", r"onnx/[^/]+", r"[^/]+/model[^/]*" if "model_index.json" in files else ""):
        if found := [file for file in models if re.fullmatch(pattern, file)]:
            return _without_parts_of_merged(_one_precision(found))
    if models:
        raise InvalidModelError(f"its models are in other folders; choose among {listed(models)}")
    weights_only = any(file.endswith((".safetensors", ".bin")) for file in files)
    raise InvalidModelError("it holds no .onnx file" + "; export the model with optimum-onnx" * weights_only)


def listed(files: list[str]) -> str:
    """The first few, for a message."""
    more = f" and {len(files) - MOST_NAMED} more" if len(files) > MOST_NAMED else ""
    return ", ".join(map(quoted, files[:MOST_NAMED])) + more


def _named_by_config(config: bytes, files: Collection[str]) -> list[str]:
    try:
        names = [PurePosixPath(name).as_posix() for name in _file_names(json.loads(config))]
    except (ValueError, RecursionError) as error:
        raise InvalidModelError(f"its {GENAI_CONFIG} is not valid JSON") from error
    if not names:
        raise InvalidModelError(f"its {GENAI_CONFIG} names no .onnx file")
    for name in (name for name in names if name not in files):
        raise InvalidModelError(f"its {GENAI_CONFIG} names {quoted(name)}, which is not in the folder")
    return sorted(set(names))


def _file_names(entry: object) -> Iterator[str]:
    if isinstance(entry, dict):
        if isinstance(name := entry.get("filename"), str) and name.endswith(".onnx"):
            yield name
        entry = list(entry.values())
    if isinstance(entry, list):
        for inner in entry:
            yield from _file_names(inner)


def _one_precision(files: list[str]) -> dict[str, str]:
    """The most exact file of each graph, by the graph's path without an ending."""
    chosen: dict[str, str] = {}
    for (*_, graph), file in sorted((_variant_of(file), file) for file in files):
        chosen.setdefault(graph, file)
    return chosen


def _variant_of(file: str) -> tuple[float, bool, str]:
    """What it loses in exactness, whether it was made in an unusual way, and its graph."""
    folder, slash, stem = file.removesuffix(".onnx").rpartition("/")
    if not (words := list(PRECISION.finditer(stem))):
        return 0, False, folder + slash + stem
    before, after = stem[: words[0].start()], stem[words[0].end() :]
    name = METHODS.sub("", before, count=1)
    graph = name + "".join(PARTS.findall(after)) if name else PRECISION.sub("", after).strip("_.-")
    return max(map(_loss, words)), len(before) > len(name) + 1, folder + slash + graph


def _loss(word: re.Match[str]) -> float:
    """An optimised copy ranks after 32 bits, and one that does not tell how it is quantised just before 8."""
    bits = 31 if word["optimised"] else 9 if word["quantised"] else int(word[word.lastindex or 0])
    return 1 / (bits + 1)


def _without_parts_of_merged(files: dict[str, str]) -> list[str]:
    """A merged decoder does the work of the decoders with and without a cache."""
    replaced: set[str] = set()
    for merged in (graph for graph in files if graph.endswith("decoder_model_merged")):
        folder = merged.removesuffix("decoder_model_merged")
        replaced |= {folder + name for name in ("decoder_model", "decoder_with_past_model", "model")}
    return sorted(file for graph, file in files.items() if graph not in replaced)
