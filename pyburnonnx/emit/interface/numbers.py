"""The variables of the limits: as Rust, in which all are i128, and as text for people."""

import re
from collections.abc import Callable, Iterable, Sequence

from pyburnonnx.emit.interface.fields import Fields, snake_case
from pyburnonnx.ir.limits import Allowed, Comparison, Formula, Given, Limits, Listing, Measured, Multiples
from pyburnonnx.ir.scalars import Dim, Monomial, Scalar, Size, polynomial, terms
from pyburnonnx.names import Unique

LONGEST_TEXT = 160  # characters of a formula in a message
RUST = {
    "same": "{}",
    "min": "i128::min({}, {})",
    "max": "i128::max({}, {})",
    "quotient": "i128::checked_div({}, {}).unwrap_or(0)",
    "remainder": "i128::checked_rem_euclid({}, {}).unwrap_or(0)",
    "less": "i128::from(({}) < ({}))",
    "equal": "i128::from({} == {})",
    "chosen": "if {} != 0 {{ {} }} else {{ {} }}",
}
TEXT = {
    "same": "({})",
    "min": "min({}, {})",
    "max": "max({}, {})",
    "quotient": "({} / {})",
    "remainder": "({} % {})",
    "less": "({} < {})",
    "equal": "({} == {})",
    "chosen": "(if {} then {} else {})",
}


class Numbers:
    def __init__(self, limits: Limits, fields: Fields, reserved: Iterable[str]) -> None:
        self._definitions = limits.definitions
        self._unique, self._taken = Unique(set(reserved)), set(reserved)
        self._names: dict[Scalar, str] = {}
        self._texts: dict[Scalar, str] = {}
        self._wide: set[Scalar] = set()  # may be far larger than any size
        for x, definition in limits.definitions.items():
            if isinstance(definition, Formula):
                self._texts[x] = self._formula_text(definition)
                is_wide = not self._wide.isdisjoint(variables_in(definition.operands))
            else:
                self._texts[x] = self._names[x] = self._input_name(x, definition, fields)
                is_wide = isinstance(definition, Given)
            self._wide |= {x} if is_wide else set()

    def _input_name(self, x: Scalar, definition: Measured | Given, fields: Fields) -> str:
        field = fields.parameters.get(definition.input)
        owner = field.name.rstrip("_") if field else "switch"
        if isinstance(definition, Given):
            wanted = f"{owner}_{definition.position}" if field and field.port.shape not in ((), (1,)) else owner
        elif not re.fullmatch(r"\w+", x.hint):  # as one name, `past + new` would read as something else
            wanted = f"{owner}_size_{definition.axis}"
        elif (wanted := snake_case(x.hint)) in self._taken:
            wanted = f"{owner}_{wanted.rstrip('_')}"
        self._taken.add(wanted)
        return self._unique(wanted)

    def name(self, x: Scalar) -> str:
        if x not in self._names:
            self._names[x] = self._unique("size")
        return self._names[x]

    def formula(self, formula: Formula) -> str:
        operands = list(map(self.rust, formula.operands))
        if formula.function == "quotient" and isinstance(formula.operands[1], int) and formula.operands[1]:
            return "({}) / {}".format(*operands)
        return RUST[formula.function].format(*operands)

    def rust(self, dim: Dim) -> str:
        def product(monomial: Monomial, factor: int) -> str:
            factors = [str(factor)] * (factor != 1 or not monomial) + list(map(self.name, monomial))
            may_overflow = len(factors) > 1 + (factor != 1 and factor < 2**16) and not self._wide.isdisjoint(monomial)
            return f"capped_product(&[{', '.join(factors)}])" if may_overflow else " * ".join(factors)

        return _sum(dim, product)

    def text(self, dim: Dim) -> str:
        def product(monomial: Monomial, factor: int) -> str:
            return " * ".join([str(factor)] * (factor != 1 or not monomial) + [self._texts[x] for x in monomial])

        return _sum(dim, product)

    def _formula_text(self, formula: Formula) -> str:
        operands = list(map(self.text, formula.operands))
        if formula.function in ("quotient", "remainder"):
            is_single = [isinstance(x, int) or x.scalar for x in formula.operands]
            operands = [text if single else f"({text})" for text, single in zip(operands, is_single)]
        return TEXT[formula.function].format(*operands)[: LONGEST_TEXT + 1]


def variables_in(dims: Iterable[Dim]) -> list[Scalar]:
    return [x for dim in dims if isinstance(dim, Size) for x in dim.parts()]


def _sum(dim: Dim, product: Callable[[Monomial, int], str]) -> str:
    ordered = sorted(terms(dim), key=lambda term: term[1] < 0)
    text = " ".join(f"{'-' if factor < 0 else '+'} {product(monomial, abs(factor))}" for monomial, factor in ordered)
    return text.removeprefix("+ ") if text.startswith("+") else "-" + text.removeprefix("- ")


def compared(x: Comparison, spell: Callable[[Dim], str]) -> str:
    """With no negative term on either side, and a lone number on the right."""
    left = polynomial(term for term in terms(x.difference) if term[1] > 0)
    right, relation = left - x.difference, str(x.relation)
    if relation == "<=" and isinstance(left, Size) and dict(terms(left)).get(()) == 1:
        left, relation = left - 1, "<"
    if isinstance(left, int):
        left, right, relation = right, left, relation.replace("<", ">")
    return f"{spell(left)} {relation} {spell(right)}"


def allowed_text(name: str, allowed: Allowed) -> str:
    if isinstance(allowed, Listing):
        return f"{name} = {_either(list(map(str, allowed.numbers)))}"
    if isinstance(allowed, Multiples):
        return f"{name} % {allowed.step} == 0, or certain other sizes"
    least, greatest = allowed.least, allowed.greatest
    if least is not None and greatest is not None:
        parts = [f"{least} <= {name} <= {greatest}"]
    else:
        parts = [f"{name} >= {least}"] * (least is not None) + [f"{name} <= {greatest}"] * (greatest is not None)
    return " and ".join(parts + [f"{name} % {allowed.step} == {allowed.remainder}"] * (allowed.step > 1))


def _either(choices: Sequence[str]) -> str:
    return " or ".join(filter(None, [", ".join(choices[:-1]), choices[-1]]))
