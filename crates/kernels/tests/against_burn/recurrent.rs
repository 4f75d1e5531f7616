//! Recurrent layers. In f64 the work is Burn's.

use burn::prelude::*;
use burn::tensor::DType;
use pyburnonnx_kernels::{self as kernels, Direction, Recurrence};

use crate::{Random, assert_close, for_each_case};

type Cell<const N: usize> = fn([Direction; N], Option<Tensor<1, Int>>) -> (Tensor<4>, Tensor<3>);

fn check<const N: usize>(random: &mut Random, [steps, batch, hidden]: [usize; 3]) {
    let lstm: Cell<N> = |directions, lengths| {
        let (outputs, hidden, memory) = kernels::lstm(directions, lengths);
        (outputs, Tensor::cat(vec![hidden, memory], 0))
    };
    // With the numbers of gates, of layers, and of parts of the state.
    let cells = [
        (lstm, 4, 1, 2),
        (kernels::gru, 3, 1, 1),
        (kernels::gru, 3, 3, 1),
        (kernels::tanh_rnn, 1, 1, 1),
        (kernels::relu_rnn, 1, 1, 1),
    ];
    let (cell, gates, layers, parts) = random.0.choice(cells).unwrap();
    let lengths = random.0.bool().then(|| random.integers([batch], [0, steps as i32], DType::I32));
    let pairs: [_; N] = std::array::from_fn(|_| {
        let (inputs, width) = (random.tensor([steps, batch, gates * hidden]), gates * hidden / layers);
        let layers: Vec<_> =
            (0..layers).map(|_| (random.tensor([hidden, width]) / hidden as f32, random.maybe([width]))).collect();
        let state: Vec<_> = (0..parts).map(|_| random.tensor([batch, hidden])).collect();
        let direction = if random.0.bool() { Direction::forward } else { Direction::backward };
        [DType::F32, DType::F64].map(|dtype| {
            let layers = layers
                .iter()
                .cloned()
                .map(|(weight, bias)| Recurrence(weight.cast(dtype), bias.map(|bias| bias.cast(dtype))));
            let state: Vec<_> = state.iter().map(|part| part.clone().cast(dtype)).collect();
            direction(inputs.clone().cast(dtype), layers.collect::<Vec<_>>(), state)
        })
    });
    let [actual, expected] = [0, 1].map(|k| cell(pairs.clone().map(|pair| pair[k].clone()), lengths.clone()));
    assert_close(actual.0, expected.0.cast(DType::F32));
    assert_close(actual.1, expected.1.cast(DType::F32));
}

#[test]
fn every_cell_in_one_and_two_directions() {
    for_each_case(|random| {
        let sizes = random.sizes([5, 15, 70]);
        if random.0.bool() { check::<1>(random, sizes) } else { check::<2>(random, sizes) }
    });
}

#[test]
fn threads_share_each_step_of_a_wide_layer() {
    (0..8).for_each(|seed| check::<1>(&mut Random(fastrand::Rng::with_seed(seed)), [3, 2, 261]));
}

#[test]
fn no_steps_and_no_rows() {
    for [steps, batch] in [[0, 2], [3, 0]] {
        let device = Device::default();
        let (layer, state) = (Recurrence(Tensor::ones([4, 12], &device), None), Tensor::ones([batch, 4], &device));
        let (outputs, last) =
            kernels::gru([Direction::forward(Tensor::ones([steps, batch, 12], &device), [layer], [state])], None);
        assert_eq!(outputs.dims(), [steps, 1, batch, 4]);
        assert_close(last, Tensor::ones([1, batch, 4], &device));
    }
}
