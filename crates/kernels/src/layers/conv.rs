//! Convolution and pooling. Results have their channels last in memory, which the next layer reads as it is.

use burn::backend::flex::FlexTensor;
use burn::tensor::ops::{AvgPoolOptions, ConvOptions, ConvTransposeOptions, MaxPoolOptions};
use burn::tensor::{DType, Tensor, module};

use crate::fusion::lazy::Lazy;
use crate::fusion::term::Term;
use crate::layers::byte_windows;
use crate::layers::tiling::Tiling;
use crate::layers::transposed;
use crate::layers::windows::{Fold, Geometry, Windows};
use crate::layers::winograd;
use crate::products::linear::in_type_of;
use crate::products::packed::Packed;
use crate::products::product::{Product, Rows};
use crate::runtime::array::{Array, channels_last, floats};
use crate::runtime::cache;
use crate::runtime::halves::{widened_buffer, widened_optional};
use crate::runtime::strided;

macro_rules! convolutions {
    ($($name:ident, $rank:literal, $options:ty, $term:path;)*) => {$(
        /// Burn's function of this name. The weight, which may be narrower than `x`, is packed at its first use.
        pub fn $name(x: Tensor<$rank>, weight: Tensor<$rank>, bias: Option<Tensor<1>>, options: $options) -> Lazy<$rank> {
            let term = || $term(Array::of(&x)?, floats(&weight)?, widened_optional(&bias)?, &options);
            Lazy::or_burn(term(), || in_type_of(weight, x, |x, weight| module::$name(x, weight, bias, options)))
        }
    )*};
}

convolutions! {
    conv1d, 3, ConvOptions<1>, convolution;
    conv2d, 4, ConvOptions<2>, convolution;
    conv3d, 5, ConvOptions<3>, convolution;
    conv_transpose1d, 3, ConvTransposeOptions<1>, transposed;
    conv_transpose2d, 4, ConvTransposeOptions<2>, transposed;
}

fn convolution<const N: usize>(
    x: Array,
    weight: FlexTensor,
    bias: Option<Array>,
    options: &ConvOptions<N>,
) -> Option<Term> {
    let (groups, sizes) = (options.groups, weight.layout().shape().to_vec());
    let (outputs, inputs) = (sizes[0], sizes[1]);
    let fits = inputs.checked_mul(groups) == Some(x.shape()[1]) && outputs.is_multiple_of(groups);
    if !fits || bias.as_ref().is_some_and(|bias| bias.len() != outputs) {
        return None;
    }
    let (order, bias) = (channels_last(N + 2), bias.map(Array::contiguous));
    // A row for each tap and input channel, and a column for each output channel.
    let by_taps = weight.layout().permute(&(2..N + 2).chain([1, 0]).collect::<Vec<_>>());
    let matrix = weight.with_layout(by_taps);
    if inputs == 1 && outputs == groups {
        let weights =
            cache::packed(&[&matrix], &[], || widened_buffer(matrix.clone()).map(|x| x.contiguous().values().to_vec()));
        let windows = Windows::new(x, &geometry(&sizes, options), 0.0).filter(|_| weights.is_some())?;
        return Some(Term::layer(windows.shape(outputs), order, move |out, then| {
            let weights = weights.as_deref().expect("they are floats");
            windows.fold(Fold::Weighted { weights, bias: bias.as_ref().map(Array::values) }, out, then);
        }));
    }
    let packed = Packed::of_weight(&matrix, groups)?;
    if let Some(tiles) = (groups == 1).then(|| Tiling::new(&x, &geometry(&sizes, options), outputs)).flatten() {
        let shape = [&[x.shape()[0], outputs], &tiles.shape[..]].concat();
        return Some(Term::layer(shape, order, move |out, then| {
            winograd::convolve(&tiles, &packed, bias.as_ref().map(Array::values), out, then)
        }));
    }
    let windows = Windows::new(x, &geometry(&sizes, options), 0.0)?;
    Some(Term::layer(windows.shape(outputs), order, move |out, then| {
        let rows = Rows::new(windows.values(), strided::merged(windows.axes.iter().copied()), &windows.taps, inputs);
        Product { rows: &rows, packed: &packed, bias: bias.as_ref().map(Array::values) }.run(out, Some(then));
    }))
}

fn geometry<'a, const N: usize>(weight: &'a [usize], options: &'a ConvOptions<N>) -> Geometry<'a> {
    let ConvOptions { stride, padding, dilation, .. } = options;
    Geometry { kernel: &weight[2..], stride, padding, dilation }
}

/// It packs its weight from f32.
fn transposed<const N: usize>(
    x: Array,
    weight: FlexTensor,
    bias: Option<Array>,
    options: &ConvTransposeOptions<N>,
) -> Option<Term> {
    let weight = match weight.dtype() {
        DType::F32 => Array(weight),
        _ => (*cache::packed(&[&weight], &[], || widened_buffer(weight.clone()))).clone()?,
    };
    transposed::convolution(x, weight, bias, options)
}

macro_rules! pools {
    ($($max:ident, $avg:ident, $rank:literal, $sides:literal;)*) => {$(
        /// Burn's function of this name.
        pub fn $max(x: Tensor<$rank>, options: MaxPoolOptions<$sides>) -> Lazy<$rank> {
            let MaxPoolOptions { kernel_size: kernel, stride, padding, dilation, ceil_mode } = &options;
            let array = Array::of(&x).filter(|_| !ceil_mode);
            let geometry = Geometry { kernel, stride, padding, dilation };
            let levels = array.as_ref().and_then(|x| byte_windows::max_pool(x, &geometry)).map(Term::ready);
            let term = levels.or_else(|| pool(array, &geometry, Fold::Max, f32::NEG_INFINITY));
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
