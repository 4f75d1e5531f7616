//! The dot products of x86-64.

use std::arch::x86_64::*;

use rten_simd::isa::{Avx2Isa, Avx512Isa, GenericIsa};

use crate::products::dot::{Dot, DotOp, Shifts, Words};

/// Defines a type for these instructions, its methods, and how work is compiled for it.
macro_rules! instructions {
    ($name:ident($isa:ty), $features:literal, saturates: $saturates:literal,
     $($method:ident($($operand:ident),*) = $result:expr;)*) => {
        #[derive(Clone, Copy)]
        struct $name($isa);

        impl $name {
            /// # Safety
            /// The processor must have the features.
            #[target_feature(enable = $features)]
            unsafe fn run<Op: DotOp>(isa: $isa, op: Op) -> Op::Output {
                op.eval(Self(isa))
            }
        }

        impl Dot for $name {
            type Isa = $isa;

            const SATURATES: bool = $saturates;

            #[inline(always)]
            fn isa(self) -> $isa {
                self.0
            }

            $(#[inline(always)]
            fn $method(self, $($operand: Words<Self>),*) -> Words<Self> {
                $(let $operand = $operand.0;)*
                // SAFETY: only `run` makes a value of this type.
                unsafe { $result }.into()
            })*
        }
    };
}

instructions! {
    Avx2(Avx2Isa), "avx2,fma,f16c", saturates: true,
    add_bytes(sums, a, b) =
        _mm256_add_epi32(sums, _mm256_madd_epi16(_mm256_maddubs_epi16(a, b), _mm256_set1_epi16(1)));
    add_small(partial, a, b) = _mm256_add_epi16(partial, _mm256_maddubs_epi16(a, b));
    total(partial) = _mm256_madd_epi16(partial, _mm256_set1_epi16(1));
}

instructions! {
    AvxVnni(Avx2Isa), "avx2,fma,f16c,avxvnni", saturates: false,
    add_bytes(sums, a, b) = _mm256_dpbusd_avx_epi32(sums, a, b);
}

instructions! {
    Avx512(Avx512Isa), "avx512f,avx512vl,avx512bw,avx512dq,f16c", saturates: true,
    add_bytes(sums, a, b) =
        _mm512_add_epi32(sums, _mm512_madd_epi16(_mm512_maddubs_epi16(a, b), _mm512_set1_epi16(1)));
    add_small(partial, a, b) = _mm512_add_epi16(partial, _mm512_maddubs_epi16(a, b));
    total(partial) = _mm512_madd_epi16(partial, _mm512_set1_epi16(1));
}

instructions! {
    Avx512Vnni(Avx512Isa), "avx512f,avx512vl,avx512bw,avx512dq,f16c,avx512vnni", saturates: false,
    add_bytes(sums, a, b) = _mm512_dpbusd_epi32(sums, a, b);
}

/// Runs `op` with the best instructions that the processor has.
pub fn dispatch<Op: DotOp>(op: Op) -> Op::Output {
    // SAFETY: each `Isa` vouches for its own features, and the others are detected here.
    unsafe {
        match (Avx512Isa::new(), Avx2Isa::new()) {
            (Some(isa), _) if is_x86_feature_detected!("avx512vnni") => Avx512Vnni::run(isa, op),
            (Some(isa), _) => Avx512::run(isa, op),
            (_, Some(isa)) if is_x86_feature_detected!("avxvnni") => AvxVnni::run(isa, op),
            (_, Some(isa)) => Avx2::run(isa, op),
            _ => op.eval(Shifts(GenericIsa::new())),
        }
    }
}
