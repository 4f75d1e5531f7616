"""One module as a Rust struct: its fields, how `new` sets them, and its `forward`."""

import re
from dataclasses import dataclass

from pyburnonnx.emit.body import Body
from pyburnonnx.ir.dtypes import BOOL, F32
from pyburnonnx.ir.modules import Submodule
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


def declaration_of(field: Field, target: Target) -> Declaration:
    backend = "<B>" if target.generic else ""
    match x := field.content:
        case Submodule() if len(x.instances) > 1:
            type = f"$Vec<{x.type}{backend}>"
            initial = f"(0..{len(x.instances)}).map(|_| {x.type}::new(device)).collect()"
        case Submodule():
            type, initial = x.type + backend, f"{x.type}::new(device)"
        case Stored():
            options = "device" if x.dtype in (F32, BOOL) else literals.creation_options(x.dtype, "device")
            function = "$learned" if x.constant.learned and x.dtype.is_float else "$fixed"
            type, initial = f"$Param<{target.type_of(x)}>", f"{function}({list(x.shape) or [1]}, {options})"
        case _:
            name, config = module_of(x)
            type, initial = name + backend, f"{config}.init(device)"
    return Declaration(field.name, target.text(type), target.text(initial))


class Struct:
    def __init__(self, module: Module, target: Target, marking: str | None) -> None:
        self.name = module.name
        self.fields = [declaration_of(field, target) for field in module.fields]
        self.body = Body(module, target, KEYWORDS | target.library.names | {"layer"}, marking)

    @property
    def signature(self) -> str:
        return f"fn forward({', '.join(['&self', *self.body.parameters])}) -> {self.body.result}"

    @property
    def allowed_lints(self) -> list[str]:
        """What clippy objects to, but the model dictates."""
        signature = " ".join([*self.body.parameters, self.body.result])
        lints = {
            "approx_constant": NEAR_CONSTANT.search(self.body.text),
            "eq_op": "1.0_f32 - 1.0" in self.body.text.replace(")", ""),
            "needless_range_loop": re.search(r"\[\(*step", self.body.text),
            "too_many_arguments": len(self.body.parameters) > 6,
            "type_complexity": self.body.result.count("<") > 3 or "Option<Vec<" in signature,
        }
        return [f"clippy::{lint}" for lint, applies in lints.items() if applies]
