use burn::module::Param;
use burn::nn::GroupNormConfig;
use burn::prelude::*;
use burn::tensor::{activation, module};
use pyburnonnx_kernels::{self as kernels, LazyLayer};

use crate::{assert_close, for_each_case, values};

#[test]
fn softmax_and_reductions_on_any_axis() {
    for_each_case(|random| {
        let shape = random.sizes([3, 400, 70]);
        let (x, axis) = (random.tensor(shape), random.0.usize(..3));
        assert_close(kernels::softmax(x.clone() * 40, axis), activation::softmax(x.clone() * 40, axis));
        assert_close(kernels::sum_dim(x.clone(), axis), x.clone().sum_dim(axis));
        assert_close(kernels::mean_dim(x.clone(), axis), x.clone().mean_dim(axis));
        assert_close(kernels::max_dim(x.clone(), axis), x.max_dim(axis));
    });
}

#[test]
fn nan_is_not_lost() {
    let x = Tensor::<2>::from_data([[1.0, f32::NAN, 0.0], [f32::NAN, 2.0, 3.0]], &Device::default());
    for result in [kernels::softmax(x.clone(), 1), kernels::max_dim(x, 1)] {
        assert!(values(result).iter().all(|x| x.is_nan()));
    }
}

#[test]
fn normalisations() {
    for_each_case(|random| {
        let shape @ [_, _, width] = random.sizes([3, 60, 300]);
        let (x, gamma, beta) = (random.tensor(shape), random.tensor([width]), random.maybe([width]));
        let expected = module::layer_norm(x.clone(), gamma.clone(), beta.clone(), 0.1);
        assert_close(kernels::layer_norm(x.clone(), gamma.clone(), beta, 0.1), expected);
        let expected = module::layer_norm(x.clone(), gamma.ones_like(), None, 0.1);
        assert_close(kernels::standardize(x.clone(), 0.1).eval(), expected);
        let expected = x.clone() / (x.clone().square().mean_dim(2) + 0.1).sqrt() * gamma.clone().unsqueeze();
        assert_close(kernels::rms_norm(x, gamma, 0.1), expected);
    });
}

#[test]
fn group_normalisation() {
    for_each_case(|random| {
        let [batch, groups, size, tall, wide] = random.sizes([2, 8, 6, 20, 20]);
        let mut layer = GroupNormConfig::new(groups, groups * size).with_epsilon(0.1).init(&Device::default());
        [layer.gamma, layer.beta] = [(); 2].map(|_| Some(Param::from_tensor(random.tensor([groups * size]))));
        let x = random.tensor([batch, groups * size, tall, wide]);
        assert_close(layer.lazy(x.clone()).eval(), layer.forward(x));
    });
}
