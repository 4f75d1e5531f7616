"""The arithmetic and the memory of one call, in terms of the inputs' sizes."""

import math
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from pyburnonnx.errors import InvalidModelError, UnsupportedModelError
from pyburnonnx.frontend.load import Model
from pyburnonnx.ir import layers, ops
from pyburnonnx.ir.control import Dims
from pyburnonnx.ir.graph import Node
from pyburnonnx.ir.program import Program
from pyburnonnx.ir.scalars import Calculate, Dim, Scalar, Size, polynomial, product, terms
from pyburnonnx.ir.values import Tensor
from pyburnonnx.passes.pipeline import optimise
from pyburnonnx.settings import Settings
from pyburnonnx.trace.program import trace
from pyburnonnx.workbench.memory import peak_bytes


@dataclass
class Costs:
    multiply_adds: str
    peak_bytes: str


def costs_of(model: Model, program: Program, settings: Settings) -> Costs:
    """`program` is the model's under `settings`, before it is split into modules.

    A conversion only checks the sizes that `dims` fixes, but it computes with those of `shapes`.
    """
    if settings.dims:
        fixed = replace(settings, dims={}, shapes={**settings.shapes, **{x.name: x.shape for x in program.inputs}})
        with suppress(InvalidModelError, UnsupportedModelError):  # the sizes may be wrong for a branch
            program = trace(model, fixed)
            optimise(program.body, fixed)
    restated = _in_first_names()
    multiply_adds = restated(polynomial(term for node in program.body.walk() for term in terms(_multiply_adds(node))))
    return Costs(_readable(multiply_adds), _readable(peak_bytes(program.body, restated)))


def _in_first_names() -> Callable[[Dim], Dim]:
    """A size may have several variables: one for each input that has it, and one for each time that it is measured."""
    known: dict[Scalar, Dim] = {}

    def substituted(dim: Dim) -> Dim:
        parts = (product(known[x] for x in monomial) * factor for monomial, factor in terms(dim))
        return polynomial(term for part in parts for term in terms(part))

    def restated(dim: Dim) -> Dim:
        pending = _variables(dim)
        while pending:
            sources = _sources(x := pending[-1])
            if unknown := [y for source in sources for y in _variables(source) if y not in known]:
                pending += unknown
            else:
                values = set(map(substituted, sources))
                known[pending.pop()] = values.pop() if len(values) == 1 else Size.of(x.same_as)
        return substituted(dim)

    return restated


def _variables(dim: Dim) -> list[Scalar]:
    return [x for monomial, _ in terms(dim) for x in monomial]


def _sources(x: Scalar) -> list[Dim]:
    """Earlier sizes, which `x` equals if they are all equal."""
    match x.producer:
        case Node(op=Dims(tensor), outputs=sizes):
            sources = [dim for size, dim in zip(sizes, tensor.shape) if size is x]
        case Node(op=Calculate("broadcast", (Size() as a, Size() as b))):
            sources = [a, b]
        case _:
            return []
    return sources if all(y.serial < x.serial for dim in sources for y in _variables(dim)) else []


def _multiply_adds(node: Node) -> Dim:
    if not (node.outputs and isinstance(output := node.outputs[0], Tensor)):
        return 0
    match node.op:
        case layers.Linear(x) | ops.MatMul(x) | ops.IntegerLinear(x) | ops.QuantizedLinear(x) | ops.PackedLinear(x):
            return output.size * x.shape[-1]
        case layers.Conv(_, weight):
            return output.size * product(weight.shape[1:])
        case layers.ConvTranspose(x, weight):
            return x.size * product(weight.shape[1:])
        case ops.Attention(query, key):
            return (query.size + output.size) * key.shape[2]
    return 0


def _readable(count: Dim) -> str:
    """Terms in sizes that have no name, such as those of a strided image, are summed up as one."""
    if not isinstance(count, Size):
        return abbreviated(count)
    named, spellings = Counter[str](), dict[tuple[str, ...], str]()
    for monomial, factor in count.terms:
        names = [f" * {scalar.hint or '?'}" for scalar in monomial]
        named[spellings.setdefault(tuple(sorted(names)), "".join(names))] += factor
    shown = [abbreviated(factor) + sizes for sizes, factor in named.items() if "?" not in sizes]
    if not shown:
        return "depends on the run; --dim may settle it"
    return " + ".join(shown + ["more that depends on the run"] * (len(shown) < len(named))).replace("+ -", "- ")


def abbreviated(count: int) -> str:
    group = min(int(math.log10(max(abs(count), 1))) // 3, 4)
    return f"{count / 1000**group:.3g}{' kMGT'[group]}".replace("1e+03", "1000").strip()
