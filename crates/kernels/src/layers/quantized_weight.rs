//! Convolutions and linear layers with weights of 8 bits. On an input that was quantised too, they sum in integers.

use burn::backend::flex::FlexTensor;
use burn::tensor::ops::ConvOptions;
use burn::tensor::{DType, FloatDType, Int, Tensor};

use crate::fusion::lazy::{Lazy, lazy};
use crate::fusion::term::Term;
use crate::layers::byte_windows::windows;
use crate::layers::conv;
use crate::layers::windows::Geometry;
use crate::products::byte_product::ByteProduct;
use crate::products::linear::linear;
use crate::products::quantized::{Numbers, linear_term, packed, position_in};
use crate::runtime::array::{Array, channels_last, floats, integers};
use crate::runtime::cache;
use crate::runtime::levels::{Grid, Levels};

/// A zero point or a scale, which broadcasts with the integers that it belongs to.
#[derive(Clone)]
pub enum Coefficient<const D: usize> {
    Number(f32),
    Floats(Tensor<D>),
    /// Along the last axis.
    Integers(Tensor<1, Int>),
}

impl<const D: usize> From<f32> for Coefficient<D> {
    fn from(number: f32) -> Self {
        Self::Number(number)
    }
}

impl<const D: usize> From<Tensor<D>> for Coefficient<D> {
    fn from(floats: Tensor<D>) -> Self {
        Self::Floats(floats)
    }
}

impl<const D: usize> From<Tensor<1, Int>> for Coefficient<D> {
    fn from(integers: Tensor<1, Int>) -> Self {
        Self::Integers(integers)
    }
}

impl<const D: usize> Coefficient<D> {
    /// `None` if the kernels cannot reach it.
    fn source(&self) -> Option<Numbers> {
        match self {
            Self::Number(number) => Some(Numbers::Literal(*number)),
            Self::Floats(x) => floats(x).map(Numbers::Stored),
            Self::Integers(x) => integers(x).map(Numbers::Stored),
        }
    }

    /// Its source, if it varies along no other axis.
    fn along(&self, axis: usize) -> Option<Numbers> {
        match self {
            Self::Floats(x) if x.dims()[axis] != x.shape().num_elements() => None,
            Self::Integers(x) if axis != D - 1 && x.dims() != [1] => None,
            _ => self.source(),
        }
    }

    fn tensor(self, like: &Tensor<D>) -> Tensor<D> {
        match self {
            Self::Number(number) => Tensor::full([1; D], number, (&like.device(), DType::F32)),
            Self::Floats(x) => x.cast(DType::F32),
            Self::Integers(x) => x.cast(FloatDType::F32).unsqueeze(),
        }
    }
}

/// `(x - zero) * scale`, in floats.
fn decode<const D: usize>(x: Tensor<D, Int>, zero: Coefficient<D>, scale: Coefficient<D>) -> Tensor<D> {
    let x = x.cast(FloatDType::F32);
    let (zero, scale) = (zero.tensor(&x), scale.tensor(&x));
    ((lazy(x) - zero) * scale).eval()
}

/// `(x - zero) * scale`. If `x` has 8 bits and the others are single numbers, the result stays in 8 bits.
pub fn dequantize<const D: usize>(
    x: Tensor<D, Int>,
    zero: impl Into<Coefficient<D>>,
    scale: impl Into<Coefficient<D>>,
) -> Tensor<D> {
    let (zero, scale) = (zero.into(), scale.into());
    let levels = || levels_of(integers(&x)?, &zero.source()?.values(), &scale.source()?.values());
    levels().map_or_else(|| decode(x, zero, scale), Array::into_tensor)
}

fn levels_of(x: FlexTensor, zeros: &[f32], scales: &[f32]) -> Option<Array> {
    let (&[zero], &[step]) = (zeros, scales) else { return None };
    let (grid, x) = (Grid { step, zero: position_in(x.dtype(), zero)? }, x.to_contiguous());
    let flip = if x.dtype() == DType::I8 { 128 } else { 0 };
    let copy = |out: &mut [u8]| out.iter_mut().zip(x.bytes()).for_each(|(out, byte)| *out = byte ^ flip);
    Some(Levels::new(x.layout().shape(), grid, copy).array)
}

/// The weight `(integers - zero) * scale`, which is packed or decoded at its first use.
#[derive(Clone)]
pub struct QuantizedWeight<const D: usize> {
    integers: Tensor<D, Int>,
    zero: Coefficient<D>,
    scale: Coefficient<D>,
}

/// What a layer gets if the kernels can reach all of it, and its input has levels.
struct Operands {
    x: Levels,
    weight: FlexTensor,
    zeros: Numbers,
    scales: Vec<f32>,
    bias: Vec<f32>,
}

impl<const D: usize> QuantizedWeight<D> {
    pub fn new(integers: Tensor<D, Int>, zero: impl Into<Coefficient<D>>, scale: impl Into<Coefficient<D>>) -> Self {
        Self { integers, zero: zero.into(), scale: scale.into() }
    }

    /// `axis` is the weight's for the outputs.
    fn operands<const R: usize>(&self, x: &Tensor<R>, bias: &Option<Tensor<1>>, axis: usize) -> Option<Operands> {
        let (x, weight, outputs) = (Levels::of(&Array::of(x)?)?, integers(&self.integers)?, self.integers.dims()[axis]);
        let (zeros, scales) = (self.zero.along(axis)?, self.scale.along(axis)?.values());
        let bias = Array::of_optional(bias)?.map_or(vec![0.0; outputs], |bias| bias.contiguous().values().to_vec());
        (bias.len() == outputs && [1, outputs].contains(&scales.len())).then_some(Operands {
            x,
            weight,
            zeros,
            scales,
            bias,
        })
    }

    fn decoded(self) -> Tensor<D> {
        struct Decoded<const D: usize>(Tensor<D>);

        let Self { integers: x, zero, scale } = self;
        let (Some(weight), Some(first), Some(second)) = (integers(&x), zero.source(), scale.source()) else {
            return decode(x, zero, scale);
        };
        let sources: Vec<_> = [Some(&weight), first.tensor(), second.tensor()].into_iter().flatten().collect();
        cache::packed(&sources, &[first.identity(), second.identity()], || Decoded(decode(x, zero, scale))).0.clone()
    }
}

impl QuantizedWeight<2> {
    /// Swaps the axes.
    pub fn transpose(self) -> Self {
        let transposed = |coefficient| match coefficient {
            Coefficient::Number(number) => Coefficient::Number(number),
            Coefficient::Floats(x) => Coefficient::Floats(x.transpose()),
            Coefficient::Integers(x) => Coefficient::Floats(x.cast(FloatDType::F32).unsqueeze_dim(1)),
        };
        Self { integers: self.integers.transpose(), zero: transposed(self.zero), scale: transposed(self.scale) }
    }
}

/// `x @ weight + bias`.
pub fn integer_linear<const D: usize>(x: Tensor<D>, weight: QuantizedWeight<2>, bias: Option<Tensor<1>>) -> Lazy<D> {
    let term = |Operands { x, weight, zeros, scales, bias }| linear_term(x, &weight, zeros, &scales, &bias);
    match weight.operands(&x, &bias, 1).and_then(term) {
        Some(term) => Lazy::deferred(term),
        None => linear(x, weight.decoded(), bias),
    }
}

macro_rules! convolutions {
    ($($name:ident, $in_floats:ident, $rank:literal, $sides:literal;)*) => {$(
        /// Burn's convolution of this rank.
        pub fn $name(
            x: Tensor<$rank>,
            weight: QuantizedWeight<$rank>,
            bias: Option<Tensor<1>>,
            options: ConvOptions<$sides>,
        ) -> Lazy<$rank> {
            match weight.operands(&x, &bias, 0).and_then(|operands| convolution(operands, &options)) {
                Some(term) => Lazy::deferred(term),
                None => conv::$in_floats(x, weight.decoded(), bias, options),
            }
        }
    )*};
}

convolutions! {
    integer_conv1d, conv1d, 3, 1;
    integer_conv2d, conv2d, 4, 2;
    integer_conv3d, conv3d, 5, 3;
}

fn convolution<const N: usize>(operands: Operands, options: &ConvOptions<N>) -> Option<Term> {
    let (Operands { x, weight, zeros, scales, bias }, ConvOptions { stride, padding, dilation, groups }) =
        (operands, options);
    let sizes = weight.layout().shape().to_vec();
    let (outputs, inputs, kernel, zero) = (sizes[0], sizes[1], &sizes[2..], x.grid.zero);
    if inputs.checked_mul(*groups) != Some(x.array.shape()[1]) || !outputs.is_multiple_of(*groups) {
        return None;
    }
    let mut rows = windows(x, &Geometry { kernel, stride, padding, dilation }, zero)?;
    // Neighbouring pixels make one run, so that few channels still fill their words.
    let pixels = if *groups == 1 && dilation[N - 1] == 1 { kernel[N - 1] } else { 1 };
    rows.runs = rows.runs.into_iter().step_by(pixels).collect();
    let by_taps = weight.layout().permute(&(2..N + 2).chain([1, 0]).collect::<Vec<_>>());
    let weights = packed(&weight.with_layout(by_taps), zeros, *groups, pixels * inputs)?;
    let mut shape: Vec<_> = rows.axes.iter().map(|axis| axis.0).collect();
    shape.insert(1, outputs);
    Some(ByteProduct::new(rows, weights, &scales, &bias).into_term(shape, channels_last(N + 2)))
}
