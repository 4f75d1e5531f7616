"""Every difference between the versions of Burn. Operators write Burn 0.22."""

from pyburnonnx.emit.support import Library, library
from pyburnonnx.settings import BurnVersion


class Dialect:
    """Burn 0.22."""

    @property
    def library(self) -> Library:
        return library("helpers")

    def translate(self, code: str) -> str:
        return code


def dialect_of(version: BurnVersion) -> Dialect:
    return Dialect()
