//! Attention for a few queries. Keys and values are read where they lie, once for all heads that share them.

use rten_simd::SimdOp;

use crate::layers::scoring::{Mask, Scoring};
use crate::products::vectors::{Dots, Matrix, WeightedSum};
use crate::runtime::array::Array;
use crate::runtime::memory::Buffer;
use crate::runtime::sizes;
use crate::runtime::threads::{self, GRAIN, Shared};

const KEYS: usize = 48; // that stay in the nearest cache while each query meets them

/// The operands have one batch, and rows that [`Matrix`] can read.
pub fn attend_in_place([query, key, value]: [&Array; 3], mask: &Mask, scoring: Scoring) -> Array {
    let (&[batch, shared, keys, depth], width) = (key.shape(), value.width()) else { unreachable!() };
    let (heads, queries) = (batch * shared, query.len() / depth);
    let each = queries / heads;
    // The keys of a head are divided only to give the threads equal shares.
    let most_parts = (keys * depth).div_ceil(GRAIN).min(threads::count());
    let parts = (1..most_parts).find(|parts| (heads * parts).is_multiple_of(threads::count())).unwrap_or(most_parts);
    let masks: Vec<_> = (0..queries).map(|number| mask.of(number, keys)).collect();
    // For a task: how many keys its queries see, their numbers, and its runs of keys.
    let meetings = |task: usize| {
        let numbers = task / parts * each..(task / parts + 1) * each;
        let seen = masks[numbers.clone()].iter().fold(1, |most, (seen, _)| most.max(*seen));
        let share = sizes::share(seen, parts, task % parts);
        let runs = share.clone().step_by(KEYS).map(move |first| first..share.end.min(first + KEYS));
        (seen, numbers, runs)
    };
    let mut scores = Buffer::new(sizes::product(&[queries, keys]));
    let all_scores = Shared::new(&mut scores);
    threads::for_each(heads * parts, &|task| {
        let (start, (_, numbers, runs), mut spare) = (key.position(2, task / parts), meetings(task), Vec::new());
        let vectors: Vec<_> = numbers.clone().map(|k| &query.storage()[query.position(3, k)..][..depth]).collect();
        for run in runs {
            let matrix = Matrix::new(key, start, run.clone(), &mut spare);
            for (number, &vector) in numbers.clone().zip(&vectors) {
                // SAFETY: no other task has these keys of this query.
                let out = unsafe { all_scores.part(number * keys + run.start..number * keys + run.end) };
                Dots { vector, matrix, out }.dispatch();
            }
        }
    });
    let mut sums = vec![0.0; sizes::product(&[parts, queries, width])];
    threads::for_each_chunk(&mut sums, each * width, &|first, out| {
        let task = first / (each * width);
        let (start, (seen, numbers, runs), mut spare) = (value.position(2, task / parts), meetings(task), Vec::new());
        let mut weights = Vec::with_capacity(each * seen);
        for (k, number) in numbers.enumerate() {
            weights.extend_from_slice(&scores[number * keys..][..seen]);
            scoring.weigh(&mut weights[k * seen..], masks[number]);
        }
        for run in runs {
            let matrix = Matrix::new(value, start, run.clone(), &mut spare);
            for (weights, out) in weights.chunks(seen).zip(out.chunks_mut(width)) {
                WeightedSum { weights: &weights[run.clone()], matrix, out }.dispatch();
            }
        }
    });
    Array::new(&query.shape_with_width(width), |out| {
        for (out, sums) in out.chunks_mut(each * width).zip(sums.chunks(parts * each * width)) {
            out.fill(0.0);
            sums.chunks(out.len()).for_each(|part| out.iter_mut().zip(part).for_each(|(out, sum)| *out += sum));
        }
    })
}
