use burn::tensor::module;
use burn::tensor::ops::{AvgPoolOptions, ConvOptions, ConvTransposeOptions, MaxPoolOptions};
use burn::tensor::ops::{InterpolateMode, InterpolateOptions};
use pyburnonnx_kernels as kernels;

use crate::{Random, assert_close, for_each_case};

/// The shapes of an input and a weight, and options that suit them.
fn geometry<const N: usize, const D: usize>(
    random: &mut Random,
    side: usize,
) -> ([usize; D], [usize; D], ConvOptions<N>) {
    let [groups, inputs, outputs] = match random.0.u8(..3) {
        0 => [random.size(70), 1, 1],
        1 => random.sizes([3, 9, 20]),
        _ => random.sizes([1, 70, 80]),
    };
    let (kernel, stride, dilation) = (random.sizes([3; N]), random.sizes([3; N]), random.sizes([2; N]));
    let padding = [(); N].map(|_| (random.0.usize(..3), random.0.usize(..3)));
    let (mut input, mut weight) = ([random.size(2); D], [groups * outputs; D]);
    (input[1], weight[1]) = (groups * inputs, inputs);
    for k in 0..N {
        (input[k + 2], weight[k + 2]) = ((kernel[k] - 1) * dilation[k] + random.size(side), kernel[k]);
    }
    (input, weight, ConvOptions::new_with_padding(stride, padding, dilation, groups))
}

macro_rules! convolution_tests {
    ($($name:ident, $side:literal, $symmetric:literal;)*) => {$(
        #[test]
        fn $name() {
            for_each_case(|random| {
                let (input, weight, mut options) = geometry(random, $side);
                if $symmetric {
                    options.padding = options.padding.map(|(before, _)| (before, before));
                }
                let (x, bias, weight) = (random.tensor(input), random.maybe([weight[0]]), random.tensor(weight));
                let expected = module::$name(x.clone(), weight.clone(), bias.clone(), options.clone());
                let shape = random.broadcastable(expected.dims());
                let factor = random.tensor(shape);
                assert_close((kernels::$name(x, weight, bias, options) * factor.clone()).eval(), expected * factor);
            });
        }
    )*};
}

convolution_tests! {
    conv1d, 300, false;
    conv2d, 20, false;
    conv3d, 4, true;
}

macro_rules! transposed_tests {
    ($($name:ident, $side:literal;)*) => {$(
        #[test]
        fn $name() {
            for_each_case(|random| {
                let (mut input, weight, ConvOptions { stride, dilation, groups, .. }) = geometry(random, $side);
                input[1] = weight[0];
                input[2..].iter_mut().for_each(|size| *size += 2);
                let (padding, extra) = (stride.map(|_| random.0.usize(..2)), stride.map(|step| random.0.usize(..step)));
                let options = ConvTransposeOptions::new(stride, padding, extra, dilation, groups);
                let (x, bias, weight) = (random.tensor(input), random.maybe([weight[1] * groups]), random.tensor(weight));
                let expected = module::$name(x.clone(), weight.clone(), bias.clone(), options.clone());
                assert_close((kernels::$name(x, weight, bias, options) + 1.0).eval(), expected + 1.0);
            });
        }
    )*};
}

transposed_tests! {
    conv_transpose1d, 200;
    conv_transpose2d, 9;
}

macro_rules! pooling_tests {
    ($($max:ident, $avg:ident, $side:literal;)*) => {$(
        #[test]
        fn $max() {
            for_each_case(|random| {
                let (input, weight, ConvOptions { stride, dilation, .. }) = geometry(random, $side);
                let (x, kernel) = (random.tensor(input), std::array::from_fn(|side| weight[side + 2]));
                let mut options = MaxPoolOptions::new(kernel).with_stride(stride).with_dilation(dilation);
                (options.padding, options.ceil_mode) = (padding(random, kernel), random.0.u8(..4) == 0);
                assert_close(kernels::$max(x.clone(), options.clone()).eval(), module::$max(x, options));
            });
        }

        #[test]
        fn $avg() {
            for_each_case(|random| {
                let (input, weight, ConvOptions { stride, .. }) = geometry(random, $side);
                let (x, kernel) = (random.tensor(input), std::array::from_fn(|side| weight[side + 2]));
                let mut options = AvgPoolOptions::new(kernel).with_stride(stride).with_count_include_pad(random.0.bool());
                (options.padding, options.ceil_mode) = (padding(random, kernel), random.0.u8(..4) == 0);
                assert_close(kernels::$avg(x.clone(), options.clone()).eval(), module::$avg(x, options));
            });
        }
    )*};
}

fn padding<const N: usize>(random: &mut Random, kernel: [usize; N]) -> [(usize, usize); N] {
    kernel.map(|size| (random.0.usize(..=size / 2), random.0.usize(..=size / 2)))
}

pooling_tests! {
    max_pool1d, avg_pool1d, 300;
    max_pool2d, avg_pool2d, 20;
}

#[test]
fn upsampling() {
    for_each_case(|random| {
        let shape = random.sizes([2, 20, 12, 12]);
        let (x, sides) =
            (random.tensor(shape), [shape[2] * random.size(4), shape[3] * random.size(2) + random.0.usize(..2)]);
        let options = InterpolateOptions::new(InterpolateMode::Nearest).with_output_size(sides);
        assert_close(kernels::upsample(x.clone(), sides), module::interpolate(x, options));
    });
}
