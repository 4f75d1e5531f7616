//! Arithmetic on sizes that panics where a release build would wrap around.
//!
//! Every bound that a raw read or write relies on is computed with these, outside the inner loops.

use std::ops::Range;

/// Also keeps a size within `isize`, so that it can serve as a stride.
#[track_caller]
#[inline]
fn checked(size: Option<usize>) -> usize {
    size.filter(|&size| size <= isize::MAX as usize).expect("a size is too large")
}

#[track_caller]
#[inline]
pub fn sum(terms: impl IntoIterator<Item = usize>) -> usize {
    checked(terms.into_iter().try_fold(0, usize::checked_add))
}

#[track_caller]
#[inline]
pub fn product(factors: &[usize]) -> usize {
    checked(factors.iter().copied().try_fold(1, usize::checked_mul))
}

/// From the start of the first of `count` runs, which lie `stride` apart, to the end of the last.
#[track_caller]
#[inline]
pub fn extent(count: usize, stride: usize, run: usize) -> usize {
    count.checked_sub(1).map_or(0, |gaps| sum([product(&[gaps, stride]), run]))
}

/// One of `parts` nearly equal ranges that cover `0..total` and do not overlap.
#[inline]
pub fn share(total: usize, parts: usize, number: usize) -> Range<usize> {
    assert!(number < parts);
    let border = |number: usize| (number as u128 * total as u128 / parts as u128) as usize;
    border(number)..border(number + 1)
}
