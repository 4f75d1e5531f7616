//! Buffers for results. Large ones are used again, because a fresh page costs more than filling it.

use std::mem::{MaybeUninit, take};
use std::ops::{Deref, DerefMut};
use std::sync::{Mutex, MutexGuard};

use burn_std::{AccessError, AccessPolicy, AllocationController, AllocationProperty, Bytes};

use crate::runtime::locks::locked;
use crate::runtime::sizes;
use crate::runtime::threads::Shared;

const ALIGNMENT: usize = 64; // bytes: a cache line, and the widest vector
const PADDING: usize = ALIGNMENT / size_of::<f32>();
const SMALLEST_KEPT: usize = 1 << 10; // floats
const MOST_KEPT: usize = 1 << 27; // floats, in all

/// Spare blocks; the one that was used last, and may still be in the cache, is at the end.
static SPARE: Mutex<Vec<Vec<f32>>> = Mutex::new(Vec::new());

fn spare() -> MutexGuard<'static, Vec<Vec<f32>>> {
    locked(&SPARE)
}

pub fn release() {
    spare().clear();
}

/// Aligned floats, which at first hold whatever an earlier use left.
pub struct Buffer {
    block: Vec<f32>,
    start: usize,
    len: usize,
    is_spare: bool, // once it is dropped
}

impl Buffer {
    pub fn new(len: usize) -> Self {
        let needed = sizes::sum([len, PADDING]);
        let reused = (needed >= SMALLEST_KEPT).then(|| {
            let mut spare = spare();
            let fitting = spare.iter().rposition(|block| (needed..2 * needed).contains(&block.len()));
            fitting.map(|k| spare.remove(k))
        });
        Self::within(reused.flatten().unwrap_or_else(|| vec![0.0; needed]), len, true)
    }

    /// For what lives long: it takes no more than it needs, and leaves no spare block.
    pub fn exact(len: usize) -> Self {
        Self::within(vec![0.0; sizes::sum([len, PADDING])], len, false)
    }

    /// [`Buffer::exact`], without first clearing it.
    ///
    /// # Safety
    /// `write` must set every element.
    pub unsafe fn written(len: usize, write: impl FnOnce(Shared)) -> Self {
        let mut block = Vec::with_capacity(sizes::sum([len, PADDING]));
        let start = misalignment(&block);
        block.resize(start, 0.0);
        write(Shared::uninit(&mut block.spare_capacity_mut()[..len]));
        // SAFETY: the caller's promise.
        unsafe { block.set_len(start + len) };
        Self::within(block, len, false)
    }

    fn within(block: Vec<f32>, len: usize, is_spare: bool) -> Self {
        Self { start: misalignment(&block), block, len, is_spare }
    }

    pub fn into_bytes(self) -> Bytes {
        let len = size_of_val(&*self);
        // SAFETY: the controller's memory is `len` initialised bytes.
        unsafe { Bytes::from_controller(Box::new(self), len) }
    }
}

/// The floats before the first aligned one.
fn misalignment(block: &[f32]) -> usize {
    block.as_ptr().addr().wrapping_neg() % ALIGNMENT / size_of::<f32>()
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.is_spare && self.block.len() >= SMALLEST_KEPT {
            let mut spare = spare();
            spare.push(take(&mut self.block));
            while spare.iter().map(Vec::len).sum::<usize>() > MOST_KEPT {
                spare.remove(0);
            }
        }
    }
}

impl Deref for Buffer {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        &self.block[self.start..][..self.len]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut self.block[self.start..][..self.len]
    }
}

impl AllocationController for Buffer {
    fn alloc_align(&self) -> usize {
        ALIGNMENT
    }

    fn property(&self) -> AllocationProperty {
        AllocationProperty::Other
    }

    fn memory(&self, _: AccessPolicy) -> Result<&[MaybeUninit<u8>], AccessError> {
        // SAFETY: the bytes of floats are valid as `MaybeUninit<u8>`.
        Ok(unsafe { std::slice::from_raw_parts(self.as_ptr().cast(), size_of_val(&**self)) })
    }

    /// # Safety
    /// Only initialised bytes may be written.
    unsafe fn memory_mut(&mut self, _: AccessPolicy) -> Result<&mut [MaybeUninit<u8>], AccessError> {
        // SAFETY: as above, and the caller promises to write only initialised bytes.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.as_mut_ptr().cast(), size_of_val(&**self)) })
    }
}
