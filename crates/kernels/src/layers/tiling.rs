//! Cuts the output of a convolution into the tiles of Winograd's method, and a long filter into segments of three taps.

use std::ops::Range;

use crate::layers::transforms::{OUTPUTS, POINTS, TAPS};
use crate::layers::windows::Geometry;
use crate::products::tile::{self, ROWS};
use crate::runtime::array::{Array, channels_last};
use crate::runtime::sizes;

pub const TASK_TILES: usize = 9 * ROWS;
const CHANNELS: usize = 128; // that are multiplied in one go

/// One direction of the image.
#[derive(Clone, Copy)]
pub struct Side {
    pub size: usize,
    pub padding: usize,
    pub dilation: usize,
    pub taps: usize,
    pub outputs: usize,
    /// In pixels: of the input, the output and the filter.
    pub strides: [usize; 3],
}

impl Side {
    /// The outputs of a tile. They lie a dilation apart.
    fn reach(&self) -> usize {
        if self.taps == 1 { 1 } else { OUTPUTS }
    }

    pub fn points(&self) -> usize {
        if self.taps == 1 { 1 } else { POINTS }
    }

    fn tiles(&self) -> usize {
        let period = self.reach() * self.dilation;
        self.outputs / period * self.dilation + (self.outputs % period).min(self.dilation)
    }

    /// The place of a tile's first output, and of its first input in the padded image.
    fn place(&self, tile: usize) -> usize {
        tile % self.dilation + tile / self.dilation * self.reach() * self.dilation
    }
}

pub struct Tiling {
    /// Contiguous, with the channels last.
    pub image: Array,
    channels: usize,
    /// Down and across a tile. A filter with only one column lies across it.
    pub sides: [Side; 2],
    /// What is multiplied in one go: the first taps of a segment, and some channels.
    pub pieces: Vec<([usize; 2], Range<usize>)>,
    pub tiles: usize,
    /// The number of outputs on each side of the image.
    pub shape: Vec<usize>,
}

impl Tiling {
    /// `None` unless it would be faster than the plain sums.
    pub fn new(x: &Array, geometry: &Geometry, columns: usize) -> Option<Self> {
        let Geometry { kernel, stride, padding, dilation } = geometry;
        let (batch, channels, rank) = (x.shape()[0], x.shape()[1], kernel.len());
        if rank > 2 || stride.iter().any(|&step| step != 1) || dilation.contains(&0) {
            return None;
        }
        let side = |k: usize| {
            let (size, (padding, after), taps) = (x.shape()[k + 2], padding[k], kernel[k]);
            let outputs = sizes::sum([padding, size, after]).checked_sub(sizes::extent(taps, dilation[k], 1))? + 1;
            Some(Side {
                size,
                padding,
                dilation: if taps == 1 { 1 } else { dilation[k] },
                taps,
                outputs,
                strides: [1; 3],
            })
        };
        let flat = Side { size: 1, padding: 0, dilation: 1, taps: 1, outputs: 1, strides: [1; 3] };
        let [mut down, mut across] = [if rank == 2 { side(0)? } else { flat }, side(rank - 1)?];
        let shape = [down.outputs, across.outputs][2 - rank..].to_vec();
        down.strides = [across.size, across.outputs, across.taps];
        if across.taps < TAPS {
            (down, across) = (across, down);
        }
        let sides = (across.taps >= TAPS).then_some([down, across])?;
        let tiles = sizes::product(&[batch, down.tiles(), across.tiles()]);
        let segments = down.taps.div_ceil(TAPS) * across.taps.div_ceil(TAPS);
        let transforming = 3.0 / tiles.min(TASK_TILES) as f64 + 8.0 / columns as f64 + 8.0 / channels as f64;
        let work = tiles as f64 * (down.points() * across.points() * segments) as f64 * (1.0 + transforming);
        if work > 0.85 * sides.iter().map(|side| side.outputs as f64 * side.taps as f64).product::<f64>() * batch as f64
        {
            return None;
        }
        let size = channels.div_ceil(channels.div_ceil(CHANNELS)).next_multiple_of(tile::widths().0);
        let firsts = (0..down.taps).step_by(TAPS).flat_map(|y| (0..across.taps).step_by(TAPS).map(move |x| [y, x]));
        let spans = (0..channels).step_by(size).map(|first| first..channels.min(first + size));
        let pieces = firsts.flat_map(|first| spans.clone().map(move |span| (first, span))).collect();
        let image = x.clone().permute(&channels_last(x.rank())).contiguous();
        Some(Self { image, channels, sides, pieces, tiles, shape })
    }

    pub fn tile(&self, number: usize) -> Tile {
        let ([down, across], row) = (self.sides, number / self.sides[1].tiles());
        let corner = [down.place(row % down.tiles()), across.place(number % across.tiles())];
        let counts = [0, 1].map(|k| (self.sides[k], corner[k]));
        let counts = counts.map(|(side, first)| side.reach().min((side.outputs - first).div_ceil(side.dilation)));
        Tile { image: row / down.tiles(), corner, counts }
    }

    /// The channels of the pixel that lies so many taps down and across from a tile's corner. The padding has none.
    #[inline(always)]
    pub fn input(&self, tile: &Tile, y: usize, x: usize) -> Option<Range<usize>> {
        let ([down, across], width) = (&self.sides, self.channels);
        let row = (tile.corner[0] + y * down.dilation).wrapping_sub(down.padding);
        let column = (tile.corner[1] + x * across.dilation).wrapping_sub(across.padding);
        if row >= down.size || column >= across.size {
            return None;
        }
        let pixel = tile.image * down.size * across.size + row * down.strides[0] + column * across.strides[0];
        Some(pixel * width..(pixel + 1) * width)
    }

    /// The number of an output pixel.
    #[inline(always)]
    pub fn output(&self, tile: &Tile, y: usize, x: usize) -> usize {
        let [down, across] = &self.sides;
        let [row, column] = [tile.corner[0] + y * down.dilation, tile.corner[1] + x * across.dilation];
        tile.image * down.outputs * across.outputs + row * down.strides[1] + column * across.strides[1]
    }
}

pub struct Tile {
    pub image: usize,
    pub corner: [usize; 2],
    pub counts: [usize; 2], // of its outputs, which are fewer at the edge
}
