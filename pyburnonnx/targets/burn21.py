"""What Burn 0.21 spells otherwise. What it lacks is made up for by the helpers in the folder of its name."""

import re

from pyburnonnx.ir import layers, ops, sizes
from pyburnonnx.ir.dtypes import BOOL, F32
from pyburnonnx.ir.graph import Op
from pyburnonnx.ir.scalars import Scalar
from pyburnonnx.ir.values import Tensor
from pyburnonnx.targets import burn, helpers
from pyburnonnx.targets.expression import Expression, Filling, Outputs, rust
from pyburnonnx.targets.literals import scalar_type

RENAMED = {"Basic": "BasicOps", "PackError": "BurnpackError"}
# The helpers are written once, as plain Rust for 0.22. These make their types take the backend.
GENERICS = (
    (r"\b(Tensor(?:::)?<)(?!B,)", r"\1B, "),
    (r"(?<!::)\bDevice\b(?! =)", "B::Device"),
    (r"\b(TensorCreationOptions|Numeric)\b(?!<)", r"\1<B>"),
    (r"&(Linear|Conv[12]d)\b", r"&\1<B>"),
    (r"\bBasic\b", "BasicOps<B>"),
)


def spell(op: Op, outputs: Outputs) -> Expression | None:
    match op, outputs:
        case ops.Pool() as pool, _:
            return _pool(pool)
        case layers.Conv(x, weight, bias, strides, pads, dilations, groups), _:
            template = f"$conv{len(pads)}d" + "({}, {}, {:some}, $PaddedConvOptions::asymmetric({}, {}, {}, {}, {}))"
            before, after = zip(*pads)
            return rust(template, x, weight, bias, [*strides], [*before], [*after], [*dilations], groups)
        case ops.Binary("remainder", left, right), _ if left.dtype.is_float:
            return rust("$float_remainder({}, {})", left, right)
        case ops.Binary(function, x, number), _ if function.startswith("bitwise") and not isinstance(number, Tensor):
            # The methods for scalars take only the backend's own integer type.
            return rust(f"{{0}}.{function}({{0}}.full_like({{1}}))", x, number)
        case ops.Binary("max" | "min" as function, x, limit), _ if x.dtype.is_float and not isinstance(limit, Tensor):
            # `clamp_min` and `clamp_max` lose a NaN.
            beyond = "lower_elem" if function == "max" else "greater_elem"
            return rust(f"{{0}}.mask_fill({{0}}.{beyond}({{1}}), {{1}})", x, limit)
        case ops.Interpolate(x, size) as resize, _ if sizes.positive(*x.shape[:2], *size):
            return rust(f"$interpolate({{}}, {{}}, {burn.interpolation_options(resize)})", x, [*size])
        case ops.Helper("read_scalar", [x]), [Scalar(dtype=dtype)]:
            return rust(f"{{}}.read_scalar::<{scalar_type(dtype)}>()", x, traits=("ReadScalar",))
        case ops.Helper("read_values" | "unique_rows") as helper, _:
            return helpers.spell(helper, outputs, backend="B, ")
        case ops.Crop() | ops.Concat() | ops.Helper("slice_axis" | "join"), _:
            result = burn.tensor_of(outputs)
            # An empty result would come back in the device's default type.
            if result.dtype.on_device not in (F32, BOOL) and not sizes.positive(*result.shape):
                return burn.spell(op, outputs).then(".cast({dtype})")
    return None


def call_layer(op: Op, field: str) -> Expression | None:
    """Modules are called as in 0.22."""
    return None


def _pool(op: ops.Pool) -> Expression:
    per_axis = op.kernel, op.strides, op.padding, op.dilations
    geometry: list[Filling] = [part[0] if len(part) == 1 else [*part] for part in per_axis]
    dilation_or_counts_padding = "{4}" if op.function == "max" else "true"
    return rust(f"${op.name}({{0}}, {{1}}, {{2}}, {{3}}, {dilation_or_counts_padding}, false)", op.x, *geometry)


def generic_helper(code: str) -> str:
    """A helper with the backend as a type parameter, if it needs one."""

    def rewritten(part: re.Match[str]) -> str:
        text = part[0]
        for pattern, replacement in () if text.startswith(('"', "//")) else GENERICS:
            text = re.sub(pattern, replacement, text)
        return text

    generic = re.sub(r'"(?:[^"\\]|\\.)*"|//.*|(?:[^"/]|/(?!/))+', rewritten, code)
    if "B: Backend" in code or not re.search(r"\bB\b", generic):
        return generic
    return re.sub(r"^fn (\w+)(<?)", lambda f: f"fn {f[1]}<B: Backend{', ' if f[2] else '>'}", generic, flags=re.M)
