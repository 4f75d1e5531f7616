//! Reads and writes a vector that may reach past the end of its row.

use rten_simd::Isa;
use rten_simd::ops::BitOps;

/// The lanes from `count` on are 0.
///
/// # Safety
/// `from` must have `count` floats, or a whole vector.
#[inline(always)]
pub unsafe fn load<I: Isa>(isa: I, from: *const f32, count: usize) -> I::F32 {
    let ops = isa.f32();
    // SAFETY: the caller's promise.
    unsafe { if count >= ops.len() { ops.load_ptr(from) } else { ops.load_ptr_mask(from, ops.first_n_mask(count)) } }
}

/// # Safety
/// `to` must have `count` floats, or a whole vector, which nothing else touches.
#[inline(always)]
pub unsafe fn store<I: Isa>(isa: I, x: I::F32, to: *mut f32, count: usize) {
    let ops = isa.f32();
    // SAFETY: the caller's promise.
    unsafe {
        if count >= ops.len() { ops.store_ptr(x, to) } else { ops.store_ptr_mask(x, to, ops.first_n_mask(count)) }
    }
}
