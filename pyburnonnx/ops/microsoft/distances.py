"""CDist, which skl2onnx writes for nearest neighbours and kernels."""

from pyburnonnx.algebra.movement import swap_axes
from pyburnonnx.algebra.network import matmul
from pyburnonnx.algebra.pointwise import maximum, sqrt, square
from pyburnonnx.algebra.reduction import total
from pyburnonnx.ir.values import Value
from pyburnonnx.ops import check
from pyburnonnx.ops.registry import MICROSOFT, one_of, operator


@operator("CDist", domain=MICROSOFT)
def distances(a: Value, b: Value, *, metric: str = "sqeuclidean") -> Value:
    """From the products of the rows, as onnxruntime has it, so that no third axis is needed."""
    takes_root = one_of("metric", metric, {"euclidean": True, "sqeuclidean": False})
    check.that(a.dtype.is_float, "its inputs are not floats")
    check.same_type(a, b)
    check.rank("A", a, 2)
    check.shape("B", b, None, a.shape[1])
    products = matmul(a, swap_axes(b), as_layer=False)
    squares = maximum(products * -2 + total(square(a), [1]) + swap_axes(total(square(b), [1])), 0)
    return sqrt(squares) if takes_root else squares
