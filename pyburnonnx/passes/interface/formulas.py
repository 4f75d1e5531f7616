"""Restates a program's integers and truths in terms of its inputs alone."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pyburnonnx.ir import sizes
from pyburnonnx.ir.control import Dims, If
from pyburnonnx.ir.dtypes import BOOL, I64, DType
from pyburnonnx.ir.graph import Argument, Node, Variable
from pyburnonnx.ir.limits import Comparison, Definition, Formula, Function, Given, Limits, Measured
from pyburnonnx.ir.ops import Helper
from pyburnonnx.ir.program import Program
from pyburnonnx.ir.scalars import Calculate, Dim, Native, Scalar, Size, polynomial, product, terms
from pyburnonnx.ir.values import Tensor
from pyburnonnx.passes.interface.growth import growths

Numbers: TypeAlias = NDArray[np.int64]

MOST_STEPS = 200  # of one formula, with all that it uses
MOST_TERMS = 16


class Unknown(Exception):
    """Only running the model can tell."""


class Formulas:
    """Nodes must be shown to it in order."""

    def __init__(self, program: Program, limits: Limits, same: Mapping[Measured, Measured]) -> None:
        """`same` gives for some axes of inputs an earlier one of the same size."""
        self.definitions = limits.definitions
        self._values: dict[Variable, Dim] = {}
        self._scalars: dict[Definition, Scalar] = {}
        self._steps: dict[Scalar, frozenset[Scalar]] = {}
        self._inputs = {x: k for k, x in enumerate(program.body.parameters)}
        self._switch = program.state.switch
        self._measure(program, limits, same)
        caches = (x for x in program.state.values if x.growing_axis is not None)
        self._past = next((limits.shapes[x.input][x.growing_axis or 0] for x in caches), 0)
        for x in self._inputs:
            if isinstance(x, Scalar) and _is_exact(x.dtype):
                self._values[x] = self._element(x, 0)

    def _measure(self, program: Program, limits: Limits, same: Mapping[Measured, Measured]) -> None:
        """Axes that `forward` compares share a variable, and so do those of caches that are alike."""
        lengths, first = _cache_lengths(program), dict[Hashable, Measured]()
        carried = {x.input for x in program.state.values}
        for x, k in sorted(self._inputs.items(), key=lambda pair: pair[1] in carried):
            if not isinstance(x, Tensor):
                continue
            for axis, (dim, declared) in enumerate(zip(x.shape, program.inputs[k].shape)):
                own = dim.scalar if isinstance(dim, Size) else None
                if own and isinstance(declared, int):
                    self._values[own] = declared
                elif own:
                    place = first.setdefault(lengths.get(own.same_as, own.same_as), Measured(k, axis))
                    self._values[own] = self._defined(same.get(place, place), own.hint)
            limits.shapes[k] = tuple(map(self.of, x.shape))

    def of(self, x: Argument) -> Dim:
        """`x` in the variables of the limits. Raises `Unknown`."""
        match x:
            case Native(element, dtype) if _is_exact(dtype):
                return self.of(element)
            case Scalar() if x in self._values:
                return self._values[x]
            case Size():
                products = (product(map(self.of, monomial)) * factor for monomial, factor in x.terms)
                total = polynomial(term for summand in products for term in terms(summand))
                if len(terms(total)) <= MOST_TERMS:
                    return total
            case int():
                return int(x)
        raise Unknown

    def holds(self, condition: Scalar, outcome: bool = True) -> Comparison:
        """That `condition` has this outcome. Raises `Unknown`."""
        truth = self.of(condition) if outcome else 1 - self.of(condition)
        for value, is_true in ((truth, True), (1 - truth, False)):
            match self.definitions.get(value.scalar) if isinstance(value, Size) and value.scalar else None:
                case Formula("equal", [a, b]):
                    return Comparison(a - b, "==" if is_true else "!=")
                case Formula("less", [a, b]):
                    return Comparison(a - b + 1 if is_true else b - a, "<=")
        return Comparison(truth - 1, "==")

    def steps(self, dims: Iterable[Dim]) -> list[Scalar]:
        """The variables in `dims` and all that they use, each after those that it uses."""
        found = {step for dim in dims if isinstance(dim, Size) for x in dim.parts() for step in self._steps[x]}
        return sorted(found, key=lambda x: x.serial)

    def learn(self, node: Node) -> None:
        """Restate the scalars that `node` defines. The nodes of its blocks come before it."""
        for position, output in enumerate(node.outputs):
            if isinstance(output, Scalar) and output not in self._values and _is_exact(output.dtype):
                with suppress(Unknown):
                    self._values[output] = self._output(node, position)

    def _output(self, node: Node, position: int) -> Dim:
        match node.op:
            case Calculate(function, operands):
                return self._calculated(function, list(map(self.of, operands)))
            case Helper("unpack_shape" | "read_scalar" | "read_values", [Variable() as x]) if x in self._inputs:
                return self._element(x, position)
            case If(condition):
                return self._chosen(self.of(condition), *(self.of(block.results[position]) for block in node.blocks))
            case Dims(Tensor(producer=Node(If(condition)) as branching) as x):
                results = [block.results[branching.outputs.index(x)] for block in branching.blocks]
                lengths = [self.of(result.shape[position]) for result in results if isinstance(result, Tensor)]
                return self._chosen(self.of(condition), *lengths)
            case Dims(Tensor(op=Helper("reshape_inferring", [Tensor() as x, tuple(wanted), zero_keeps]))):
                return self._inferred(x, list(map(self.of, wanted)), bool(zero_keeps))[position]
            case Dims(x):
                return self.of(x.shape[position])
        raise Unknown

    def _element(self, x: Variable, position: int) -> Dim:
        if self._inputs[x] == self._switch:
            return self._formula("less", 0, self._past)
        return self._defined(Given(self._inputs[x], position))

    def _calculated(self, function: str, operands: Sequence[Dim]) -> Dim:
        match function, operands:
            case "size", [a]:
                return a if len(terms(a)) <= 2 and len(terms(a)[0][0]) <= 2 else self._formula("same", a)
            case "min" | "and", [a, b]:
                return a if a == b else self._formula("min", a, b)
            case "max" | "or", [a, b]:
                return a if a == b else self._formula("max", a, b)
            case "excess", [a, b]:
                return self._formula("max", a - b, 0)
            case "ceiling", [a, b]:
                return self._formula("quotient", a + b - 1, b)
            case "quotient" | "remainder" | "less" | "equal" as same, _:
                return self._formula(same, *operands)
            case "not", [a]:
                return 1 - a
            case "xor", [a, b]:
                return 1 - self._formula("equal", a, b)
            case "chosen", _:
                return self._chosen(*operands)
            case "broadcast", [a, b]:
                return a if a == b else self._chosen(self._formula("equal", a, 1), b, a)
        raise Unknown

    def _chosen(self, condition: Dim, a: Dim, b: Dim) -> Dim:
        if isinstance(condition, int) or a == b:
            return a if condition else b
        return self._formula("chosen", condition, a, b)

    def _inferred(self, x: Tensor, wanted: Sequence[Dim], zero_keeps: bool) -> list[Dim]:
        """The shape that `reshape_inferring` gives."""
        kept = [self.of(dim) if zero_keeps else 0 for dim in x.shape] + [0] * len(wanted)
        given = [self._chosen(self._formula("equal", size, 0), old, size) for size, old in zip(wanted, kept)]
        is_open = [self._formula("equal", size, -1) for size in wanted]
        others = product(self._chosen(condition, 1, size) for condition, size in zip(is_open, given))
        rest = self._formula("quotient", self.of(x.size), others)
        return [self._chosen(condition, rest, size) for condition, size in zip(is_open, given)]

    def _formula(self, function: Function, *operands: Dim) -> Dim:
        if function in ("less", "equal") and isinstance(difference := operands[0] - operands[1], int):
            return int(difference < 0 if function == "less" else difference == 0)
        # A divisor of 0 breaks a limit of its own.
        if function == "quotient" and (exact := sizes.exact_quotient(*operands)) is not None:
            return exact
        if not any(isinstance(x, Size) for x in operands):
            return int(evaluated(function, [np.array(x, np.int64) for x in operands if isinstance(x, int)]))
        return self._defined(Formula(function, operands))

    def _defined(self, definition: Definition, hint: str = "") -> Dim:
        if definition not in self._scalars:
            steps = self.steps(definition.operands) if isinstance(definition, Formula) else []
            if len(steps) > MOST_STEPS:
                raise Unknown
            scalar = self._scalars[definition] = Scalar(None if isinstance(definition, Measured) else I64, hint=hint)
            self.definitions[scalar], self._steps[scalar] = definition, frozenset([*steps, scalar])
        return Size.of(self._scalars[definition])


def evaluated(function: Function, operands: Sequence[Numbers]) -> Numbers:
    a, b, c = [*operands, *operands, *operands][:3]
    divisor = np.where(b == 0, 1, b)
    results: dict[Function, Callable[[], ArrayLike]] = {
        "same": lambda: a,
        "min": lambda: np.minimum(a, b),
        "max": lambda: np.maximum(a, b),
        "quotient": lambda: np.where(b == 0, 0, (a - np.fmod(a, divisor)) // divisor),
        "remainder": lambda: np.mod(a, np.abs(divisor)),
        "less": lambda: a < b,
        "equal": lambda: a == b,
        "chosen": lambda: np.where(a != 0, b, c),
    }
    return np.asarray(results[function](), np.int64)


def _is_exact(dtype: DType) -> bool:
    return dtype is BOOL or (dtype.is_int and dtype is not DType.U64)


def _cache_lengths(program: Program) -> dict[Scalar, Hashable]:
    """A key for the length of each cache. It is equal for those that have one name and change alike."""
    keys: dict[Scalar, Hashable] = {}
    for carried in program.state.values:
        cache = program.body.parameters[carried.input]
        if not isinstance(cache, Tensor):
            continue
        if carried.output is None or carried.may_be_left_out:
            changes = dict.fromkeys(range(cache.rank), "")
        else:
            found = growths(program.body.results[carried.output])
            changes = {x.axis: str(x.new.shape[x.axis]) for x in found if x.past is cache}
        for axis, change in changes.items():
            length = cache.shape[axis]
            if isinstance(length, Size) and length.scalar and length.scalar.label:
                keys[length.scalar.same_as] = length.scalar.label, axis, change
    return keys
