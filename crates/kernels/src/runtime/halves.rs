//! Floats of 16 bits, which the kernels compute in f32.

use burn::backend::flex::{FlexTensor, Layout};
use burn::tensor::{DType, Tensor, bf16, f16};
use burn_std::Bytes;
use bytemuck::{cast_slice, cast_slice_mut};
use half::slice::HalfFloatSliceExt;
use rten_simd::ops::{BitOps, Extend};
use rten_simd::{Isa, SimdOp};

use crate::runtime::array::{Array, floats, off_flex};
use crate::runtime::threads::{self, GRAIN};

/// Sets `out` to the numbers that these bits of f16 or bf16 stand for.
pub fn widen(dtype: DType, bits: &[u16], out: &mut [f32]) {
    assert_eq!(bits.len(), out.len());
    Widen { is_brain: dtype == DType::BF16, bits, out }.dispatch()
}

struct Widen<'a> {
    is_brain: bool,
    bits: &'a [u16],
    out: &'a mut [f32],
}

impl SimdOp for Widen<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let (narrow, wide, Self { is_brain, bits, out }) = (isa.f16(), isa.f32(), self);
        if is_brain {
            return out.iter_mut().zip(bits).for_each(|(out, &bits)| *out = f32::from_bits(u32::from(bits) << 16));
        }
        let (mut vectors, mut outs) = (bits.chunks_exact(narrow.len()), out.chunks_exact_mut(narrow.len()));
        for (bits, out) in (&mut vectors).zip(&mut outs) {
            // SAFETY: the chunk is one vector of 16-bit numbers.
            let halves = unsafe { narrow.load_ptr(bits.as_ptr().cast()) };
            wide.store(narrow.extend_low(halves), out);
            wide.store(narrow.extend_high(halves), &mut out[wide.len()..]);
        }
        cast_slice::<_, f16>(vectors.remainder()).convert_to_f32_slice(outs.into_remainder());
    }
}

/// An array of a tensor in f32, f16 or bf16.
pub fn widened<const D: usize>(x: &Tensor<D>) -> Option<Array> {
    widened_buffer(floats(x)?)
}

pub fn widened_buffer(x: FlexTensor) -> Option<Array> {
    if !matches!(x.dtype(), DType::F16 | DType::BF16) {
        return (x.dtype() == DType::F32).then_some(Array(x));
    }
    let x = x.to_contiguous();
    let (dtype, bits) = (x.dtype(), cast_slice(x.bytes()));
    Some(Array::new(x.layout().shape(), |out| {
        threads::for_each_chunk(out, 4 * GRAIN, &|first, out| widen(dtype, &bits[first..][..out.len()], out))
    }))
}

/// Matrices in f32, f16 or bf16, such as a cache. Of a narrow array, only the layout is used as such.
pub fn matrices<const D: usize>(x: &Tensor<D>) -> Option<Array> {
    floats(x).filter(|x| matches!(x.dtype(), DType::F32 | DType::F16 | DType::BF16)).map(Array)
}

/// Sets `out` to the rows of narrow [`matrices`] from the one that begins at `start`.
pub fn widen_rows(x: &Array, start: usize, out: &mut [f32]) {
    let (&[.., down, across], bits) = (x.strides(), cast_slice::<_, u16>(x.0.bytes())) else { unreachable!() };
    for (row, out) in (0..).zip(out.chunks_mut(x.width())) {
        let first = start.wrapping_add_signed(row * down);
        if across == 1 {
            widen(x.0.dtype(), &bits[first..][..out.len()], out);
        } else {
            let places = (0..out.len() as isize).map(|k| first.wrapping_add_signed(k * across));
            widen(x.0.dtype(), &places.map(|place| bits[place]).collect::<Vec<_>>(), out);
        }
    }
}

/// The one of narrow [`matrices`] that begins at `start`, in the order in which it lies in memory.
pub fn widened_matrix(x: &Array, start: usize) -> Array {
    let last = x.rank() - 1;
    if x.strides()[last - 1] == 1 && x.strides()[last] != 1 {
        let swapped: Vec<_> = (0..last - 1).chain([last, last - 1]).collect();
        return widened_matrix(&x.clone().permute(&swapped), start).permute(&[1, 0]);
    }
    Array::new(&x.shape()[last - 1..], |out| widen_rows(x, start, out))
}

/// [`widened`]; `None` only if there is a tensor and it gives no array.
pub fn widened_optional<const D: usize>(x: &Option<Tensor<D>>) -> Option<Option<Array>> {
    x.as_ref().map_or(Some(None), |x| widened(x).map(Some))
}

/// Burn's `cast`, between f32 and the floats of 16 bits.
pub fn cast<const D: usize>(x: Tensor<D>, dtype: DType) -> Tensor<D> {
    let fast = match dtype {
        _ if dtype == x.dtype() => return x,
        DType::F32 => widened(&x).map(Array::into_tensor),
        DType::F16 | DType::BF16 => Array::of(&x).map(|x| Tensor::from_dispatch(off_flex(narrowed(x, dtype)))),
        _ => None,
    };
    fast.unwrap_or_else(|| x.cast(dtype))
}

fn narrowed(x: Array, dtype: DType) -> FlexTensor {
    let (x, mut bits) = (x.clone().contiguous(), vec![0u16; x.len()]);
    match dtype {
        DType::F16 => cast_slice_mut::<_, f16>(&mut bits).convert_from_f32_slice(x.values()),
        _ => cast_slice_mut::<_, bf16>(&mut bits).convert_from_f32_slice(x.values()),
    }
    FlexTensor::new(Bytes::from_elems(bits), Layout::contiguous(x.shape().into()), dtype)
}
