//! Values that depend on weights alone, such as a dequantised matrix.

use std::marker::PhantomData;

use burn::backend::flex::FlexTensor;
use burn::tensor::{Int, Tensor};

use crate::runtime::array::{floats, integers};
use crate::runtime::cache;

/// A tensor, or a tuple of up to four.
pub trait Weights {
    /// `None` unless the kernels can work on all of them.
    fn buffers(&self) -> Option<Vec<FlexTensor>>;
}

impl<const D: usize> Weights for Tensor<D> {
    fn buffers(&self) -> Option<Vec<FlexTensor>> {
        Some(vec![floats(self)?])
    }
}

impl<const D: usize> Weights for Tensor<D, Int> {
    fn buffers(&self) -> Option<Vec<FlexTensor>> {
        Some(vec![integers(self)?])
    }
}

macro_rules! tuples {
    ($(($($name:ident $position:tt),*))*) => {$(
        impl<$($name: Weights),*> Weights for ($($name),*) {
            fn buffers(&self) -> Option<Vec<FlexTensor>> {
                Some([$(self.$position.buffers()?),*].concat())
            }
        }
    )*};
}

tuples!((A 0, B 1)(A 0, B 1, C 2)(A 0, B 1, C 2, D 3));

/// Each closure has a type of its own, which keeps its results apart in the cache.
struct ResultOf<F, const D: usize>(Tensor<D>, PhantomData<fn(F)>);

/// `compute(weights)`, which is kept for as long as the weights exist unchanged.
pub fn once<W: Weights, F, const D: usize>(weights: W, compute: F) -> Tensor<D>
where
    F: FnOnce(W) -> Tensor<D> + 'static,
{
    const { assert!(size_of::<F>() == 0, "the closure must capture nothing") };
    let Some(buffers) = weights.buffers() else {
        return compute(weights);
    };
    let sources: Vec<_> = buffers.iter().collect();
    cache::packed(&sources, &[], || ResultOf::<F, D>(compute(weights), PhantomData)).0.clone()
}
