//! The transforms of Winograd's F(4, 3): six products give four outputs of a filter with three taps.
//!
//! Its points are 0, ±√½, ±√2 and infinity, which lose less precision than whole numbers.

use std::f32::consts::{FRAC_1_SQRT_2 as NEAR, SQRT_2 as FAR};

use rten_simd::Isa;
use rten_simd::ops::{BitOps, NumOps};

pub const TAPS: usize = 3;
pub const OUTPUTS: usize = 4;
pub const POINTS: usize = 6;

/// What each tap adds to each point of [`of_filter`].
pub const POWERS: [[f32; TAPS]; POINTS] =
    [[1.0, 0.0, 0.0], [1.0, NEAR, 0.5], [1.0, -NEAR, 0.5], [1.0, FAR, 2.0], [1.0, -FAR, 2.0], [0.0, 0.0, 1.0]];

/// `a + factor * b`
#[inline(always)]
pub fn plus<I: Isa>(isa: I, a: I::F32, factor: f32, b: I::F32) -> I::F32 {
    isa.f32().mul_add(isa.f32().splat(factor), b, a)
}

#[inline(always)]
pub fn of_filter<I: Isa>(isa: I, [a, b, c]: [I::F32; TAPS]) -> [I::F32; POINTS] {
    let (near, far) = (plus(isa, a, 0.5, c), plus(isa, a, 2.0, c));
    [a, plus(isa, near, NEAR, b), plus(isa, near, -NEAR, b), plus(isa, far, FAR, b), plus(isa, far, -FAR, b), c]
}

#[inline(always)]
pub fn of_input<I: Isa>(isa: I, [a, b, c, d, e, f]: [I::F32; POINTS]) -> [I::F32; POINTS] {
    let (near_even, near_odd) = (plus(isa, e, -2.0, c), plus(isa, d, -2.0, b));
    let (far_even, far_odd) = (plus(isa, e, -0.5, c), plus(isa, d, -0.5, b));
    [
        plus(isa, isa.f32().add(a, e), -2.5, c),
        plus(isa, near_even, NEAR, near_odd),
        plus(isa, near_even, -NEAR, near_odd),
        plus(isa, far_even, FAR, far_odd),
        plus(isa, far_even, -FAR, far_odd),
        plus(isa, isa.f32().add(b, f), -2.5, d),
    ]
}

#[inline(always)]
pub fn of_products<I: Isa>(isa: I, [a, b, c, d, e, f]: [I::F32; POINTS]) -> [I::F32; OUTPUTS] {
    const NEAR_SHARE: f32 = -1.0 / 1.5;
    const FAR_SHARE: f32 = 1.0 / 6.0;
    let ops = isa.f32();
    let (near_even, near_odd, far_even, far_odd) = (ops.add(b, c), ops.sub(b, c), ops.add(d, e), ops.sub(d, e));
    [
        plus(isa, plus(isa, a, NEAR_SHARE, near_even), FAR_SHARE, far_even),
        plus(isa, ops.mul(ops.splat(NEAR * NEAR_SHARE), near_odd), FAR * FAR_SHARE, far_odd),
        plus(isa, ops.mul(ops.splat(0.5 * NEAR_SHARE), near_even), 2.0 * FAR_SHARE, far_even),
        plus(isa, plus(isa, f, 0.5 * NEAR * NEAR_SHARE, near_odd), 2.0 * FAR * FAR_SHARE, far_odd),
    ]
}
