//! Convolutions that are large enough for Winograd's method.

use burn::prelude::*;
use burn::tensor::ops::ConvOptions;
use burn::tensor::{activation, module};
use pyburnonnx_kernels as kernels;

use crate::{assert_close, for_each_case};

#[test]
fn images() {
    for_each_case(|random| {
        let [batch, inputs, outputs, height, width] = random.sizes([2, 30, 30, 9, 9]);
        let [inputs, outputs, height, width] = [inputs + 40, outputs + 40, height + 8, width + 8];
        let (kernel, dilation) =
            ([[3, 3], [3, 3], [1, 3], [5, 1], [3, 2], [2, 3], [3, 5]][random.0.usize(..7)], [random.size(2), 1]);
        let padding = [(); 2].map(|_| (random.0.usize(..3), random.0.usize(..3)));
        let options = ConvOptions::new_with_padding([1; 2], padding, dilation, 1);
        let (x, bias) = (random.tensor([batch, inputs, height, width]), random.maybe([outputs]));
        let weight = random.tensor([outputs, inputs, kernel[0], kernel[1]]);
        let expected = module::conv2d(x.clone(), weight.clone(), bias.clone(), options.clone());
        let skip = random.tensor(expected.dims());
        let actual = (kernels::conv2d(x, weight, bias, options) + skip.clone()).relu().eval();
        assert_close(actual, activation::relu(expected + skip));
    });
}

#[test]
fn signals() {
    for_each_case(|random| {
        let [inputs, outputs, length, taps, dilation] = random.sizes([80, 20, 200, 9, 3]);
        let (x, weight) =
            (random.tensor([1, inputs + 70, length + 50]), random.tensor([outputs + 70, inputs + 70, taps + 2]));
        let options = ConvOptions::new([1], [random.0.usize(..9)], [dilation], 1);
        let actual = kernels::conv1d(x.clone(), weight.clone(), None, options.clone()).eval();
        assert_close(actual, module::conv1d(x, weight, None, options));
    });
}

#[test]
fn a_number_that_is_not_finite_reaches_only_its_own_windows() {
    let device = Device::default();
    let (weight, options) = (Tensor::<4>::ones([64, 64, 3, 3], &device), ConvOptions::new([1; 2], [1; 2], [1; 2], 1));
    for odd in [f32::NAN, f32::INFINITY, f32::MAX] {
        let x = Tensor::<4>::zeros([1, 64, 16, 16], &device).slice_fill(s![.., 3, 6, 6], odd);
        let actual = kernels::conv2d(x.clone(), weight.clone(), None, options.clone()).eval();
        assert_close(actual, module::conv2d(x, weight.clone(), None, options.clone()));
    }
}

#[test]
fn a_loud_pixel_reaches_only_its_own_windows() {
    for_each_case(|random| {
        let (kernel, [y, x]) = ([[3, 3], [1, 3], [5, 1], [3, 7]][random.0.usize(..4)], random.sizes([15, 15]));
        let options = ConvOptions::new([1; 2], kernel.map(|taps| taps / 2), [1; 2], 1);
        let (weight, image) = (random.tensor([80, 64, kernel[0], kernel[1]]) / 24, random.tensor([1, 64, 16, 16]));
        let image = (image * random.0.u8(..2)).slice_fill(s![.., .., y, x], [-9999.0, -1e9, 1e30][random.0.usize(..3)]);
        let [rows, columns] = [(y, kernel[0] / 2), (x, kernel[1] / 2)]
            .map(|(at, reach)| at.saturating_sub(reach)..16.min(at + reach + 1));
        let others = |all: Tensor<4>| all.slice_fill(s![.., .., rows.clone(), columns.clone()], 0);
        let actual = kernels::conv2d(image.clone(), weight.clone(), None, options.clone()).eval();
        assert_close(others(actual), others(module::conv2d(image, weight, None, options)));
    });
}
