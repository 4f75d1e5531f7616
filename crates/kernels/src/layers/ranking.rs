//! The positions of the greatest or least elements on an axis. Of equal ones, the first comes first.

use burn::backend::flex::{FlexTensor, Layout};
use burn::tensor::{Bytes, DType, Int, IntDType, Tensor};
use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use crate::layers::reduce::greater;
use crate::runtime::array::Array;
use crate::runtime::elements::{self, Float};
use crate::runtime::threads::{self, GRAIN};

const LANES: usize = 64; // elements of a row that are compared in one go
const COLUMNS: usize = 1024; // whose best elements stay in the first-level cache

/// Burn's function of this name, in `i64`.
pub fn argmax<const D: usize>(x: Tensor<D>, axis: usize) -> Tensor<D, Int> {
    rankable(&x, axis).map_or_else(|| x.argmax(axis).cast(DType::I64), |x| elements::tensor(best(x, axis, 1.0)))
}

/// Burn's function of this name, in `i64`.
pub fn argmin<const D: usize>(x: Tensor<D>, axis: usize) -> Tensor<D, Int> {
    rankable(&x, axis).map_or_else(|| x.argmin(axis).cast(DType::I64), |x| elements::tensor(best(x, axis, -1.0)))
}

/// The positions of the `count` greatest elements, from the greatest on. NaN is greater than any number.
pub fn top_k<const D: usize>(x: Tensor<D>, axis: usize, count: usize) -> Tensor<D, Int> {
    ranked(x, axis, count, true)
}

/// As [`top_k`], from the least on.
pub fn bottom_k<const D: usize>(x: Tensor<D>, axis: usize, count: usize) -> Tensor<D, Int> {
    ranked(x, axis, count, false)
}

fn rankable<const D: usize>(x: &Tensor<D>, axis: usize) -> Option<Array> {
    Array::of(x).filter(|x| x.shape()[axis] < i32::MAX as usize)
}

/// Positions that lie in memory in this order of the axes.
fn positions(values: Vec<i64>, shape: &[usize], order: &[usize]) -> FlexTensor {
    let mut inverse: Vec<_> = (0..order.len()).collect();
    inverse.sort_by_key(|&k| order[k]);
    FlexTensor::new(Bytes::from_elems(values), Layout::contiguous(shape.into()).permute(&inverse), DType::I64)
}

fn best(x: Array, axis: usize, sign: f32) -> FlexTensor {
    let order = x.order();
    let (x, axis) = (x.permute(&order).contiguous(), order.iter().position(|&k| k == axis).unwrap());
    let (mut shape, values) = (x.shape().to_vec(), x.values());
    let (size, inner) = (std::mem::replace(&mut shape[axis], 1), shape[axis + 1..].iter().product::<usize>());
    let least = if inner == 1 { 1 } else { COLUMNS };
    let found = elements::filled(values.len() / size, 0, (4 * GRAIN).div_ceil(size).max(least), &|first, out| {
        Search { values, size, inner, sign, first, out }.dispatch()
    });
    positions(found, &shape, &order)
}

/// Finds the greatest of `values * sign`, which are `[outer, size, inner]`, for the results from number `first` on.
struct Search<'a> {
    values: &'a [f32],
    size: usize,
    inner: usize,
    sign: f32,
    first: usize,
    out: &'a mut [i64],
}

impl SimdOp for Search<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let (ops, integers) = (isa.f32(), isa.i32());
        let Self { values, size, inner, sign, mut first, mut out } = self;
        let beats = |x: f32, best: f32| !best.is_nan() & ((x > best) | x.is_nan());
        if inner == 1 {
            for (row, out) in values[first * size..].chunks(size).zip(out) {
                let mut best = (row[0] * sign, 0);
                for (number, run) in row.chunks(LANES).enumerate() {
                    if run.iter().fold(false, |any, x| any | beats(x * sign, best.0)) {
                        let candidates = run.iter().map(|x| x * sign).zip(number * LANES..);
                        best = candidates.fold(best, |best, next| if beats(next.0, best.0) { next } else { best });
                    }
                }
                *out = best.1 as i64;
            }
            return;
        }
        while !out.is_empty() {
            let (start, count) =
                (first / inner * size * inner + first % inner, (inner - first % inner).min(COLUMNS).min(out.len()));
            let (mut bests, mut places) = ([f32::NEG_INFINITY; COLUMNS], [0; COLUMNS]);
            for position in 0..size {
                let slice = &values[start + position * inner..][..count];
                let kept = bests.chunks_exact_mut(ops.len()).zip(places.chunks_exact_mut(ops.len()));
                for (x, (best, place)) in slice.chunks(ops.len()).zip(kept) {
                    let x = if x.len() == ops.len() { ops.load(x) } else { ops.load_pad(x).0 };
                    let (x, old) = (ops.mul(x, ops.splat(sign)), ops.load(best));
                    // What is not at most the old one beats it, unless that is NaN already.
                    let (stays, is_open) = (ops.le(x, old), ops.eq(old, old));
                    let (before, here) = (integers.load(place), integers.splat(position as i32));
                    integers.store(integers.select(integers.select(before, here, stays), before, is_open), place);
                    ops.store(greater(isa, old, x), best);
                }
            }
            let (done, rest) = out.split_at_mut(count);
            done.iter_mut().zip(places).for_each(|(out, place)| *out = place.into());
            (first, out) = (first + count, rest);
        }
    }
}

fn ranked<const D: usize>(x: Tensor<D>, axis: usize, count: usize, descending: bool) -> Tensor<D, Int> {
    let (mut shape, size) = (x.dims(), x.dims()[axis]);
    assert!(count <= size, "TopK asks for more elements than there are");
    shape[axis] = count;
    if shape.contains(&0) || size == 1 {
        return Tensor::zeros(shape, (&x.device(), DType::I64));
    }
    if let Some(x) = rankable(&x, axis) {
        return elements::tensor(select(x, axis, count, descending));
    }
    // Burn's sort is not stable, so sort again: by the rank of the value, then by position.
    let (sorted, order) = if descending { x.sort_descending_with_indices(axis) } else { x.sort_with_indices(axis) };
    let earlier = vec![sorted.clone().slice_dim(axis, ..1), sorted.clone().slice_dim(axis, ..-1)];
    let ranks = sorted.not_equal(Tensor::cat(earlier, axis)).cast(IntDType::I64).cumsum(axis);
    let keys = ranks * size as i64 + order.cast(DType::I64);
    keys.sort(axis).slice_dim(axis, ..count).remainder_scalar(size as i64)
}

fn select(x: Array, axis: usize, count: usize, descending: bool) -> FlexTensor {
    let order: Vec<_> = (0..x.rank()).filter(|&other| other != axis).chain([axis]).collect();
    let x = x.permute(&order).contiguous();
    let (size, values, flip) = (x.width(), x.values(), if descending { i32::MAX } else { i32::MIN });
    let rank = |x: &f32| (x.key().unwrap_or(i32::MAX) ^ flip) as u32;
    let rows_per_task = threads::whole_rows(size, 1) / size;
    let found = elements::filled(values.len() / size * count, 0, rows_per_task * count, &|first, out| {
        // Each has its rank above its position. Whenever there are enough, the worse ones go, and the bar rises.
        let mut candidates = Vec::with_capacity(size.min(2 * count + 2 * LANES));
        for (row, out) in values[first / count * size..].chunks(size).zip(out.chunks_mut(count)) {
            let mut bar = u32::MAX;
            for (number, run) in row.chunks(LANES).enumerate() {
                if run.iter().fold(false, |any, x| any | (rank(x) <= bar)) {
                    let (mut passed, mut len) = ([0; LANES], 0);
                    for (x, position) in run.iter().zip((number * LANES) as u64..) {
                        passed[len % LANES] = u64::from(rank(x)) << 32 | position;
                        len += usize::from(rank(x) <= bar);
                    }
                    candidates.extend(&passed[..len]);
                }
                if candidates.len() >= 2 * count + LANES / 2 {
                    bar = keep_best(&mut candidates, count);
                }
            }
            keep_best(&mut candidates, count);
            candidates.sort_unstable();
            out.iter_mut().zip(candidates.drain(..)).for_each(|(out, candidate)| *out = (candidate as u32).into());
        }
    });
    positions(found, &x.shape_with_width(count), &order)
}

/// Gives the rank of the last that stays.
fn keep_best(candidates: &mut Vec<u64>, count: usize) -> u32 {
    let last = *candidates.select_nth_unstable(count - 1).1;
    candidates.truncate(count);
    (last >> 32) as u32
}
