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
    // For a task: the runs of keys, and each query that meets them.
    let meetings = |task: usize| {
        let numbers = task / parts * each..(task / parts + 1) * each;
        let seen = masks[numbers.clone()].iter().fold(1, |most, (seen, _)| most.max(*seen));
        let share = sizes::share(seen, parts, task % parts);
        let runs = share.clone().step_by(KEYS).map(move |first| first..share.end.min(first + KEYS));
        (seen, runs.flat_map(move |run| numbers.clone().map(move |number| (run.clone(), number))))
    };
    let mut scores = Buffer::new(sizes::product(&[queries, keys]));
    let all_scores = Shared::new(&mut scores);
    threads::for_each(heads * parts, &|task| {
        let matrix = Matrix::new(key, key.position(2, task / parts));
        let vectors: Vec<_> =
            (0..each).map(|k| &query.storage()[query.position(3, task / parts * each + k)..]).collect();
        for (run, number) in meetings(task).1 {
            // SAFETY: no other task has these keys of this query.
            let out = unsafe { all_scores.part(number * keys + run.start..number * keys + run.end) };
            Dots { vector: &vectors[number % each][..depth], matrix: matrix.skip(run.start), out }.dispatch();
        }
    });
    let mut sums = vec![0.0; sizes::product(&[parts, queries, width])];
    threads::for_each_chunk(&mut sums, each * width, &|first, out| {
        let task = first / (each * width);
        let (matrix, (seen, meetings)) = (Matrix::new(value, value.position(2, task / parts)), meetings(task));
        let mut weights = Vec::with_capacity(each * seen);
        for (k, number) in (task / parts * each..).take(each).enumerate() {
            weights.extend_from_slice(&scores[number * keys..][..seen]);
            scoring.weigh(&mut weights[k * seen..], masks[number]);
        }
        for (run, number) in meetings {
            let (matrix, out) = (matrix.skip(run.start), &mut out[number % each * width..][..width]);
            WeightedSum { weights: &weights[number % each * seen..][run], matrix, out }.dispatch();
        }
    });
    Array::new(&query.shape_with_width(width), |out| {
        for (out, sums) in out.chunks_mut(each * width).zip(sums.chunks(parts * each * width)) {
            out.fill(0.0);
            sums.chunks(out.len()).for_each(|part| out.iter_mut().zip(part).for_each(|(out, sum)| *out += sum));
        }
    })
}
