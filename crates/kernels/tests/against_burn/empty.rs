//! Tensors without elements. Some of Burn's own operations fail on them, so the right results are spelled out.

use burn::prelude::*;
use burn::tensor::ops::{AvgPoolOptions, ConvOptions, ConvTransposeOptions, MaxPoolOptions};
use burn::tensor::{DType, IntDType};
use pyburnonnx_kernels::{self as kernels, QuantizedWeight, lazy};

use crate::elementwise::FUNCTIONS;
use crate::{Random, assert_close, for_each_case, values};

fn ones<const D: usize>(shape: [usize; D]) -> Tensor<D> {
    Tensor::ones(shape, &Device::default())
}

fn zeros<const D: usize>(shape: [usize; D]) -> Tensor<D> {
    Tensor::zeros(shape, &Device::default())
}

fn bytes<const D: usize>(shape: [usize; D]) -> Tensor<D, Int> {
    Tensor::ones(shape, (&Device::default(), DType::U8))
}

/// With each of these axes emptied in turn, the result is as empty, and keeps its other sizes.
fn check<const D: usize>(x: Tensor<D>, axes: &[usize], kernel: impl Fn(Tensor<D>) -> Tensor<D>) {
    let whole = kernel(x.clone()).dims();
    for &axis in axes {
        let (mut shape, mut expected) = (x.dims(), whole);
        (shape[axis], expected[axis]) = (0, 0);
        for empty in [zeros(shape), x.clone().slice_dim(axis, 1..1)] {
            assert_close(kernel(empty), zeros(expected));
        }
    }
}

macro_rules! empty_axes {
    ($($name:ident, $shape:expr, $axes:expr, $kernel:expr;)*) => {$(
        #[test]
        fn $name() {
            for seed in 0..4 {
                check(Random(fastrand::Rng::with_seed(seed)).tensor($shape), &$axes, $kernel);
            }
        }
    )*};
}

fn convolution<const N: usize>(groups: usize) -> ConvOptions<N> {
    ConvOptions::new([2; N], [1; N], [1; N], groups)
}

fn transposed<const N: usize>(groups: usize) -> ConvTransposeOptions<N> {
    ConvTransposeOptions::new([2; N], [1; N], [1; N], [1; N], groups)
}

empty_axes! {
    chain, [2, 3, 5], [0, 1], |x| ((lazy(ones([1, 1, 5])).exp() - x.clone()) * x / ones([1, 1, 1])).eval();
    linear, [2, 3, 5], [0, 1], |x| kernels::linear(x, ones([5, 7]), Some(ones([7]))).relu().eval();
    quantized_linear, [2, 3, 5], [0, 1],
        |x| kernels::quantized_linear(x, bytes([5, 7]), Some(bytes([7])), ones([7]), Some(ones([7]))).eval();
    quantize, [2, 3, 5], [0, 1, 2], |x| lazy(x).quantize(0.5, 0.0, 255.0);
    dequantize, [2, 3, 5], [0, 1, 2], |x| kernels::dequantize(x.cast(IntDType::U8), 0.0, 0.5);
    integer_linear, [2, 3, 5], [0, 1],
        |x| kernels::integer_linear(x, QuantizedWeight::new(bytes([5, 7]), 0.0, ones([1, 7])), None).eval();
    packed_linear, [2, 3, 32], [0, 1],
        |x| kernels::packed_linear(x, bytes([7, 2, 8]), ones([7, 2]), Some(ones([7, 2])), Some(ones([7]))).eval();
    matmul_left, [2, 3, 4, 5], [0, 1, 2], |x| kernels::matmul(x, ones([1, 1, 5, 7]));
    matmul_right, [2, 3, 4, 5], [0, 1, 3], |x| kernels::matmul(ones([1, 1, 7, 4]), x);
    attend, [2, 3, 4, 5], [0, 1, 2], |x| kernels::attend(x.clone(), x.clone(), x, None, 0.5);
    attend_or_zero, [2, 3, 4, 5], [0, 1, 2], |x| kernels::attend_or_zero(x, ones([1, 1, 6, 5]), ones([1, 1, 6, 7]), None, 0.5);
    attend_masked, [2, 3, 4, 5], [0, 1, 2],
        |x| kernels::attend_masked(x, ones([1, 1, 6, 5]), ones([1, 1, 6, 7]), Some(ones([1, 1, 1, 6])), 0.5);
    attend_masked_or_zero, [2, 3, 4, 5], [0, 1],
        |x| kernels::attend_masked_or_zero(ones([1, 1, 6, 5]), x.clone(), x, Some(ones([1, 1, 6, 4])), 0.5);
    conv1d, [2, 4, 9], [0], |x| kernels::conv1d(x, ones([6, 2, 3]), Some(ones([6])), convolution(2)).eval();
    conv2d, [2, 4, 9, 7], [0], |x| kernels::conv2d(x, ones([6, 4, 3, 3]), Some(ones([6])), convolution(1)).eval();
    pointwise, [2, 4, 9, 7], [0], |x| kernels::conv2d(x, ones([6, 4, 1, 1]), None, ConvOptions::new([1; 2], [0; 2], [1; 2], 1)).eval();
    depthwise, [2, 4, 9, 7], [0], |x| kernels::conv2d(x, ones([4, 1, 3, 3]), None, convolution(4)).eval();
    uneven_padding, [2, 4, 9], [0],
        |x| kernels::conv1d(x, ones([6, 4, 3]), None, ConvOptions::new_with_padding([1], [(2, 0)], [1], 1)).eval();
    conv3d, [2, 4, 3, 5, 4], [0], |x| kernels::conv3d(x, ones([6, 4, 2, 2, 2]), None, convolution(1)).eval();
    conv_transpose1d, [2, 4, 9], [0], |x| kernels::conv_transpose1d(x, ones([4, 3, 3]), None, transposed(2)).eval();
    conv_transpose2d, [2, 4, 5, 3], [0],
        |x| kernels::conv_transpose2d(x, ones([4, 3, 3, 3]), Some(ones([3])), transposed(1)).eval();
    max_pool1d, [2, 4, 9], [0, 1], |x| kernels::max_pool1d(x, MaxPoolOptions::new([3]).with_padding([1])).eval();
    max_pool2d, [2, 4, 9, 7], [0, 1], |x| kernels::max_pool2d(x, MaxPoolOptions::new([3, 2])).eval();
    avg_pool1d, [2, 4, 9], [0, 1], |x| kernels::avg_pool1d(x, AvgPoolOptions::new([3]).with_padding([1])).eval();
    avg_pool2d, [2, 4, 9, 7], [0, 1], |x| kernels::avg_pool2d(x, AvgPoolOptions::new([3, 2])).eval();
    upsample, [2, 4, 3, 5], [0, 1], |x| kernels::upsample(x, [6, 10]);
    softmax, [2, 3, 5], [0, 1, 2], |x| kernels::softmax(kernels::softmax(x, 2), 1);
    layer_norm, [2, 3, 5], [0, 1, 2], |x| kernels::layer_norm(x.clone(), ones([x.dims()[2]]), None, 0.1);
    rms_norm, [2, 3, 5], [0, 1, 2], |x| kernels::rms_norm(x.clone(), ones([x.dims()[2]]), 0.1);
    standardize, [2, 3, 5], [0, 1, 2], |x| kernels::standardize(x, 0.1).eval();
    group_norm, [2, 4, 5], [0, 2], |x| kernels::group_norm(x, ones([4]), ones([4]), 2, 0.1).eval();
    sum_dim, [2, 3, 5], [0, 2], |x| kernels::sum_dim(x, 1);
    mean_dim, [2, 3, 5], [0, 2], |x| kernels::mean_dim(x, 1);
    max_dim, [2, 3, 5], [0, 2], |x| kernels::max_dim(x, 1);
    append, [2, 3, 5], [0, 1, 2], |x| kernels::append(vec![x.clone(), x], 1);
    cat, [2, 3, 5], [0, 1, 2], |x| kernels::cat(vec![x.clone(), x], 1);
    squeezing, [2, 3, 5], [0, 1, 2], |x| kernels::squeeze_dim(kernels::unsqueeze_dim::<_, 4>(x, 1), 1);
    reshape, [2, 3, 5], [0], |x| kernels::reshape(x.clone(), [x.dims()[0], 15, 1]);
}

#[test]
fn functions() {
    for (_, fast, _) in FUNCTIONS {
        check(ones([3]), &[0], |x| fast(lazy(x)).eval());
    }
}

#[test]
fn sums_of_nothing_are_zero() {
    assert_close(kernels::sum_dim(ones([2, 0, 3]), 1), zeros([2, 1, 3]));
    assert_close(kernels::matmul(ones([2, 3, 0]), ones([1, 0, 5])), zeros([2, 3, 5]));
    assert_close(kernels::linear(ones([2, 3, 0]), ones([0, 5]), Some(ones([5]))).eval(), ones([2, 3, 5]));
}

#[test]
fn a_mean_of_nothing_is_nan() {
    assert!(matches!(values(kernels::mean_dim(ones([1, 0]), 1))[..], [mean] if mean.is_nan()));
}

#[test]
fn attention_without_keys_gives_zeros() {
    let (query, key, value) = (ones([2, 3, 4, 5]), ones([2, 3, 0, 5]), ones([2, 3, 0, 7]));
    assert_close(kernels::attend_masked(query, key, value, Some(ones([1, 1, 4, 0])), 0.5), zeros([2, 3, 4, 7]));
}

#[test]
fn empty_parts_add_nothing() {
    for_each_case(|random| {
        let (shape, axis) = (random.sizes([4, 9, 9]), random.0.usize(..3));
        let x = random.tensor(shape);
        let empty = x.clone().slice_dim(axis, 0..0);
        assert_close(kernels::cat(vec![empty.clone(), x.clone(), empty], axis), x);
    });
}
