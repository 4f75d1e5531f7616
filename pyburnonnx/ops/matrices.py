"""Matrix products and determinants."""

import re
import string
from dataclasses import dataclass

from pyburnonnx.algebra import network
from pyburnonnx.algebra.creation import arange
from pyburnonnx.algebra.homes import call
from pyburnonnx.algebra.movement import expand, flatten, permute, reshape, swap_axes, take
from pyburnonnx.algebra.pointwise import cast
from pyburnonnx.algebra.reduction import total
from pyburnonnx.errors import Refusal, quoted
from pyburnonnx.ir import sizes
from pyburnonnx.ir.builder import builder
from pyburnonnx.ir.dtypes import F64
from pyburnonnx.ir.scalars import Dim, product
from pyburnonnx.ir.values import Value
from pyburnonnx.ops import check
from pyburnonnx.ops.registry import operator


@operator("MatMul")
def matmul(a: Value, b: Value) -> Value:
    check.same_type(a, b)
    return network.matmul(a, b)


@operator("Gemm")
def gemm(
    a: Value, b: Value, c: Value | None = None, *, alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0
) -> Value:
    check.same_type(a, b, c)
    check.least_rank("first input", a, 1)
    check.rank("second input", b, 2)
    a = swap_axes(a) if transA and a.rank > 1 else a
    b = swap_axes(b) if transB else b
    c = c if beta else None
    if a.rank > 1:
        check.broadcasts("bias", c, a.shape_with(-1, b.shape[1]))
    if a.dtype.is_int and (alpha % 1 or beta % 1):
        wide = gemm(cast(a, F64), cast(b, F64), None if c is None else cast(c, F64), alpha=alpha, beta=beta)
        return cast(wide, a.dtype)
    # Without simplification, weights keep burn-onnx's keys, and it makes a layer only of this form.
    as_layer = builder().settings.simplify or (transB == alpha == beta == 1 and not transA)
    is_linear = as_layer and alpha == beta == 1 and a.dtype.is_float and network.is_weight(b)
    if is_linear and c is not None and network.is_weight(c):
        is_one_row = c.shape in (b.shape[1:], (1, b.shape[1])) and c.rank <= a.rank
        if is_one_row:
            return network.linear(a, b, flatten(c))
    result = network.matmul(a, b, as_layer) * alpha
    return result if c is None else result + c * beta


@operator("Det", precise=True)
def determinant(x: Value) -> Value:
    check.least_rank("input", x, 2)
    *batch, rows, columns = x.shape
    size = sizes.agree(rows, columns)
    return reshape(call("determinants", reshape(x, (product(batch), size, size)), shape=[product(batch)]), batch)


@dataclass(frozen=True)
class Labelled:
    """An operand of Einsum, with a letter for each axis."""

    value: Value
    labels: str

    def size(self, label: str) -> Dim:
        return self.value.shape[self.labels.index(label)]

    def ordered(self, labels: str) -> Value:
        return permute(self.value, [self.labels.index(label) for label in labels])

    def keeping(self, wanted: str) -> "Labelled":
        """Summed over the other labels."""
        dropped = [k for k, label in enumerate(self.labels) if label not in wanted]
        return Labelled(total(self.value, dropped, keep=False), "".join(c for c in self.labels if c in wanted))

    def without_repeats(self) -> "Labelled":
        """The diagonal, for each label that occurs twice."""
        for label in self.labels:
            if self.labels.count(label) > 1:
                pair = self.labels.index(label), self.labels.rindex(label)
                sizes.agree(*(self.value.shape[k] for k in pair))
                others = [k for k in range(self.value.rank) if k not in pair]
                merged = flatten(permute(self.value, [*pair, *others]), *range(2, self.value.rank))
                diagonal = take(merged, 0, arange(self.size(label)) * (self.size(label) + 1))
                return Labelled(diagonal, label + "".join(self.labels[k] for k in others)).without_repeats()
        return self


@operator("Einsum", precise=True)
def einsum(*operands: Value, equation: str) -> Value:
    check.same_type(*operands)
    terms, output = _parse(equation, [x.rank for x in operands])
    first, *rest = (Labelled(x, term).without_repeats() for x, term in zip(operands, terms))
    for k, other in enumerate(rest):
        needed = output + "".join(later.labels for later in rest[k + 1 :])
        first = _contract(first.keeping(needed + other.labels), other.keeping(needed + first.labels), needed)
    return first.keeping(output).ordered(output)


def _parse(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """The labels of each operand and of the result; the axes of an ellipsis become digits and signs."""
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    terms = inputs.split(",")
    if len(terms) != len(ranks) or not all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", t) for t in [*terms, output]):
        raise Refusal(f"equation {quoted(equation)} does not describe its inputs, so the model is invalid")
    spans = [rank - len(term) + 3 if "..." in term else 0 for term, rank in zip(terms, ranks)]
    ellipsis = (string.digits + "!#$%&*+=?@")[: max(spans)]
    if not arrow:
        output = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    terms = [term.replace("...", ellipsis[len(ellipsis) - span :]) for term, span in zip(terms, spans)]
    if list(map(len, terms)) != ranks:
        raise Refusal(f"equation {quoted(equation)} does not fit the ranks of its inputs, so the model is invalid")
    output = output.replace("...", ellipsis)
    is_sound = len(set(output)) == len(output) and set(output) <= set("".join(terms))
    check.that(is_sound, f"the result of equation {quoted(equation)} repeats a label, or has one that no input has")
    return terms, output


def _contract(a: Labelled, b: Labelled, needed: str) -> Labelled:
    """A batched matrix product over the shared labels that are not needed later."""
    batch = "".join(c for c in a.labels if c in b.labels and c in needed)
    inner = "".join(c for c in a.labels if c in b.labels and c not in needed)
    rows, columns = ("".join(c for c in x.labels if c not in batch + inner) for x in (a, b))
    depth = [sizes.broadcast(a.size(c), b.size(c)) for c in inner]
    left_sizes, right_sizes = list(map(a.size, rows)), list(map(b.size, columns))
    left = expand(a.ordered(batch + rows + inner), [*map(a.size, batch), *left_sizes, *depth])
    right = expand(b.ordered(batch + inner + columns), [*map(b.size, batch), *depth, *right_sizes])
    cuts = range(1, len(batch) + 1)
    result = network.matmul(flatten(left, *cuts, len(batch + rows)), flatten(right, *cuts, len(batch + inner)))
    return Labelled(reshape(result, [*result.shape[:-2], *left_sizes, *right_sizes]), batch + rows + columns)
