"""The order of the passes."""

from pyburnonnx.ir.graph import Block
from pyburnonnx.passes.dead_code import remove_dead_code
from pyburnonnx.settings import Settings


def optimise(body: Block, settings: Settings) -> None:
    remove_dead_code(body)
