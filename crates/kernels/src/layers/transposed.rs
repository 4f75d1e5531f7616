//! Transposed convolution: a product gives each input pixel's window, and each output pixel adds up its share.

use std::array;

use burn::tensor::ops::ConvTransposeOptions;

use crate::fusion::term::Term;
use crate::products::product::{Packed, Product, Rows};
use crate::runtime::array::{Array, channels_last};
use crate::runtime::cache;
use crate::runtime::sizes;
use crate::runtime::strided::{self, contiguous_strides};
use crate::runtime::threads;

/// `None` if the work is for Burn.
pub fn convolution<const N: usize>(
    x: Array,
    weight: Array,
    bias: Option<Array>,
    options: &ConvTransposeOptions<N>,
) -> Option<Term> {
    let (inputs, groups, kernel) = (weight.shape()[0], options.groups, &weight.shape()[2..]);
    let channels = weight.shape()[1].checked_mul(groups).filter(|_| inputs.is_multiple_of(groups))?;
    if x.shape()[1] != inputs || bias.as_ref().is_some_and(|bias| bias.len() != channels) {
        return None;
    }
    let weights = cache::packed(&[&weight.0], &[groups], || Weights::new(weight.clone(), groups));
    let strides = contiguous_strides(&[&x.shape()[2..], kernel, &[channels]].concat());
    let mut sources = Vec::new();
    for side in 0..N {
        let steps = (strides[side], strides[N + side]);
        sources.push(Sources::new(x.shape()[side + 2], kernel[side], steps, side, options)?);
    }
    let shape = [x.shape()[0], channels].into_iter().chain(sources.iter().map(Sources::len)).collect();
    let x = x.permute(&channels_last(N + 2)).with_dense_rows();
    let bias = bias.map_or_else(|| vec![0.0; channels], |bias| bias.contiguous().values().to_vec());
    Some(Term::layer(shape, channels_last(N + 2), move |out, then| {
        let windows = weights.windows(&x, groups, channels);
        let windows = windows.values();
        let (sides, image): ([usize; N], _) = (array::from_fn(|k| sources[k].len()), windows.len() / x.shape()[0]);
        threads::for_each_chunk(out, threads::whole_rows(channels, 2), &|first, out| {
            let (mut number, mut place) = (first / channels, [0; N]);
            for side in (0..N).rev() {
                (place[side], number) = (number % sides[side], number / sides[side]);
            }
            for pixel in out.chunks_mut(channels) {
                pixel.iter_mut().zip(&bias).for_each(|(out, bias)| *out = *bias);
                add_shares(pixel, &windows[number * image..], &sources, &place);
                number += usize::from(advance(&mut place, &sides));
            }
            then.run(first, out);
        });
    }))
}

enum Weights {
    /// A row for each input of a group, and a column for each group, tap and output.
    Packed(Packed),
    /// `[taps, channels]`, where each channel is a group.
    Depthwise(Vec<f32>),
}

impl Weights {
    fn new(weight: Array, groups: usize) -> Self {
        let (depth, outputs, len) = (weight.shape()[0] / groups, weight.shape()[1], weight.len());
        let weight = weight.reshape(&[groups, depth, outputs, len / (groups * depth * outputs)]);
        if depth * outputs == 1 && groups > 1 {
            return Self::Depthwise(weight.permute(&[1, 2, 3, 0]).contiguous().values().to_vec());
        }
        let matrix = weight.permute(&[1, 0, 3, 2]).reshape(&[depth, len / depth]);
        Self::Packed(Packed::new(&matrix, matrix.offset(), groups))
    }

    /// `[pixels, taps, channels]`, from an image with dense rows of channels.
    fn windows(&self, x: &Array, groups: usize, channels: usize) -> Array {
        let (pixels, sides) = (x.len() / x.width(), x.rank() - 1);
        match self {
            Self::Depthwise(weights) => Array::new(&[pixels, weights.len()], |out| {
                threads::for_each_chunk(out, threads::whole_rows(weights.len(), 1), &|first, out| {
                    for (number, window) in (first / weights.len()..).zip(out.chunks_mut(weights.len())) {
                        let pixel = &x.storage()[x.position(sides, number)..][..channels];
                        for (out, weights) in window.chunks_mut(channels).zip(weights.chunks(channels)) {
                            out.iter_mut().zip(pixel).zip(weights).for_each(|((out, x), weight)| *out = x * weight);
                        }
                    }
                })
            }),
            Self::Packed(packed) => {
                let axes = strided::merged(x.axes().take(sides).map(|(size, stride)| (size, [stride])));
                let rows = Rows::new(&x.storage()[x.offset()..], axes, &[0], x.width() / groups);
                let shape = [pixels, groups, packed.columns / channels, channels / groups];
                let by_group = Array::new(&shape, |out| Product { rows: &rows, packed, bias: None }.run(out, None));
                if groups == 1 { by_group } else { by_group.permute(&[0, 2, 1, 3]).contiguous() }
            }
        }
    }
}

/// For each output position on one side, the offsets of the windows' elements that fall on it.
struct Sources {
    offsets: Vec<usize>,
    ends: Vec<usize>,
}

impl Sources {
    fn new<const N: usize>(
        size: usize,
        kernel: usize,
        (per_pixel, per_tap): (usize, usize),
        side: usize,
        options: &ConvTransposeOptions<N>,
    ) -> Option<Self> {
        let (stride, dilation, padding) = (options.stride[side], options.dilation[side], options.padding[side]);
        let whole =
            sizes::sum([sizes::extent(size, stride, sizes::extent(kernel, dilation, 1)), options.padding_out[side]]);
        let len = whole.checked_sub(sizes::product(&[2, padding])).filter(|&len| len > 0 && stride > 0)?;
        let mut taps_by_phase = vec![Vec::new(); stride];
        (0..kernel).for_each(|tap| taps_by_phase[tap * dilation % stride].push((tap, tap * dilation / stride)));
        let (mut offsets, mut ends) = (Vec::new(), vec![0]);
        let places = (0..).flat_map(|last: usize| taps_by_phase.iter().map(move |taps| (last, taps)));
        for (last, taps) in places.skip(padding).take(len) {
            let inside = taps.iter().filter(|&&(_, back)| back <= last && last - back < size);
            offsets.extend(inside.map(|(tap, back)| (last - back) * per_pixel + tap * per_tap));
            ends.push(offsets.len());
        }
        Some(Self { offsets, ends })
    }

    fn len(&self) -> usize {
        self.ends.len() - 1
    }

    fn at(&self, position: usize) -> &[usize] {
        &self.offsets[self.ends[position]..self.ends[position + 1]]
    }
}

#[inline]
fn add_shares<const N: usize>(pixel: &mut [f32], windows: &[f32], sources: &[Sources], place: &[usize; N]) {
    const { assert!(N <= 2) };
    for down in if N == 2 { sources[0].at(place[0]) } else { &[0] } {
        for across in sources[N - 1].at(place[N - 1]) {
            pixel.iter_mut().zip(&windows[down + across..]).for_each(|(sum, share)| *sum += share);
        }
    }
}

/// Moves on to the next pixel; true if that is in the next image.
#[inline]
fn advance(place: &mut [usize], sides: &[usize]) -> bool {
    place.iter_mut().zip(sides).rev().all(|(position, &size)| {
        *position = if *position + 1 == size { 0 } else { *position + 1 };
        *position == 0
    })
}
