//! A weight's elements while they are packed. They leave memory as the packed form grows, so the peak holds them once.

use std::ops::Deref;
use std::sync::Arc;

use burn_std::{AllocationProperty, Bytes};

const LARGEST_PAGE: usize = 1 << 16; // bytes

pub struct Original {
    bytes: Arc<Bytes>,
    discarded: usize,
}

impl Original {
    pub fn new(bytes: Arc<Bytes>) -> Self {
        Self { bytes, discarded: 0 }
    }

    /// The bytes before `end` are not read again. Those that anything else can see stay as they are.
    pub fn discard_up_to(&mut self, end: usize) {
        // Other kinds may be views, which a write would copy.
        let is_own = matches!(self.bytes.property(), AllocationProperty::File | AllocationProperty::Native);
        let Some(bytes) = Arc::get_mut(&mut self.bytes).filter(|_| is_own) else { return };
        let rest = &mut bytes[self.discarded..end];
        let start = rest.as_ptr().addr().wrapping_neg() % LARGEST_PAGE;
        if let Some(len) = rest.len().checked_sub(start) {
            let len = len - len % LARGEST_PAGE;
            give_back(&mut rest[start..start + len]);
            self.discarded += start + len;
        }
    }
}

impl Deref for Original {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

/// An allocator would keep the pages of a freed block, and cannot free a part of one.
#[cfg(all(target_os = "linux", not(miri)))]
fn give_back(pages: &mut [u8]) {
    unsafe extern "C" {
        fn madvise(start: *mut u8, len: usize, advice: std::ffi::c_int) -> std::ffi::c_int;
    }
    const DONT_NEED: std::ffi::c_int = 4;
    // SAFETY: they are whole pages, and borrowed for writing. Afterwards they read as zeros.
    unsafe { madvise(pages.as_mut_ptr(), pages.len(), DONT_NEED) };
}

#[cfg(not(all(target_os = "linux", not(miri))))]
fn give_back(_: &mut [u8]) {}
