// helper into_array: Vec
fn into_array<T, const N: usize>(items: Vec<T>) -> [T; N] {
    items.try_into().unwrap_or_else(|_| panic!("the model must have {N} layers"))
}

// helper check_shapes: Basic
/// A size that is `None` is free.
fn check_shapes<const D: usize, K: Basic>(items: &[Tensor<D, K>], shape: [Option<usize>; D], name: &str) {
    for (k, item) in items.iter().enumerate() {
        let found = item.dims();
        let needed: [usize; D] = core::array::from_fn(|axis| shape[axis].unwrap_or(found[axis]));
        assert_eq!(found, needed, "input `{name}` has the wrong shape in layer {k}");
    }
}

// helper convolve2d_if_wide: Conv2d, convolve2d
/// `layer.forward(x)` in a struct whose instances have few channels or many.
fn convolve2d_if_wide(layer: &Conv2d, x: Tensor<4>, many: usize) -> Tensor<4> {
    let is_pointwise = layer.kernel_size == [1, 1] && layer.stride == [1, 1];
    if x.dims()[1] < many || is_pointwise { layer.forward(x) } else { convolve2d(layer, x) }
}

// helper convolve1d_if_wide: Conv1d, convolve1d
/// `layer.forward(x)` in a struct whose instances have few channels or many.
fn convolve1d_if_wide(layer: &Conv1d, x: Tensor<3>, many: usize) -> Tensor<3> {
    let is_pointwise = layer.kernel_size == 1 && layer.stride == 1;
    if x.dims()[1] < many || is_pointwise { layer.forward(x) } else { convolve1d(layer, x) }
}
