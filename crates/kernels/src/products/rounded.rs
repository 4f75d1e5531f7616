//! Products of 4-bit weights with an input whose blocks are rounded to 8 bits.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use rten_simd::ops::{BitOps, FloatOps, IntOps, NumOps, ToFloat};
use rten_simd::{Isa, Simd, SimdOp};

use crate::fusion::program::Program;
use crate::products::dot::{Dot, DotOp};
use crate::products::instructions;
use crate::products::packed::Blocks;
use crate::products::panels::{Panel, Panels};
use crate::products::product::in_blocks;
use crate::products::tile::prefetch_into;
use crate::runtime::array::Array;
use crate::runtime::lanes::store;
use crate::runtime::memory::Buffer;
use crate::runtime::sizes;
use crate::runtime::threads::{self, Shared};

const ROWS: usize = 4;
const AHEAD: usize = 1024; // words
const LONGEST_RUN: usize = 32; // steps whose products can be summed in 16 bits

/// Each row is a list of runs: bytes in the order in which the halves of the weights' bytes meet them, the size of a
/// step, and the sum of the rounded numbers.
pub struct Rounded {
    values: Buffer,
    count: usize,
    runs: usize, // in a row
    run: usize,
}

impl Rounded {
    /// Of a contiguous array, filled up with zeros to so many blocks of this size.
    pub fn new(x: &Array, blocks: usize, size: usize) -> Self {
        let (values, depth, run) = (x.values(), x.width(), size.min(LONGEST_RUN));
        let (count, runs) = (x.len() / depth, blocks * size / run);
        let stride = runs * (run / 4 + 2);
        let mut rounded = Buffer::new(sizes::product(&[count, stride]));
        threads::for_each_chunk(&mut rounded, threads::whole_rows(stride, 4), &|first, out| {
            for (row, out) in values[first / stride * depth..].chunks(depth).zip(out.chunks_mut(stride)) {
                let filled = (depth < blocks * size).then(|| [row, &vec![0.0; blocks * size - depth]].concat());
                Round { row: filled.as_deref().unwrap_or(row), size, run, out }.dispatch();
            }
        });
        Self { values: rounded, count, runs, run }
    }

    /// `self @ weights + bias`, on all threads.
    pub fn multiply(&self, words: &Panels, blocks: &Blocks, bias: Option<&[f32]>, out: &mut [f32], then: &Program) {
        assert!(blocks.bits == 4 && 8 * words.depth == self.runs * self.run && blocks.size.is_power_of_two());
        assert!(blocks.scales.depth * blocks.size == 8 * words.depth && blocks.size >= self.run);
        in_blocks([self.count, ROWS], words, 2 * words.depth, out, Some(then), &|rows, panels, out| {
            instructions::dispatch(Multiply { input: self, words, blocks, bias, rows, panels, out })
        });
    }
}

struct Round<'a> {
    row: &'a [f32],
    size: usize,
    run: usize,
    out: &'a mut [f32],
}

impl SimdOp for Round<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let (ops, Self { row, size, run, out }) = (isa.f32(), self);
        let mut outs = out.chunks_exact_mut(run / 4 + 2);
        for block in row.chunks_exact(size) {
            let (mut greatest, mut faults) = (ops.zero(), ops.zero());
            for vector in block.chunks_exact(ops.len()) {
                let x = ops.load(vector);
                (greatest, faults) = (ops.max(ops.abs(x), greatest), ops.mul_add(x, ops.zero(), faults));
            }
            let greatest = greatest.to_array().as_ref().iter().fold(0.0, |a, &b| if b > a { b } else { a });
            // A number that is not finite makes the step NaN, and so the results.
            let (step, steps_per_unit) = (greatest / 127.0 + ops.sum(faults), (127.0 / greatest).min(f32::MAX));
            for (numbers, out) in block.chunks_exact(run).zip(&mut outs) {
                let (mut steps, mut sums) = ([0; LONGEST_RUN], isa.i32().zero());
                for (vector, steps) in numbers.chunks_exact(ops.len()).zip(steps.chunks_exact_mut(ops.len())) {
                    let whole = ops.to_int_round(ops.mul(ops.load(vector), ops.splat(steps_per_unit)));
                    isa.i32().store(whole, steps);
                    sums = isa.i32().add(sums, whole);
                }
                let bytes: [i8; LONGEST_RUN] = std::array::from_fn(|k| steps[k / 8 * 8 + k % 4 * 2 + k / 4 % 2] as i8);
                let (words, factors) = out.split_at_mut(run / 4);
                for (words, bytes) in words.chunks_exact_mut(4).zip(bytes.chunks_exact(16)) {
                    cast_slice_mut(words).copy_from_slice(bytes);
                }
                factors.copy_from_slice(&[step, step * isa.i32().sum(sums) as f32]);
            }
        }
    }
}

/// One block of the output, which nothing else touches.
struct Multiply<'a> {
    input: &'a Rounded,
    words: &'a Panels,
    blocks: &'a Blocks,
    bias: Option<&'a [f32]>,
    rows: Range<usize>,
    panels: &'a [Panel],
    out: &'a Shared<'a>,
}

impl DotOp for Multiply<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<D: Dot>(self, dot: D) {
        if self.input.run == LONGEST_RUN { self.tiles::<D, LONGEST_RUN>(dot) } else { self.tiles::<D, 16>(dot) }
    }
}

impl Multiply<'_> {
    #[inline(always)]
    fn tiles<D: Dot, const RUN: usize>(&self, dot: D) {
        let lanes = dot.isa().f32().len();
        let tiled = self.rows.end - self.rows.len() % ROWS;
        for panel in self.panels {
            let vectors = panel.stride / lanes;
            for first in (0..vectors).step_by(2) {
                for row in (self.rows.start..tiled).step_by(ROWS) {
                    match vectors - first {
                        1 => self.tile::<D, RUN, ROWS, 1>(dot, panel, row, first * lanes),
                        _ => self.tile::<D, RUN, ROWS, 2>(dot, panel, row, first * lanes),
                    }
                }
            }
            // A single row takes the whole width, and so reads the weights in their order in memory.
            for row in tiled..self.rows.end {
                match vectors {
                    4 => self.tile::<D, RUN, 1, 4>(dot, panel, row, 0),
                    2 => self.tile::<D, RUN, 1, 2>(dot, panel, row, 0),
                    _ => {
                        for first in 0..vectors {
                            self.tile::<D, RUN, 1, 1>(dot, panel, row, first * lanes)
                        }
                    }
                }
            }
        }
    }

    /// `M` rows and `V` vectors of columns. Indices, and not iterators or closures, keep the sums in registers.
    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    fn tile<D: Dot, const RUN: usize, const M: usize, const V: usize>(
        &self,
        dot: D,
        panel: &Panel,
        row: usize,
        column: usize,
    ) {
        let (floats, integers, Blocks { scales, zeros, size, .. }) = (dot.isa().f32(), dot.isa().i32(), self.blocks);
        let (lanes, stride, &Rounded { runs, run, .. }) = (floats.len(), panel.stride, self.input);
        assert!(column + V * lanes <= stride && run == RUN);
        let (row_size, runs_per_block) = (runs * (RUN / 4 + 2), (size / RUN).ilog2());
        let mut input = self.input.values[row * row_size..][..M * row_size].as_ptr();
        let mut words = self.words.rows::<i32>(panel, 0..self.words.depth)[column..].as_ptr();
        let zeros = zeros.as_ref().map(|zeros| zeros.rows::<f32>(panel, 0..scales.depth)[column..].as_ptr());
        // A single row is done with its weights at once. Several rows meet a panel often, and fetch the next one.
        let words_ahead = if M == 1 { AHEAD } else { self.words.depth * stride };
        let fetch = |address| prefetch_into(address, M == 1);
        let scales_ahead = words_ahead * 8 / size;
        let scales = scales.rows::<f32>(panel, 0..scales.depth)[column..].as_ptr();
        let (low_halves, mut sums) = (integers.splat(0x0f0f_0f0f), [[floats.zero(); V]; M]);
        for number in 0..runs {
            let (block, mut partial) = ((number >> runs_per_block) * stride, [[integers.zero(); V]; M]);
            // SAFETY: the pointers come from slices of whole rows and panels, whose sizes `multiply` has checked.
            unsafe {
                for _ in 0..RUN / 8 {
                    let (mut low, mut high) = ([integers.zero(); V], [integers.zero(); V]);
                    for v in 0..V {
                        let word = integers.load_ptr(words.add(v * lanes));
                        low[v] = integers.and(word, low_halves);
                        high[v] = integers.and(integers.shift_right::<4>(word), low_halves);
                        if (v * lanes).is_multiple_of(16) {
                            fetch(words.wrapping_add(words_ahead + v * lanes).cast());
                        }
                    }
                    for m in 0..M {
                        let bytes = input.add(m * row_size).cast::<i32>();
                        let (even, odd) = (integers.splat(*bytes), integers.splat(*bytes.add(1)));
                        for v in 0..V {
                            partial[m][v] = dot.add_small(dot.add_small(partial[m][v], low[v], even), high[v], odd);
                        }
                    }
                    (words, input) = (words.wrapping_add(stride), input.add(2));
                }
                for v in 0..V {
                    if (v * lanes).is_multiple_of(16) {
                        fetch(scales.wrapping_add(block + scales_ahead + v * lanes));
                    }
                    let scale = floats.load_ptr(scales.add(block + v * lanes));
                    let zero = match zeros {
                        Some(zeros) => floats.load_ptr(zeros.add(block + v * lanes)),
                        None => floats.splat(8.0),
                    };
                    for m in 0..M {
                        let (step, total) = (*input.add(m * row_size), *input.add(m * row_size + 1));
                        let sum = floats.mul(integers.to_float(dot.total(partial[m][v])), floats.splat(step));
                        let centred = floats.mul_sub_from(zero, floats.splat(total), sum);
                        sums[m][v] = floats.mul_add(centred, scale, sums[m][v]);
                    }
                }
                input = input.add(2);
            }
        }
        for v in 0..V {
            let first = panel.columns.start + column + v * lanes;
            let width = lanes.min(panel.columns.end - first);
            let bias = match self.bias {
                Some(bias) => floats.load_pad(&bias[first..first + width]).0,
                None => floats.zero(),
            };
            for m in 0..M {
                let start = (row + m) * self.words.columns + first;
                let (to, y) = (self.out.pointer(start..start + width), floats.add(sums[m][v], bias));
                // SAFETY: these `width` floats lie in this task's block.
                unsafe { store(dot.isa(), y, to, width) };
            }
        }
    }
}
