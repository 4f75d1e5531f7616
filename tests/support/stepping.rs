//! Steps through models with state, and prints a line of JSON for each.

use burn::prelude::*;
use burn::tensor::DType;
use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static ALLOCATED: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: it only counts what the system's allocator does.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.fetch_add(layout.size(), Relaxed);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The model's inputs for two equal rows of `ids`, which follow `past` others.
macro_rules! inputs {
    ($module:ident, $ids:expr, $past:expr) => {{
        let ids: &[i64] = &$ids;
        let device = device();
        $module::Inputs {
            ids: Tensor::from_data(TensorData::new(ids.repeat(2), [2, ids.len()]), (&device, DType::I64)),
            mask: Tensor::ones([2, $past + ids.len()], (&device, DType::I64)),
        }
    }};
}

/// The logits of five steps, of a clone that goes another way after the third, and the error of a step between.
macro_rules! converse {
    ($module:ident) => {{
        let model = <Model!($module::Model)>::from_file(concat!(stringify!($module), ".bpk"), &device());
        let step = |ids: &[i64], past: usize, state: &mut _| {
            let outputs = model.try_forward(inputs!($module, *ids, past), state);
            outputs.map(|outputs| outputs.logits.into_data().iter::<f32>().collect::<Vec<_>>())
        };
        let mut state = $module::State::empty(2, &device());
        let mut logits = vec![step(&[1, 2, 3], 0, &mut state), step(&[4], 3, &mut state), step(&[5], 4, &mut state)];
        let error = step(&[11], 5, &mut state).unwrap_err().to_string();
        let mut other = state.clone();
        logits.extend([step(&[6], 5, &mut state), step(&[8], 5, &mut other)]);
        logits.extend([step(&[7], 6, &mut state), step(&[9], 6, &mut other)]);
        let logits: Vec<_> = logits.into_iter().map(Result::unwrap).collect();
        println!(r#"{{"model": "{}", "logits": {logits:?}, "error": {error:?}}}"#, stringify!($module));
    }};
}

/// The bytes that each of several steps allocates on long caches. Before the last one, the state is cloned.
#[allow(unused_macros)]
macro_rules! count {
    ($module:ident, $shape:expr, $($cache:ident),*) => {{
        let model = $module::Model::from_file(concat!(stringify!($module), ".bpk"), &device());
        let (mut state, mut clones) = ($module::State { $($cache: Tensor::ones($shape, &device())),* }, Vec::new());
        let bytes = [0, 1, 2, 3, 4, 5].map(|k| {
            clones.extend((k == 5).then(|| state.clone()));
            // A buffer that is used again would hide a copy.
            pyburnonnx_kernels::release_memory();
            let before = ALLOCATED.load(Relaxed);
            model.try_forward(inputs!($module, [1], $shape[2] + k), &mut state).unwrap();
            ALLOCATED.load(Relaxed) - before
        });
        println!(r#"{{"model": "{}", "bytes": {bytes:?}}}"#, stringify!($module));
    }};
}
