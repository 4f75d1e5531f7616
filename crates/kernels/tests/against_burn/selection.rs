//! Ranking, gathers and padding.

use burn::prelude::*;
use burn::tensor::DType;
use burn::tensor::ops::PadMode;
use pyburnonnx_kernels as kernels;

use crate::{assert_close, for_each_case, values};

#[track_caller]
fn assert_same<const D: usize>(actual: Tensor<D, Int>, expected: Tensor<D, Int>) {
    assert_eq!((actual.dims(), actual.dtype()), (expected.dims(), expected.dtype()));
    assert!(actual.into_data().iter::<i64>().eq(expected.into_data().iter::<i64>()));
}

/// In f64, the work is Burn's.
#[test]
fn ties_go_to_the_first() {
    for_each_case(|random| {
        let shape = random.sizes([3, 300, 40]);
        let (x, axis) = (random.tensor(shape), random.0.usize(..3));
        let x = if random.0.bool() { (x * 3.0).round() } else { x };
        let (wide, count) = (x.clone().cast(DType::F64), random.size(shape[axis]));
        assert_same(kernels::argmax(x.clone(), axis), kernels::argmax(wide.clone(), axis));
        assert_same(kernels::argmin(x.clone(), axis), kernels::argmin(wide.clone(), axis));
        assert_same(kernels::top_k(x.clone(), axis, count), kernels::top_k(wide.clone(), axis, count));
        assert_same(kernels::bottom_k(x, axis, count), kernels::bottom_k(wide, axis, count));
    });
}

#[test]
fn wide_slices_are_shared_out() {
    let x = crate::Random(fastrand::Rng::with_seed(1)).tensor([2, 40, 2500]) + 0.0;
    assert_close(kernels::max_dim(x.clone(), 1), x.clone().max_dim(1));
    assert_same(kernels::argmax(x.clone(), 1), x.argmax(1).cast(DType::I64));
}

#[test]
fn nan_ranks_highest() {
    let x = Tensor::<2>::from_data(
        [[1.0, f32::NEG_INFINITY], [f32::NAN, f32::NEG_INFINITY], [f32::INFINITY, f32::NAN]],
        &Device::default(),
    );
    let positions = |x: Tensor<2, Int>| x.into_data().iter().collect::<Vec<i64>>();
    assert_eq!(positions(kernels::argmax(x.clone(), 0)), [1, 2]);
    assert_eq!(positions(kernels::argmin(x.clone(), 1)), [1, 0, 1]);
    assert_eq!(positions(kernels::top_k(x, 0, 3)), [1, 2, 2, 0, 0, 1]);
}

#[test]
fn gathers_count_from_either_end() {
    for_each_case(|random| {
        let (shape, axis) = (random.sizes([4, 30, 300]), random.0.usize(..3));
        let (x, size, dtype) =
            (random.tensor(shape), shape[axis] as i32, random.0.choice([DType::I32, DType::I64]).unwrap());
        let mut wanted = shape;
        wanted[axis] = random.size(9);
        let indices = random.integers(wanted, [-size, size - 1], dtype);
        let expected = x.clone().gather(axis, (indices.clone() + size).remainder_scalar(size));
        assert_close(kernels::gather_elements(x.clone(), axis, indices), expected);

        let indices = random.integers([2, 3], [-size, size - 1], dtype);
        let flat = (indices.clone() + size).remainder_scalar(size).flatten::<1>(0, 1);
        let slices: Tensor<4> = kernels::gather(x.clone(), axis, indices.clone());
        assert_eq!(slices.dims()[axis..][..2], [2, 3]);
        assert_eq!(values(slices), values(x.select(axis, flat.clone())));
        let bytes = random.integers(shape, [0, 255], DType::U8);
        let slices: Tensor<4, Int> = kernels::gather(bytes.clone(), axis, indices);
        assert_same(slices.flatten::<3>(axis, axis + 1), bytes.select(axis, flat));
    });
}

#[test]
#[should_panic(expected = "index -4 out of bounds")]
fn an_index_before_the_start_panics() {
    let device = Device::default();
    let _: Tensor<1> = kernels::gather(Tensor::<1>::ones([3], &device), 0, Tensor::<1, Int>::from_data([-4], &device));
}

#[test]
fn padding() {
    for_each_case(|random| {
        let shape = random.sizes([3, 20, 30, 30]);
        let (x, amounts) = (random.tensor(shape), [(); 3].map(|_| (random.0.usize(..3), random.0.usize(..3))));
        assert_close(kernels::pad(x.clone(), amounts, -7.0), x.pad(amounts, PadMode::Constant(-7.0)));
    });
}

#[test]
fn nothing_to_select() {
    let (x, none) =
        (Tensor::<2>::ones([3, 4], &Device::default()), Tensor::<2, Int>::zeros([3, 0], &Device::default()));
    assert_eq!(kernels::top_k(x.clone(), 1, 0).dims(), [3, 0]);
    assert_eq!(kernels::bottom_k(x.clone().slice_dim(0, 1..1), 1, 2).dims(), [0, 2]);
    assert_eq!(kernels::gather_elements(x.clone(), 1, none.clone()).dims(), [3, 0]);
    assert_eq!(kernels::gather::<2, 2, 3, _>(x, 0, none).dims(), [3, 0, 4]);
}
