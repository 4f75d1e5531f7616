"""Operators register here. Inputs are a function's positional parameters, and attributes its keyword parameters."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, TypeAlias, TypeVar, overload

from pyburnonnx.algebra.pointwise import cast, widened
from pyburnonnx.errors import Refusal, quoted
from pyburnonnx.ir.dtypes import F32
from pyburnonnx.ir.values import AnyValue, Value

MICROSOFT = "com.microsoft"
ML = "ai.onnx.ml"
Function = TypeVar("Function", bound=Callable[..., object])
T = TypeVar("T")
Values: TypeAlias = list[AnyValue | None]  # a node's inputs or outputs; None for one that is left out


class Subgraph(Protocol):
    """A graph attribute. Calling it traces the graph on these inputs."""

    def __call__(self, *inputs: AnyValue) -> list[Any]: ...


@dataclass(frozen=True)
class Site:
    """What an operator with a keyword parameter named `site` learns about its node."""

    outputs: list[str]
    opset: int


@dataclass(frozen=True)
class Operator:
    function: Callable[..., Any]
    precise: bool  # half precision is computed in f32

    @cached_property
    def parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function).parameters.values())

    @cached_property
    def attributes(self) -> dict[str, bool]:
        """Whether each is required."""
        return {p.name: p.default is p.empty for p in self.parameters if p.kind is p.KEYWORD_ONLY}

    def check(self, attributes: Collection[str]) -> None:
        forwards = any(p.kind is p.VAR_KEYWORD for p in self.parameters)
        for name in attributes:
            if name == "site" or (name not in self.attributes and not forwards):
                raise Refusal(f"attribute {quoted(name)} is not known; remove it, or supply a custom operator")
        for name, required in self.attributes.items():
            if required and name not in attributes and name != "site":
                raise Refusal(f"attribute {quoted(name)} is missing, so the model is invalid")

    def __call__(self, inputs: Values, attributes: Mapping[str, object], site: Site) -> Values:
        while inputs and inputs[-1] is None:
            inputs.pop()
        half = next((x.dtype for x in inputs if isinstance(x, Value) and x.dtype.is_half and self.precise), None)
        if half:
            inputs = [widened(x) if isinstance(x, Value) else x for x in inputs]
        result = self.function(*inputs, **attributes, **({"site": site} if "site" in self.attributes else {}))
        results = result if isinstance(result, list | tuple) else [result]
        if any(site.outputs[len(results) :]):
            raise Refusal(f"it has {len(site.outputs)} outputs, of which only {len(results)} can be computed")
        # An output that is a function is computed only if the node has it.
        outputs = [(x() if callable(x) else x) if name else None for x, name in zip(results, site.outputs)]
        return [cast(x, half) if half and x is not None and x.dtype is F32 else x for x in outputs]


OPERATORS: dict[tuple[str, str], Operator] = {}


def operator(*names: str, domain: str = "", precise: bool = False) -> Callable[[Function], Function]:
    """Register a function as these operators. If `precise`, it computes half precision in f32."""

    def register(function: Function) -> Function:
        OPERATORS.update({(domain, name): Operator(function, precise) for name in names})
        return function

    return register


@overload
def one_of(attribute: str, value: object, choices: Mapping[Any, T]) -> T: ...
@overload
def one_of(attribute: str, value: T, choices: Collection[object]) -> T: ...
def one_of(attribute: str, value: object, choices: Collection[object]) -> object:
    """`value`, or what a mapping of choices gives for it."""
    if value not in choices:
        raise Refusal(f"{attribute} is {quoted(value)}, which is none of {', '.join(map(str, choices))}")
    return choices[value] if isinstance(choices, Mapping) else value
