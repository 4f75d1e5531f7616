use burn::prelude::*;
use burn::tensor::{DType, activation};
use pyburnonnx_kernels::{self as kernels, Lazy, lazy};

use crate::{assert_close, for_each_case, values};

type Pair = (&'static str, fn(Lazy<1>) -> Lazy<1>, fn(Tensor<1>) -> Tensor<1>);

pub const FUNCTIONS: [Pair; 23] = [
    ("abs", Lazy::abs, Tensor::abs),
    ("clamp", |x| x.clamp(-1.0, 0.5), |x| x.clamp(-1.0, 0.5)),
    ("clamp_max", |x| x.clamp_max(0.5), |x| x.clamp_max(0.5)),
    ("clamp_min", |x| x.clamp_min(0.5), |x| x.clamp_min(0.5)),
    ("cos", Lazy::cos, Tensor::cos),
    ("erf", Lazy::erf, Tensor::erf),
    ("exp", Lazy::exp, Tensor::exp),
    ("gelu", Lazy::gelu, activation::gelu),
    ("gelu_tanh", Lazy::gelu_tanh, activation::gelu_approximate),
    ("hard_swish", Lazy::hard_swish, activation::hard_swish),
    ("leaky_relu", |x| x.leaky_relu(0.1), |x| activation::leaky_relu(x, 0.1)),
    ("log", Lazy::log, Tensor::log),
    ("neg", |x| -x, |x| -x),
    ("numbers", |x| (x + 2.0) * 3.0 / 7.0 - 1.0, |x| (x + 2.0) * 3.0 / 7.0 - 1.0),
    ("recip", Lazy::recip, Tensor::recip),
    ("relu", Lazy::relu, activation::relu),
    ("round", Lazy::round, Tensor::round),
    ("sigmoid", Lazy::sigmoid, activation::sigmoid),
    ("silu", Lazy::silu, activation::silu),
    ("sin", Lazy::sin, Tensor::sin),
    ("sqrt", Lazy::sqrt, Tensor::sqrt),
    ("square", Lazy::square, Tensor::<1>::square),
    ("tanh", Lazy::tanh, Tensor::tanh),
];

#[test]
fn functions_agree_on_every_kind_of_number() {
    let magnitudes =
        [0.0, 1e-40, 1e-20, 1e-4, 0.5, 1.0, 2.5, 9.0, 50.0, 88.0, 200.0, 3e4, 1e9, f32::INFINITY, f32::NAN];
    let numbers: Vec<_> = magnitudes.iter().flat_map(|&x| [x, -x]).collect();
    let (x, mut faults) = (Tensor::<1>::from_data(&numbers[..], &Device::default()), Vec::new());
    for (name, fast, on_burn) in FUNCTIONS {
        let results = values(fast(lazy(x.clone())).eval()).into_iter().zip(values(on_burn(x.clone())));
        for (number, (a, b)) in numbers.iter().zip(results) {
            if !(a == b || (a.is_nan() && b.is_nan()) || (a - b).abs() <= 1e-6 * b.abs().max(1.0)) {
                faults.push(format!("{name}({number}) is {a}, not {b}"));
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn functions_on_any_length_and_stride() {
    for_each_case(|random| {
        let shape = random.sizes([1100]);
        let x = random.tensor(shape);
        for (_, fast, on_burn) in FUNCTIONS {
            assert_close(fast(lazy(x.clone())).eval(), on_burn(x.clone()));
        }
    });
}

#[test]
fn other_types_fall_back() {
    let x = Tensor::<1>::from_data([0.25, 3.0], (&Device::default(), DType::F64));
    for (_, fast, on_burn) in FUNCTIONS {
        assert_close(fast(lazy(x.clone())).eval(), on_burn(x.clone()));
    }
}

#[test]
fn chains_broadcast_and_leave_shared_inputs_alone() {
    for_each_case(|random| {
        let shape = random.sizes([3, 40, 30, 30]);
        let [a, b, c] = [shape, random.broadcastable(shape), random.broadcastable(shape)].map(|s| random.tensor(s));
        let (before, gate) = (values(a.clone()), lazy(b.clone()).sigmoid() + 1.0);
        let sum = lazy(a.clone()) * gate.clone() - c.clone();
        let actual = (sum.clone().tanh() + sum / gate).eval();
        assert_eq!(values(a.clone()), before);
        let gate = activation::sigmoid(b) + 1.0;
        let sum = a * gate.clone() - c;
        assert_close(actual, sum.clone().tanh() + sum / gate);
    });
}

#[test]
fn an_input_that_nothing_else_holds_can_be_the_output() {
    for_each_case(|random| {
        let shape = random.sizes([70, 300]);
        let (a, b) = (random.tensor(shape), random.tensor(shape));
        let expected = (b.clone() - a.clone().exp()) * a.clone();
        let a = lazy(a);
        assert_close(((lazy(b) - a.clone().exp()) * a).eval(), expected);
    });
}

#[test]
fn reshaping_and_joining() {
    for_each_case(|random| {
        let shape @ [a, b, c, d] = random.sizes([4, 40, 30, 20]);
        let (x, axis) = (random.tensor(shape), random.0.usize(..4));
        for shape in [[a * b, c, d], [a, b, c * d], [a, 1, b * c * d], [d, c, a * b]] {
            assert_close(kernels::reshape(x.clone(), shape), x.clone().reshape(shape));
        }
        let wider = kernels::unsqueeze_dim::<_, 5>(x.clone(), axis);
        assert_close(wider.clone(), x.clone().unsqueeze_dim(axis));
        assert_close(kernels::squeeze_dim::<_, 4>(wider, axis), x.clone());
        let mut other = shape;
        other[axis] = random.size(9);
        let parts = vec![random.tensor(other), x, random.tensor(other)];
        assert_close(kernels::cat(parts.clone(), axis), Tensor::cat(parts, axis));
    });
}
