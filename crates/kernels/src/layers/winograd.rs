//! Convolutions with a stride of 1, by Winograd's method: a quarter of the products in an image, and half in a signal.
//!
//! Weights are transformed as they are read, which takes less time than reading four times as many.

#![allow(clippy::needless_range_loop)] // indices, and not iterators or closures, keep the vectors in registers

use std::ops::Range;
use std::ptr::null;

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use crate::fusion::program::Program;
use crate::layers::tiling::{TASK_TILES, Tile, Tiling};
use crate::layers::transforms::{self, OUTPUTS, POINTS, POWERS, TAPS, plus};
use crate::products::packed::Packed;
use crate::products::panels::Panel;
use crate::products::product::{Product, Rows};
use crate::products::tile::{ROWS, Strip};
use crate::runtime::lanes::{load, store};
use crate::runtime::memory::Buffer;
use crate::runtime::sizes;
use crate::runtime::threads::{self, Shared};

const GAP: usize = 16; // floats between the points' matrices, which would otherwise compete for the same cache lines

/// A tile's outputs all share the rounding error of its products. Where the squares of those add up to this many times
/// the square of its smallest output, as beside a marker for missing data, the tile is summed again in the plain way.
const MOST_CONTRAST: f32 = (1 << 24) as f32;

pub fn convolve(layer: &Tiling, packed: &Packed, bias: Option<&[f32]>, out: &mut [f32], then: &Program) {
    let ([down, across], panels, threads) = (layer.sides, &packed.panels.list, threads::count());
    assert_eq!(out.len(), sizes::product(&[layer.image.shape()[0], down.outputs, across.outputs, packed.columns]));
    assert_eq!(packed.depth, down.taps * across.taps * layer.image.width());
    let bands = layer.tiles.div_ceil(TASK_TILES);
    let (bands, spans) = match bands < threads {
        true => (bands, threads.div_ceil(bands).min(panels.len())),
        false => (bands.next_multiple_of(threads), 1),
    };
    let out = Shared::new(out);
    threads::for_each(bands * spans, &|number| {
        let rows = sizes::share(layer.tiles.div_ceil(ROWS), bands, number / spans);
        let tiles = (rows.start * ROWS..layer.tiles.min(rows.end * ROWS)).map(|tile| layer.tile(tile)).collect();
        let panels = &panels[sizes::share(panels.len(), spans, number % spans)];
        let task = Task { layer, tiles, packed, panels, bias, out: &out };
        let spoilt = if down.points() == 1 { Run::<1>(&task).dispatch() } else { Run::<POINTS>(&task).dispatch() };
        task.tiles.iter().zip(spoilt).filter(|(_, spoilt)| *spoilt).for_each(|(tile, _)| task.sum_plainly(tile));
        task.finish(then);
    });
}

/// Some tiles and some panels. Nothing else touches that part of the output.
struct Task<'a> {
    layer: &'a Tiling,
    tiles: Vec<Tile>,
    packed: &'a Packed,
    panels: &'a [Panel],
    bias: Option<&'a [f32]>,
    out: &'a Shared<'a>,
}

/// A matrix for each point.
struct Matrices {
    values: Buffer,
    width: usize,
    stride: usize,
}

impl Matrices {
    fn new(points: usize, height: usize, width: usize) -> Self {
        let stride = height * width + GAP;
        Self { values: Buffer::new(sizes::product(&[points, stride])), width, stride }
    }

    #[inline(always)]
    fn at(&mut self, point: usize, row: usize, column: usize) -> *mut f32 {
        self.values[point * self.stride + row * self.width + column..].as_mut_ptr()
    }
}

/// With so many points down a tile. It tells for each tile whether its outputs are spoilt.
struct Run<'a, const HEIGHT: usize>(&'a Task<'a>);

impl<const HEIGHT: usize> SimdOp for Run<'_, HEIGHT> {
    type Output = Vec<bool>;

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) -> Vec<bool> {
        let Task { layer: Tiling { pieces, image, sides, .. }, tiles, packed, panels, .. } = self.0;
        let (points, widest) = (HEIGHT * POINTS, packed.panels.list[0].stride);
        let size = pieces[0].1.len().next_multiple_of(isa.f32().len());
        let zeros = vec![0.0; image.width() * widest];
        let mut inputs = Matrices::new(pieces.len() * points, tiles.len(), size);
        self.transform_inputs(isa, &zeros, &mut inputs);
        let rows: Vec<_> = (0..tiles.len()).map(|tile| tile * size).collect();
        let (mut spare, mut levels) = (packed.spare(packed.depth), vec![[0.0; 2]; tiles.len()]);
        for (number, panel) in panels.iter().enumerate() {
            let weights = packed.floats(panel, 0..packed.depth, &mut spare);
            let mut filters = Matrices::new(POINTS, size, panel.stride);
            let mut products = Matrices::new(points, tiles.len(), panel.stride);
            let (next, mut fetched) = (panels.get(number + 1).unwrap_or(panel), 0);
            for (k, (first, channels)) in pieces.iter().enumerate() {
                for y in 0..HEIGHT {
                    let powers = POWERS[y];
                    self.transform_filters(isa, [weights, &zeros], *first, channels, powers, &mut filters);
                    // The last point is the third tap, which the last segment may lack.
                    for x in 0..POINTS - usize::from(first[1] + TAPS > sides[1].taps) {
                        let out = products.at(y * POINTS + x, 0, 0);
                        let strip = Strip {
                            input: inputs.at(k * points + y * POINTS + x, 0, 0),
                            rows: &rows,
                            runs: &[(0, channels.len())],
                            panel: filters.at(x, 0, 0),
                            width: panel.stride,
                            initial: if k == 0 { null() } else { out },
                            initial_stride: if k == 0 { 0 } else { panel.stride },
                            out,
                            out_stride: panel.stride,
                            ahead: packed.address(next, fetched * packed.depth / (pieces.len() * points)),
                        };
                        // SAFETY: the three matrices were made for these tiles, channels and columns.
                        unsafe { strip.multiply() };
                        fetched += 1;
                    }
                }
            }
            self.transform_products(isa, panel, &mut products, &mut levels);
        }
        levels.iter().map(|&[loud, quiet]| !loud.is_finite() || loud > MOST_CONTRAST * quiet).collect()
    }
}

impl<const HEIGHT: usize> Run<'_, HEIGHT> {
    #[inline(always)]
    fn transform_inputs<I: Isa>(&self, isa: I, zeros: &[f32], inputs: &mut Matrices) {
        let (ops, layer @ Tiling { image, pieces, .. }) = (isa.f32(), self.0.layer);
        let (values, width, stride) = (image.values(), image.width(), inputs.stride);
        for (number, tile) in self.0.tiles.iter().enumerate() {
            for (k, (first, channels)) in pieces.iter().enumerate() {
                let mut pixels = [[zeros.as_ptr(); POINTS]; HEIGHT];
                for y in 0..HEIGHT {
                    for x in 0..POINTS {
                        if let Some(pixel) = layer.input(tile, first[0] + y, first[1] + x) {
                            pixels[y][x] = values[pixel].as_ptr();
                        }
                    }
                }
                for channel in channels.clone().step_by(ops.len()) {
                    let (left, mut block) = (width - channel, [[ops.zero(); POINTS]; HEIGHT]);
                    for y in 0..HEIGHT {
                        for x in 0..POINTS {
                            // SAFETY: each pixel has `width` floats.
                            block[y][x] = unsafe { load(isa, pixels[y][x].add(channel), left) };
                        }
                        block[y] = transforms::of_input(isa, block[y]);
                    }
                    let to = inputs.at(k * HEIGHT * POINTS, number, channel - channels.start);
                    for x in 0..POINTS {
                        let mut line = column(isa, &block, x);
                        if HEIGHT > 1 {
                            line = transforms::of_input(isa, line);
                        }
                        for y in 0..HEIGHT {
                            // SAFETY: the piece has a matrix for each point, with rows of whole vectors.
                            unsafe { ops.store_ptr(line[y], to.add((y * POINTS + x) * stride)) };
                        }
                    }
                }
            }
        }
    }

    /// One row of points, to which the rows of the segment contribute with these factors.
    #[inline(always)]
    fn transform_filters<I: Isa>(
        &self,
        isa: I,
        [weights, zeros]: [&[f32]; 2],
        first: [usize; 2],
        channels: &Range<usize>,
        factors: [f32; TAPS],
        filters: &mut Matrices,
    ) {
        let (ops, Tiling { image, sides: [down, across], .. }) = (isa.f32(), self.0.layer);
        let (len, stride, to) = (channels.len() * filters.width, filters.stride, filters.at(0, 0, 0));
        let mut taps = [[zeros[..len].as_ptr(); TAPS]; TAPS];
        for y in (0..TAPS.min(down.taps - first[0])).filter(|&y| factors[y] != 0.0) {
            for x in 0..TAPS.min(across.taps - first[1]) {
                let tap = (first[0] + y) * down.strides[2] + (first[1] + x) * across.strides[2];
                let row = tap * image.width() + channels.start;
                taps[y][x] = weights[row * filters.width..][..len].as_ptr();
            }
        }
        for k in (0..len).step_by(ops.len()) {
            // SAFETY: each tap has `len` floats, in whole vectors, and so has each point's matrix.
            unsafe {
                let mut line = [ops.zero(); TAPS];
                for x in 0..TAPS {
                    line[x] = ops.load_ptr(taps[0][x].add(k));
                    for y in 1..TAPS.min(HEIGHT) {
                        line[x] = plus(isa, line[x], factors[y], ops.load_ptr(taps[y][x].add(k)));
                    }
                }
                let line = transforms::of_filter(isa, line);
                for x in 0..POINTS {
                    ops.store_ptr(line[x], to.add(x * stride + k));
                }
            }
        }
    }

    /// Writes the outputs, and adds to each tile's levels the squares of its products and of each channel's least output.
    #[inline(always)]
    fn transform_products<I: Isa>(&self, isa: I, panel: &Panel, products: &mut Matrices, levels: &mut [[f32; 2]]) {
        let (ops, Task { layer, tiles, packed, bias, out, .. }) = (isa.f32(), self.0);
        let stride = products.stride;
        for (number, tile) in tiles.iter().enumerate() {
            let (mut loud, mut quiet) = (ops.zero(), ops.zero());
            for first in panel.columns.clone().step_by(ops.len()) {
                let width = ops.len().min(panel.columns.end - first);
                let from = products.at(0, number, first - panel.columns.start);
                let bias = match bias {
                    Some(bias) => ops.load_pad(&bias[first..first + width]).0,
                    None => ops.zero(),
                };
                let mut block = [[ops.zero(); POINTS]; OUTPUTS];
                for x in 0..POINTS {
                    let (mut line, mut squares) = ([ops.zero(); POINTS], ops.zero());
                    for y in 0..HEIGHT {
                        // SAFETY: there is a matrix for each point, with rows of whole vectors.
                        line[y] = unsafe { ops.load_ptr(from.add((y * POINTS + x) * stride)) };
                        squares = ops.mul_add(line[y], line[y], squares);
                    }
                    loud = ops.add(loud, squares);
                    let line = if HEIGHT > 1 { transforms::of_products(isa, line) } else { [line[0]; OUTPUTS] };
                    for y in 0..OUTPUTS.min(HEIGHT) {
                        block[y][x] = line[y];
                    }
                }
                let mut least = ops.splat(f32::MAX);
                for y in 0..tile.counts[0] {
                    let line = transforms::of_products(isa, block[y]);
                    for x in (0..OUTPUTS).filter(|&x| x < tile.counts[1]) {
                        let start = layer.output(tile, y, x) * packed.columns + first;
                        let output = ops.add(line[x], bias);
                        least = ops.min(least, ops.mul(output, output));
                        // SAFETY: these floats lie in this task's part.
                        unsafe { store(isa, output, out.pointer(start..start + width), width) };
                    }
                }
                quiet = ops.add(quiet, least);
            }
            levels[number] = [levels[number][0] + ops.sum(loud), levels[number][1] + ops.sum(quiet)];
        }
    }
}

impl Task<'_> {
    fn columns(&self) -> Range<usize> {
        self.panels[0].columns.start..self.panels[self.panels.len() - 1].columns.end
    }

    /// Writes a tile's outputs again, each from its own window alone.
    fn sum_plainly(&self, tile: &Tile) {
        let (Task { layer, packed, bias, .. }, [down, across]) = (self, self.layer.sides);
        let (values, width, columns) = (layer.image.values(), layer.image.width(), self.columns());
        let pairs = |[height, width]: [usize; 2]| (0..height).flat_map(move |y| (0..width).map(move |x| (y, x)));
        let count = tile.counts[0] * tile.counts[1];
        let (mut patches, mut sums) = (vec![0.0; count * packed.depth], vec![0.0; count * packed.columns]);
        for ((y, x), patch) in pairs(tile.counts).zip(patches.chunks_mut(packed.depth)) {
            for (i, j) in pairs([down.taps, across.taps]) {
                if let Some(pixel) = layer.input(tile, y + i, x + j) {
                    let tap = i * down.strides[2] + j * across.strides[2];
                    patch[tap * width..][..width].copy_from_slice(&values[pixel]);
                }
            }
        }
        let rows = Rows::new(&patches, vec![(count, [packed.depth as isize])], &[0], packed.depth);
        // SAFETY: the sums are this task's own.
        unsafe {
            Product { rows: &rows, packed, bias: *bias }.rows(0..count, &Shared::new(&mut sums), 0, packed.columns)
        };
        for ((y, x), sums) in pairs(tile.counts).zip(sums.chunks(packed.columns)) {
            let start = layer.output(tile, y, x) * packed.columns;
            // SAFETY: it is this task's piece of one of its pixels.
            unsafe { self.out.part(start + columns.start..start + columns.end) }
                .copy_from_slice(&sums[columns.clone()]);
        }
    }

    /// Runs the program on the task's part of the output.
    fn finish(&self, then: &Program) {
        let (Range { start: left, end: right }, columns) = (self.columns(), self.packed.columns);
        let across = self.layer.sides[1];
        let pixels_touch = right - left == columns && across.dilation == 1 && across.strides[1] == 1;
        for tile in &self.tiles {
            let ([height, width], run) = (tile.counts, if pixels_touch { tile.counts[1] } else { 1 });
            for (y, x) in (0..height).flat_map(|y| (0..width).step_by(run).map(move |x| (y, x))) {
                let pixel = self.layer.output(tile, y, x);
                let part = pixel * columns + left..(pixel + run - 1) * columns + right;
                // SAFETY: it is a piece of one pixel of this task, or else whole pixels.
                then.run(part.start, unsafe { self.out.part(part) });
            }
        }
    }
}

#[inline(always)]
fn column<I: Isa, const HEIGHT: usize>(isa: I, block: &[[I::F32; POINTS]; HEIGHT], x: usize) -> [I::F32; POINTS] {
    let mut line = [isa.f32().zero(); POINTS];
    for y in 0..HEIGHT {
        line[y] = block[y][x];
    }
    line
}
