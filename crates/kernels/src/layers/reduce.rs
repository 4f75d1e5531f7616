//! Reductions over one axis, in whichever order the elements lie.

use burn::tensor::Tensor;
use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use crate::runtime::array::Array;
use crate::runtime::threads::{self, GRAIN};

const RUN: usize = 256; // slices that are folded in one go; partial results also keep sums accurate
const COLUMNS: usize = 1024; // of wide slices, for one task

/// Burn's function of this name.
pub fn sum_dim<const D: usize>(x: Tensor<D>, axis: usize) -> Tensor<D> {
    Array::of(&x).map_or_else(|| x.sum_dim(axis), |x| reduce(x, axis, false).into_tensor())
}

/// Burn's function of this name.
pub fn max_dim<const D: usize>(x: Tensor<D>, axis: usize) -> Tensor<D> {
    Array::of(&x).map_or_else(|| x.max_dim(axis), |x| reduce(x, axis, true).into_tensor())
}

/// Burn's function of this name.
pub fn mean_dim<const D: usize>(x: Tensor<D>, axis: usize) -> Tensor<D> {
    let count = x.dims()[axis] as f32;
    Array::of(&x).map_or_else(|| x.mean_dim(axis), |x| reduce(x, axis, false).into_tensor() / count)
}

fn reduce(x: Array, axis: usize, max: bool) -> Array {
    let order = x.order();
    let (mut x, axis) = (x.permute(&order).contiguous(), order.iter().position(|&k| k == axis).unwrap());
    while x.shape()[axis] > 1 {
        let (mut shape, values) = (x.shape().to_vec(), x.values());
        let (size, inner) = (shape[axis], shape[axis + 1..].iter().product::<usize>());
        let run = if inner == 1 { GRAIN } else { RUN };
        shape[axis] = size.div_ceil(run);
        let chunk = threads::whole_rows(inner, size.min(run)).min(COLUMNS.max(GRAIN / size));
        x = Array::new(&shape, |out| {
            threads::for_each_chunk(out, chunk, &|mut first, mut out| {
                while !out.is_empty() {
                    let (number, column) = (first / inner, first % inner);
                    let (outer, skipped) = (number / shape[axis], number % shape[axis] * run);
                    let slices = &values[(outer * size + skipped) * inner..][column..run.min(size - skipped) * inner];
                    let (part, rest) = out.split_at_mut(out.len().min(inner - column));
                    first += part.len();
                    match max {
                        true => Fold::<true> { slices, stride: inner, out: part }.dispatch(),
                        false => Fold::<false> { slices, stride: inner, out: part }.dispatch(),
                    }
                    out = rest;
                }
            })
        });
    }
    x.unpermute(&order)
}

/// The greater of two, or NaN if either is.
#[inline(always)]
pub fn greater<I: Isa>(isa: I, a: I::F32, b: I::F32) -> I::F32 {
    let ops = isa.f32();
    ops.select(ops.max(b, a), b, ops.eq(b, b))
}

struct Fold<'a, const MAX: bool> {
    slices: &'a [f32],
    stride: usize,
    out: &'a mut [f32],
}

impl<const MAX: bool> SimdOp for Fold<'_, MAX> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let fold = |a: f32, b: f32| match MAX {
            true if b > a || b.is_nan() => b,
            true => a,
            false => a + b,
        };
        let (ops, neutral) = (isa.f32(), if MAX { f32::NEG_INFINITY } else { 0.0 });
        let mut lanes = [neutral; 64];
        let is_row = self.stride == 1;
        let results = if is_row { &mut lanes[..self.slices.len().min(64)] } else { &mut *self.out };
        results.fill(neutral);
        for slice in self.slices.chunks(if is_row { results.len() } else { self.stride }) {
            // Of a plain loop the compiler would make masked stores, which are slow on AMD's processors.
            let whole = slice.len().min(results.len()) / ops.len() * ops.len();
            for (result, x) in results[..whole].chunks_exact_mut(ops.len()).zip(slice.chunks_exact(ops.len())) {
                let (a, b) = (ops.load(result), ops.load(x));
                ops.store(if MAX { greater(isa, a, b) } else { ops.add(a, b) }, result);
            }
            results[whole..].iter_mut().zip(&slice[whole..]).for_each(|(result, &x)| *result = fold(*result, x));
        }
        if is_row {
            self.out[0] = results.iter().copied().fold(neutral, fold);
        }
    }
}
