//! Linear layers and batched matrix products.

use burn::backend::flex::FlexTensor;
use burn::tensor::{Tensor, module};

use crate::fusion::lazy::Lazy;
use crate::fusion::term::Term;
use crate::products::packed::Packed;
use crate::products::product::{Product, Rows};
use crate::runtime::array::{Array, broadcast_shape, floats};
use crate::runtime::halves::{matrices, widened_optional};
use crate::runtime::threads::{self, Shared};
use crate::runtime::views::reshape;

/// `x @ weight + bias`. The weight, which may be narrower than `x`, is packed at its first use.
pub fn linear<const D: usize>(x: Tensor<D>, weight: Tensor<2>, bias: Option<Tensor<1>>) -> Lazy<D> {
    let term = || linear_term(Array::of(&x)?, floats(&weight)?, widened_optional(&bias)?);
    Lazy::or_burn(term(), || burn_linear(x, weight, bias))
}

/// Given a batch of matrices, Burn copies a transposed weight, and fails if the batch is empty.
pub fn burn_linear<const D: usize>(x: Tensor<D>, weight: Tensor<2>, bias: Option<Tensor<1>>) -> Tensor<D> {
    let (mut shape, [inputs, outputs]) = (x.dims(), weight.dims());
    let rows = reshape(x, [shape[..D - 1].iter().product(), inputs]);
    shape[D - 1] = outputs;
    reshape(in_type_of(weight, rows, |rows, weight| module::linear(rows, weight, bias)), shape)
}

/// Burn's layers need an input of their weight's type.
pub fn in_type_of<const W: usize, const D: usize>(
    weight: Tensor<W>,
    x: Tensor<D>,
    layer: impl FnOnce(Tensor<D>, Tensor<W>) -> Tensor<D>,
) -> Tensor<D> {
    match x.dtype() {
        dtype if dtype == weight.dtype() => layer(x, weight),
        dtype => layer(x.cast(weight.dtype()), weight).cast(dtype),
    }
}

fn linear_term(x: Array, weight: FlexTensor, bias: Option<Array>) -> Option<Term> {
    let [inputs, outputs] = weight.layout().shape().dims();
    if x.width() != inputs || bias.as_ref().is_some_and(|bias| bias.len() != outputs) {
        return None;
    }
    Some(product_term(Packed::of_weight(&weight, 1)?, x, bias))
}

pub fn product_term(packed: Packed, x: Array, bias: Option<Array>) -> Term {
    let (shape, x, bias) = (x.shape_with_width(packed.columns), x.with_dense_rows(), bias.map(Array::contiguous));
    Term::layer(shape, (0..x.rank()).collect(), move |out, then| {
        packed.announce(x.len() / x.width());
        let rows = Rows::of(&x, x.offset(), 0);
        Product { rows: &rows, packed: &packed, bias: bias.as_ref().map(Array::values) }.run(out, Some(then));
    })
}

/// The product of two batches of matrices, which broadcast. `b` may be narrower than `a`.
pub fn matmul<const D: usize>(a: Tensor<D>, b: Tensor<D>) -> Tensor<D> {
    let fast = || batched(Array::of(&a)?, matrices(&b)?);
    fast().map_or_else(|| burn_matmul(a, b), Array::into_tensor)
}

/// Burn's product reads out of bounds on an empty batch. A narrow `b` that is larger than `a` is not cast.
pub fn burn_matmul<const D: usize>(a: Tensor<D>, b: Tensor<D>) -> Tensor<D> {
    let (left, right, axes) = (a.dims(), b.dims(), D.saturating_sub(2));
    if !left[..axes].contains(&0) && !right[..axes].contains(&0) {
        let b = if b.shape().num_elements() > a.shape().num_elements() { b } else { b.cast(a.dtype()) };
        return in_type_of(b, a, Tensor::matmul);
    }
    let batch = broadcast_shape(&left[..axes], &right[..axes]).filter(|_| left[axes + 1] == right[axes]);
    let batch = batch.unwrap_or_else(|| panic!("cannot multiply {left:?} by {right:?}"));
    Tensor::zeros([&batch[..], &[left[axes], right[axes + 1]]].concat(), (&a.device(), a.dtype()))
}

fn batched(a: Array, b: Array) -> Option<Array> {
    let axes = a.rank().checked_sub(2)?;
    let (height, depth, width) = (a.shape()[axes], a.width(), b.width());
    let batch = broadcast_shape(&a.shape()[..axes], &b.shape()[..axes]).filter(|_| depth == b.shape()[axes])?;
    let shape = |sides: [usize; 2]| [&batch[..], &sides].concat();
    let (a, b) = (a.with_dense_rows().broadcast(&shape([height, depth])), b.broadcast(&shape([depth, width])));
    let operands = |k| (Rows::of(&a, a.position(axes, k), axes), Packed::new(&b, b.position(axes, k), 1));
    Some(Array::new(&shape([height, width]), |out| {
        if out.len() < threads::count() * height * width {
            for (k, out) in out.chunks_mut(height * width).enumerate() {
                let (rows, packed) = operands(k);
                Product { rows: &rows, packed: &packed, bias: None }.run(out, None);
            }
            return;
        }
        threads::for_each_chunk(out, threads::whole_rows(height * width, depth.div_ceil(16)), &|first, out| {
            for (k, out) in (first / (height * width)..).zip(out.chunks_mut(height * width)) {
                let (rows, packed) = operands(k);
                // SAFETY: this task has `out` alone.
                unsafe {
                    Product { rows: &rows, packed: &packed, bias: None }.rows(0..height, &Shared::new(out), 0, width)
                };
            }
        });
    }))
}
