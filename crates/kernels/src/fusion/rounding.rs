//! Rounds floats to the levels of a byte.

use rten_simd::ops::{BitOps, FloatOps, NarrowSaturate, NumOps};
use rten_simd::{Isa, SimdOp};

use crate::runtime::levels::{self, Grid};

/// To whole numbers between two limits, which a byte with this grid can hold.
#[derive(Clone, Copy)]
pub struct Rounding {
    pub grid: Grid,
    pub low: f32,
    pub high: f32,
}

/// What lies between an integer layer and its bytes: `(y + shifts) * factors`, for each channel or all, and a rounding.
pub struct Requantization<'a> {
    pub shifts: &'a [f32],
    pub factors: &'a [f32],
    pub rounding: Rounding,
}

impl Rounding {
    /// `None` unless the steps from `low` to `high` include 0 and fit into a byte.
    pub fn new(step: f32, low: f32, high: f32) -> Option<Self> {
        let fits = low <= 0.0 && 0.0 <= high && high - low <= 255.0 && low.fract() == 0.0 && high.fract() == 0.0;
        (fits && step > 0.0 && step.is_finite()).then_some(Self { grid: Grid { step, zero: -low as u8 }, low, high })
    }

    /// Of values that were limited to this range before.
    pub fn within(self, low: f32, high: f32) -> Self {
        let [low, high] = [low, high].map(|limit| limit.round_ties_even().clamp(self.low, self.high));
        Self { low, high, ..self }
    }

    /// Writes the start of the four vectors, as far as `out` reaches. NaN becomes the least value.
    #[inline(always)]
    pub fn write<I: Isa>(&self, isa: I, x: [I::F32; 4], out: &mut [u8]) {
        let (floats, words) = (isa.f32(), isa.i32());
        let is_x86 = cfg!(target_arch = "x86_64") && floats.len() >= 8;
        let mut whole = [words.zero(); 4];
        for (whole, x) in whole.iter_mut().zip(x) {
            // On x86, `min` keeps its second operand if that is NaN, which then converts to the least integer.
            let low = floats.splat(self.low);
            let x = if is_x86 { x } else { floats.select(x, low, floats.gt(x, low)) };
            *whole = floats.to_int_round(floats.min(floats.splat(self.high), x));
        }
        let zero = isa.i16().splat(self.grid.zero.into());
        let first = isa.i16().add(words.narrow_saturate(whole[0], whole[1]), zero);
        let second = isa.i16().add(words.narrow_saturate(whole[2], whole[3]), zero);
        let least = isa.u8().splat((self.low + f32::from(self.grid.zero)) as u8);
        levels::store(isa, levels::greater(isa, isa.i16().narrow_saturate(first, second), least), out);
    }

    /// Sets `out` to the rounded `values / divisor`.
    pub fn run(&self, values: &[f32], divisor: f32, out: &mut [u8]) {
        Quotients { rounding: *self, values: &values[..out.len()], divisor, out }.dispatch()
    }
}

struct Quotients<'a> {
    rounding: Rounding,
    values: &'a [f32],
    divisor: f32,
    out: &'a mut [u8],
}

impl SimdOp for Quotients<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let (ops, size, mut last) = (isa.f32(), isa.u8().len(), [0.0; 64]);
        for (values, out) in self.values.chunks(size).zip(self.out.chunks_mut(size)) {
            let mut x = if values.len() == size {
                ops.load_many(values)
            } else {
                last[..values.len()].copy_from_slice(values);
                ops.load_many(&last)
            };
            for x in &mut x {
                *x = ops.div(*x, ops.splat(self.divisor));
            }
            self.rounding.write(isa, x, out);
        }
    }
}
