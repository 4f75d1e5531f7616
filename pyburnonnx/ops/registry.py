"""Operators register here. Inputs are a function's positional parameters, and attributes its keyword parameters."""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import UnionType
from typing import Any, Protocol, TypeAlias, TypeVar, Union, get_args, get_origin, get_type_hints, overload

from pyburnonnx.algebra.pointwise import cast, widened
from pyburnonnx.algebra.ranks import WithKeptAxes
from pyburnonnx.errors import Refusal, quoted
from pyburnonnx.ir.dtypes import F32
from pyburnonnx.ir.values import AnyValue, Constant, Value

MICROSOFT = "com.microsoft"
ML = "ai.onnx.ml"
Function = TypeVar("Function", bound=Callable[..., object])
T = TypeVar("T")
Values: TypeAlias = list[AnyValue | None]  # a node's inputs or outputs; None for one that is left out


class Subgraph(Protocol):
    """A graph attribute. Calling it traces the graph on these inputs."""

    def __call__(self, *inputs: AnyValue | WithKeptAxes) -> list[Any]: ...


@dataclass(frozen=True)
class Site:
    """What an operator with a keyword parameter named `site` learns about its node."""

    outputs: list[str]
    opset: int


@dataclass(frozen=True)
class Attribute:
    type: object
    required: bool


def _is_of(value: object, hint: object) -> bool:
    if get_origin(hint) in (Union, UnionType):
        return any(_is_of(value, option) for option in get_args(hint))
    if get_origin(hint) is list and isinstance(value, list):
        return all(_is_of(item, get_args(hint)[0]) for item in value)
    kind = get_origin(hint) or hint
    return not isinstance(kind, type) or isinstance(value, kind)


@dataclass(frozen=True)
class Operator:
    function: Callable[..., Any]
    precise: bool  # half precision is computed in f32
    large: Collection[str] = ()  # the inputs that it widens by itself, after it has chosen or joined their parts

    @cached_property
    def parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function).parameters.values())

    @cached_property
    def attributes(self) -> dict[str, Attribute]:
        """The keyword parameters, and the keys of an unpacked `TypedDict`."""
        attributes = {}
        for p in self.parameters:
            if p.kind is p.KEYWORD_ONLY and p.name != "site":
                attributes[p.name] = Attribute(p.annotation, required=p.default is p.empty)
            elif p.kind is p.VAR_KEYWORD and p.annotation is not object:
                (group,) = get_args(p.annotation)
                hints = get_type_hints(group).items()
                attributes |= {name: Attribute(hint, name in group.__required_keys__) for name, hint in hints}
        return attributes

    def check(self, attributes: Collection[str]) -> None:
        """Refuse an attribute that the function would not look at, and the lack of one that it needs."""
        takes_all = any(p.kind is p.VAR_KEYWORD and p.annotation is object for p in self.parameters)
        for name in attributes:
            if name not in self.attributes and not takes_all:
                raise Refusal(f"attribute {quoted(name)} is not known; remove it, or supply a custom operator")
        for name, attribute in self.attributes.items():
            if attribute.required and name not in attributes:
                raise Refusal(f"attribute {quoted(name)} is missing, so the model is invalid")

    def misfits(self, inputs: Values, attributes: Mapping[str, object]) -> Iterator[str]:
        """The ways in which a node's inputs and attributes are not what the function's signature asks for."""
        positional = [p for p in self.parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        if len(inputs) > len(positional) and not any(p.kind is p.VAR_POSITIONAL for p in self.parameters):
            yield f"it has {len(inputs)} inputs where at most {len(positional)} are known"
        for k, p in enumerate(positional):
            x = inputs[k] if k < len(inputs) else None
            if x is None and p.default is p.empty and not _is_of(x, p.annotation):
                yield f"its input {k} is missing"
            elif x is not None and p.annotation in (Value, Value | None) and not isinstance(x, Value):
                yield f"its input {k} is not a tensor"
        for name, value in attributes.items():
            if self.attributes[name].type is not Subgraph and not _is_of(value, self.attributes[name].type):
                yield f"attribute {quoted(name)} has the wrong type"

    def _widened(self, x: Value, position: int) -> Value:
        """Keys depend on this: a small constant is stored in f32."""
        is_large = any(p.name in self.large for p in self.parameters[position : position + 1])
        wide = widened(x)
        return x if is_large and not isinstance(wide, Constant) else wide

    def __call__(self, inputs: Values, attributes: Mapping[str, object], site: Site) -> Values:
        while inputs and inputs[-1] is None:
            inputs.pop()
        half = next((x.dtype for x in inputs if isinstance(x, Value) and x.dtype.is_half and self.precise), None)
        if half:
            inputs = [self._widened(x, k) if isinstance(x, Value) else x for k, x in enumerate(inputs)]
        if any(p.name == "site" for p in self.parameters):
            attributes = {**attributes, "site": site}
        result = self.function(*inputs, **attributes)
        results = result if isinstance(result, list | tuple) else [result]
        if any(site.outputs[len(results) :]):
            raise Refusal(f"it has {len(site.outputs)} outputs, of which only {len(results)} can be computed")
        # An output that is a function is computed only if the node has it.
        outputs = [(x() if callable(x) else x) if name else None for x, name in zip(results, site.outputs)]
        return [cast(x, half) if half and x is not None and x.dtype is F32 else x for x in outputs]


OPERATORS: dict[tuple[str, str], Operator] = {}


def operator(
    *names: str, domain: str = "", precise: bool = False, large: Collection[str] = ()
) -> Callable[[Function], Function]:
    """Register a function as these operators. If `precise`, it computes half precision in f32.

    The inputs named in `large`, such as a cache, then reach it as they are, so that no call casts all of them.
    """

    def register(function: Function) -> Function:
        OPERATORS.update({(domain, name): Operator(function, precise, large) for name in names})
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
