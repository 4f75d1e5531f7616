//! Reads and copies arrays of any strides.

use crate::runtime::sizes;
use crate::runtime::threads::{self, GRAIN, Shared};

/// A size, and its stride in each of several arrays.
pub type Axis<const N: usize> = (usize, [isize; N]);

/// Elements across a transposition whose cache lines are kept at hand.
const TILE: usize = 64;

/// The elements of an array, where they lie.
#[derive(Clone, Copy)]
pub struct Strided<'a> {
    pub storage: &'a [f32],
    pub offset: usize,
    pub shape: &'a [usize],
    pub strides: &'a [isize],
}

impl Strided<'_> {
    fn axes(&self) -> impl Iterator<Item = (usize, isize)> {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }
}

/// The same walk in as few axes as possible, but at least one.
pub fn merged<const N: usize>(axes: impl Iterator<Item = Axis<N>>) -> Vec<Axis<N>> {
    let mut runs: Vec<Axis<N>> = Vec::new();
    for (size, strides) in axes.filter(|(size, _)| *size > 1) {
        match runs.last_mut() {
            Some(last) if last.1 == strides.map(|stride| stride * size as isize) => *last = (last.0 * size, strides),
            _ => runs.push((size, strides)),
        }
    }
    if runs.is_empty() { vec![(1, [1; N])] } else { runs }
}

/// Where the element with this number lies in each array.
#[inline(always)]
pub fn position<const N: usize>(axes: impl DoubleEndedIterator<Item = Axis<N>>, mut number: usize) -> [isize; N] {
    let mut position = [0; N];
    for (size, strides) in axes.rev() {
        let index = if number < size { std::mem::take(&mut number) } else { number % size };
        position.iter_mut().zip(strides).for_each(|(sum, stride)| *sum += index as isize * stride);
        number /= size;
    }
    position
}

/// The positions of the elements from number `first` on.
pub struct Positions<'a, const N: usize> {
    axes: &'a [Axis<N>],
    number: usize,
    left: usize, // on the last axis
    next: [isize; N],
    step: [isize; N],
}

impl<'a, const N: usize> Positions<'a, N> {
    #[inline(always)]
    pub fn new(axes: &'a [Axis<N>], first: usize) -> Self {
        let (size, step) = axes.last().copied().unwrap_or((1, [0; N]));
        let next = position(axes.iter().copied(), first);
        Self { axes, number: first, left: size - first % size, next, step }
    }
}

impl<const N: usize> Iterator for Positions<'_, N> {
    type Item = [isize; N];

    #[inline(always)]
    fn next(&mut self) -> Option<[isize; N]> {
        if self.left == 0 {
            *self = Self::new(self.axes, self.number);
        }
        let current = self.next;
        self.next.iter_mut().zip(self.step).for_each(|(next, step)| *next += step);
        (self.number, self.left) = (self.number + 1, self.left - 1);
        Some(current)
    }
}

/// Fills `out` with the elements that lie `stride` apart from `start` on.
#[inline(always)]
pub fn read_run<T: Copy>(storage: &[T], start: usize, stride: isize, out: &mut [T]) {
    match stride {
        0 => out.fill(storage[start]),
        1 => out.copy_from_slice(&storage[start..][..out.len()]),
        _ => (0..).zip(out).for_each(|(k, out)| *out = storage[start.wrapping_add_signed(k * stride)]),
    }
}

/// Reads an array's elements in their logical order.
pub struct Reader<'a> {
    storage: &'a [f32],
    offset: usize,
    outer: Vec<Axis<1>>,
    run: usize,
    stride: isize,
}

impl<'a> Reader<'a> {
    pub fn new(x: Strided<'a>) -> Self {
        let mut outer = merged(x.axes().map(|(size, stride)| (size, [stride])));
        let (run, [stride]) = outer.pop().unwrap();
        Self { storage: x.storage, offset: x.offset, outer, run, stride }
    }

    /// As many elements from `first` on as `spare` has: in place if they lie in a row, else in `spare`.
    #[inline(always)]
    pub fn read<'b>(&'b self, first: usize, spare: &'b mut [f32]) -> &'b [f32] {
        if self.outer.is_empty() && self.stride == 1 {
            return &self.storage[self.offset + first..][..spare.len()];
        }
        let (mut skipped, mut done) = (first % self.run, 0);
        for [row] in Positions::new(&self.outer, first / self.run) {
            let start = self.offset.wrapping_add_signed(row + skipped as isize * self.stride);
            let count = (self.run - skipped).min(spare.len() - done);
            if count == spare.len() && self.stride == 1 {
                return &self.storage[start..][..count];
            }
            read_run(self.storage, start, self.stride, &mut spare[done..][..count]);
            (skipped, done) = (0, done + count);
            if done == spare.len() {
                break;
            }
        }
        spare
    }
}

pub fn contiguous_strides(shape: &[usize]) -> Vec<usize> {
    (1..=shape.len()).map(|axis| sizes::product(&shape[axis..])).collect()
}

/// Copies `x` into a contiguous array of this shape, with its first element at `start`.
pub fn write(x: Strided, out: &mut [f32], shape: &[usize], start: usize) {
    assert!(x.shape.len() == shape.len() && x.shape.iter().zip(shape).all(|(own, room)| own <= room));
    assert!(sizes::product(shape) == out.len() && start < out.len());
    let axes = x.axes().zip(contiguous_strides(shape));
    let mut outer = merged(axes.map(|((size, from), to)| (size, [from, to as isize])));
    let (run, [stride, _]) = outer.pop_if(|(_, [_, to])| *to == 1).unwrap_or((1, [1, 1]));
    let piece = run.min(if stride.abs() > 1 { TILE } else { GRAIN });
    let (rows, rows_per_task) = (sizes::product(x.shape) / run, GRAIN / piece);
    let (storage, offset, out, bands) = (x.storage, x.offset, Shared::new(out), rows.div_ceil(rows_per_task));
    // Short rows are many, and are shared among the tasks with all of their pieces.
    let pieces_per_task = (rows_per_task / rows).max(1);
    let spans = run.div_ceil(piece * pieces_per_task);
    threads::for_each(bands * spans, &|task| {
        let (first_row, first) = (task / spans * rows_per_task, task % spans * piece * pieces_per_task);
        for column in (first..run).step_by(piece).take(pieces_per_task) {
            let count = piece.min(run - column);
            for [from, to] in Positions::new(&outer, first_row).take(rows_per_task.min(rows - first_row)) {
                let to = start + to as usize + column;
                // SAFETY: `x` fits into the shape, so no two of its elements have the same place, and each piece has
                // one task. All three terms of `to` are below the length of `out`, so their sum has not wrapped.
                let out = unsafe { out.part(to..to + count) };
                read_run(storage, offset.wrapping_add_signed(from + column as isize * stride), stride, out);
            }
        }
    });
}
