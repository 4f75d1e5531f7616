//! Weights that live on in their packed form.

use burn::module::Param;
use burn::prelude::*;
use burn::tensor::ops::ConvOptions;
use burn::tensor::{DType, module};
use pyburnonnx_kernels as kernels;

use crate::{assert_close, for_each_case, values};

/// A weight with a buffer of its own.
fn held<const D: usize>(x: &Tensor<D>) -> Tensor<D> {
    kernels::hold_weights(Param::from_tensor(Tensor::from_data(x.to_data(), (&x.device(), x.dtype())))).val()
}

#[test]
fn a_packed_weight_reads_as_before_and_can_be_changed() {
    for_each_case(|random| {
        let [rows, depth, columns] = [random.size(5), 30 + random.size(90), 70 + random.size(70)];
        let plain = random.tensor([columns, depth]).cast([DType::F32, DType::F16][random.0.usize(..2)]);
        let (weight, wide) = (held(&plain), plain.clone().cast(DType::F32));
        // It is packed in three ways, of which the last has only a part of it.
        let views: [fn(Tensor<2>) -> Tensor<2>; 3] = [|x| x.transpose(), |x| x, |x| x.narrow(1, 1, 9)];
        for view in &views[..random.0.usize(1..=3)] {
            let x = random.tensor([rows, view(wide.clone()).dims()[0]]);
            assert_close(kernels::linear(x.clone(), view(weight.clone()), None).eval(), x.matmul(view(wide.clone())));
        }
        if random.0.bool() {
            assert_eq!(values(weight.clone()), values(plain.clone()));
        }
        assert_eq!(values(weight * 2), values(plain * 2));
    });
}

#[test]
fn a_large_one_gives_up_its_pages_unless_another_tensor_has_them() {
    let device = Device::default();
    let plain = Tensor::<1, Int>::arange(0..600 * 500, &device).float().sin().reshape([600, 500]);
    let (x, expected) = (Tensor::<2>::ones([2, 500], &device), values(plain.clone()));
    let shared = kernels::hold_weights(Param::from_tensor(plain.clone())).val();
    for weight in [held(&plain), shared] {
        let product = kernels::linear(x.clone(), weight.clone().transpose(), None).eval();
        assert_close(product, x.clone().matmul(plain.clone().transpose()));
        assert_eq!([values(weight), values(plain.clone())], [expected.clone(), expected.clone()]);
    }
}

#[test]
fn so_does_that_of_a_convolution() {
    for_each_case(|random| {
        let [groups, inputs, outputs, height, width] = random.sizes([3, 20, 20, 4, 4]);
        let plain = random.tensor([groups * (outputs + 30), inputs + 10, height, width]);
        let (x, weight) = (random.tensor([1, groups * (inputs + 10), 4, 4]), held(&plain));
        let options = ConvOptions::new([1; 2], [0; 2], [1; 2], groups);
        let actual = kernels::conv2d(x.clone(), weight.clone(), None, options.clone()).eval();
        assert_close(actual, module::conv2d(x, plain.clone(), None, options));
        assert_eq!(values(weight), values(plain));
    });
}

#[test]
fn and_that_of_4_bits() {
    for_each_case(|random| {
        let ([rows, blocks], outputs) = (random.sizes([3, 5]), 256 + random.size(20));
        let bytes = random.integers([outputs, blocks, 16], [0, 255], DType::U8).to_data();
        let [plain, own] = [(); 2].map(|_| Tensor::<3, Int>::from_data(bytes.clone(), (&Device::default(), DType::U8)));
        let weight = kernels::hold_weights(Param::initialized(Default::default(), own)).val();
        let (x, scales) = (random.tensor([rows, 32 * blocks]), random.tensor([outputs, blocks]));
        let [actual, expected] =
            [&weight, &plain].map(|w| kernels::packed_linear(x.clone(), w.clone(), scales.clone(), None, None));
        assert_close(actual.eval(), expected.eval());
        assert_eq!(weight.into_data(), bytes);
    });
}
