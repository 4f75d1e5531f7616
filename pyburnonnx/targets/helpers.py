"""Calls by name. One that is not listed here is a plain call of the function in `rust_templates/helpers`."""

from pyburnonnx.ir.ops import Helper
from pyburnonnx.ir.scalars import Scalar
from pyburnonnx.ir.values import Tensor
from pyburnonnx.targets.expression import Expression, Outputs, arrays, plain_holes, rust
from pyburnonnx.targets.literals import scalar_type

TEMPLATES = {
    # Tensors from nothing.
    "arange": "{Tensor}::arange({:i64}..{:i64}, {options})",
    "empty": "{Tensor}::empty({}, {options})",
    "full": "{Tensor}::full({}, {}, {options})",
    "normal": "{Tensor}::random({}, $Distribution::Normal({}, {}), {options})",
    "ones": "{Tensor}::ones({}, {options})",
    "shaped": "{Tensor}::from_data(TensorData::new($vec!{}, {}), {options})",
    "uniform": "{Tensor}::random({}, $Distribution::Uniform({}, {}), {options})",
    "vector": "{Tensor}::from_data({}, {options})",
    "zeros": "{Tensor}::zeros({}, {options})",
    # Methods of a tensor.
    "argmax": "{}.argmax({}).cast($DType::I64)",
    "argmin": "{}.argmin({}).cast($DType::I64)",
    "cumprod": "{}.cumprod({})",
    "cumsum": "{}.cumsum({})",
    "expand": "{}.expand({})",
    "flip": "{}.flip([{}])",
    "gather_elements": "{}.gather({}, {})",
    "mask_where": "{}.mask_where({}, {})",
    "select": "{}.select({}, {})",
    "sort_ascending": "{}.sort_with_indices({})",
    "sort_descending": "{}.sort_descending_with_indices({})",
    "swap_with_first": "{}.swap_dims(0, {})",
    "unfold": "{}.unfold::<{rank}, _>({}, {}, {})",
    # Functions whose parameters are not all plain.
    "decode_image": "$decode_image({}, {:text}, {options})",
    "deform_conv2d": "$deform_conv2d({}, {}, {}, {:some}, {:some}, $DeformConvOptions::new({}, [0, 0], {}, {}, {}))",
    "max_roi_pool": "$max_roi_pool({}, {}, {}, {:f32})",
    "reinterpret": "$reinterpret({}, {dtype})",
    "stack_items": "$stack_items({}, {}, {options})",
    "with_axes": "$with_axes({}, &{})",
    "without_axes": "$without_axes({}, &{})",
    # Sequences, optionals and shapes.
    "content": '{}.expect("an optional is empty")',
    "is_filled": "{:ref}.is_some()",
    "item": "{:ref}[{}].clone()",
    "join": "Tensor::cat({}, {})",
    "len": "{:ref}.len()",
    "no_items": "$Vec::new()",
    "none": "None",
    "pack_shape": "{}",
    "sequence": "$vec!{}",
    "some": "Some({})",
    "unpack_shape": "{}",
    # For `verify` and `bench`.
    "probe": "crate::wire::probe({}, &{:ref})",
    "tick": "crate::wire::tick({}, &{:ref})",
}
ANNOTATED = {"no_items", "none", "reinterpret", "with_axes", "without_axes"}


def spell(op: Helper, outputs: Outputs, backend: str = "") -> Expression:
    """`backend` goes before the other type arguments of a helper."""
    inputs = arrays(op.inputs)
    match op.function, op.inputs, outputs:
        case "read_scalar", _, [Scalar() as output]:
            return rust(f"{{}}.into_scalar::<{scalar_type(output.dtype)}>()", *inputs)
        case "read_values", _, [Scalar() as output, *_]:
            types = f"{backend}{scalar_type(output.dtype)}, {len(outputs)}"
            return rust(f"$read_values::<{types}>({{}})", *inputs, gives_array=True)
        case "unique_rows", [Tensor(dtype=dtype), _], _:
            element = "f64" if dtype.is_float else "u64" if dtype.is_unsigned else "i64"
            return rust(f"$unique_rows::<{backend}{element}, _>({{}}, {{}})", *inputs)
        case "update_rows", [*_, str(update)], _:
            variant = f"IndexingUpdateOp::{update.capitalize()}"
            return rust("$update_rows({}, {}, {}, {})", *inputs[:-1], variant, traits=("IndexingUpdateOp",))
    template = TEMPLATES.get(op.function) or f"${op.function}({plain_holes(len(inputs))})"
    return rust(template, *inputs, annotated=op.function in ANNOTATED, gives_array=op.function == "unpack_shape")
