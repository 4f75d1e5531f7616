"""The whole pipeline for one model."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pyburnonnx.emit import burnpack, dumps
from pyburnonnx.emit.source import Source
from pyburnonnx.files import Content
from pyburnonnx.frontend.load import Model, ModelSource, load
from pyburnonnx.ir.program import Program
from pyburnonnx.passes.pipeline import optimise, structure
from pyburnonnx.settings import Settings
from pyburnonnx.trace.program import trace


@dataclass
class Conversion:
    model: Model
    settings: Settings
    program: Program
    source: Source

    @property
    def stem(self) -> str:
        return Path(self.model.name).stem

    def files(self, folder: Path, stem: str | None = None) -> dict[Path, Content]:
        """What `convert` writes into `folder`."""
        stem = stem or self.stem
        weights = folder / f"{stem}.bpk"
        contents: dict[Path, Content] = {
            weights: partial(burnpack.write, weights=self.source.weights()),
            folder / f"{stem}.rs": self.source.text(self.model.name, weights.as_posix(), weights.name),
        }
        if self.settings.development:
            contents[folder / f"{stem}.onnx.txt"] = dumps.onnx_text(self.model.graph)
            contents[folder / f"{stem}.graph.txt"] = dumps.graph_text(self.program.body)
        return contents


def convert(source: ModelSource, settings: Settings) -> Conversion:
    model = load(source)
    program = trace(model, settings)
    optimise(program.body, settings)
    structure(program.body, settings)
    return Conversion(model, settings, program, Source(program, settings))
