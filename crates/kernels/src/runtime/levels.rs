//! Quantised activations: tensors of f32 that are stored in a byte each.
//!
//! To Burn, and to most kernels, they are floats, which are computed when they are first read. So they pass through any
//! code, and stay in 8 bits between the kernels that know them.

use std::mem::MaybeUninit;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};

use burn::backend::flex::{FlexTensor, Layout};
use burn::tensor::DType;
use burn_std::{AccessError, AccessPolicy, AllocationController, AllocationProperty, Bytes};
use rten_simd::ops::BitOps;
use rten_simd::{Isa, Simd, SimdOp};

use crate::runtime::array::Array;
use crate::runtime::locks::locked;
use crate::runtime::memory::Buffer;
use crate::runtime::sizes;
use crate::runtime::strided::{self, Positions, contiguous_strides};
use crate::runtime::threads::{self, GRAIN};

/// Bytes that may be read after the last element, so that loops can take whole vectors.
pub const SLACK: usize = 64;

/// A byte stands for `(byte - zero) * step`.
#[derive(Clone, Copy, PartialEq)]
pub struct Grid {
    pub step: f32,
    pub zero: u8,
}

impl Grid {
    #[inline(always)]
    pub fn decode(self, bytes: &[u8], out: &mut [f32]) {
        for (out, &byte) in out.iter_mut().zip(bytes) {
            *out = (i32::from(byte) - i32::from(self.zero)) as f32 * self.step;
        }
    }
}

struct Store {
    buffer: Buffer,
    len: usize,
}

/// An array, whose offset and strides also index its bytes.
#[derive(Clone)]
pub struct Levels {
    pub array: Array,
    pub grid: Grid,
    store: Arc<Store>,
}

/// The weak reference to a tensor's buffer keeps flex from changing it in place, and its address from being used again.
type Registry = Vec<(Weak<Bytes>, Weak<Store>, Grid)>;

fn registry() -> MutexGuard<'static, Registry> {
    static REGISTRY: Mutex<Registry> = Mutex::new(Vec::new());
    locked(&REGISTRY)
}

impl Levels {
    /// A contiguous array, all of whose bytes `fill` sets.
    pub fn new(shape: &[usize], grid: Grid, fill: impl FnOnce(&mut [u8])) -> Self {
        let len = sizes::product(shape);
        let mut buffer = Buffer::new(sizes::sum([len, SLACK]).div_ceil(size_of::<f32>()));
        fill(&mut bytemuck::cast_slice_mut(&mut buffer)[..len]);
        Self::in_store(Arc::new(Store { buffer, len }), Layout::contiguous(shape.into()), grid)
    }

    fn in_store(store: Arc<Store>, layout: Layout, grid: Grid) -> Self {
        let (len, floats) = (store.len, Floats { store: store.clone(), grid, decoded: OnceLock::new() });
        // SAFETY: the controller's memory is `len` initialised floats.
        let floats = unsafe { Bytes::from_controller(Box::new(floats), sizes::product(&[len, size_of::<f32>()])) };
        let tensor = FlexTensor::new(floats, layout, DType::F32);
        let mut registry = registry();
        registry.retain(|(floats, ..)| floats.strong_count() > 0);
        registry.push((Arc::downgrade(&tensor.data_arc()), Arc::downgrade(&store), grid));
        Self { array: Array(tensor), grid, store }
    }

    /// `None` unless `x` is a view of levels.
    pub fn of(x: &Array) -> Option<Self> {
        let address = Arc::as_ptr(&x.0.data_arc());
        let registry = registry();
        let (_, store, grid) = registry.iter().rfind(|(floats, ..)| floats.as_ptr() == address)?;
        Some(Self { array: x.clone(), grid: *grid, store: store.upgrade()? })
    }

    /// The same bytes on another grid.
    pub fn with_step(self, step: f32) -> Self {
        Self::in_store(self.store, self.array.0.layout().clone(), Grid { step, ..self.grid })
    }

    /// The whole buffer, with its slack.
    fn storage(&self) -> &[u8] {
        bytemuck::cast_slice(&self.store.buffer)
    }

    /// The elements of a contiguous array, and the slack after them.
    pub fn bytes(&self) -> &[u8] {
        assert!(self.array.0.is_contiguous());
        &self.storage()[self.array.offset()..]
    }

    pub fn permute(self, order: &[usize]) -> Self {
        Self { array: self.array.permute(order), ..self }
    }

    /// Contiguous, with so many bytes `fill` before and after on each axis but the first and the last.
    pub fn padded(self, padding: &[(usize, usize)], fill: u8) -> Self {
        if self.array.0.is_contiguous() && padding.iter().all(|&pair| pair == (0, 0)) {
            return self;
        }
        let (x, mut shape) = (&self.array, self.array.shape().to_vec());
        let sides = shape.iter_mut().skip(1).zip(padding);
        sides.for_each(|(size, (before, after))| *size = sizes::sum([*before, *size, *after]));
        // A slab is what has one position on the first two axes: in an image, a row of pixels.
        let (strides, outer) = (contiguous_strides(&shape), x.rank().min(2));
        let axes = x.axes().zip(&strides).skip(outer).map(|((size, from), &to)| (size, [from, to as isize]));
        let mut axes = strided::merged(axes);
        let innermost = (0..axes.len()).max_by_key(|&k| (axes[k].1 == [1, 1], axes[k].0)).expect("there is an axis");
        let (run, [from_step, to_step]) = axes.remove(innermost);
        let runs = axes.iter().map(|axis| axis.0).product();
        let margin: usize =
            padding.iter().zip(&strides[1..]).skip(1).map(|((before, _), stride)| before * stride).sum();
        let (slab, above) = (strides[outer - 1], padding.first().map_or(0, |pair| pair.0));
        let (height, padded_height, storage) = (x.shape()[outer - 1], shape[outer - 1], self.storage());
        Self::new(&shape, self.grid, |out| {
            for_each_chunk(out, (2 * GRAIN).div_ceil(slab) * slab, &|first, out| {
                out.fill(fill);
                for (number, out) in (first / slab..).zip(out.chunks_mut(slab)) {
                    let Some(row) = (number % padded_height).checked_sub(above).filter(|&row| row < height) else {
                        continue;
                    };
                    let start = x.position(outer, number / padded_height * height + row);
                    for [from, to] in Positions::new(&axes, 0).take(runs) {
                        let (from, out) = (start.wrapping_add_signed(from), &mut out[margin + to as usize..]);
                        if [from_step, to_step] == [1, 1] {
                            out[..run].copy_from_slice(&storage[from..][..run]);
                            continue;
                        }
                        for k in 0..run as isize {
                            out[(k * to_step) as usize] = storage[from.wrapping_add_signed(k * from_step)];
                        }
                    }
                }
            })
        })
    }
}

/// Writes the start of a vector, as far as `out` reaches.
#[inline(always)]
pub fn store<I: Isa>(isa: I, bytes: I::U8, out: &mut [u8]) {
    match out.len() >= isa.u8().len() {
        true => isa.u8().store(bytes, out),
        false => out.copy_from_slice(&bytes.to_array().as_ref()[..out.len()]),
    }
}

/// Unlike rten-simd's `max` of bytes, this is always inlined, and becomes one instruction.
#[inline(always)]
pub fn greater<I: Isa>(isa: I, a: I::U8, b: I::U8) -> I::U8 {
    let (mut a, b) = (a.to_array(), b.to_array());
    for k in 0..isa.u8().len() {
        a[k] = a[k].max(b[k]);
    }
    isa.u8().load(a.as_ref())
}

/// A byte in each lane.
///
/// # Safety
/// `from` must have so many bytes.
#[inline(always)]
#[allow(clippy::needless_range_loop)] // this becomes one instruction
pub unsafe fn widened<I: Isa>(isa: I, from: *const u8) -> I::I32 {
    let mut lanes = [0; 16];
    for k in 0..isa.i32().len() {
        // SAFETY: the caller's promise.
        lanes[k] = i32::from(unsafe { *from.add(k) });
    }
    isa.i32().load(&lanes)
}

/// Calls `task` with each run of `size` bytes, and with the run's position.
pub fn for_each_chunk(bytes: &mut [u8], size: usize, task: &(dyn Fn(usize, &mut [u8]) + Sync)) {
    let chunks: Vec<_> = bytes.chunks_mut(size).map(Mutex::new).collect();
    threads::for_each(chunks.len(), &|k| task(k * size, &mut chunks[k].lock().expect("a chunk has one task")));
}

struct Floats {
    store: Arc<Store>,
    grid: Grid,
    decoded: OnceLock<Buffer>,
}

impl Floats {
    fn decoded(&self) -> &Buffer {
        self.decoded.get().unwrap_or_else(|| {
            // No lock is held meanwhile: a thread that waits for these tasks may take up another that reads the floats.
            let (Store { buffer, len }, mut floats) = (&*self.store, Buffer::new(self.store.len));
            let bytes = &bytemuck::cast_slice(buffer)[..*len];
            threads::for_each_chunk(&mut floats, 2 * GRAIN, &|first, out| {
                Decode(self.grid, &bytes[first..], out).dispatch()
            });
            self.decoded.get_or_init(|| floats)
        })
    }
}

struct Decode<'a>(Grid, &'a [u8], &'a mut [f32]);

impl SimdOp for Decode<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, _: I) {
        self.0.decode(self.1, self.2)
    }
}

impl AllocationController for Floats {
    fn alloc_align(&self) -> usize {
        self.store.buffer.alloc_align()
    }

    fn property(&self) -> AllocationProperty {
        AllocationProperty::Other
    }

    fn memory(&self, policy: AccessPolicy) -> Result<&[MaybeUninit<u8>], AccessError> {
        self.decoded().memory(policy)
    }

    /// # Safety
    /// Only initialised bytes may be written.
    unsafe fn memory_mut(&mut self, policy: AccessPolicy) -> Result<&mut [MaybeUninit<u8>], AccessError> {
        self.decoded();
        // SAFETY: the caller's promise.
        unsafe { self.decoded.get_mut().expect("they were just decoded").memory_mut(policy) }
    }
}
