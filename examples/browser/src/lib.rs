//! The `no_std` classifier as a WebAssembly module.

use std::sync::Mutex;

static PIXELS: Mutex<[f32; 64]> = Mutex::new([0.0; 64]);

#[unsafe(no_mangle)]
pub extern "C" fn set_pixel(index: usize, ink: f32) {
    PIXELS.lock().unwrap()[index] = ink;
}

#[unsafe(no_mangle)]
pub extern "C" fn classify() -> u32 {
    digits_no_std::classify(*PIXELS.lock().unwrap())
}
