use burn::backend::{BackendTensor, DispatchTensorKind};
use burn::prelude::*;
use burn::tensor::DType;
use pyburnonnx_kernels as kernels;

use crate::{assert_close, for_each_case};

fn address<const D: usize>(x: &Tensor<D>) -> usize {
    let DispatchTensorKind::Flex(BackendTensor::Float(x)) = x.clone().into_dispatch().kind else { unreachable!() };
    x.bytes().as_ptr().addr()
}

#[test]
fn appending_is_joining_and_leaves_clones_alone() {
    for_each_case(|random| {
        let (mut shape, axis) = (random.sizes([3, 4, 20, 9]), random.0.usize(..4));
        // A tensor made anew from the same numbers, so that the cache may be the only owner of its buffer.
        let mut cache = random.tensor(shape);
        let mut expected = Tensor::from_data(cache.to_data(), &cache.device());
        let mut clones = Vec::new();
        for _ in 0..6 {
            if random.0.u8(..3) == 0 {
                clones.push((cache.clone(), expected.clone()));
            }
            shape[axis] = random.size(7);
            let new = random.tensor(shape);
            cache = kernels::append(vec![cache, new.clone()], axis);
            expected = Tensor::cat(vec![expected, new], axis);
        }
        for (clone, expected) in clones.into_iter().chain([(cache, expected)]) {
            let zeros = expected.clone().narrow(axis, 0, 1).zeros_like();
            assert_close(kernels::append(vec![clone, zeros.clone()], axis), Tensor::cat(vec![expected, zeros], axis));
        }
    });
}

#[test]
fn a_cache_moves_only_when_its_room_doubles() {
    let entry = Tensor::<4>::ones([2, 3, 1, 4], &Device::default());
    let (mut cache, mut moves) = (entry.clone(), Vec::new());
    for length in 2..=100 {
        let before = address(&cache);
        cache = kernels::append(vec![cache, entry.clone()], 2);
        moves.extend((address(&cache) != before).then_some(length));
    }
    assert_eq!(moves, [2, 3, 7, 15, 31, 63]);
    assert_close(cache, entry.repeat_dim(2, 100));
}

#[test]
fn a_cache_may_also_be_a_weight() {
    let (entry, x) = (Tensor::<2>::ones([1, 40], &Device::default()), Tensor::<2>::ones([50, 40], &Device::default()));
    let mut cache = entry.clone();
    for length in 2..10 {
        cache = kernels::append(vec![cache, entry.clone()], 0);
        let product = kernels::linear(x.clone(), cache.clone().transpose(), None).eval();
        assert_close(product, Tensor::full([50, length], 40.0, &x.device()));
    }
}

#[test]
fn heads_of_queries_share_those_of_keys() {
    for_each_case(|random| {
        let [batch, heads, group, length, keys, depth, width] = random.sizes([2, 3, 3, 9, 50, 70, 70]);
        let query = random.tensor([batch, heads * group, length, depth]);
        let [key, value] = [depth, width].map(|size| random.tensor([batch, heads, keys, size]));
        let bias = random.maybe([batch, 1, length, keys]);
        let repeated = |x: &Tensor<4>| {
            x.clone().unsqueeze_dim::<5>(2).repeat_dim(2, group).reshape([batch, heads * group, keys, x.dims()[3]])
        };
        let scores = query.clone().matmul(repeated(&key).transpose()) * 0.1;
        let scores = bias.clone().map_or(scores.clone(), |bias| scores + bias);
        let expected = burn::tensor::activation::softmax(scores, 3).matmul(repeated(&value));
        assert_close(kernels::attend(query.clone(), key.clone(), value.clone(), bias.clone(), 0.1), expected.clone());
        // Burn does the work for other types.
        let wide = |x: Tensor<4>| x.cast(DType::F64);
        assert_close(kernels::attend(wide(query), wide(key), wide(value), bias.map(wide), 0.1), wide(expected));
    });
}

#[test]
fn a_query_sees_the_keys_before_its_end() {
    for_each_case(|random| {
        let [batch, heads, group, length, keys, depth, width] = random.sizes([2, 2, 3, 70, 90, 20, 70]);
        let query = random.tensor([batch, heads * group, length, depth]);
        let [key, value] = [depth, width].map(|size| random.tensor([batch, heads, keys, size]));
        let ([rows, queries], most) = (random.broadcastable([batch, length]), random.size(keys + 2) as i32);
        let ends = random.integers([rows, 1, queries, 1], [-1, most], DType::I64);
        let places = Tensor::<1, Int>::arange(0..keys as i64, (&ends.device(), DType::I64)).unsqueeze();
        let bias = Tensor::zeros([rows, 1, queries, keys], &ends.device());
        let bias = bias.mask_fill(places.greater_equal(ends.clone()), f32::NEG_INFINITY);
        let expected = kernels::attend(query.clone(), key.clone(), value.clone(), Some(bias), 0.1);
        for dtype in [DType::F32, DType::F64] {
            let [q, k, v] = [&query, &key, &value].map(|x| x.clone().cast(dtype));
            assert_close(kernels::attend_before(q, k, v, ends.clone(), 0.1).cast(DType::F32), expected.clone());
        }
    });
}

#[test]
fn rotary_embeddings() {
    for_each_case(|random| {
        let [batch, heads, length, half] = random.sizes([2, 3, 40, 40]);
        let (x, shape) =
            (random.tensor([batch, heads, length, 2 * half]), random.broadcastable([batch, heads, length, 2 * half]));
        let [cos, sin] = [(); 2].map(|_| random.tensor(shape));
        let crossed = Tensor::cat(vec![-x.clone().narrow(3, half, half), x.clone().narrow(3, 0, half)], 3);
        assert_close(kernels::rotary(x.clone(), cos.clone(), sin.clone()), x * cos + crossed * sin);
    });
}
