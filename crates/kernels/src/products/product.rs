//! Matrix products. The right operand is packed; the left one is read where it lies, so a
//! convolution needs no matrix of patches.

use std::ops::Range;
use std::ptr::null;

use crate::fusion::program::Program;
pub use crate::products::packed::Packed;
use crate::products::panels::{Panel, Panels};
use crate::products::tile::{ROWS, Strip};
use crate::runtime::array::Array;
use crate::runtime::sizes;
use crate::runtime::strided::{self, Axis, Positions};
use crate::runtime::threads::{self, Shared};

// A task's rows, its part of a panel and its results fit into the second-level cache together.
const DEPTH: usize = 512;
const TASK_ROWS: usize = 24 * ROWS;
const TASK_COLUMNS: usize = 512;
const LEAST_WORK: usize = 1 << 17; // multiply-adds that are worth a task

/// At most `DEPTH` elements of a row, and the runs in which they lie.
struct Block {
    span: Range<usize>,
    runs: Vec<(usize, usize)>,
}

/// The left operand: where each row starts, and the runs that a row consists of.
pub struct Rows<'a> {
    values: &'a [f32],
    axes: Vec<Axis<1>>,
    count: usize,
    blocks: Vec<Block>,
    depth: usize,
    reach: usize, // from a row's start to the end of its last run
    group_stride: usize,
}

impl<'a> Rows<'a> {
    /// A row has a run of `run` elements at each of `taps`. Each group of columns has the runs that follow.
    pub fn new(values: &'a [f32], axes: Vec<Axis<1>>, taps: &[usize], run: usize) -> Self {
        let depth = sizes::product(&[taps.len(), run]);
        let reach = sizes::sum([*taps.iter().max().expect("a row has a run"), run]);
        let size = depth.div_ceil(depth.div_ceil(DEPTH));
        let (mut blocks, mut room) = (Vec::<Block>::new(), 0);
        for &tap in taps {
            let mut offset = tap;
            while offset < tap + run {
                if room == 0 {
                    let start = blocks.len() * size;
                    blocks.push(Block { span: start..depth.min(start + size), runs: Vec::new() });
                    room = size;
                }
                let (block, len) = (&mut blocks.last_mut().unwrap().runs, room.min(tap + run - offset));
                match block.last_mut() {
                    Some((start, so_far)) if *start + *so_far == offset => *so_far += len,
                    _ => block.push((offset, len)),
                }
                (offset, room) = (offset + len, room - len);
            }
        }
        let count = axes.iter().fold(1, |count, axis| sizes::product(&[count, axis.0]));
        Self { values, axes, count, blocks, depth, reach, group_stride: run }
    }

    /// The rows of an array with dense rows, over its axes from `first_axis` on.
    pub fn of(x: &'a Array, start: usize, first_axis: usize) -> Self {
        let axes = (first_axis..x.rank() - 1).map(|axis| (x.shape()[axis], [x.strides()[axis]]));
        Self::new(&x.storage()[start..], strided::merged(axes), &[0], x.width())
    }
}

/// `rows @ packed + bias`.
pub struct Product<'a> {
    pub rows: &'a Rows<'a>,
    pub packed: &'a Packed,
    pub bias: Option<&'a [f32]>,
}

impl Product<'_> {
    /// The whole product, on all threads.
    pub fn run(&self, out: &mut [f32], then: Option<&Program>) {
        let Packed { panels, depth, columns, .. } = self.packed;
        assert_eq!(self.rows.depth, *depth);
        in_blocks([self.rows.count, ROWS], panels, *depth, out, then, &|rows, panels, out| {
            // SAFETY: each task has its block of the output to itself.
            unsafe { self.block(rows.clone(), panels, out, rows.start * columns, *columns) }
        });
    }

    /// Some rows of the product, on this thread.
    ///
    /// # Safety
    /// Nothing else may touch the rows of `out` that begin at `start` and lie `stride` apart.
    pub unsafe fn rows(&self, rows: Range<usize>, out: &Shared, start: usize, stride: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.corner(rows, self.packed.columns, out, start, stride) }
    }

    /// [`Product::rows`], but only in the panels that have the first `columns`. The rows may be shorter than the panels.
    ///
    /// # Safety
    /// As for [`Product::rows`].
    pub unsafe fn corner(&self, rows: Range<usize>, columns: usize, out: &Shared, start: usize, stride: usize) {
        let panels = &self.packed.panels.list;
        let needed = panels.partition_point(|panel| panel.columns.start < columns);
        // SAFETY: the caller's promise.
        unsafe { self.block(rows, &panels[..needed], out, start, stride) }
    }

    /// The block where these rows meet these panels, which are some of `packed`'s in their order.
    ///
    /// # Safety
    /// Nothing else may touch the panels' columns in the rows of `out` that begin at `start` and lie `stride` apart.
    unsafe fn block(&self, rows: Range<usize>, panels: &[Panel], out: &Shared, start: usize, stride: usize) {
        let (Rows { values, axes, blocks, depth, reach, group_stride, .. }, packed) = (self.rows, self.packed);
        let starts: Vec<_> = Positions::new(axes, rows.start).take(rows.len()).map(|[at]| at as usize).collect();
        let (Some(&furthest), Some(last)) = (starts.iter().max(), panels.last()) else { return };
        // A negative start has become too large, and fails here too.
        assert!(sizes::sum([furthest, sizes::extent(last.group + 1, *group_stride, *reach)]) <= values.len());
        assert!(*depth <= packed.depth && self.bias.is_none_or(|bias| bias.len() == packed.columns));
        assert!(last.columns.end <= stride);
        let out = out.pointer(start..sizes::sum([start, sizes::extent(rows.len(), stride, last.columns.end)]));
        let mut spare = packed.spare(DEPTH);
        // Few rows take one panel after the other, and so read the weights in their order in memory.
        let (is_stream, count) = (rows.len() <= ROWS, blocks.len() * panels.len());
        let piece = |n: usize| match is_stream {
            true => (&blocks[n % blocks.len()], &panels[n / blocks.len()]),
            false => (&blocks[n / panels.len()], &panels[n % panels.len()]),
        };
        for n in 0..count {
            let (Block { span, runs }, panel) = piece(n);
            let ahead = match (n + 1 < count).then(|| piece(n + 1)) {
                Some((next, panel)) => packed.address(panel, next.span.start),
                None => packed.address(panel, span.end),
            };
            let out = out.wrapping_add(panel.columns.start);
            let bias = self.bias.map_or(null(), |bias| bias[panel.columns.start..].as_ptr());
            let (initial, initial_stride) = if span.start == 0 { (bias, 0) } else { (out.cast_const(), stride) };
            let strip = Strip {
                input: values[panel.group * group_stride..].as_ptr(),
                rows: &starts,
                runs,
                panel: packed.floats(panel, span.clone(), &mut spare).as_ptr(),
                width: panel.columns.len(),
                initial,
                initial_stride,
                out,
                out_stride: stride,
                ahead,
            };
            // SAFETY: the assertions above cover the input, the bias and the output, since no run ends past `reach`.
            // The runs of a block add up to its span.
            unsafe { strip.multiply() };
        }
    }
}

/// Sets the block of an output where these rows meet these panels.
type Fill<'a> = dyn Fn(Range<usize>, &[Panel], &Shared) + Sync + 'a;

/// Divides an output among the threads, in whole tiles of rows and whole panels. Each block has one call of `fill`, which
/// takes about `depth` multiply-adds for an element, and then goes through the program.
pub fn in_blocks(
    [count, tile]: [usize; 2],
    panels: &Panels,
    depth: usize,
    out: &mut [f32],
    then: Option<&Program>,
    fill: &Fill,
) {
    let Panels { list: panels, columns, .. } = panels;
    assert_eq!(out.len(), sizes::product(&[count, *columns]));
    let (mut bands, mut spans) =
        (count.div_ceil(TASK_ROWS.max(threads::GRAIN / columns)), columns.div_ceil(TASK_COLUMNS));
    // Reading a weight takes as long as several multiply-adds, however few the rows are.
    let wanted = (count.max(8).saturating_mul(columns * depth) / LEAST_WORK).min(4 * threads::count());
    while bands * spans < wanted || (wanted > 1 && bands * spans < 4 * wanted && bands * spans % 2 == 1) {
        let (can_cut_rows, can_cut_columns) = (count / (bands + 1) >= tile, spans < panels.len());
        match (can_cut_rows, can_cut_columns) {
            (false, false) => break,
            (true, true) if count / bands * 2 > columns / spans => bands += 1,
            (_, true) => spans += 1,
            (true, false) => bands += 1,
        }
    }
    let (tiles, out) = (count.div_ceil(tile), Shared::new(out));
    threads::for_each(bands * spans, &|task| {
        // Threads divide the larger operand between them.
        let (band, span) = if count > *columns { (task / spans, task % spans) } else { (task % bands, task / bands) };
        let tiles = sizes::share(tiles, bands, band);
        let rows = tiles.start * tile..count.min(tiles.end * tile);
        let panels = &panels[sizes::share(panels.len(), spans, span)];
        fill(rows.clone(), panels, &out);
        let (Some(program), [first, ..], [.., last]) = (then, panels, panels) else { return };
        let (left, right) = (first.columns.start, last.columns.end);
        let height = if spans == 1 { rows.len().max(1) } else { 1 };
        for row in rows.step_by(height) {
            let part = row * columns + left..(row + height - 1) * columns + right;
            // SAFETY: the part lies in this task's block: it is a piece of one row, or else the block has whole rows.
            program.run(part.start, unsafe { out.part(part) });
        }
    });
}
