//! Dot products of small integers. Each 32-bit lane of a vector holds four bytes.

use rten_simd::Isa;
use rten_simd::ops::{IntOps, NumOps};

pub type Words<D> = <<D as Dot>::Isa as Isa>::I32;

/// What a processor has for them. A value of the type proves that it has it.
pub trait Dot: Copy {
    type Isa: Isa;

    /// Whether [`Dot::add_bytes`] reads its first operand as unsigned. The second is always signed.
    const UNSIGNED: bool = true;
    /// Whether [`Dot::add_bytes`] adds neighbouring products in 16 bits, where large ones saturate.
    const SATURATES: bool = false;

    fn isa(self) -> Self::Isa;

    /// Adds the four products of each lane's bytes.
    fn add_bytes(self, sums: Words<Self>, a: Words<Self>, b: Words<Self>) -> Words<Self>;

    /// [`Dot::add_bytes`] as long as the first two products of each lane, and the last two, add up to 16 bits over all
    /// calls, as in eight with `small` bytes below 16. They add to `partial`; [`Dot::total`] gives the sums.
    #[inline(always)]
    fn add_small(self, partial: Words<Self>, small: Words<Self>, b: Words<Self>) -> Words<Self> {
        self.add_bytes(partial, small, b)
    }

    #[inline(always)]
    fn total(self, partial: Words<Self>) -> Words<Self> {
        partial
    }
}

/// Work that is compiled for each [`Dot`], for `instructions::dispatch`. Mark `eval`, and all that it calls,
/// `#[inline(always)]`.
pub trait DotOp {
    type Output;

    fn eval<D: Dot>(self, dot: D) -> Self::Output;
}

/// Without an instruction for them.
#[derive(Clone, Copy)]
pub struct Shifts<I>(pub I);

impl<I: Isa> Dot for Shifts<I> {
    type Isa = I;

    const UNSIGNED: bool = false;

    #[inline(always)]
    fn isa(self) -> I {
        self.0
    }

    #[inline(always)]
    fn add_bytes(self, mut sums: I::I32, mut a: I::I32, mut b: I::I32) -> I::I32 {
        let ops = self.0.i32();
        for _ in 0..4 {
            sums = ops.mul_add(ops.shift_right::<24>(a), ops.shift_right::<24>(b), sums);
            (a, b) = (ops.shift_left::<8>(a), ops.shift_left::<8>(b));
        }
        sums
    }
}
