//! Changes of shape. Burn's would undo the order in memory that convolutions rely on.

use burn::tensor::Tensor;

use crate::runtime::array::Array;

/// A view where the strides allow one. A size of 0 means 0.
pub fn reshape<const D: usize, const R: usize>(x: Tensor<D>, shape: [usize; R]) -> Tensor<R> {
    match Array::of(&x) {
        Some(array) => array.reshape(&shape).into_tensor(),
        None if shape.contains(&0) => Tensor::empty(shape, (&x.device(), x.dtype())),
        None => x.reshape(shape),
    }
}

/// Adds an axis of size 1.
pub fn unsqueeze_dim<const D: usize, const R: usize>(x: Tensor<D>, axis: usize) -> Tensor<R> {
    let dims = x.dims();
    reshape(x, std::array::from_fn(|k| if k == axis { 1 } else { dims[k - usize::from(k > axis)] }))
}

/// Removes an axis of size 1.
pub fn squeeze_dim<const D: usize, const R: usize>(x: Tensor<D>, axis: usize) -> Tensor<R> {
    let dims = x.dims();
    reshape(x, std::array::from_fn(|k| dims[k + usize::from(k >= axis)]))
}
