"""One module as a Rust struct: its fields, how `new` sets them, and its functions."""

import re
from dataclasses import dataclass, field

from pyburnonnx.emit.body import Body
from pyburnonnx.emit.spelling import ELEMENT, Code
from pyburnonnx.ir.dtypes import BOOL, F32
from pyburnonnx.ir.scalars import Shape
from pyburnonnx.ir.values import Stored
from pyburnonnx.names import KEYWORDS
from pyburnonnx.targets import literals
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
