//! Sliding windows over levels: the rows of a convolution, and pooling.

use rten_simd::ops::BitOps;
use rten_simd::{Isa, SimdOp};

use crate::layers::windows::Geometry;
use crate::products::byte_product::Rows;
use crate::runtime::array::{Array, channels_last};
use crate::runtime::levels::{self, Levels};
use crate::runtime::sizes;
use crate::runtime::strided::{Positions, contiguous_strides};
use crate::runtime::threads::GRAIN;

/// A row for each window, with a run for each of its pixels. `None` if no window fits.
pub fn windows(x: Levels, Geometry { kernel, stride, padding, dilation }: &Geometry, fill: u8) -> Option<Rows> {
    let levels = x.permute(&channels_last(kernel.len() + 2)).padded(padding, fill);
    let (shape, strides) = (levels.array.shape(), contiguous_strides(levels.array.shape()));
    let (mut axes, mut runs) = (vec![(shape[0], [strides[0] as isize])], vec![0]);
    for side in 0..kernel.len() {
        let extent = (kernel[side] > 0).then(|| sizes::extent(kernel[side], dilation[side], 1))?;
        let (room, unit) = (shape[side + 1].checked_sub(extent)?, strides[side + 1]);
        axes.push((room.checked_div(stride[side])? + 1, [(stride[side].min(room) * unit) as isize]));
        runs = runs.iter().flat_map(|run| (0..kernel[side]).map(move |k| run + k * dilation[side] * unit)).collect();
    }
    Some(Rows { levels, axes, runs })
}

/// The greatest of each window, if `x` has levels and no window lies wholly in the padding.
pub fn max_pool(x: &Array, geometry: &Geometry) -> Option<Array> {
    let x = Levels::of(x).filter(|x| x.grid.step > 0.0 && x.grid.step.is_finite())?;
    let mut sides = geometry.padding.iter().zip(geometry.kernel).zip(geometry.dilation);
    sides
        .all(|((&(before, after), &kernel), &gap)| before.max(after) < if gap == 1 { kernel } else { 1 })
        .then_some(())?;
    let rows = windows(x, geometry, u8::MIN)?;
    let channels = rows.levels.array.width();
    let shape: Vec<_> = rows.axes.iter().map(|axis| axis.0).chain([channels]).collect();
    let pooled = Levels::new(&shape, rows.levels.grid, |out| {
        levels::for_each_chunk(out, GRAIN.div_ceil(channels) * channels, &|first, out| {
            Greatest { rows: &rows, first: first / channels, out }.dispatch()
        })
    });
    Some(pooled.array.unpermute(&channels_last(shape.len())))
}

struct Greatest<'a> {
    rows: &'a Rows,
    first: usize,
    out: &'a mut [u8],
}

impl SimdOp for Greatest<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let (ops, Rows { levels, axes, runs }) = (isa.u8(), self.rows);
        let (bytes, channels) = (levels.bytes(), levels.array.width());
        for (pixel, [start]) in self.out.chunks_mut(channels).zip(Positions::new(axes, self.first)) {
            for (start, out) in (start as usize..).step_by(ops.len()).zip(pixel.chunks_mut(ops.len())) {
                let mut greatest = ops.zero();
                for run in runs {
                    greatest = levels::greater(isa, greatest, ops.load(&bytes[start + run..]));
                }
                levels::store(isa, greatest, out);
            }
        }
    }
}
