//! The `no_std` classifier as a WebAssembly module. It links only if nothing in it needs `std`.
#![no_std]

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

#[global_allocator]
static ALLOCATOR: dlmalloc::GlobalDlmalloc = dlmalloc::GlobalDlmalloc;

static PIXELS: [AtomicU32; 64] = [const { AtomicU32::new(0) }; 64];

#[unsafe(no_mangle)]
pub extern "C" fn set_pixel(index: usize, ink: f32) {
    PIXELS[index].store(ink.to_bits(), Relaxed);
}

#[unsafe(no_mangle)]
pub extern "C" fn classify() -> u32 {
    digits_no_std::classify(PIXELS.each_ref().map(|ink| f32::from_bits(ink.load(Relaxed))))
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    core::arch::wasm32::unreachable()
}
