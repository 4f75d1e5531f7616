"""The kernels' calls on values that stay in 8 bits."""

from dataclasses import replace

from pyburnonnx.ir.control import Link
from pyburnonnx.ir.graph import Op
from pyburnonnx.ir.layers import Conv, Linear
from pyburnonnx.ir.levels import Dequantize, Quantize, QuantizedWeight
from pyburnonnx.targets.calls import as_call
from pyburnonnx.targets.expression import Expression, rust


def spell(op: Op) -> Expression | None:
    match op:
        case Link(Quantize(x, step, low, high, divides), is_first):
            chain, method = "$lazy({})" if is_first else "{}", "quantize" if divides else "round_to_steps"
            return rust(f"{chain}.{method}({{:f32}}, {{}}, {{}})", x, step, low, high)
        case Link(Conv(_, weight) | Linear(_, weight) as layer, _, is_last) if isinstance(weight.op, QuantizedWeight):
            call = as_call(layer)
            return replace(call, function=f"integer_{call.function}").within("kernels").then(".eval()" * is_last)
        case QuantizedWeight(x, zero, scale, transposed):
            return rust("$QuantizedWeight::new({}, {}, {:f32})" + ".transpose()" * transposed, x, zero, scale)
        case Dequantize(x, zero, scale):
            return rust("$kernels::dequantize({}, {}, {:f32})", x, zero, scale)
    return None
