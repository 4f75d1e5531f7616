use burn::module::{Param, ParamId};
use burn::prelude::*;
use burn::tensor::ops::{ConvOptions, MaxPoolOptions};
use burn::tensor::{DType, module};
use pyburnonnx_kernels::{self as kernels, QuantizedWeight, lazy};

use crate::{Random, assert_close, for_each_case, values};

/// Scales are powers of two, so that floats are exact and every rounding must go the same way.
const STEP: f32 = 0.015625;

fn quantized<const D: usize>(x: Tensor<D>, step: f32, low: f32) -> Tensor<D> {
    (x / step).round().clamp(low, low + 255.0) * step
}

#[track_caller]
fn assert_same<const D: usize>(actual: Tensor<D>, expected: Tensor<D>) {
    assert_eq!(actual.dims(), expected.dims());
    assert!(values(actual) == values(expected));
}

impl Random {
    /// Levels with any strides, and the same numbers as plain floats.
    fn levels<const D: usize>(&mut self, shape: [usize; D]) -> (Tensor<D>, Tensor<D>) {
        let (x, low) = (self.tensor(shape) * 2.0, -f32::from(self.0.u8(..)));
        let (x, axis) =
            ((lazy(x.clone()).quantize(STEP, low, low + 255.0), quantized(x, STEP, low)), self.0.usize(..2 * D));
        if axis < D { (x.0.flip([axis]), x.1.flip([axis])) } else { x }
    }

    /// Of any range and zero points, and the same numbers as plain floats. `axis` has the outputs.
    fn weight<const D: usize>(&mut self, shape: [usize; D], axis: usize) -> (QuantizedWeight<D>, Tensor<D>) {
        let signed =
            [[-128, 127], [-64, 64], [-20, 20], [100, 127], [-128, -127], [0, 0]].map(|span| (span, DType::I8));
        let (span, dtype) = self.0.choice([&signed[..], &[([0, 255], DType::U8); 2]].concat()).unwrap();
        let (integers, is_per_output) = (self.integers(shape, span, dtype), self.0.bool());
        let vector = std::array::from_fn(|k| if k == axis && is_per_output { shape[k] } else { 1 });
        let scale = (self.integers(vector, [-3, 4], DType::I32).float() * 2.0 - 1.0).sign() * 0.25;
        if self.0.bool() {
            return (QuantizedWeight::new(integers.clone(), 0.0, scale.clone()), integers.float() * scale);
        }
        let zero = self.integers(vector, span, DType::I32).float();
        (QuantizedWeight::new(integers.clone(), zero.clone(), 0.25), (integers.float() - zero) * 0.25)
    }
}

#[test]
fn convolutions_in_8_bits() {
    for_each_case(|random| {
        let [batch, groups, inputs, outputs, rows, columns] = random.sizes([2, 3, 20, 70, 12, 12]);
        let [groups, inputs, outputs] = if random.0.u8(..3) == 0 { [outputs, 1, 1] } else { [groups, inputs, outputs] };
        let (kernel, stride, dilation) = (random.sizes([3, 3]), random.sizes([2, 2]), random.sizes([2, 2]));
        let padding = [(); 2].map(|_| (random.0.usize(..3), random.0.usize(..3)));
        let [rows, columns] = [rows + (kernel[0] - 1) * dilation[0], columns + (kernel[1] - 1) * dilation[1]];
        let (x, floats) = random.levels([batch, groups * inputs, rows, columns]);
        let (weight, decoded) = random.weight([groups * outputs, inputs, kernel[0], kernel[1]], 0);
        let bias = random.maybe([groups * outputs]).map(Tensor::round);
        let options = ConvOptions::new_with_padding(stride, padding, dilation, groups);
        let expected = module::conv2d(floats.clone(), decoded, bias.clone(), options.clone());
        let layer = |x: &Tensor<4>| kernels::integer_conv2d(x.clone(), weight.clone(), bias.clone(), options.clone());
        assert_same(layer(&x).abs().eval(), expected.clone().abs());
        assert_close(layer(&floats).eval(), expected.clone());
        assert_same(layer(&x).quantize(2.0, -100.0, 155.0), quantized(expected.clone(), 2.0, -100.0));
        let shift = random.tensor([1, groups * outputs, 1, 1]).round();
        let factor = random.tensor([1, groups * outputs, 1, 1]).round() / 4.0;
        let actual = ((layer(&x) + shift.clone()) * factor.clone()).clamp(-6.6, 40.3).round_to_steps(1.0, -9.0, 246.0);
        assert_same(actual, quantized(((expected + shift) * factor).clamp(-6.6, 40.3), 1.0, -9.0));
    });
}

#[test]
fn linear_layers_in_8_bits() {
    for_each_case(|random| {
        let [batch, rows, depth, columns] = random.sizes([2, 50, 200, 140]);
        let ((x, floats), skip) = (random.levels([batch, rows, depth]), random.tensor([batch, rows, columns]).round());
        let (weight, decoded) = match random.0.bool() {
            true => random.weight([depth, columns], 1),
            false => Some(random.weight([columns, depth], 0)).map(|(a, b)| (a.transpose(), b.transpose())).unwrap(),
        };
        let expected = module::linear(floats, decoded, None);
        assert_same(
            kernels::integer_linear(x.clone(), weight.clone(), None).quantize(4.0, 0.0, 255.0),
            quantized(expected.clone(), 4.0, 0.0),
        );
        let actual = (kernels::integer_linear(x, weight, None) + skip.clone()).quantize(4.0, -128.0, 127.0);
        assert_same(actual, quantized(expected + skip, 4.0, -128.0));
    });
}

/// The greatest bytes meet weights of one sign, whose sums in 16 bits are at, and just past, their limit.
#[test]
fn no_sum_saturates() {
    let x = lazy(Tensor::<2>::full([7, 96], 255, &Device::default())).quantize(1.0, 0.0, 255.0);
    for value in [21, 22, 32, 33, 64, 65, 127, -21, -22, -32, -33, -64, -65, -128] {
        let weight = QuantizedWeight::new(Tensor::<2, Int>::full([96, 40], value, (&x.device(), DType::I8)), 0.0, 1.0);
        assert_same(
            kernels::integer_linear(x.clone(), weight, None).eval(),
            Tensor::full([7, 40], 255 * 96 * value, &x.device()),
        );
    }
}

#[test]
fn a_held_weight_comes_back_from_its_packed_form() {
    for_each_case(|random| {
        let (span, dtype) = random.0.choice([([-128, 127], DType::I8), ([0, 255], DType::U8)]).unwrap();
        let (shape, (x, _)) = ([random.size(30) + 70, 7, 3, 3], random.levels([1, 7, 4, 4]));
        let (integers, zero) = (random.integers(shape, span, dtype), random.integers([shape[0], 1, 1, 1], span, dtype));
        let held = kernels::hold_weights(Param::initialized(ParamId::new(), integers.clone()));
        let weight = QuantizedWeight::new(held.val(), zero.float(), 1.0);
        kernels::integer_conv2d(x, weight, None, ConvOptions::new([1, 1], [0, 0], [1, 1], 1)).eval();
        assert_eq!(held.val().into_data(), integers.into_data());
    });
}

#[test]
fn other_weights_are_decoded() {
    for_each_case(|random| {
        let ((x, floats), integers) = (random.levels([3, 6]), random.integers([6, 6], [0, 100], DType::U8));
        for (integers, zero, scale) in [
            (integers.clone(), random.tensor([1, 6]), random.tensor([1, 6])),
            (integers.clone(), random.tensor([1, 1]).round() - 9.0, random.tensor([1, 1])),
            (integers.clone(), Tensor::ones([1, 1], &x.device()), random.tensor([6, 1])),
            (integers.cast(DType::I32) * 9, Tensor::ones([1, 1], &x.device()), random.tensor([1, 1])),
        ] {
            let expected = floats.clone().matmul((integers.clone().float() - zero.clone()) * scale.clone());
            assert_close(
                kernels::integer_linear(x.clone(), QuantizedWeight::new(integers, zero, scale), None).eval(),
                expected,
            );
        }
    });
}

#[test]
fn steps_and_pooling_between_layers() {
    for_each_case(|random| {
        let shape = random.sizes([2, 70, 20, 20]).map(|size| size + 1);
        let (other, (x, floats)) = (random.broadcastable(shape), random.levels(shape));
        let (y, other) = random.levels(other);
        let actual = (lazy(x.clone()) + y).relu().quantize(0.03, -7.0, 248.0);
        assert_same(actual, quantized((floats.clone() + other).clamp_min(0), 0.03, -7.0));
        assert_same(lazy(x.clone()).quantize(STEP, -128.0, 127.0), quantized(floats.clone(), STEP, -128.0));
        let whole = lazy(floats.clone() / STEP).round_to_steps(1.0, -128.0, 127.0);
        let (scaled, expected) = (lazy(whole.clone()) * 0.3, quantized(floats.clone() / STEP, 1.0, -128.0));
        assert_same(scaled.clone().eval(), expected.clone() * 0.3);
        let sum = ((scaled + whole) / 0.7).round_to_steps(1.0, 0.0, 255.0);
        assert_same(sum, quantized((expected.clone() * 0.3 + expected) / 0.7, 1.0, 0.0));
        let wide = lazy(x.clone()).quantize(0.001, -999.0, 999.0);
        assert_same(wide, (floats.clone() / 0.001).round().clamp(-999, 999) * 0.001);
        let options =
            MaxPoolOptions::new([2, 2]).with_stride(random.sizes([2, 2])).with_padding([random.0.usize(..2); 2]);
        assert_same(kernels::max_pool2d(x, options.clone()).eval(), module::max_pool2d(floats, options));
    });
}

#[test]
fn values_beyond_the_limits_take_the_nearest_and_nan_the_least() {
    let x = Tensor::<1>::from_data(
        [f32::NAN, f32::NEG_INFINITY, -3e9, -4e4, -2.5, 3.5, 4e4, 3e9, f32::INFINITY],
        &Device::default(),
    );
    assert_eq!(values(lazy(x).quantize(1.0, -5.0, 250.0)), [-5.0, -5.0, -5.0, -5.0, -2.0, 4.0, 250.0, 250.0, 250.0]);
}

#[test]
fn integers_become_levels() {
    for_each_case(|random| {
        let kinds = [([-128, 127], DType::I8), ([0, 255], DType::U8), ([-300, 300], DType::I16)];
        let ((span, dtype), shape) = (random.0.choice(kinds).unwrap(), random.sizes([9, 40]));
        let (x, zero) = (random.integers(shape, span, dtype), random.integers([1], span, dtype));
        let expected = (x.clone().float() - zero.clone().float().unsqueeze()) * 0.3;
        assert_same(kernels::dequantize(x, zero, 0.3), expected);
    });
}

#[test]
fn levels_that_burn_has_changed_are_floats() {
    let weight = || QuantizedWeight::new(Tensor::<2, Int>::ones([8, 2], (&Device::default(), DType::I8)), 0.0, 1.0);
    let ones = || lazy(Tensor::<2>::ones([3, 8], &Device::default())).quantize(0.5, 0.0, 255.0);
    for changed in [ones() * 3.0, (lazy(ones()) * 3.0).eval(), ones().slice_fill([0..3, 0..8], 3.0)] {
        assert_eq!(values(kernels::integer_linear(changed, weight(), None).eval()), [24.0; 6]);
    }
}
