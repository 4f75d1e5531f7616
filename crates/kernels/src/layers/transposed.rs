//! Transposed convolution: a product gives each input pixel's window, and each output pixel adds up its share.

use std::array;

use burn::tensor::ops::ConvTransposeOptions;

use crate::fusion::term::Term;
use crate::products::product::{Packed, Product, Rows};
use crate::runtime::array::{Array, channels_last};
use crate::runtime::cache;
use crate::runtime::memory::Buffer;
use crate::runtime::sizes;
use crate::runtime::strided::contiguous_strides;
use crate::runtime::threads;

/// `None` if the work is for Burn.
pub fn convolution<const N: usize>(
    x: Array,
    weight: Array,
    bias: Option<Array>,
    options: &ConvTransposeOptions<N>,
) -> Option<Term> {
    let (inputs, channels, kernel) = (weight.shape()[0], weight.shape()[1], &weight.shape()[2..]);
    if options.groups != 1 || x.shape()[1] != inputs || bias.as_ref().is_some_and(|bias| bias.len() != channels) {
        return None;
    }
    let packed = cache::packed(&[&weight.0], &[], || {
        let matrix = weight.clone().permute(&channels_last(N + 2)).reshape(&[inputs, weight.len() / inputs]);
        Packed::new(&matrix, matrix.offset(), 1)
    });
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
        let mut windows = Buffer::new(sizes::product(&[x.len() / inputs, packed.columns]));
        Product { rows: &Rows::of(&x, x.offset(), 0), packed: &packed, bias: None }.run(&mut windows, None);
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
