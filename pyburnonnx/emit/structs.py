"""One module as a Rust struct: its fields, how `new` sets them, and its functions."""

import re
from dataclasses import dataclass, field

from pyburnonnx.emit.body import Body
from pyburnonnx.emit.spelling import ELEMENT, Code, Reference
from pyburnonnx.ir.dtypes import BOOL, F32
from pyburnonnx.ir.graph import Node, Variable
from pyburnonnx.ir.modules import Submodule
from pyburnonnx.ir.scalars import Shape
from pyburnonnx.ir.values import Stored
from pyburnonnx.names import KEYWORDS
from pyburnonnx.passes.structure.fields import Field, Module
from pyburnonnx.targets import literals
from pyburnonnx.targets.configs import module_of
from pyburnonnx.targets.target import Target

# A model's numbers may lie near those of `core::f32::consts`, and must stay as they are.
NEAR_CONSTANT = re.compile(
    r"\b(3\.14|6\.28|2\.718|1\.414|0\.707|0\.693|2\.302|1\.442|0\.434|0\.318|0\.636|1\.570|1\.128|1\.047|0\.785|0\.523|0\.392|3\.321|0\.301|1\.618|0\.577)"
)


@dataclass(frozen=True)
class Declaration:
    name: str
    type: str
    initial: str  # the expression that `new` sets it to


def parameter_of(x: Stored, shape: Shape, target: Target) -> tuple[str, str]:
    """The type of a field that holds a weight, and its first value."""
    options = "device" if x.dtype in (F32, BOOL) else literals.creation_options(x.dtype, "device")
    function = "$learned" if x.constant.learned and x.dtype.is_float else "$fixed"
    if dtype := target.narrow_type(x):
        function, options = "$narrow", f"device, {dtype}"
    return f"$Param<{target.type_of(x)}>", f"{function}([{', '.join(map(str, shape or [1]))}], {options})"


def declaration_of(member: Field, target: Target) -> Declaration:
    backend = "<B>" if target.generic else ""
    match x := member.content:
        case Submodule() if len(x.instances) > 1:
            type = f"$Vec<{x.type}{backend}>"
            initial = f"(0..{len(x.instances)}).map(|_| {x.type}::new(device)).collect()"
        case Submodule():
            type, initial = x.type + backend, f"{x.type}::new(device)"
        case Stored():
            type, initial = parameter_of(x, x.shape, target)
        case _:
            name, config = module_of(x)
            type, initial = name + backend, f"{config}.init(device)"
    return Declaration(member.name, target.text(type), target.text(initial))


class Function:
    def __init__(self, name: str, code: Code, target: Target, marking: str | None, is_entry: bool = False) -> None:
        self.name = name
        self.body = Body(code, target, KEYWORDS | target.library.names | {ELEMENT}, marking, is_entry)

    @property
    def is_public(self) -> bool:
        return not self.name.startswith("part_")

    @property
    def signature(self) -> str:
        return f"fn {self.name}({', '.join(['&self', *self.body.parameters])}) -> {self.body.result}"

    @property
    def allowed_lints(self) -> list[str]:
        """What clippy objects to, but the model dictates."""
        signature = " ".join([*self.body.parameters, self.body.result])
        negates_a_formula = re.search(r"(?<!\w)!\((?!\w+\))", self.body.text)
        has_long_condition = any(len(re.findall(r" && | \|\| ", part)) > 1 for part in self.body.text.split(";"))
        lints = {
            "approx_constant": NEAR_CONSTANT.search(self.body.text),
            "eq_op": "1.0_f32 - 1.0" in self.body.text.replace(")", ""),
            "needless_late_init": re.search(r"let \w+;", self.body.text),
            "needless_range_loop": re.search(r"\[\(*step", self.body.text),
            "neg_cmp_op_on_partial_ord": negates_a_formula and re.search(r"!\([^;]* [<>]=? ", self.body.text),
            "nonminimal_bool": negates_a_formula or has_long_condition,
            "overly_complex_bool_expr": has_long_condition,
            "possible_missing_comma": re.search(r"vec!\[[^\]]* [-*] ", self.body.text),  # a macro wraps anywhere
            "too_many_arguments": len(self.body.parameters) > 6,
            "type_complexity": self.body.result.count("<") > 3 or "Option<Vec<" in signature,
        }
        return [f"clippy::{lint}" for lint, applies in lints.items() if applies]


@dataclass(frozen=True)
class Struct:
    name: str
    fields: list[Declaration]
    functions: list[Function]
    settings: list[Declaration] = field(default_factory=list)  # private fields
    parameters: list[str] = field(default_factory=list)  # of `new`, before the device

    @property
    def holds_device(self) -> bool:
        return any(function.body.holds_device for function in self.functions)

    @property
    def allowed_lints(self) -> list[str]:
        """What clippy objects to in `new`, whose numbers go to other structs or to private fields."""
        values = (x.initial for x in self.fields + self.settings if "Config::new" not in x.initial)
        return ["clippy::approx_constant"] if any(map(NEAR_CONSTANT.search, values)) else []


class _ModuleCode:
    """The `forward` of a module of layout 1."""

    def __init__(self, module: Module) -> None:
        self.body, self._module = module.body, module

    def field_of(self, subject: Node | Variable) -> Reference | None:
        found = self._module.field_of(subject)
        return Reference(found.name, found.is_meaningful, f"self.{found.name}") if found else None


def struct_of(module: Module, target: Target, marking: str | None, is_root: bool) -> Struct:
    fields = [declaration_of(member, target) for member in module.fields]
    return Struct(module.name, fields, [Function("forward", _ModuleCode(module), target, marking, is_root)])
