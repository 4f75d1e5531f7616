//! Sliding windows over an image whose channels lie together, and the operations that keep channels apart.

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use crate::fusion::program::Program;
use crate::layers::reduce::greater;
use crate::runtime::array::{Array, channels_last};
use crate::runtime::sizes;
use crate::runtime::strided::{self, Axis, Positions, contiguous_strides};
use crate::runtime::threads;

const PIXELS: usize = 8; // that are computed together

/// Each field has an entry for each side of the image.
pub struct Geometry<'a> {
    pub kernel: &'a [usize],
    pub stride: &'a [usize],
    pub padding: &'a [(usize, usize)],
    pub dilation: &'a [usize],
}

pub struct Windows {
    /// Padded, with the channels last.
    image: Array,
    /// The batch, and the number of windows on each side.
    pub axes: Vec<Axis<1>>,
    /// Where each pixel of a window lies, from the window's start.
    pub taps: Vec<usize>,
}

impl Windows {
    /// `None` if no window fits.
    pub fn new(x: Array, geometry: &Geometry, fill: f32) -> Option<Self> {
        let Geometry { kernel, stride, padding, dilation } = geometry;
        let image = padded(x.clone().permute(&channels_last(x.rank())), padding, fill);
        let (shape, strides) = (image.shape(), contiguous_strides(image.shape()));
        let (mut axes, mut taps) = (vec![(shape[0], [strides[0] as isize])], vec![0]);
        for side in 0..kernel.len() {
            let extent = (kernel[side] > 0).then(|| sizes::extent(kernel[side], dilation[side], 1))?;
            let room = shape[side + 1].checked_sub(extent)?;
            // A longer stride is never taken. So each step, like each tap, is an offset within the image.
            let step = stride[side].min(room) * strides[side + 1];
            axes.push((room.checked_div(stride[side])? + 1, [step as isize]));
            let steps = (0..kernel[side]).map(|k| k * dilation[side] * strides[side + 1]);
            taps = taps.iter().flat_map(|tap| steps.clone().map(move |step| tap + step)).collect();
        }
        Some(Self { image, axes, taps })
    }

    pub fn values(&self) -> &[f32] {
        self.image.values()
    }

    /// The logical shape of a result.
    pub fn shape(&self, channels: usize) -> Vec<usize> {
        let mut shape: Vec<_> = self.axes.iter().map(|axis| axis.0).collect();
        shape.insert(1, channels);
        shape
    }

    /// Folds each window of each channel into one number.
    pub fn fold(&self, fold: Fold, out: &mut [f32], then: &Program) {
        let (channels, axes) = (self.image.width(), strided::merged(self.axes.iter().copied()));
        if let Fold::Weighted { weights, bias } = fold {
            assert_eq!(weights.len(), sizes::product(&[self.taps.len(), channels]));
            assert!(bias.is_none_or(|bias| bias.len() == channels));
        }
        let reach = sizes::sum([*self.taps.iter().max().expect("a window has a pixel"), channels]);
        let size = threads::whole_rows(sizes::product(&[channels, PIXELS]), 2);
        threads::for_each_chunk(out, size, &|first, out| {
            Slide { windows: self, reach, fold, starts: Positions::new(&axes, first / channels), out }.dispatch();
            then.run(first, out);
        });
    }
}

fn padded(x: Array, padding: &[(usize, usize)], fill: f32) -> Array {
    if padding.iter().all(|&pair| pair == (0, 0)) {
        return x.contiguous();
    }
    let mut shape = x.shape().to_vec();
    shape[1..].iter_mut().zip(padding).for_each(|(size, (before, after))| *size = sizes::sum([*before, *size, *after]));
    let strides = contiguous_strides(&shape);
    Array::new(&shape, |out| {
        for (side, (before, after)) in padding.iter().enumerate() {
            for slab in out.chunks_mut(strides[side]) {
                slab[..before * strides[side + 1]].fill(fill);
                slab[strides[side] - after * strides[side + 1]..].fill(fill);
            }
        }
        let start = padding.iter().zip(&strides[1..]).map(|((before, _), stride)| before * stride).sum();
        strided::write(x.strided(), out, &shape, start);
    })
}

#[derive(Clone, Copy)]
pub enum Fold<'a> {
    /// With a weight for each tap and channel.
    Weighted {
        weights: &'a [f32],
        bias: Option<&'a [f32]>,
    },
    Max,
    Mean,
}

struct Slide<'a> {
    windows: &'a Windows,
    reach: usize, // from a window's start to the end of its furthest pixel
    fold: Fold<'a>,
    starts: Positions<'a, 1>,
    out: &'a mut [f32],
}

impl SimdOp for Slide<'_> {
    type Output = ();

    #[inline(always)]
    #[allow(clippy::needless_range_loop)] // indices keep the results in registers
    fn eval<I: Isa>(mut self, isa: I) {
        let (ops, values, channels) = (isa.f32(), self.windows.values(), self.windows.image.width());
        let (taps, reach) = (&self.windows.taps[..], self.reach);
        // It stands in for the windows that a last, short chunk lacks.
        let first_window = values[..reach].as_ptr();
        for out in self.out.chunks_mut(PIXELS * channels) {
            let (count, mut pixels) = (out.len() / channels, [first_window; PIXELS]);
            for (pixel, [start]) in pixels[..count].iter_mut().zip(&mut self.starts) {
                *pixel = values[start as usize..][..reach].as_ptr();
            }
            for channel in (0..channels).step_by(ops.len()) {
                let left = channels - channel;
                // SAFETY: each window was sliced to `reach`, and `fold` checked the weights. `out` has `count` pixels,
                // and the mask ends with the channels.
                unsafe {
                    let results = match left >= ops.len() {
                        true => fold_vector::<I, true>(isa, self.fold, &pixels, taps, channel, channels),
                        false => fold_vector::<I, false>(isa, self.fold, &pixels, taps, channel, channels),
                    };
                    for p in 0..PIXELS {
                        let to = out.as_mut_ptr().wrapping_add(p * channels + channel);
                        if p < count && left >= ops.len() {
                            ops.store_ptr(results[p], to);
                        } else if p < count {
                            ops.store_ptr_mask(results[p], to, ops.first_n_mask(left));
                        }
                    }
                }
            }
        }
    }
}

/// One vector of channels of several windows; `WHOLE` unless the channels end inside it.
///
/// # Safety
/// Each of `pixels` must have `channels` floats at each tap, the weights as many for each tap, and the bias as many.
/// `channel` must be less than `channels`, and by at least a vector if `WHOLE`.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
unsafe fn fold_vector<I: Isa, const WHOLE: bool>(
    isa: I,
    fold: Fold,
    pixels: &[*const f32; PIXELS],
    taps: &[usize],
    channel: usize,
    channels: usize,
) -> [I::F32; PIXELS] {
    let ops = isa.f32();
    let mask = ops.first_n_mask(if WHOLE { 0 } else { channels - channel });
    macro_rules! load {
        ($start:expr, $offset:expr) => {{
            let from = $start.wrapping_add($offset + channel);
            // SAFETY: the caller's promise.
            unsafe { if WHOLE { ops.load_ptr(from) } else { ops.load_ptr_mask(from, mask) } }
        }};
    }
    let mut results = [ops.zero(); PIXELS];
    match fold {
        Fold::Weighted { weights, bias } => {
            if let Some(bias) = bias {
                results = [load!(bias.as_ptr(), 0); PIXELS];
            }
            for (k, tap) in taps.iter().enumerate() {
                let weight = load!(weights.as_ptr(), k * channels);
                for p in 0..PIXELS {
                    results[p] = ops.mul_add(load!(pixels[p], tap), weight, results[p]);
                }
            }
        }
        Fold::Max => {
            results = [ops.splat(f32::NEG_INFINITY); PIXELS];
            for tap in taps {
                for p in 0..PIXELS {
                    results[p] = greater(isa, results[p], load!(pixels[p], tap));
                }
            }
        }
        Fold::Mean => {
            let share = ops.splat(1.0 / taps.len() as f32);
            for tap in taps {
                for p in 0..PIXELS {
                    results[p] = ops.mul_add(load!(pixels[p], tap), share, results[p]);
                }
            }
        }
    }
    results
}
