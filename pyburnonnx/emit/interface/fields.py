"""The fields of `Inputs`, `Outputs` and `State`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pyburnonnx.errors import printable
from pyburnonnx.ir.graph import Argument
from pyburnonnx.ir.program import Port, Program
from pyburnonnx.names import KEYWORDS, Unique, identifier
from pyburnonnx.targets import literals
from pyburnonnx.targets.target import Target

RUST_KEYWORDS = KEYWORDS - {"device", "i", "foo", "baz", "quux"}
LONGEST_TEXT = 100  # characters of a model's text in a comment


@dataclass(frozen=True)
class Field:
    owner: str  # the variable that holds its struct
    name: str
    type: str
    port: Port
    value: Argument  # the parameter or the result of `forward`

    @property
    def place(self) -> str:
        return f"{self.owner}.{self.name}"

    @property
    def label(self) -> str:
        """The model's name for it, as a literal."""
        return literals.string(self.port.name)

    @property
    def summary(self) -> str:
        own_name = "" if self.port.name == self.name else f"`{plain(self.port.name)}`: "
        return f"{own_name}`{plain(str(self.port))}`"


class Fields:
    """Each is by the position of its parameter or result in `forward`."""

    def __init__(self, program: Program, target: Target) -> None:
        def fields(owner: str, ports: Sequence[Port], values: Sequence[Argument], chosen: set[int]) -> dict[int, Field]:
            names = _names({k: ports[k].name for k in sorted(chosen)})
            return {k: Field(owner, name, target.type_of(values[k]), ports[k], values[k]) for k, name in names.items()}

        state, body = program.state, program.body
        in_state = {x.input for x in state.values}
        given = set(range(len(program.inputs))) - in_state - {state.switch}
        returned = set(range(len(program.outputs))) - {x.output for x in state.values}
        self.inputs = fields("inputs", program.inputs, body.parameters, given)
        self.state = fields("state", program.inputs, body.parameters, in_state)
        self.outputs = fields("outputs", program.outputs, body.results, returned)
        self.parameters = self.inputs | self.state


def _names(texts: Mapping[int, str]) -> dict[int, str]:
    """A name that is already in snake case stays as it is, whatever comes before it."""
    kept = {text: k for k, text in texts.items() if snake_case(text) == text}
    unique = Unique(kept)
    return {k: text if kept.get(text) == k else unique(snake_case(text)) for k, text in texts.items()}


def snake_case(text: str) -> str:
    """`text` as an identifier that starts with a letter and is no keyword."""
    name = identifier(text)
    if name in RUST_KEYWORDS:
        return f"{name}_"
    return name if name[:1].isalpha() else f"x{name}"


def plain(text: str) -> str:
    """Text from a model, safe between backticks in a comment."""
    return re.sub(r"[^\w ,.*+?/:\[\]-]", "_", printable(text), flags=re.ASCII)[:LONGEST_TEXT]
