use std::sync::atomic::{AtomicUsize, Ordering};

use burn::nn::LinearConfig;
use burn::prelude::*;
use burn::tensor::{DType, activation, module};
use pyburnonnx_kernels::{self as kernels, LazyLayer};

use crate::{assert_close, for_each_case};

#[test]
fn linear_with_steps_after_it() {
    for_each_case(|random| {
        let [batch, rows, depth, columns] = random.sizes([2, 90, 600, 600]);
        let (x, weight) = (random.tensor([batch, rows, depth]), random.tensor([depth, columns]));
        let (bias, shape) = (random.maybe([columns]), random.broadcastable([batch, rows, columns]));
        let skip = random.tensor(shape);
        let actual = (kernels::linear(x.clone(), weight.clone(), bias.clone()) + skip.clone()).relu().eval();
        assert_close(actual, activation::relu(module::linear(x, weight, bias) + skip));
    });
}

#[test]
fn changed_weights_are_packed_again() {
    let mut layer = LinearConfig::new(40, 70).init(&Device::default());
    let x = Tensor::<2>::ones([3, 40], &Device::default());
    for _ in 0..4 {
        assert_close(layer.lazy(x.clone()).eval(), layer.forward(x.clone()));
        layer.weight = layer.weight.map(|weight| weight * 2.0);
        assert_close(layer.lazy(x.clone()).eval(), layer.forward(x.clone()));
        layer.weight = layer.weight.map(|weight| (kernels::lazy(weight) + 1.0).eval());
    }
}

#[test]
fn weights_are_decoded_once_until_they_change() {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    let decode = |weights: (Tensor<1, Int>, Tensor<1>)| {
        kernels::once(weights, |(levels, scale)| {
            CALLS.fetch_add(1, Ordering::Relaxed);
            levels.float() * scale
        })
    };
    let (levels, mut scale) = (Tensor::arange(0..5, &Device::default()), Tensor::ones([5], &Device::default()));
    for changes in 1..4 {
        for _ in 0..3 {
            // Work in place on the result must not reach the copy that is kept.
            let doubled = (kernels::lazy(decode((levels.clone(), scale.clone()))) * 2.0).eval() + 1.0;
            assert_close(doubled, levels.clone().float() * scale.clone() * 2.0 + 1.0);
        }
        assert_eq!(CALLS.load(Ordering::Relaxed), changes);
        scale = scale * 3.0;
    }
    let other = kernels::once((levels.clone(), scale.clone()), |(levels, scale)| levels.float() + scale);
    assert_close(
        decode((levels.clone(), scale.clone())) - other,
        (levels.clone().float() - 1) * scale - levels.float(),
    );
}

#[test]
fn batched_products() {
    for_each_case(|random| {
        let [a, b, rows, depth, columns] = random.sizes([3, 4, 50, 70, 90]);
        let [[c, d], [e, f]] = [random.broadcastable([a, b]), random.broadcastable([a, b])];
        let (x, y) = (random.tensor([c, d, rows, depth]), random.tensor([e, f, depth, columns]));
        assert_close(kernels::matmul(x.clone(), y.clone()), x.matmul(y));
    });
}

#[test]
fn attention() {
    for_each_case(|random| {
        let [batch, heads, length, keys, depth, width] = random.sizes([2, 3, 120, 90, 40, 70]);
        let ([shared], [a, b, c]) = (random.broadcastable([heads]), random.broadcastable([batch, heads, length]));
        let query = random.tensor([batch, heads, length, depth]);
        let (key, value) = (random.tensor([batch, shared, keys, depth]), random.tensor([batch, shared, keys, width]));
        let bias = random.tensor([a, b, c, keys]);
        let bias = bias.clone().mask_fill(bias.lower_elem(0), f32::NEG_INFINITY);
        let scores = query.clone().matmul(key.clone().transpose()) * 0.25;
        let plain = kernels::attend(query.clone(), key.clone(), value.clone(), None, 0.25);
        assert_close(plain, activation::softmax(scores.clone(), 3).matmul(value.clone()));
        let weights = activation::softmax(scores + bias.clone(), 3);
        let expected = weights.clone().mask_fill(weights.is_nan(), 0).matmul(value.clone());
        assert_close(kernels::attend_or_zero(query, key, value, Some(bias), 0.25), expected);
    });
}

#[test]
fn a_hidden_key_has_no_effect_whatever_it_holds() {
    for_each_case(|random| {
        let [batch, heads, length, keys, depth, width] = random.sizes([2, 3, 60, 40, 20, 20]);
        let query = random.tensor([batch, heads, length, depth]);
        let (key, value) = (random.tensor([batch, heads, keys, depth]), random.tensor([batch, heads, keys, width]));
        let (bias, low) =
            (random.tensor([batch, 1, 1, keys]), [-1e30, f32::MIN, f32::NEG_INFINITY][random.0.usize(..3)]);
        let bias = bias.clone().mask_fill(bias.lower_elem(0), low);
        let hidden = bias.clone().lower_elem(0).transpose().expand(key.dims());
        let spoilt = key.clone().mask_fill(hidden, [f32::NAN, f32::INFINITY, 1e37][random.0.usize(..3)]);
        let weights = activation::softmax(query.clone().matmul(key.transpose()) * 0.25 + bias.clone(), 3);
        let zeroed = weights.clone().mask_fill(weights.clone().is_nan(), 0);
        for dtype in [DType::F32, DType::F64] {
            let [q, k, v, b] = [&query, &spoilt, &value, &bias].map(|x| x.clone().cast(dtype));
            let actual = kernels::attend_masked(q.clone(), k.clone(), v.clone(), Some(b.clone()), 0.25);
            assert_close(actual.cast(DType::F32), weights.clone().matmul(value.clone()));
            let actual = kernels::attend_masked_or_zero(q, k, v, Some(b), 0.25);
            assert_close(actual.cast(DType::F32), zeroed.clone().matmul(value.clone()));
        }
    });
}

#[test]
fn weights_of_8_bits() {
    for_each_case(|random| {
        let [rows, depth, columns] = random.sizes([40, 300, 90]);
        let kinds = [([-128, 127], DType::I8), ([-64, 63], DType::I8), ([0, 255], DType::U8), ([64, 191], DType::U8)];
        let (span, dtype) = kinds[random.0.usize(..4)];
        let (weight, per_column) = (random.integers([depth, columns], span, dtype), random.broadcastable([columns]));
        let zero = random.0.bool().then(|| random.integers(per_column, span, dtype));
        let (scale, bias) = (random.tensor(per_column), random.tensor([columns]));
        // Inputs that lie on their steps, which span -50 to 205 halves.
        let ends = Tensor::<2>::from_data([[-25.0], [102.5]], &Device::default()).expand([2, depth]);
        let x = Tensor::cat(vec![random.integers([rows, depth], [-50, 205], DType::I32).float() / 2, ends], 0);
        let centred = zero.iter().fold(weight.clone().float(), |w, zero| w - zero.clone().float().unsqueeze());
        let expected = x.clone().matmul(centred) * scale.clone().unsqueeze() + bias.clone().unsqueeze();
        assert_close(kernels::quantized_linear(x, weight, zero, scale, Some(bias)).eval(), expected);
    });
}
