//! The digit classifier on a Cortex-M4, with no operating system.
#![no_std]
#![no_main]

use core::mem::MaybeUninit;
use cortex_m_rt::{STACK_PAINT_VALUE, heap_start};
use cortex_m_semihosting::{debug, hprintln};
use linked_list_allocator::LockedHeap;
use panic_semihosting as _;

/// Less than the weights, which are read where they lie in flash.
const HEAP_BYTES: usize = 12 * 1024;

#[global_allocator]
static HEAP: LockedHeap = LockedHeap::empty();

#[cortex_m_rt::entry]
fn main() -> ! {
    static mut MEMORY: [MaybeUninit<u8>; HEAP_BYTES] = [MaybeUninit::uninit(); HEAP_BYTES];
    HEAP.lock().init_from_slice(MEMORY);
    let upright_bar = core::array::from_fn(|k| matches!(k % 8, 3 | 4).into());
    hprintln!("digit: {}", digits_no_std::classify(upright_bar));
    // SAFETY: the stack lies above the statics, and was painted at the reset. The search ends at the part that was used.
    let spare = (0..).take_while(|&k| unsafe { heap_start().add(k).read_volatile() } == STACK_PAINT_VALUE).count();
    hprintln!("RAM to spare: {} bytes", 4 * spare);
    debug::exit(debug::EXIT_SUCCESS);
    panic!("the debugger did not stop the program")
}
