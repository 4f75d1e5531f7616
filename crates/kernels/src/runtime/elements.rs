//! Tensors of any type, and the order of floats as that of integers.

use std::sync::Mutex;

use burn::backend::flex::FlexTensor;
use burn::backend::{BackendTensor, DispatchAutodiffContext, DispatchTensor, DispatchTensorKind};
use burn::tensor::kind::Basic;
use burn::tensor::{Element, Tensor};

use crate::runtime::locks::locked;
use crate::runtime::threads;

/// The buffer of a tensor of any kind, if that is on flex, not empty, and not under autodiff.
pub fn on_flex<const D: usize, K: Basic>(x: &Tensor<D, K>) -> Option<FlexTensor> {
    let DispatchTensor {
        kind: DispatchTensorKind::Flex(BackendTensor::Float(x) | BackendTensor::Int(x) | BackendTensor::Bool(x)),
        autodiff: DispatchAutodiffContext::Disabled,
    } = x.clone().into_dispatch()
    else {
        return None;
    };
    (!x.layout().shape().contains(&0)).then_some(x)
}

pub fn tensor<const D: usize, K: Basic>(x: FlexTensor) -> Tensor<D, K> {
    let x = match x.dtype() {
        dtype if dtype.is_float() => BackendTensor::Float(x),
        dtype if dtype.is_bool() => BackendTensor::Bool(x),
        _ => BackendTensor::Int(x),
    };
    Tensor::from_dispatch(DispatchTensor {
        kind: DispatchTensorKind::Flex(x),
        autodiff: DispatchAutodiffContext::Disabled,
    })
}

/// `len` elements. Threads fill them in runs of `size`, each of which `task` gets with its position.
pub fn filled<T: Copy + Send>(len: usize, first: T, size: usize, task: &(dyn Fn(usize, &mut [T]) + Sync)) -> Vec<T> {
    let mut values = vec![first; len];
    if len <= size {
        task(0, &mut values);
        return values;
    }
    let runs: Vec<_> = values.chunks_mut(size).map(Mutex::new).collect();
    threads::for_each(runs.len(), &|k| task(k * size, &mut locked(&runs[k])));
    values
}

pub trait Float: Element + bytemuck::Pod + PartialOrd + std::ops::Add<Output = Self> {
    type Key: Copy + Ord + Send + Sync + From<u8> + std::ops::Add<Output = Self::Key>;
    const LEAST_KEY: Self::Key;
    const GREATEST_KEY: Self::Key;

    /// Keys have the order of the numbers, and lie far from the least and the greatest. NaN has none.
    fn key(self) -> Option<Self::Key>;
}

macro_rules! floats {
    ($($float:ty, $key:ty;)*) => {$(
        impl Float for $float {
            type Key = $key;
            const LEAST_KEY: $key = <$key>::MIN;
            const GREATEST_KEY: $key = <$key>::MAX;

            #[inline(always)]
            fn key(self) -> Option<$key> {
                // Adding 0 takes the sign from a zero.
                let bits = (self + 0.0).to_bits() as $key;
                (!self.is_nan()).then_some(if bits < 0 { bits ^ <$key>::MAX } else { bits })
            }
        }
    )*};
}

floats! {
    f32, i32;
    f64, i64;
}
