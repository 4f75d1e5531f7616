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
            assert_close(kernels::append_zeros(clone, axis), Tensor::cat(vec![expected, zeros], axis));
        }
    });
}

#[test]
fn a_cache_moves_only_when_its_room_doubles() {
    let entry = Tensor::<4>::ones([2, 3, 1, 4], &Device::default());
    let (mut cache, mut moves) = (entry.clone(), Vec::new());
    for length in 2..=100 {
        let before = address(&cache);
        let padded = kernels::append_zeros(kernels::append(vec![cache, entry.clone()], 2), 2);
        let all = Tensor::<1, Int>::arange(0..length as i64, (&padded.device(), DType::I64));
        cache = kernels::gather_entries(padded, 2, all.reshape([1, 1, length, 1]).expand([2, 3, length, 4]));
        moves.extend((address(&cache) != before).then_some(length));
    }
    assert_eq!(moves, [2, 4, 10, 22, 46, 94]);
    assert_close(cache, entry.repeat_dim(2, 100));
}

#[test]
fn gathering_entries() {
    for_each_case(|random| {
        let [rows, length, width] = random.sizes([3, 9, 4]);
        let (x, taken) = (random.tensor([rows, length, width]), random.size(length));
        let mut places: Vec<_> = (0..rows * taken).map(|k| (k % taken) as i64).collect();
        if random.0.bool() {
            places[random.0.usize(..rows * taken)] = random.0.i64(0..length as i64);
        }
        let indices = Tensor::<3, Int>::from_data(TensorData::new(places, [rows, taken, 1]), (&x.device(), DType::I64));
        let indices = indices.expand([rows, taken, width]);
        assert_close(kernels::gather_entries(x.clone(), 1, indices.clone()), x.gather(1, indices));
    });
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
