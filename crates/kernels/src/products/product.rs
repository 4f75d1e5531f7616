//! Matrix products. The right operand is packed; the left one is read where it lies, so a
//! convolution needs no matrix of patches.

use std::ops::Range;
use std::ptr::null;

use crate::fusion::program::Program;
use crate::products::tile::{self, ROWS, Strip};
use crate::runtime::array::Array;
use crate::runtime::memory::Buffer;
use crate::runtime::sizes;
use crate::runtime::strided::{self, Axis, Positions};
use crate::runtime::threads::{self, Shared};

// A task's rows, its part of a panel and its results fit into the second-level cache together.
const DEPTH: usize = 512;
const TASK_ROWS: usize = 24 * ROWS;
const TASK_COLUMNS: usize = 512;
const LEAST_WORK: usize = 1 << 17; // multiply-adds that are worth a task

struct Panel {
    group: usize,
    columns: Range<usize>,
    start: usize,  // in the buffer
    stride: usize, // of its rows
}

/// A matrix cut into panels as wide as a tile, each of them contiguous.
pub struct Packed {
    values: Buffer,
    panels: Vec<Panel>,
    depth: usize,
    pub columns: usize,
}

impl Packed {
    /// Of the matrix in the last two axes that starts at `start`. No panel spans two groups of columns.
    pub fn new(x: &Array, start: usize, groups: usize) -> Self {
        let mut axes = x.axes().rev();
        let ((columns, across), (depth, down)) = (axes.next().unwrap(), axes.next().unwrap());
        let ((lanes, widest), per_group, storage) = (tile::widths(), columns / groups, x.storage());
        let (mut panels, mut len) = (Vec::new(), 0);
        for group in 0..groups {
            let end = (group + 1) * per_group;
            for first in (group * per_group..end).step_by(widest) {
                let columns = first..end.min(first + widest);
                let stride = columns.len().next_multiple_of(lanes);
                panels.push(Panel { group, columns, start: len, stride });
                len = sizes::sum([len, sizes::product(&[stride, depth])]);
            }
        }
        let mut values = Buffer::new(len);
        for panel in &panels {
            let first = start.wrapping_add_signed(panel.columns.start as isize * across);
            for (k, row) in (0..).zip(values[panel.start..][..panel.stride * depth].chunks_mut(panel.stride)) {
                let (used, padding) = row.split_at_mut(panel.columns.len());
                strided::read_run(storage, first.wrapping_add_signed(k * down), across, used);
                padding.fill(0.0);
            }
        }
        Self { values, panels, depth, columns }
    }
}

/// The left operand: where each row starts, and the runs that a row consists of.
pub struct Rows<'a> {
    values: &'a [f32],
    axes: Vec<Axis<1>>,
    count: usize,
    /// The runs, in blocks of at most `DEPTH` elements.
    blocks: Vec<Vec<(usize, usize)>>,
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
        let (mut blocks, mut room) = (Vec::<Vec<(usize, usize)>>::new(), 0);
        for &tap in taps {
            let mut offset = tap;
            while offset < tap + run {
                if room == 0 {
                    blocks.push(Vec::new());
                    room = size;
                }
                let (block, len) = (blocks.last_mut().unwrap(), room.min(tap + run - offset));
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
        let (count, Packed { panels, columns, depth, .. }) = (self.rows.count, self.packed);
        assert_eq!(out.len(), sizes::product(&[count, *columns]));
        let (mut bands, mut spans) =
            (count.div_ceil(TASK_ROWS.max(threads::GRAIN / columns)), columns.div_ceil(TASK_COLUMNS));
        // Reading a weight takes as long as several multiply-adds, however few the rows are.
        let wanted = (count.max(8).saturating_mul(columns * depth) / LEAST_WORK).min(4 * threads::count());
        while bands * spans < wanted || (wanted > 1 && bands * spans < 4 * wanted && bands * spans % 2 == 1) {
            let (can_cut_rows, can_cut_columns) = (count / (bands + 1) >= ROWS, spans < panels.len());
            match (can_cut_rows, can_cut_columns) {
                (false, false) => break,
                (true, true) if count / bands * 2 > columns / spans => bands += 1,
                (_, true) => spans += 1,
                (true, false) => bands += 1,
            }
        }
        let (tiles, out) = (count.div_ceil(ROWS), Shared::new(out));
        threads::for_each(bands * spans, &|task| {
            // Threads divide the larger operand between them.
            let (band, span) =
                if count > *columns { (task / spans, task % spans) } else { (task % bands, task / bands) };
            let tiles = sizes::share(tiles, bands, band);
            let rows = tiles.start * ROWS..count.min(tiles.end * ROWS);
            let panels = &panels[sizes::share(panels.len(), spans, span)];
            // SAFETY: shares do not overlap, so each task has a block of the output to itself.
            unsafe { self.block(rows.clone(), panels, &out, rows.start * columns, *columns) };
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

    /// Some rows of the product, on this thread.
    ///
    /// # Safety
    /// Nothing else may touch the rows of `out` that begin at `start` and lie `stride` apart.
    pub unsafe fn rows(&self, rows: Range<usize>, out: &Shared, start: usize, stride: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.block(rows, &self.packed.panels, out, start, stride) }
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
        assert!(*depth == packed.depth && self.bias.is_none_or(|bias| bias.len() == packed.columns));
        assert!(last.columns.end <= stride);
        let out = out.pointer(start..sizes::sum([start, sizes::extent(rows.len(), stride, last.columns.end)]));
        let row_of = |panel: &Panel, k: usize| packed.values.as_ptr().wrapping_add(panel.start + k * panel.stride);
        let mut k = 0;
        for runs in blocks {
            let next_k = k + runs.iter().map(|run| run.1).sum::<usize>();
            for (n, panel) in panels.iter().enumerate() {
                let out = out.wrapping_add(panel.columns.start);
                let bias = self.bias.map_or(null(), |bias| bias[panel.columns.start..].as_ptr());
                let (initial, initial_stride) = if k == 0 { (bias, 0) } else { (out.cast_const(), stride) };
                let ahead = match panels.get(n + 1) {
                    Some(next) => row_of(next, k),
                    None if next_k < *depth => row_of(&panels[0], next_k),
                    None => row_of(panel, next_k),
                };
                let strip = Strip {
                    input: values[panel.group * group_stride..].as_ptr(),
                    rows: &starts,
                    runs,
                    panel: row_of(panel, k),
                    width: panel.columns.len(),
                    initial,
                    initial_stride,
                    out,
                    out_stride: stride,
                    ahead,
                };
                // SAFETY: the assertions above cover the input, the bias and the output, since no run ends past `reach`.
                // The runs of all blocks add up to `depth`, and `Packed::new` gave each panel that many rows.
                unsafe { strip.multiply() };
            }
            k = next_k;
        }
    }
}
