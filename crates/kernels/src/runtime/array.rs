//! A tensor that the kernels can work on: f32, on flex, not empty, and not under autodiff.

use std::cmp::Reverse;

use burn::backend::flex::{FlexTensor, Layout};
use burn::backend::{BackendTensor, DispatchAutodiffContext, DispatchTensor, DispatchTensorKind};
use burn::tensor::{DType, Int, Tensor};

use crate::runtime::memory::Buffer;
use crate::runtime::sizes;
use crate::runtime::strided::{self, Strided};

#[derive(Clone)]
pub struct Array(pub FlexTensor);

/// The buffer of a tensor on flex that is not empty.
fn on_flex(x: DispatchTensor) -> Option<FlexTensor> {
    let DispatchTensor {
        kind: DispatchTensorKind::Flex(BackendTensor::Float(x) | BackendTensor::Int(x)),
        autodiff: DispatchAutodiffContext::Disabled,
    } = x
    else {
        return None;
    };
    let shape = x.layout().shape();
    // The product panics for a broadcast view with more elements than can be counted.
    (!shape.contains(&0) && sizes::product(shape) > 0).then_some(x)
}

/// Undoes [`floats`] or [`integers`].
pub fn off_flex(x: FlexTensor) -> DispatchTensor {
    let tensor = if x.dtype().is_float() { BackendTensor::Float(x) } else { BackendTensor::Int(x) };
    DispatchTensor { kind: DispatchTensorKind::Flex(tensor), autodiff: DispatchAutodiffContext::Disabled }
}

/// The buffer of floats of any width, if the kernels can reach it.
pub fn floats<const D: usize>(x: &Tensor<D>) -> Option<FlexTensor> {
    on_flex(x.clone().into_dispatch())
}

/// The buffer of integers of any width, if the kernels can reach it.
pub fn integers<const D: usize>(x: &Tensor<D, Int>) -> Option<FlexTensor> {
    on_flex(x.clone().into_dispatch())
}

impl Array {
    /// `None` if the work is for Burn.
    pub fn of<const D: usize>(x: &Tensor<D>) -> Option<Self> {
        floats(x).filter(|x| x.dtype() == DType::F32).map(Self)
    }

    /// `None` only if there is a tensor and it is no array.
    pub fn of_optional<const D: usize>(x: &Option<Tensor<D>>) -> Option<Option<Self>> {
        x.as_ref().map_or(Some(None), |x| Self::of(x).map(Some))
    }

    pub fn into_tensor<const D: usize>(self) -> Tensor<D> {
        Tensor::from_dispatch(off_flex(self.0))
    }

    /// A contiguous array, all of whose elements `fill` sets.
    pub fn new(shape: &[usize], fill: impl FnOnce(&mut [f32])) -> Self {
        let mut buffer = Buffer::new(sizes::product(shape));
        fill(&mut buffer);
        Self::in_buffer(shape, buffer)
    }

    pub fn in_buffer(shape: &[usize], buffer: Buffer) -> Self {
        assert_eq!(buffer.len(), sizes::product(shape));
        Self(FlexTensor::new(buffer.into_bytes(), Layout::contiguous(shape.into()), DType::F32))
    }

    pub fn shape(&self) -> &[usize] {
        self.0.layout().shape()
    }

    pub fn strides(&self) -> &[isize] {
        self.0.layout().strides()
    }

    pub fn rank(&self) -> usize {
        self.shape().len()
    }

    pub fn len(&self) -> usize {
        self.0.layout().num_elements()
    }

    /// The size of the last axis.
    pub fn width(&self) -> usize {
        self.shape()[self.rank() - 1]
    }

    pub fn shape_with_width(&self, width: usize) -> Vec<usize> {
        [&self.shape()[..self.rank() - 1], &[width]].concat()
    }

    pub fn offset(&self) -> usize {
        self.0.layout().start_offset()
    }

    /// The whole buffer, which `offset` and `strides` index.
    pub fn storage(&self) -> &[f32] {
        self.0.storage()
    }

    pub fn strided(&self) -> Strided<'_> {
        Strided { storage: self.storage(), offset: self.offset(), shape: self.shape(), strides: self.strides() }
    }

    /// The elements of a contiguous array.
    pub fn values(&self) -> &[f32] {
        self.0.as_slice().expect("the array is contiguous")
    }

    /// The elements, if they are contiguous and nothing else refers to them.
    pub fn values_mut(&mut self) -> Option<&mut [f32]> {
        let (start, end) = self.0.layout().contiguous_offsets()?;
        Some(&mut self.0.try_storage_mut()?[start..end])
    }

    fn view(self, shape: &[usize], strides: Vec<isize>) -> Self {
        assert!(shape.len() == strides.len() && sizes::product(shape) > 0);
        let layout = Layout::new(shape.into(), strides, self.offset());
        Self(self.0.with_layout(layout))
    }

    /// The first `count` entries on an axis.
    pub fn first(self, axis: usize, count: usize) -> Self {
        assert!(count <= self.shape()[axis]);
        let (mut shape, strides) = (self.shape().to_vec(), self.strides().to_vec());
        shape[axis] = count;
        self.view(&shape, strides)
    }

    pub fn permute(self, order: &[usize]) -> Self {
        let layout = self.0.layout().permute(order);
        Self(self.0.with_layout(layout))
    }

    /// Undoes `permute`.
    pub fn unpermute(self, order: &[usize]) -> Self {
        let mut inverse: Vec<_> = (0..order.len()).collect();
        inverse.sort_by_key(|&k| order[k]);
        self.permute(&inverse)
    }

    /// The axes as they lie in memory, from the outermost.
    pub fn order(&self) -> Vec<usize> {
        let mut order: Vec<_> = (0..self.rank()).collect();
        order.sort_by_key(|&axis| Reverse(self.strides()[axis].abs()));
        order
    }

    /// Whether it repeats its elements along some axis.
    pub fn is_broadcast(&self) -> bool {
        self.axes().any(|(size, stride)| size > 1 && stride == 0)
    }

    /// The size and the stride of each.
    pub fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> + ExactSizeIterator {
        self.shape().iter().copied().zip(self.strides().iter().copied())
    }

    /// Repeats each axis of size 1.
    pub fn broadcast(self, shape: &[usize]) -> Self {
        let fits = self.shape().iter().zip(shape).all(|(&own, &wanted)| own == wanted || own == 1);
        assert!(fits, "cannot broadcast {:?} to {shape:?}", self.shape());
        let strides = self.axes().map(|(size, stride)| if size == 1 { 0 } else { stride }).collect();
        self.view(shape, strides)
    }

    pub fn contiguous(self) -> Self {
        match self.0.is_contiguous() {
            true => self,
            false => Self::new(self.shape(), |out| strided::write(self.strided(), out, self.shape(), 0)),
        }
    }

    /// With a last axis that is contiguous, and no negative stride.
    pub fn with_dense_rows(self) -> Self {
        let dense = self.width() == 1 || self.strides()[self.rank() - 1] == 1;
        if dense && self.0.layout().has_positive_strides() { self } else { self.contiguous() }
    }

    /// A view where the strides allow one, else a copy.
    pub fn reshape(self, shape: &[usize]) -> Self {
        assert_eq!(self.len(), sizes::product(shape), "cannot reshape {:?} to {shape:?}", self.shape());
        let mut runs = strided::merged(self.axes().map(|(size, stride)| (size, [stride])));
        let mut strides = vec![1; shape.len()];
        for (stride, &size) in strides.iter_mut().zip(shape).rev().filter(|(_, size)| **size > 1) {
            let Some((rest, [step])) = runs.pop().filter(|(rest, _)| rest.is_multiple_of(size)) else {
                return self.contiguous().reshape(shape);
            };
            *stride = step;
            runs.extend((rest > size).then_some((rest / size, [step * size as isize])));
        }
        self.view(shape, strides)
    }

    /// Where the element with this number, counted over the first `axes` axes, starts in `storage`.
    pub fn position(&self, axes: usize, number: usize) -> usize {
        let leading = self.shape()[..axes].iter().zip(&self.strides()[..axes]);
        let [steps] = strided::position(leading.map(|(&size, &stride)| (size, [stride])), number);
        self.offset().wrapping_add_signed(steps)
    }
}

pub fn permuted(shape: &[usize], order: &[usize]) -> Vec<usize> {
    order.iter().map(|&axis| shape[axis]).collect()
}

/// The order in which convolutions keep an image: batch, its sides, then channels.
pub fn channels_last(rank: usize) -> Vec<usize> {
    [0].into_iter().chain(2..rank).chain([1]).collect()
}

/// Over as many axes as the shorter shape has. `None` if they do not broadcast.
pub fn broadcast_shape(a: &[usize], b: &[usize]) -> Option<Vec<usize>> {
    a.iter().zip(b).map(|(&a, &b)| (a == b || a == 1 || b == 1).then_some(if a == 1 { b } else { a })).collect()
}
