//! Convolution and pooling. Results have their channels last in memory, which the next layer reads as it is.

use burn::tensor::ops::{AvgPoolOptions, ConvOptions, ConvTransposeOptions, MaxPoolOptions};
use burn::tensor::{Tensor, module};

use crate::fusion::lazy::Lazy;
use crate::fusion::term::Term;
use crate::layers::transposed;
use crate::layers::windows::{Fold, Geometry, Windows};
use crate::products::product::{Packed, Product, Rows};
use crate::runtime::array::{Array, channels_last};
use crate::runtime::cache;
use crate::runtime::strided;

macro_rules! convolutions {
    ($($name:ident, $rank:literal, $options:ty, $term:path;)*) => {$(
        /// Burn's function of this name. The weight is packed at its first use.
        pub fn $name(x: Tensor<$rank>, weight: Tensor<$rank>, bias: Option<Tensor<1>>, options: $options) -> Lazy<$rank> {
            let term = || $term(Array::of(&x)?, Array::of(&weight)?, Array::of_optional(&bias)?, &options);
            Lazy::or_burn(term(), || module::$name(x, weight, bias, options))
        }
    )*};
}

convolutions! {
    conv1d, 3, ConvOptions<1>, convolution;
    conv2d, 4, ConvOptions<2>, convolution;
    conv3d, 5, ConvOptions<3>, convolution;
    conv_transpose1d, 3, ConvTransposeOptions<1>, transposed::convolution;
    conv_transpose2d, 4, ConvTransposeOptions<2>, transposed::convolution;
}

fn convolution<const N: usize>(x: Array, weight: Array, bias: Option<Array>, options: &ConvOptions<N>) -> Option<Term> {
    let ConvOptions { stride, padding, dilation, groups } = options;
    let (groups, outputs, inputs) = (*groups, weight.shape()[0], weight.shape()[1]);
    let fits = inputs.checked_mul(groups) == Some(x.shape()[1]) && outputs.is_multiple_of(groups);
    if !fits || bias.as_ref().is_some_and(|bias| bias.len() != outputs) {
        return None;
    }
    let windows = Windows::new(x, &Geometry { kernel: &weight.shape()[2..], stride, padding, dilation }, 0.0)?;
    let (shape, order, bias) = (windows.shape(outputs), channels_last(N + 2), bias.map(Array::contiguous));
    // A row for each tap and input channel, and a column for each output channel.
    let matrix = || {
        let order: Vec<_> = (2..N + 2).chain([1, 0]).collect();
        weight.clone().permute(&order).contiguous().reshape(&[weight.len() / outputs, outputs])
    };
    if inputs == 1 && outputs == groups {
        let weights = cache::packed(&[&weight.0], &[], || matrix().values().to_vec());
        return Some(Term::layer(shape, order, move |out, then| {
            windows.fold(Fold::Weighted { weights: &weights, bias: bias.as_ref().map(Array::values) }, out, then);
        }));
    }
    let packed = cache::packed(&[&weight.0], &[groups], || {
        let matrix = matrix();
        Packed::new(&matrix, matrix.offset(), groups)
    });
    Some(Term::layer(shape, order, move |out, then| {
        let rows = Rows::new(windows.values(), strided::merged(windows.axes.iter().copied()), &windows.taps, inputs);
        Product { rows: &rows, packed: &packed, bias: bias.as_ref().map(Array::values) }.run(out, Some(then));
    }))
}

macro_rules! pools {
    ($($max:ident, $avg:ident, $rank:literal, $sides:literal;)*) => {$(
        /// Burn's function of this name.
        pub fn $max(x: Tensor<$rank>, options: MaxPoolOptions<$sides>) -> Lazy<$rank> {
            let MaxPoolOptions { kernel_size: kernel, stride, padding, dilation, ceil_mode } = &options;
            let array = Array::of(&x).filter(|_| !ceil_mode);
            let term = pool(array, &Geometry { kernel, stride, padding, dilation }, Fold::Max, f32::NEG_INFINITY);
            Lazy::or_burn(term, || module::$max(x, options))
        }

        /// Burn's function of this name.
        pub fn $avg(x: Tensor<$rank>, options: AvgPoolOptions<$sides>) -> Lazy<$rank> {
            let AvgPoolOptions { kernel_size: kernel, stride, padding, count_include_pad, ceil_mode } = &options;
            let counts_all = *count_include_pad || *padding == [(0, 0); $sides];
            let array = Array::of(&x).filter(|_| counts_all && !ceil_mode);
            let term = pool(array, &Geometry { kernel, stride, padding, dilation: &[1; $sides] }, Fold::Mean, 0.0);
            Lazy::or_burn(term, || module::$avg(x, options))
        }
    )*};
}

pools! {
    max_pool1d, avg_pool1d, 3, 1;
    max_pool2d, avg_pool2d, 4, 2;
}

fn pool(x: Option<Array>, geometry: &Geometry, fold: Fold<'static>, fill: f32) -> Option<Term> {
    let channels = x.as_ref()?.shape()[1];
    let windows = Windows::new(x?, geometry, fill)?;
    let (shape, order) = (windows.shape(channels), channels_last(geometry.kernel.len() + 2));
    Some(Term::layer(shape, order, move |out, then| windows.fold(fold, out, then)))
}
