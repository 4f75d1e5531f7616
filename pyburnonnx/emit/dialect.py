"""Every difference between the versions of Burn. Operators and helpers are written for 0.22."""

import re
from typing import Any

from pyburnonnx.emit.support import Library, library
from pyburnonnx.errors import UsageError
from pyburnonnx.ir.dtypes import BOOL, F32
from pyburnonnx.ir.graph import Block, Node
from pyburnonnx.ir.scalars import bounds
from pyburnonnx.ir.values import Tensor
from pyburnonnx.settings import BurnVersion, Settings


class Dialect:
    """Burn 0.22."""

    generic = False  # whether types take the backend as a parameter

    @property
    def library(self) -> Library:
        return library("helpers")

    def adapt(self, body: Block) -> None:
        """Respell the calls that this version spells otherwise."""

    def translate(self, code: str) -> str:
        return code

    def helper(self, code: str) -> str:
        return code


class Burn21(Dialect):
    """`Tensor<B, D>`. What it lacks is made up for by the helpers in the folder of its name."""

    generic = True
    REPLACEMENTS = (
        (r"\b(Tensor(?:::)?<)(?!B,)", r"\1B, "),
        (r"(?<!::)\bDevice::default\(\)", "Default::default()"),
        (r"(?<!::)\bDevice\b(?! =)", "B::Device"),
        (r"\b(TensorCreationOptions|Numeric)\b(?!<)", r"\1<B>"),
        (r"&(Linear|Conv[12]d)\b", r"&\1<B>"),
        (r"\bBasic\b", "BasicOps<B>"),
        (r"\bPackError\b", "BurnpackError"),
        (r"\.into_scalar::<", ".read_scalar::<"),
    )

    @property
    def library(self) -> Library:
        return library("helpers", "helpers/0.21")

    def adapt(self, body: Block) -> None:
        for node in body.walk():
            if respelt := self._respelt(node):
                node.template, node.args = respelt

    def _respelt(self, node: Node) -> tuple[str, tuple[Any, ...]] | None:
        match node.op:
            case "max_pool1d" | "max_pool2d" | "avg_pool1d" | "avg_pool2d":
                x, *geometry = node.args
                geometry = [part[0] for part in geometry] if node.op.endswith("1d") else geometry
                last = "{4}" if node.op.startswith("max") else "true"
                return f"{node.op}({{0}}, {{1}}, {{2}}, {{3}}, {last}, false)", (x, *geometry)
            case "conv":
                x, weight, bias, strides, pads, dilations, groups = node.args
                options = "PaddedConvOptions::asymmetric({}, {}, {}, {}, {})"
                template = f"conv{len(pads)}d({{}}, {{}}, {{:some}}, {options})"
                return template, (x, weight, bias, strides, *map(list, zip(*pads)), dilations, groups)
            case "read" | "unique_rows" if not node.template.startswith("{}"):
                return node.template.replace("::<", "::<B, "), node.args
            case "remainder" if isinstance(node.output, Tensor) and node.output.dtype.is_float:
                return "float_remainder({}, {})", node.args
            case "interpolate":
                options = node.template.removeprefix("interpolate({}, ").removesuffix(".with_output_size({}))")
                return f"interpolate({{}}, {{}}, {options})", node.args
            case "slice_dim" | "slice_axis" | "cat" | "join" if node.output.dtype.held_as not in (F32, BOOL):
                # An empty result would come back in the device's default type.
                if any(bounds(dim)[0] <= 0 for dim in node.output.shape):
                    return node.template + ".cast({dtype})", node.args
        return None

    def translate(self, code: str) -> str:
        def outside_strings(part: re.Match[str]) -> str:
            text = part[0]
            for pattern, replacement in () if text.startswith(('"', "//")) else self.REPLACEMENTS:
                text = re.sub(pattern, replacement, text)
            return text

        return re.sub(r'"(?:[^"\\]|\\.)*"|//.*|(?:[^"/]|/(?!/))+', outside_strings, code)

    def helper(self, code: str) -> str:
        translated = self.translate(code)
        if "B: Backend" in code or not re.search(r"\bB\b", translated):
            return translated
        return re.sub(
            r"^fn (\w+)(<?)", lambda f: f"fn {f[1]}<B: Backend{', ' if f[2] else '>'}", translated, flags=re.MULTILINE
        )


def dialect_of(settings: Settings) -> Dialect:
    if settings.burn is BurnVersion.V0_22:
        return Dialect()
    if settings.kernels:
        raise UsageError("the kernels need Burn 0.22; with Burn 0.21, leave them out")
    return Burn21()
