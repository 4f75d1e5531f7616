//! Operations on each row of a tensor: softmax and the normalisations.

use burn::tensor::{Tensor, activation, module};
use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp, SimdUnaryOp};
use rten_vecmath::{Exp, Normalize, NormalizeOptions, Sum, SumSquare, SumSquareSub};

use crate::fusion::lazy::{Lazy, lazy};
use crate::layers::reduce::mean_dim;
use crate::runtime::array::Array;
use crate::runtime::halves::cast;
use crate::runtime::threads;
use crate::runtime::views::reshape;

/// Changes each row: in place, if nothing else refers to it.
fn map_rows(x: Array, change: &(dyn Fn(&mut [f32]) + Sync)) -> Array {
    let (width, mut x) = (x.width(), x.contiguous());
    let size = threads::whole_rows(width, 2);
    if let Some(values) = x.values_mut() {
        threads::for_each_chunk(values, size, &|_, rows| rows.chunks_mut(width).for_each(change));
        return x;
    }
    Array::new(x.shape(), |out| {
        threads::for_each_chunk(out, size, &|first, rows| {
            rows.copy_from_slice(&x.values()[first..][..rows.len()]);
            rows.chunks_mut(width).for_each(change);
        })
    })
}

/// Burn's function of this name.
pub fn softmax<const D: usize>(x: Tensor<D>, axis: usize) -> Tensor<D> {
    let Some(array) = Array::of(&x) else { return activation::softmax(x, axis) };
    drop(x);
    softmax_of(array, axis).into_tensor()
}

fn softmax_of(x: Array, axis: usize) -> Array {
    let order: Vec<_> = (0..x.rank()).filter(|&other| other != axis).chain([axis]).collect();
    map_rows(x.permute(&order), &|row| Softmax::<false> { row, scale: 1.0, bias: None }.dispatch()).unpermute(&order)
}

/// A mask hides a score with a bias of this or less.
pub const HIDDEN: f32 = -1e30;

/// Of `row * scale + bias`. If `MASKS`, a bias of [`HIDDEN`] or less replaces the element.
pub struct Softmax<'a, const MASKS: bool> {
    pub row: &'a mut [f32],
    pub scale: f32,
    pub bias: Option<&'a [f32]>,
}

/// Replaces each vector of a row. The last one is filled up with `$filler`.
macro_rules! update {
    ($ops:ident, $row:expr, $filler:expr, |$k:pat_param, $x:ident| $result:expr) => {{
        let (mut vectors, mut position) = ($row.chunks_exact_mut($ops.len()), 0);
        for vector in &mut vectors {
            let ($k, $x) = (position, $ops.load(vector));
            $ops.store($result, vector);
            position += $ops.len();
        }
        let rest = vectors.into_remainder();
        if !rest.is_empty() {
            let (values, mask) = $ops.load_pad(rest);
            let ($k, $x) = (position, $ops.select(values, $ops.splat($filler), mask));
            let result = $result;
            // SAFETY: the mask is that of `rest`.
            unsafe { $ops.store_ptr_mask(result, rest.as_mut_ptr(), mask) };
        }
    }};
}

impl<const MASKS: bool> SimdOp for Softmax<'_, MASKS> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let (ops, Self { row, scale, bias }) = (isa.f32(), self);
        let (mut greatest, mut total) = (ops.splat(f32::NEG_INFINITY), ops.zero());
        // The filler is NaN, which is never the greater.
        update!(ops, row, f32::NAN, |k, x| {
            let x = match bias {
                Some(bias) => {
                    let bias =
                        if k + ops.len() <= bias.len() { ops.load(&bias[k..]) } else { ops.load_pad(&bias[k..]).0 };
                    let sum = ops.mul_add(x, ops.splat(scale), bias);
                    if MASKS { ops.select(bias, sum, ops.le(bias, ops.splat(HIDDEN))) } else { sum }
                }
                None => ops.mul(x, ops.splat(scale)),
            };
            greatest = ops.select(x, greatest, ops.gt(x, greatest));
            x
        });
        let greatest = ops.fold_splat(greatest, f32::NEG_INFINITY, f32::max);
        update!(ops, row, f32::NEG_INFINITY, |_, x| {
            // Smaller weights could not change a sum, but as subnormal numbers they would slow every step.
            let x = ops.sub(x, greatest);
            let negligible = ops.lt(x, ops.splat(-70.0));
            let weight = ops.select(ops.zero(), Exp {}.eval(isa, ops.select(ops.zero(), x, negligible)), negligible);
            total = ops.add(total, weight);
            weight
        });
        let share = ops.splat(1.0 / ops.sum(total));
        update!(ops, row, 0.0, |_, x| ops.mul(x, share));
    }
}

fn normalize(row: &mut [f32], centred: bool, gamma: Option<&[f32]>, beta: Option<&[f32]>, epsilon: f64) {
    let count = row.len() as f32;
    let mean = if centred { Sum::new(row).dispatch() / count } else { 0.0 };
    let squares = if centred { SumSquareSub::new(row, mean).dispatch() } else { SumSquare::new(row).dispatch() };
    let scale = (squares / count + epsilon as f32).sqrt().recip();
    let options = NormalizeOptions { pre_scale_bias: mean, scale, element_scale: gamma, bias: 0.0, element_bias: beta };
    Normalize::new_mut(row, options).dispatch();
}

/// The operands of a normalisation, if the kernels can take them.
fn arrays<const D: usize>(
    x: &Tensor<D>,
    gamma: &Tensor<1>,
    beta: &Option<Tensor<1>>,
) -> Option<(Array, Array, Option<Array>)> {
    let (x, gamma, beta) = (Array::of(x)?, Array::of(gamma)?, Array::of_optional(beta)?);
    let fits = beta.iter().chain([&gamma]).all(|weight| weight.len() == x.width());
    fits.then(|| (x, gamma.contiguous(), beta.map(Array::contiguous)))
}

/// Burn's function of this name. The weights may be narrower than `x`.
pub fn layer_norm<const D: usize>(x: Tensor<D>, gamma: Tensor<1>, beta: Option<Tensor<1>>, epsilon: f64) -> Tensor<D> {
    let (gamma, beta) = (cast(gamma, x.dtype()), beta.map(|beta| cast(beta, x.dtype())));
    let Some((array, gamma, beta)) = arrays(&x, &gamma, &beta) else {
        return module::layer_norm(x, gamma, beta, epsilon);
    };
    drop(x);
    let (gamma, beta) = (gamma.values(), beta.as_ref().map(Array::values));
    map_rows(array, &|row| normalize(row, true, Some(gamma), beta, epsilon)).into_tensor()
}

/// Scales the last axis to a root mean square of 1, and then by `gamma`.
pub fn rms_norm<const D: usize>(x: Tensor<D>, gamma: Tensor<1>, epsilon: f64) -> Tensor<D> {
    let Some((array, gamma, _)) = arrays(&x, &gamma, &None) else {
        let gamma = reshape(gamma.clone(), std::array::from_fn(|axis| if axis == D - 1 { gamma.dims()[0] } else { 1 }));
        return x.clone() / (x.square().mean_dim(D - 1) + epsilon).sqrt() * gamma;
    };
    drop(x);
    let gamma = gamma.values();
    map_rows(array, &|row| normalize(row, false, Some(gamma), None, epsilon)).into_tensor()
}

/// Gives the last axis a mean of 0 and a variance of 1, wherever that axis lies in memory.
pub fn standardize<const D: usize>(x: Tensor<D>, epsilon: f64) -> Lazy<D> {
    let centred = lazy(x.clone()) - mean_dim(x, D - 1);
    let variance = mean_dim(centred.clone().square().eval(), D - 1);
    centred * (variance + epsilon).sqrt().recip()
}

/// Normalises each group of channels, then scales and shifts each channel.
pub fn group_norm<const D: usize>(
    x: Tensor<D>,
    gamma: Tensor<1>,
    beta: Tensor<1>,
    groups: usize,
    epsilon: f64,
) -> Lazy<D> {
    let shape = x.dims();
    if shape.contains(&0) {
        return lazy(x);
    }
    let per_channel: [usize; D] = std::array::from_fn(|axis| if axis == 1 { shape[1] } else { 1 });
    let per_image: [usize; D] = std::array::from_fn(|axis| if axis < 2 { shape[axis] } else { 1 });
    let group_mean = |x: Tensor<D>| {
        let channels = (2..D).fold(x, mean_dim).reshape([shape[0], groups, shape[1] / groups]);
        channels.clone().mean_dim(2).expand(channels.dims()).reshape(per_image)
    };
    let centred = lazy(x.clone()) - group_mean(x);
    let spread = (group_mean(centred.clone().square().eval()) + epsilon).sqrt();
    centred * (gamma.reshape(per_channel) / spread) + beta.reshape(per_channel)
}
