//! Packs weights of 8 bits, less their zero points, so that every product is exact.
//!
//! Weights that the instructions cannot take are split into parts that they can, and their word is then met several
//! times. Without VNNI, x86 first adds products in 16 bits. That splits a few more. In return, words whose weights
//! cannot overflow together, whatever the input, are bundled and widened at once.

use std::ops::Range;

use burn::backend::flex::Layout;

use crate::products::byte_tile::{BLOCK, BUNDLE, Format};
use crate::runtime::memory::Buffer;
use crate::runtime::strided::{self, Axis, Positions};

/// The longest sum that 32 bits always hold, also with a bias up to the next.
pub const DEEPEST: usize = 1 << 15;
pub const LARGEST_BIAS: usize = i32::MAX as usize - DEEPEST * 255 * 255;
/// So much, in weights of one sign, times the greatest byte still fits into 16 bits.
const ROOM: i16 = 128;
/// The bundles that are tried for a word.
const OPEN_BUNDLES: usize = 24;

/// Where the weights are, and how they meet a row.
pub struct Matrix {
    /// Its last axis has the columns, and the others the depth.
    pub layout: Layout,
    pub is_signed: bool,
    /// One for each column.
    pub zeros: Vec<i16>,
    pub groups: usize,
    /// A row lies in runs of so many bytes. Each is padded to whole words.
    pub run: usize,
}

impl Matrix {
    fn columns(&self) -> usize {
        self.zeros.len()
    }

    /// Whether it has each byte of a buffer once.
    pub fn covers(&self, len: usize) -> bool {
        let mut axes = self.axes();
        axes.sort_by_key(|&(_, [stride])| -stride);
        self.layout.start_offset() == 0 && strided::merged(axes.into_iter()) == [(len, [1])]
    }

    fn axes(&self) -> Vec<Axis<1>> {
        self.layout.shape().iter().zip(self.layout.strides().iter()).map(|(&size, &stride)| (size, [stride])).collect()
    }

    /// Where each weight of the first column lies, or `None` for padding.
    fn places(&self) -> Vec<Option<usize>> {
        let (axes, depth) = (self.axes(), self.layout.num_elements() / self.columns());
        let mut places =
            Positions::new(&axes[..axes.len() - 1], 0).map(|[at]| self.layout.start_offset().wrapping_add_signed(at));
        let padded = (0..depth / self.run).flat_map(|_| 0..self.run.next_multiple_of(4));
        padded.map(|k| if k < self.run { places.next() } else { None }).collect()
    }

    fn place(&self, first_column: usize, column: usize) -> usize {
        first_column.wrapping_add_signed(column as isize * self.layout.strides()[self.layout.num_dims() - 1])
    }
}

pub struct Panel {
    pub columns: Range<usize>,
    /// Padded.
    pub width: usize,
    /// Where its group's bytes start in a run.
    pub start: usize,
    /// The numbers of the words that it meets, in bundles of three, of two, and of one.
    pub words: [Vec<u32>; BUNDLE],
    /// Whether it meets each word once, in their order.
    pub is_plain: bool,
    pub weights: Buffer,
}

pub struct BytePanels {
    pub panels: Vec<Panel>,
    /// The panels whose sums fit into one block.
    pub blocks: Vec<Range<usize>>,
    /// Of each column's weights.
    pub totals: Vec<i32>,
    pub is_depthwise: bool,
    pub format: Format,
    pub matrix: Matrix,
}

impl BytePanels {
    pub fn new(storage: &[u8], matrix: Matrix) -> Self {
        let (format, columns, places) = (Format::native(), matrix.columns(), matrix.places());
        let is_depthwise = matrix.run == 1 && matrix.groups == columns;
        let (per_group, mut spans, mut totals) = (columns / matrix.groups, Vec::new(), Vec::new());
        let together = if is_depthwise { columns } else { per_group };
        for end in (together..=columns).step_by(together) {
            spans.extend((end - together..end).step_by(format.width).map(|first| first..end.min(first + format.width)));
        }
        let panel = |columns: Range<usize>| {
            let (width, start) = (format.padded(columns.len()), columns.start / per_group * matrix.run);
            let weights = centred(storage, &matrix, &places, columns.clone(), width, &mut totals);
            let (words, weights) = bundled(split(weights, width, format.saturates), width, format.saturates);
            let is_plain = words[..BUNDLE - 1].iter().all(Vec::is_empty)
                && words[BUNDLE - 1].iter().map(|&word| word as usize).eq(0..places.len() / 4);
            Panel { columns, width, start, words, is_plain, weights }
        };
        let panels: Vec<_> = spans.into_iter().map(panel).collect();
        let mut blocks = Vec::<Range<usize>>::new();
        for (k, panel) in panels.iter().enumerate() {
            match blocks.last_mut() {
                Some(block) if panel.columns.start + panel.width <= panels[block.start].columns.start + BLOCK => {
                    block.end += 1
                }
                _ => blocks.push(k..k + 1),
            }
        }
        Self { panels, blocks, totals, is_depthwise, format, matrix }
    }

    /// Writes the weights back to where they were.
    pub fn unpack(&self, storage: &mut [u8]) {
        let (matrix, places) = (&self.matrix, self.matrix.places());
        for (column, &zero) in matrix.zeros.iter().enumerate() {
            places.iter().flatten().for_each(|&at| storage[matrix.place(at, column)] = zero as u8);
        }
        for panel in &self.panels {
            let parts = bytemuck::cast_slice::<_, [u8; 4]>(&panel.weights).chunks(panel.width);
            for (&word, part) in panel.words.iter().flatten().zip(parts) {
                for (column, weights) in panel.columns.clone().zip(part) {
                    for (at, weight) in places[4 * word as usize..].iter().zip(weights) {
                        let Some(at) = at.map(|at| matrix.place(at, column)) else { continue };
                        storage[at] = storage[at].wrapping_add(*weight);
                    }
                }
            }
        }
    }
}

/// For each word, the four weights of each of `width` columns. Each column's total is pushed to `totals`.
fn centred(
    storage: &[u8],
    matrix: &Matrix,
    places: &[Option<usize>],
    columns: Range<usize>,
    width: usize,
    totals: &mut Vec<i32>,
) -> Vec<i16> {
    let mut weights = vec![0; places.len() * width];
    let (flip, shift) = if matrix.is_signed { (128, 128) } else { (0, 0) };
    for (k, column) in columns.enumerate() {
        let (offset, zero, mut total) = (matrix.place(0, column), matrix.zeros[column] + shift, 0);
        for (places, row) in places.chunks_exact(4).zip(weights.chunks_exact_mut(4 * width)) {
            for (at, weight) in places.iter().zip(&mut row[4 * k..][..4]) {
                *weight = at.map_or(0, |at| i16::from(storage[at.wrapping_add(offset)] ^ flip) - zero);
                total += i32::from(*weight);
            }
        }
        totals.push(total);
    }
    weights
}

/// Parts that add up to the weights, each with the number of its word.
fn split(mut weights: Vec<i16>, width: usize, saturates: bool) -> (Vec<u32>, Vec<i8>) {
    let (mut words, mut parts) = (Vec::new(), Vec::with_capacity(weights.len()));
    let room = if saturates { ROOM } else { 2 * ROOM };
    for (word, rest) in (0..).zip(weights.chunks_exact_mut(4 * width)) {
        while rest.iter().fold(0, |bits, weight| bits | weight) != 0 {
            words.push(word);
            parts.resize(words.len() * rest.len(), 0);
            let part = &mut parts[(words.len() - 1) * rest.len()..];
            for ([a, b], part) in rest.as_chunks_mut().0.iter_mut().zip(part.as_chunks_mut().0) {
                let first = (*a).clamp(-128, 127);
                let second = (*b).clamp(-128, 127).min(room - first.max(0)).max(-room - first.min(0));
                (*a, *b, *part) = (*a - first, *b - second, [first as i8, second as i8]);
            }
        }
    }
    (words, parts)
}

/// The parts in the order of their bundles, from the largest.
fn bundled((words, parts): (Vec<u32>, Vec<i8>), width: usize, saturates: bool) -> ([Vec<u32>; BUNDLE], Buffer) {
    let parts: Vec<_> = parts.chunks_exact(4 * width).collect();
    let order = if saturates { first_fit(&parts) } else { [vec![], vec![], (0..parts.len()).collect()] };
    let mut weights = Buffer::exact(parts.len() * width);
    for (out, &k) in bytemuck::cast_slice_mut(&mut weights).chunks_mut(4 * width).zip(order.iter().flatten()) {
        out.copy_from_slice(parts[k]);
    }
    (order.map(|bundles| bundles.iter().map(|&k| words[k]).collect()), weights)
}

struct Bundle {
    parts: Vec<usize>,
    /// For each sum of 16 bits, how much its positive and its negative weights add up to.
    load: Vec<[u8; 2]>,
}

fn first_fit(parts: &[&[i8]]) -> [Vec<usize>; BUNDLE] {
    let (mut order, mut open) = (<[Vec<usize>; BUNDLE]>::default(), Vec::<Bundle>::new());
    let mut close = |bundle: Bundle| order[BUNDLE - bundle.parts.len()].extend(bundle.parts);
    for (k, part) in parts.iter().enumerate() {
        let total = |a: i8, b: i8| a.unsigned_abs() + b.unsigned_abs();
        let pairs = part.as_chunks().0.iter();
        let load: Vec<_> = pairs.map(|&[a, b]| [total(a.max(0), b.max(0)), total(a.min(0), b.min(0))]).collect();
        let fits = |bundle: &Bundle| {
            let sums = bundle.load.as_flattened().iter().zip(load.as_flattened()).map(|(a, b)| a.saturating_add(*b));
            sums.fold(0, u8::max) <= ROOM as u8
        };
        match open.iter().position(fits) {
            Some(found) if open[found].parts.len() + 1 == BUNDLE => {
                open[found].parts.push(k);
                close(open.remove(found));
            }
            Some(found) => {
                open[found].parts.push(k);
                open[found].load.as_flattened_mut().iter_mut().zip(load.as_flattened()).for_each(|(a, b)| *a += b);
            }
            None if open.len() == OPEN_BUNDLES => {
                close(open.remove(0));
                open.push(Bundle { parts: vec![k], load });
            }
            None => open.push(Bundle { parts: vec![k], load }),
        }
    }
    open.into_iter().for_each(close);
    order
}
