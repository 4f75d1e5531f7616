//! The dot products of 64-bit Arm.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use rten_simd::isa::{ArmNeonIsa, GenericIsa};

use crate::products::dot::{Dot, DotOp, Shifts};

#[derive(Clone, Copy)]
struct DotProduct(ArmNeonIsa);

impl Dot for DotProduct {
    type Isa = ArmNeonIsa;

    const UNSIGNED: bool = false;

    #[inline(always)]
    fn isa(self) -> ArmNeonIsa {
        self.0
    }

    #[inline(always)]
    fn add_bytes(self, sums: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
        // SAFETY: only `run` makes a value of this type.
        unsafe { signed_dot(sums, a, b) }
    }
}

/// Stable Rust has no intrinsic for it.
///
/// # Safety
/// The processor must have the feature.
#[inline]
#[target_feature(enable = "dotprod")]
unsafe fn signed_dot(mut sums: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
    // SAFETY: it touches only these registers.
    unsafe {
        asm!("sdot {:v}.4s, {:v}.16b, {:v}.16b", inout(vreg) sums, in(vreg) a, in(vreg) b, options(pure, nomem, nostack))
    };
    sums
}

/// # Safety
/// The processor must have the feature.
#[target_feature(enable = "dotprod")]
unsafe fn run<Op: DotOp>(isa: ArmNeonIsa, op: Op) -> Op::Output {
    op.eval(DotProduct(isa))
}

/// Runs `op` with the best instructions that the processor has.
pub fn dispatch<Op: DotOp>(op: Op) -> Op::Output {
    match ArmNeonIsa::new() {
        // SAFETY: the feature was detected.
        Some(isa) if is_aarch64_feature_detected!("dotprod") => unsafe { run(isa, op) },
        Some(isa) => op.eval(Shifts(isa)),
        None => op.eval(Shifts(GenericIsa::new())),
    }
}
