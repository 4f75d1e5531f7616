"""Arithmetic and logic on native scalars."""

from pyburnonnx.ir.dtypes import F32
from pyburnonnx.ir.scalars import Calculate, Scalar
from pyburnonnx.targets.expression import Expression, Outputs, rust
from pyburnonnx.targets.literals import scalar_type

TEMPLATES = {
    "size": "{}",
    "broadcast": "$broadcast_size({}, {})",
    "min": "{}.min({})",
    "max": "{}.max({})",
    "excess": "usize::saturating_sub({}, {})",
    "quotient": "{} / {}",
    "ceiling": "{}.div_ceil({})",
    "remainder": "{} % {}",
    "chosen": "if {} {{ {} }} else {{ {} }}",
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "div": "{} / {}",
    "neg": "-{}",
    "abs": "{}.abs()",
    "floor": "$floor({})",
    "ceil": "$ceil({})",
    "equal": "{} == {}",
    "less": "{} < {}",
    "lower": "{} < {}",
    "lower_equal": "{} <= {}",
    "greater": "{} > {}",
    "greater_equal": "{} >= {}",
    "and": "{} && {}",
    "or": "{} || {}",
    "xor": "{} != {}",
    "not": "!{}",
}


def spell(op: Calculate, outputs: Outputs) -> Expression:
    (result,) = outputs
    assert isinstance(result, Scalar)
    match op.function, op.inputs:
        case "cast", [x]:
            return rust(f"{{}} as {scalar_type(result.dtype)}", x)
        case "floor" | "ceil", [x] if result.dtype is F32:
            return rust(f"${op.function}({{}}.into()) as f32", x)
        case "ceiling", [int(), _]:
            return rust("usize::div_ceil({}, {})", *op.inputs)  # a literal has no type to take the method from
        case "remainder", _ if not result.is_size:
            return rust("{}.rem_euclid({})", *op.inputs)
        case "chosen", _ if result.is_size:
            return rust(TEMPLATES["chosen"], *(f"{x}_usize" if isinstance(x, int) else x for x in op.inputs))
    return rust(TEMPLATES[op.function], *op.inputs)
