//! Weights of 16, 8 and 4 bits.

use burn::prelude::*;
use burn::tensor::ops::ConvOptions;
use burn::tensor::{DType, module};
use pyburnonnx_kernels as kernels;

use crate::{Random, assert_close, for_each_case, values};

const HALVES: [DType; 2] = [DType::F16, DType::BF16];

#[test]
fn casts() {
    for_each_case(|random| {
        let (shape, dtype) = (random.sizes([9, 70]), HALVES[random.0.usize(..2)]);
        let x = random.tensor(shape) * 40_000;
        let narrow = kernels::cast(x.clone(), dtype);
        assert_eq!((narrow.dtype(), values(narrow.clone())), (dtype, values(x.cast(dtype))));
        let turned = narrow.transpose();
        assert_eq!(values(kernels::cast(turned.clone(), DType::F32)), values(turned.cast(DType::F32)));
    });
}

#[test]
fn weights_in_half_precision() {
    for_each_case(|random| {
        let ([rows, depth, columns], dtype) = (random.sizes([20, 700, 70]), HALVES[random.0.usize(..2)]);
        let (x, weight) = (random.tensor([rows, depth]), random.tensor([depth, columns]).cast(dtype));
        let bias = random.tensor([columns]).cast(dtype);
        let expected = module::linear(x.clone(), weight.clone().cast(DType::F32), Some(bias.clone().cast(DType::F32)));
        assert_close(kernels::linear(x, weight, Some(bias)).eval(), expected);

        let ([channels, length], groups) = (random.sizes([40, 60]), random.0.usize(..2));
        let (groups, inputs) = [(1, channels), (channels, 1)][groups];
        let (x, weight) = (random.tensor([1, channels, length]), random.tensor([channels, inputs, 3]).cast(dtype));
        let options = ConvOptions::new([1], [1], [1], groups);
        let expected = module::conv1d(x.clone(), weight.clone().cast(DType::F32), None, options.clone());
        assert_close(kernels::conv1d(x, weight, None, options).eval(), expected);
    });
}

#[test]
fn caches_in_half_precision() {
    for_each_case(|random| {
        let ([heads, queries, keys, depth], dtype) = (random.sizes([3, 9, 130, 40]), HALVES[random.0.usize(..2)]);
        let query = random.tensor([2, 2 * heads, queries, depth]);
        let [key, value] = [(); 2].map(|_| match random.0.usize(..3) {
            0 => random.tensor([2, heads, depth, keys]).cast(dtype).transpose(),
            1 => random.tensor([2, heads, keys, depth]).cast(dtype).flip([2, 3]),
            _ => random.tensor([2, heads, keys + 2, depth]).cast(dtype).narrow(2, 1, keys),
        });
        let [wide_key, wide_value] = [&key, &value].map(|x| x.clone().cast(DType::F32));
        let expected = kernels::attend(query.clone(), wide_key.clone(), wide_value, None, 0.3);
        assert_close(kernels::attend(query.clone(), key.clone(), value, None, 0.3), expected);
        let query = query.narrow(1, 0, heads);
        assert_close(kernels::matmul(query.clone(), key.transpose()), query.matmul(wide_key.transpose()));
    });
}

struct Blocks {
    weight: Tensor<3, Int>,
    scales: Tensor<2>,
    zeros: Option<Tensor<2>>,
    bias: Option<Tensor<1>>,
    /// `[inputs, outputs]`
    floats: Tensor<2>,
    size: usize,
}

fn blocks(random: &mut Random, bits: usize) -> Blocks {
    let ([blocks, outputs], size) = (random.sizes([9, 70]), 8 << random.0.usize(..5));
    let [low, high] = [(); 2].map(|_| random.integers([outputs, blocks, size * bits / 8], [0, 15], DType::I32));
    let bytes = low.clone() + high.clone() * 16;
    let weight = Tensor::from_data(bytes.to_data(), (&bytes.device(), DType::U8));
    let (scales, zeros) = (random.tensor([outputs, blocks]), random.maybe([outputs, blocks]));
    let steps = if bits == 8 { bytes } else { Tensor::stack::<4>(vec![low, high], 3).flatten::<3>(2, 3) };
    let centred = steps.float() - zeros.clone().unwrap_or_else(|| scales.full_like(1 << (bits - 1))).unsqueeze_dim(2);
    let depth = size * blocks - random.0.usize(..8).saturating_sub(4);
    let floats = (centred * scales.clone().unsqueeze_dim(2)).flatten::<2>(1, 2).slice_dim(1, ..depth).transpose();
    Blocks { weight, scales, zeros, bias: random.maybe([outputs]), floats, size }
}

#[test]
fn weights_in_blocks() {
    for_each_case(|random| {
        let (bits, rows) = (4 << random.0.usize(..2), random.size(20));
        let Blocks { weight, scales, zeros, bias, floats, .. } = blocks(random, bits);
        let x = random.tensor([rows, floats.dims()[0]]);
        let layer = if bits == 4 { kernels::packed_linear } else { kernels::block_linear };
        assert_close(layer(x.clone(), weight, scales, zeros, bias.clone()).eval(), module::linear(x, floats, bias));
    });
}

#[test]
fn a_rounded_input_gives_the_product_of_its_steps() {
    for_each_case(|random| {
        let (rows, Blocks { weight, scales, zeros, bias, floats, size }) = (random.size(20), blocks(random, 4));
        let (count, depth) = (weight.dims()[1], floats.dims()[0]);
        // Each block starts with 127 steps of its own size, and the others lie a little off a step.
        let steps =
            random.integers([rows, count, size], [-126, 126], DType::I32).float().slice_fill(s![.., .., 0], -127);
        let misses =
            (random.tensor([rows, count, size]) * if size >= 16 { 0.2 } else { 0.0 }).slice_fill(s![.., .., 0], 0);
        let sizes = random.tensor([rows, count, 1]);
        let input = |steps: Tensor<3>| (steps * sizes.clone()).flatten::<2>(1, 2).slice_dim(1, ..depth);
        let expected = module::linear(input(steps.clone()), floats, bias.clone());
        let actual = kernels::rounded_linear(input(steps + misses), weight, scales, zeros, bias);
        assert_close(actual.eval(), expected);
    });
}

#[test]
fn a_rounded_input_that_is_not_finite_spoils_its_row_alone() {
    let device = Device::default();
    let (weight, scales) = (Tensor::full([3, 2, 16], 0x99, (&device, DType::U8)), Tensor::ones([3, 2], &device));
    let x = Tensor::<2>::from_data([[f32::NAN], [f32::INFINITY], [0.0], [1e-44], [127.0]], &device);
    let x = Tensor::cat(vec![Tensor::zeros([5, 63], &device), x], 1);
    let y = values(kernels::rounded_linear(x, weight, scales, None, None).eval());
    assert!(y[..6].iter().all(|y| y.is_nan()) && y[6..12].iter().all(|y| y.abs() < 1e-40) && y[12..] == [127.0; 3]);
}
