//! Products of bytes with packed weights. Each block of sums becomes floats, or bytes again, while it is in the cache.

use std::cell::Cell;
use std::mem::take;
use std::ops::Range;
use std::rc::Rc;
use std::slice::from_raw_parts_mut;
use std::sync::Arc;

use rten_simd::ops::{BitOps, NumOps, ToFloat};
use rten_simd::{Isa, SimdOp};

use crate::fusion::program::Program;
use crate::fusion::rounding::{Requantization, Rounding};
use crate::fusion::term::{Kind, Term};
use crate::products::byte_panels::{BytePanels, LARGEST_BIAS};
use crate::products::byte_tile::{BLOCK, BUNDLE, Strip};
use crate::runtime::lanes;
use crate::runtime::levels::Levels;
use crate::runtime::memory::Buffer;
use crate::runtime::sizes;
use crate::runtime::strided::{self, Axis, Positions};
use crate::runtime::threads;

const TASK_ROWS: usize = 72;
const TASK_COLUMNS: usize = 512;
const TASK_WEIGHTS: usize = 1 << 17; // bytes, which stay in the second-level cache for the next rows
const LEAST_WORK: usize = 1 << 18; // multiply-adds that are worth a task

/// The left operand, which is read where it lies.
pub struct Rows {
    /// Contiguous.
    pub levels: Levels,
    /// They lead to the start of each row.
    pub axes: Vec<Axis<1>>,
    /// Where a row's runs start.
    pub runs: Vec<usize>,
}

/// `rows @ weights * scales + bias`.
pub struct ByteProduct {
    levels: Levels,
    axes: Vec<Axis<1>>,
    /// Of each word of a row.
    offsets: Vec<usize>,
    furthest: usize,
    weights: Arc<BytePanels>,
    columns: Columns,
}

/// A column's result is `(sum - excess) * scale + bias`. Each list has a block to spare.
#[derive(Clone)]
struct Columns {
    excess: Vec<i32>,
    scales: Vec<f32>,
    bias: Vec<f32>,
}

impl Columns {
    /// Followed by `(y + shifts) * factors`. A whole bias joins the integers, so that QLinearConv is exact.
    fn then(mut self, shifts: &[f32], factors: &[f32]) -> Self {
        let count = self.excess.len() - BLOCK;
        let steps = spread(shifts, count).into_iter().zip(spread(factors, count));
        for (((excess, scale), bias), (shift, factor)) in
            self.excess.iter_mut().zip(&mut self.scales).zip(&mut self.bias).zip(steps)
        {
            *bias += shift;
            if *scale == 1.0 && bias.abs() <= LARGEST_BIAS as f32 && *bias == *bias as i32 as f32 {
                *excess -= take(bias) as i32;
            }
            (*scale, *bias) = (*scale * factor, *bias * factor);
        }
        self
    }
}

/// From one value for each column, or one for all; with a block to spare.
fn spread(values: &[f32], columns: usize) -> Vec<f32> {
    assert!(values.len() == 1 || values.len() == columns);
    let mut spread = Vec::with_capacity(columns + BLOCK);
    spread.extend(values);
    spread.resize(columns + BLOCK, values[0]);
    spread
}

/// Where the rows of the result go.
#[derive(Clone, Copy)]
enum Output<'a> {
    Floats(*mut f32, &'a Program<'a>),
    Bytes(*mut u8, Rounding),
}

// SAFETY: each task writes a block of its own.
unsafe impl Sync for Output<'_> {}

/// What a thread keeps from task to task.
struct Scratch {
    sums: Buffer,
    starts: Vec<usize>,
    offsets: [Vec<usize>; BUNDLE],
}

impl ByteProduct {
    /// `scales` and `bias` have one value for each column, or one for all.
    pub fn new(Rows { levels, axes, runs }: Rows, weights: Arc<BytePanels>, scales: &[f32], bias: &[f32]) -> Self {
        let (count, zero) = (weights.totals.len(), i32::from(levels.grid.zero) - weights.format.shift);
        let mut offsets = Vec::with_capacity(runs.len() * weights.matrix.run.div_ceil(4));
        runs.iter().for_each(|run| offsets.extend((0..weights.matrix.run.div_ceil(4)).map(|word| run + 4 * word)));
        let excess = weights.totals.iter().map(|total| total * zero).chain([0; BLOCK]).collect();
        let mut columns = Columns { excess, scales: spread(scales, count), bias: spread(bias, count) };
        columns.scales.iter_mut().for_each(|scale| *scale *= levels.grid.step);
        let furthest = offsets.iter().copied().max().expect("a row has a word");
        Self { levels, axes: strided::merged(axes.into_iter()), offsets, furthest, weights, columns }
    }

    /// The last axis in `order` has the columns.
    pub fn into_term(self, shape: Vec<usize>, order: Vec<usize>) -> Term {
        let product = Rc::new(self);
        let twin = product.clone();
        let floats = move |out: &mut [f32], then: &Program| {
            product.run(&product.columns, out.len(), &Output::Floats(out.as_mut_ptr(), then))
        };
        let bytes = move |out: &mut [u8], Requantization { shifts, factors, rounding }: &Requantization| {
            twin.run(
                &twin.columns.clone().then(shifts, factors),
                out.len(),
                &Output::Bytes(out.as_mut_ptr(), *rounding),
            )
        };
        Term { shape, kind: Kind::Layer(order, Box::new(floats), Some(Box::new(bytes))) }
    }

    /// `out` has `len` elements.
    fn run(&self, finish: &Columns, len: usize, out: &Output) {
        thread_local!(static SCRATCH: Cell<Option<Scratch>> = const { Cell::new(None) });
        let BytePanels { blocks, totals, format, .. } = &*self.weights;
        let count = self.axes.iter().fold(1, |count, axis| sizes::product(&[count, axis.0]));
        let (columns, depth, tiles) = (totals.len(), 4 * self.offsets.len(), count.div_ceil(format.height));
        assert_eq!(len, sizes::product(&[count, columns]));
        // Reading a weight takes as long as several multiply-adds, however few the rows are.
        let wanted = (count.max(8).saturating_mul(columns * depth) / LEAST_WORK).clamp(1, 4 * threads::count());
        let bands = tiles.div_ceil(TASK_ROWS / format.height);
        let spans = columns.div_ceil((TASK_WEIGHTS / depth).clamp(BLOCK, TASK_COLUMNS));
        let spans = spans.max(wanted.div_ceil(bands)).min(blocks.len());
        let bands = bands.max(wanted.div_ceil(spans)).min(tiles);
        let is_even = |bands: &usize| (bands * spans).is_multiple_of(threads::count().min(wanted));
        let bands = (bands..=tiles.min(bands + bands / 3)).find(is_even).unwrap_or(bands);
        threads::for_each(bands * spans, &|task| {
            // Threads divide the larger operand between them.
            let (band, span) =
                if count > columns { (task / spans, task % spans) } else { (task % bands, task / bands) };
            let tiles = sizes::share(tiles, bands, band);
            let rows = tiles.start * format.height..count.min(tiles.end * format.height);
            let fresh =
                || Scratch { sums: Buffer::new(TASK_ROWS * BLOCK), starts: vec![], offsets: Default::default() };
            let (blocks, mut scratch) =
                (&blocks[sizes::share(blocks.len(), spans, span)], SCRATCH.take().unwrap_or_else(fresh));
            // SAFETY: the output has `count` rows. Shares do not overlap, so each task has its part of them to itself.
            unsafe { self.part(rows, blocks, finish, *out, &mut scratch) };
            SCRATCH.set(Some(scratch));
        });
    }

    /// # Safety
    /// `out` must have these rows, and nothing else may touch the blocks' columns in them.
    unsafe fn part(
        &self,
        rows: Range<usize>,
        blocks: &[Range<usize>],
        finish: &Columns,
        out: Output,
        scratch: &mut Scratch,
    ) {
        let (BytePanels { panels, totals, is_depthwise, .. }, Scratch { sums, starts, offsets }) =
            (&*self.weights, scratch);
        starts.clear();
        starts.extend(Positions::new(&self.axes, rows.start).take(rows.len()).map(|[at]| at as usize));
        let (input, words) = (self.levels.bytes(), &self.offsets[..]);
        let sums: &mut [i32] = bytemuck::cast_slice_mut(&mut sums[..rows.len() * BLOCK]);
        let reach = sizes::sum([starts.iter().copied().max().unwrap_or(0), self.furthest]);
        let columns_of = |panel: usize, last: usize| panels[panel].columns.start..panels[last].columns.end;
        for block in blocks {
            let columns = columns_of(block.start, block.end - 1);
            for (number, panel) in block.clone().zip(&panels[block.clone()]) {
                assert!(sizes::sum([reach, panel.start, if *is_depthwise { panel.width } else { 4 }]) <= input.len());
                for (offsets, numbers) in offsets.iter_mut().zip(&panel.words).filter(|_| !panel.is_plain) {
                    offsets.clear();
                    offsets.extend(numbers.iter().map(move |&number| words[number as usize]));
                }
                let strip = Strip {
                    input: input[panel.start..].as_ptr(),
                    rows: starts,
                    offsets: if panel.is_plain { [&[], &[], words] } else { offsets.each_ref().map(Vec::as_slice) },
                    panel: panel.weights.as_ptr().cast(),
                    width: panel.width,
                    is_depthwise: *is_depthwise,
                    out: sums[panel.columns.start - columns.start..].as_mut_ptr(),
                    ahead: panels.get(number + 1).unwrap_or(panel).weights.as_ptr().cast(),
                };
                // SAFETY: the assertion covers the input. `BytePanels::new` made the panel for the native format, and
                // chose the block so that its padded panels fit into the sums.
                unsafe { strip.multiply() };
            }
            Finish { sums, rows: rows.clone(), columns, finish, out }.dispatch();
        }
        let (Output::Floats(out, program), [first, ..], [.., last]) = (out, blocks, blocks) else { return };
        let columns = columns_of(first.start, last.end - 1);
        let height = if columns.len() == totals.len() { rows.len().max(1) } else { 1 };
        for start in rows.step_by(height).map(|row| row * totals.len() + columns.start) {
            // SAFETY: this is a piece of one of the caller's rows, or else the blocks have whole rows.
            program.run(start, unsafe { from_raw_parts_mut(out.add(start), height * columns.len()) });
        }
    }
}

/// Turns a block of sums into its part of the output. Only [`ByteProduct::part`] makes one, and vouches for that part.
struct Finish<'a> {
    sums: &'a [i32],
    rows: Range<usize>,
    columns: Range<usize>,
    finish: &'a Columns,
    out: Output<'a>,
}

impl SimdOp for Finish<'_> {
    type Output = ();

    #[inline(always)]
    #[allow(clippy::needless_range_loop)] // indices keep the vectors in registers
    fn eval<I: Isa>(self, isa: I) {
        let (floats, words, Self { sums, rows, columns, finish, out }) = (isa.f32(), isa.i32(), self);
        let (lanes, stride) = (floats.len(), finish.excess.len() - BLOCK);
        for first in columns.clone().step_by(4 * lanes) {
            let (excess, count) = (words.load_many::<4>(&finish.excess[first..]), (columns.end - first).min(4 * lanes));
            let (scales, bias) =
                (floats.load_many::<4>(&finish.scales[first..]), floats.load_many::<4>(&finish.bias[first..]));
            for (row, sums) in rows.clone().zip(sums.as_chunks::<BLOCK>().0) {
                let (sums, start) = (words.load_many::<4>(&sums[first - columns.start..]), row * stride + first);
                let mut y = [floats.zero(); 4];
                for v in 0..4 {
                    y[v] = floats.mul_add(words.to_float(words.sub(sums[v], excess[v])), scales[v], bias[v]);
                }
                // SAFETY: the task has these `count` columns of the row.
                unsafe {
                    match out {
                        Output::Bytes(out, rounding) => {
                            rounding.write(isa, y, from_raw_parts_mut(out.add(start), count))
                        }
                        Output::Floats(out, _) => {
                            for v in 0..4 {
                                if v * lanes < count {
                                    lanes::store(isa, y[v], out.add(start + v * lanes), count - v * lanes);
                                }
                            }
                        }
                    }
                }
            }
        }
    }
}
