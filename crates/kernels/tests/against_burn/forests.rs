//! Forests. In f16 the work is Burn's, so all numbers here are ones that f16 has.

use burn::prelude::*;
use burn::tensor::DType;
use pyburnonnx_kernels::{Forest, Test};

use crate::{Random, assert_close, for_each_case};

const TESTS: [Test; 6] =
    [Test::Lower, Test::LowerEqual, Test::Greater, Test::GreaterEqual, Test::Equal, Test::NotEqual];
const NUMBERS: [f32; 9] = [f32::NEG_INFINITY, -2.0, -0.5, -0.0, 0.0, 0.5, 2.0, f32::INFINITY, f32::NAN];

fn numbers<const D: usize>(random: &mut Random, shape: [usize; D], choices: &[f32]) -> Tensor<D> {
    let values = (0..shape.iter().product()).map(|_| *random.0.choice(choices).unwrap()).collect();
    Tensor::from_data(TensorData::new(values, shape), &Device::default())
}

/// A fork leads to any two of the next nodes, so trees are uneven, and share nodes among and within themselves.
fn forest(random: &mut Random, features: usize, no_vote: f32) -> Forest {
    let ([nodes, trees, targets], device) = (random.sizes([40, 20, 5]).map(|size| size as i32), Device::default());
    let children = (0..nodes).flat_map(|node| match node + 1 == nodes || random.0.u8(..4) == 0 {
        true => [node; 2],
        false => [(); 2].map(|_| random.0.i32(node + 1..nodes.min(node + 9))),
    });
    let children = Tensor::from_data(children.collect::<Vec<_>>().as_slice(), &device);
    let (count, kinds) = (nodes as usize, random.integers([nodes as usize], [0, 5], DType::I32));
    let tests = match random.0.bool() {
        true => vec![(random.0.choice(TESTS).unwrap(), None)],
        false => TESTS.into_iter().zip(0..).map(|(test, kind)| (test, Some(kinds.clone().equal_elem(kind)))).collect(),
    };
    Forest {
        roots: random.integers([1, trees as usize], [0, nodes - 1], DType::I64),
        features: random.integers([count], [0, features as i32 - 1], DType::I64),
        splits: numbers(random, [count], &NUMBERS),
        children,
        tests,
        missing: random.0.bool().then(|| random.integers([count], [0, 1], DType::I32).equal_elem(1)),
        votes: numbers(random, [count, targets as usize], &[no_vote, no_vote, -3.0, 1.0, 2.0]),
        depth: count,
    }
}

#[test]
fn every_test_on_uneven_trees() {
    for_each_case(|random| {
        let scores = [Forest::sum as fn(_, _) -> _, Forest::min, Forest::max];
        let (scores, no_vote) =
            random.0.choice(scores.into_iter().zip([0.0, f32::INFINITY, f32::NEG_INFINITY])).unwrap();
        let shape = random.sizes([150, 6]);
        let (forest, x) = (forest(random, shape[1], no_vote), numbers(random, shape, &NUMBERS));
        let [single, double, expected] = [DType::F32, DType::F64, DType::F16].map(|dtype| {
            let (splits, votes) = (forest.splits.clone().cast(dtype), forest.votes.clone().cast(dtype));
            let scores: Tensor<3> = scores(Forest { splits, votes, ..forest.clone() }, x.clone().cast(dtype));
            assert_eq!(scores.dtype(), dtype);
            scores.cast(DType::F32)
        });
        assert_close(single, expected.clone());
        assert_close(double, expected);
    });
}

#[test]
fn no_rows() {
    let forest = forest(&mut Random(fastrand::Rng::with_seed(0)), 3, 0.0);
    let [_, targets] = forest.votes.dims();
    assert_eq!(forest.sum(Tensor::zeros([0, 3], &Device::default())).dims(), [0, 1, targets]);
}
