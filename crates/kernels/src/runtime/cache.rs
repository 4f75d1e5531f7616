//! Packed weights, kept for as long as the buffer that they were made from.
//!
//! Flex changes a buffer in place only if nothing else refers to it, not even weakly. So a weight
//! that training or loading has changed is in another buffer, and is packed again.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, Weak};

use burn::backend::flex::FlexTensor;
use burn::tensor::Bytes;

use crate::runtime::locks::locked;

type Key = (TypeId, Vec<usize>);
type Entries = HashMap<Key, (Vec<Weak<Bytes>>, Arc<dyn Any + Send + Sync>)>;

fn entries() -> MutexGuard<'static, Entries> {
    static ENTRIES: LazyLock<Mutex<Entries>> = LazyLock::new(Mutex::default);
    locked(&ENTRIES)
}

/// What `pack` makes of these tensors, with these options.
pub fn packed<T: Any + Send + Sync>(sources: &[&FlexTensor], options: &[usize], pack: impl FnOnce() -> T) -> Arc<T> {
    shared(sources, options, || Arc::new(pack()))
}

/// [`packed`], for a value that has another owner too.
pub fn shared<T: Any + Send + Sync>(
    sources: &[&FlexTensor],
    options: &[usize],
    pack: impl FnOnce() -> Arc<T>,
) -> Arc<T> {
    let mut identity = Vec::with_capacity(16);
    identity.extend(options);
    for source in sources {
        let layout = source.layout();
        identity.extend([Arc::as_ptr(&source.data_arc()).addr(), layout.start_offset(), layout.num_dims()]);
        identity.extend(layout.shape().iter());
        identity.extend(layout.strides().iter().map(|&stride| stride as usize));
    }
    let key = (TypeId::of::<T>(), identity);
    if let Some((_, value)) = entries().get(&key) {
        return value.clone().downcast().expect("the key holds the type");
    }
    release();
    let value = pack();
    let buffers = sources.iter().map(|source| Arc::downgrade(&source.data_arc())).collect();
    entries().insert(key, (buffers, value.clone()));
    value
}

/// Forgets the weights that no longer exist, and then what was made from the values so forgotten.
pub fn release() {
    let is_stale = |buffers: &[Weak<Bytes>]| buffers.iter().any(|buffer| buffer.strong_count() == 0);
    while entries().extract_if(|_, (buffers, _)| is_stale(buffers)).count() > 0 {}
}
