"""The spellings that one conversion uses, and a record of what they need."""

from collections.abc import Iterable
from typing import Protocol

from pyburnonnx.errors import UsageError
from pyburnonnx.ir.graph import Argument, Node, Op
from pyburnonnx.ir.values import Tensor
from pyburnonnx.settings import BurnVersion, Settings
from pyburnonnx.targets import burn, burn21, flex, halves, kernels, literals, loops, narrow
from pyburnonnx.targets.expression import Expression, Outputs, declared
from pyburnonnx.targets.library import library


class Override(Protocol):
    """A module that spells some operations in its own way."""

    def spell(self, op: Op, outputs: Outputs) -> Expression | None: ...
    def call_layer(self, op: Op, field: str) -> Expression | None: ...


class Target:
    def __init__(self, settings: Settings) -> None:
        self.generic = settings.burn is BurnVersion.V0_21  # whether types take the backend as a parameter
        if self.generic and settings.kernels:
            raise UsageError("the kernels need Burn 0.22; with Burn 0.21, leave them out")
        self.library = library("helpers", "helpers/0.21") if self.generic else library("helpers")
        self.renamed = burn21.RENAMED if self.generic else {}
        self.needs: set[str] = set()
        # The first of these that has a spelling for an operation wins; Burn 0.22 has one for all.
        self._overrides: list[Override] = [loops, kernels] if settings.kernels else [loops]
        self._overrides += [halves, flex, burn21 if self.generic else narrow]

    def spell(self, node: Node) -> Expression:
        spellings = (override.spell(node.op, node.outputs) for override in self._overrides)
        expression = next(filter(None, spellings), None) or burn.spell(node.op, node.outputs)
        expression = halves.wrapping(expression, node.op)
        return self._noted(expression if self.generic else narrow.wrapping(expression, node.op, node.outputs))

    def call_layer(self, node: Node, field: str) -> Expression:
        """A node whose layer is in this field."""
        for override in self._overrides:
            if expression := override.call_layer(node.op, field):
                return self._noted(expression)
        return self._noted(burn.call_layer(node.op, field))

    def _noted(self, expression: Expression) -> Expression:
        self.needs.update(expression.needs)
        return expression

    def text(self, template: str) -> str:
        """Rust without holes, in which `$name` declares what it needs."""
        text, needs = declared(template)
        self.needs.update(needs)
        return text

    def narrow_type(self, x: Argument) -> str | None:
        """The type of a tensor, if the device may have to hold it in a wider one."""
        return None if self.generic else narrow.dtype_of(x)

    def options(self, x: Tensor, device: str) -> str:
        """What a function that makes `x` takes last."""
        dtype = self.narrow_type(x)
        return self.text(f"$held_as({device}, {dtype})" if dtype else literals.creation_options(x.dtype, device))

    def type_of(self, x: Argument) -> str:
        return self.text(literals.marked_type(x, self.generic))

    def support(self, more: Iterable[str]) -> tuple[list[str], list[str], list[str]]:
        """The crates to declare, the `use` lines and the helpers, for all that was spelled and for `more`."""
        wanted = self.library.closure([*self.needs, *more], self.renamed)
        modules = {self.library.imports[name][0] for name in wanted - self.library.helpers.keys()}
        crates = ["alloc"] if any(module.startswith("alloc") for module in modules) else []
        helpers = [burn21.generic_helper(code) if self.generic else code for code in self.library.code_of(wanted)]
        return crates, self.library.use_lines(wanted), helpers
